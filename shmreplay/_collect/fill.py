"""`fill`: workers that stop once the buffer has a given size."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .._buffer import ReplayBuffer, store_of
from .._os import host
from .._util.checks import whole
from .._util.interrupts import checkpoint, deferred
from .._util.public import public
from .arguments import MAX_WORKERS, checked_store, new_job
from .background import POLL_SECONDS, Background
from .policy import PolicyFactory, VectorPolicyFactory
from .result import FillResult, result_of

if TYPE_CHECKING:
    from .crew import Crew
    from .job import Job


@public
def fill(
    buffer: ReplayBuffer,
    env: Any,
    size: int | None = None,
    *,
    workers: int | None = None,
    num_envs: int = 1,
    policy: PolicyFactory | None = None,
    vector_policy: VectorPolicyFactory | None = None,
    from_info: Iterable[str] = (),
    seed: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    progress: bool = True,
    start_method: str | None = None,
) -> FillResult:
    """Add exactly as many transitions as bring the buffer to `size`, from worker processes.

    Args:
        env: An id, a factory, or an instance, which is copied and reseeded.
        size: The default is the capacity. If the buffer cannot grow that far, `fill` warns.
        workers: The default is the cores that this process may use, within a container's CPU
            quota. 0 runs in the caller.
        num_envs: Environments in each worker.
        policy: Called for each environment as `policy(env, index, rng)`. It returns
            `act(obs, info)`, which gives an action or an `Act`. The default is uniform, honours
            `info["action_mask"]`, and fills in the extras `log_prob`, `probs` and `action_mask`.
        vector_policy: In place of `policy`, called in each worker as
            `vector_policy(envs, index, rng)`, with its vector environment. It returns
            `act(obs, info, first, reward)`, whose arguments and result have `num_envs` rows.
            `first` marks an episode's first observation, where `reward` is 0.
        from_info: Extras that are taken from each step's `info`, and not from the policy. With
            "action", a step's `info["action"]`, if it has one, is stored in place of the policy's.
        seed: With the same `workers`, `num_envs` and starting state, gives the same transitions.
        env_kwargs: For `gymnasium.make`, or the factory.
        max_episode_steps: Truncate episodes here. It replaces an id's own limit, but must not
            be above that of a factory's environment or an instance.
        progress: Show progress on standard error.
        start_method: Of `multiprocessing`. The default is the program's.

    Raises:
        WorkerError: A worker raised, or was killed more than 8 times.
        SchemaError: The environment's fields or shapes are not the buffer's.
        ValueError: The action space or the buffer's extras need a `policy`; an instance has a
            change that its copies would lose; or its own limit is below `max_episode_steps`.
    """
    started = time.perf_counter()
    store = checked_store(buffer)
    size = buffer.capacity if size is None else whole("size", size, 1, buffer.capacity)
    if workers is None:
        workers = host.usable_cores()
    workers = whole("workers", workers, 0, MAX_WORKERS)
    job = new_job(
        store.spec,
        env,
        num_envs=num_envs,
        policy=policy,
        vector_policy=vector_policy,
        from_info=from_info,
        seed=seed,
        env_kwargs=env_kwargs,
        max_episode_steps=max_episode_steps,
        start_method=start_method,
    )
    return fill_by(job, buffer, size, workers, progress, started)


def fill_by(
    job: Job, buffer: ReplayBuffer, size: int, workers: int, progress: bool, started: float
) -> FillResult:
    from .crew import Crew

    store = store_of(buffer)
    crew = Crew(store, job, workers or 1)
    before = buffer.stats()
    store.refuse_own_pause()
    wanted = store.rows_to_add(size)

    if wanted and workers:
        _fill_in_workers(crew, workers, wanted, buffer, before.added, progress)
    elif wanted:
        _fill_here(crew, wanted, progress)
    if (reached := len(buffer)) < size:
        advice = f"if its frames have run out, raise SharedFrames({store.spec.pool.sized_by}=...)"
        if store.counts().discarded:
            advice = "discarded rows still have slots, which ReplayBuffer.load(buffer) frees"
        warnings.warn(
            f"the buffer stopped at {reached:,} rows of the {size:,} asked for; {advice}",
            stacklevel=3,
        )
    return result_of(crew, time.perf_counter() - started, reached >= size)


def _fill_in_workers(
    crew: Crew, workers: int, wanted: int, buffer: ReplayBuffer, added_before: int, progress: bool
) -> None:
    from .progress import showing

    with deferred(), showing("fill", wanted, progress, crew) as show:
        try:
            for slot in range(min(workers, wanted)):
                checkpoint()
                crew.start(slot, wanted // workers + (slot < wanted % workers))
            while crew.busy:
                checkpoint()
                crew.poll(POLL_SECONDS)
                crew.store.check_open()
                show()
                # A worker that was killed may have counted a step that it never stored.
                if not crew.busy and any(crew.restarts) and not crew.found_full:
                    missing = added_before + wanted - buffer.stats().added
                    if missing > 0:
                        crew.tallies[0].transitions -= missing
                        crew.start(0, crew.tallies[0].transitions + missing)
        finally:
            crew.stop()


def _fill_here(crew: Crew, wanted: int, progress: bool) -> None:
    """A thread keeps the bar up to date, while this one does the work."""
    from .progress import showing

    def follow(stopping: threading.Event) -> None:
        with showing("fill", wanted, progress, crew) as show:
            while not stopping.wait(2 * POLL_SECONDS):
                show()
            show()

    follower = Background()
    try:
        follower.start(follow)
        crew.run_here(wanted)
        follower.stop()  # here too, as Ctrl-C may come just before it is deferred
    finally:
        follower.stop()
