"""Fill a buffer from CartPole in worker processes, then draw three kinds of batch from it."""

import time

import shmreplay as sr

ROWS, BATCH, ENSEMBLE = 200_000, 256, 5


def show(name, draw):
    batch, calls, start = draw(), 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < 0.5:
        draw()
        calls += 1
    shapes = f"obs {batch.obs.shape}, reward {batch.reward.shape}"
    print(f"{name:<16} {shapes:<34} {calls / seconds:>8,.0f} batches a second")


def main():
    with sr.ReplayBuffer.for_env("CartPole-v1", ROWS, priority=sr.Rank(), seed=0) as buffer:
        result = sr.fill(buffer, "CartPole-v1", seed=0)
        print(
            f"\n{result.transitions:,} transitions from {result.episodes:,} episodes, at "
            f"{result.transitions / result.seconds:,.0f} a second\n"
        )
        # A learner would use TD errors. Here, the more the pole leans, the higher the priority.
        rows = buffer.view()
        buffer.update_priorities(rows.key, rows.obs[:, 2])

        show("uniform", lambda: buffer.sample(BATCH, method="uniform"))
        show("rank-stratified", lambda: buffer.sample(BATCH, beta=0.5))
        show("bootstrap", lambda: buffer.sample_bootstrap(BATCH, ENSEMBLE))


if __name__ == "__main__":
    main()
