"""The Blind Cliffwalk of Schaul et al. 2016, "Prioritized Experience Replay", section 3.1.

A chain of n states has two actions, and which is right alternates. The right one advances, and
pays 1 in the last state; the wrong one ends the episode. So one transition in 2^(n+1) - 2 has a
reward, and the question is how many replayed transitions it takes to learn the values from it.
"""

import argparse

import numpy as np
from gymnasium.spaces import Discrete

import shmreplay as sr

KINDS = {"uniform": None, "rank": sr.Rank(), "proportional": sr.Proportional()}
STEP_SIZE, TOLERANCE, SEEDS = 1 / 4, 1e-3, 10


def remember_every_sequence(buffer, n, rng):
    for sequence in rng.permutation(2**n):
        for state in range(n):
            action = sequence >> state & 1
            right, last = action == state % 2, state == n - 1
            next_state = state + 1 if right and not last else 0
            buffer.add(state, action, next_state, right and last, last or not right)
            if not right:
                break


def updates_needed(n, priority, seed):
    rng, gamma, states = np.random.default_rng(seed), 1 - 1 / n, np.arange(n)
    true_q = np.zeros((n, 2))
    true_q[states, states % 2] = gamma ** (n - 1 - states)
    q, updates = rng.normal(0, 0.1, (n, 2)), 0

    capacity = 2 ** (n + 1) - 2
    with sr.ReplayBuffer(
        capacity, Discrete(n), Discrete(2), priority=priority, seed=seed
    ) as buffer:
        remember_every_sequence(buffer, n, rng)
        while np.square(q - true_q).sum() >= TOLERANCE * q.size:
            batch = buffer.sample(1)
            state, action, next_state, reward, terminated = (x.item() for x in batch.astuple())
            error = reward + gamma * (not terminated) * max(q[next_state]) - q[state, action]
            q[state, action] += STEP_SIZE * error
            if priority:
                buffer.update_priorities(batch.key, [error])
            updates += 1
    return updates


def plot(sizes, medians, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    for kind, counts in zip(KINDS, np.transpose(medians), strict=True):
        axes.loglog([2 ** (n + 1) - 2 for n in sizes], counts, marker="o", label=kind)
    axes.set(xlabel="transitions in memory", ylabel=f"updates needed (median of {SEEDS} seeds)")
    axes.legend()
    axes.figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=10, help="the longest chain")
    parser.add_argument("--plot", metavar="FILE", help="needs matplotlib")
    args = parser.parse_args()

    sizes, medians = range(2, args.states + 1), []
    print(" n", *(f"{kind:>13}" for kind in KINDS))
    for n in sizes:
        runs = [[updates_needed(n, kind, seed) for seed in range(SEEDS)] for kind in KINDS.values()]
        medians.append(np.median(runs, axis=1))
        print(f"{n:2}", *(f"{count:13,.0f}" for count in medians[-1]), flush=True)
    if args.plot:
        plot(sizes, medians, args.plot)


if __name__ == "__main__":
    main()
