"""`fill` and `Collector`: the same workers, for a number of steps or for the length of a block."""

from __future__ import annotations

import math
import os
import threading
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._buffer import ReplayBuffer, reader_of, store_of
from .._errors import BufferClosed, WorkerError
from .._util.cgroups import usable_cores
from .._util.checks import whole
from .._util.interrupts import checkpoint, deferred
from .._write import MAX_ENVS
from .background import Background
from .policy import PolicyFactory, check_factory

if TYPE_CHECKING:
    from .._util.progress import Bar
    from .crew import Crew

MAX_WORKERS = 4096
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class FillResult:
    """What `fill` or a `Collector` has done."""

    transitions: int
    episodes: int  # those that ended with a flag
    mean_return: float  # of those; NaN if there are none
    seconds: float
    restarts: int  # of killed workers
    reached: bool  # whether the buffer has the size asked for; for a Collector, its capacity


def fill(
    buffer: ReplayBuffer,
    env: Any,
    size: int | None = None,
    *,
    workers: int | None = None,
    num_envs: int = 1,
    policy: PolicyFactory | None = None,
    seed: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    progress: bool = True,
    start_method: str | None = None,
) -> FillResult:
    """Add exactly `size - len(buffer)` transitions, from worker processes.

    Args:
        env: An id, a factory, or an instance, which is copied and reseeded.
        size: The default is the capacity. If the buffer cannot grow that far, `fill` warns.
        workers: The default is the cores that this process may use, within a container's CPU
            quota. 0 runs in the caller.
        num_envs: Environments in each worker.
        policy: Called for each environment as `policy(env, index, rng)`. It returns
            `act(obs, info)`, which gives an action or an `Act`. The default is uniform, honours
            `info["action_mask"]`, and fills in the extras `log_prob`, `probs` and `action_mask`.
        seed: With the same `workers`, `num_envs` and starting state, gives the same transitions.
        env_kwargs: For `gymnasium.make`, or the factory.
        max_episode_steps: Truncate episodes here. It replaces an id's own limit, but can only
            shorten that of a factory's environment or an instance.
        progress: Show progress on standard error.
        start_method: Of `multiprocessing`. The default is the program's.

    Raises:
        WorkerError: A worker raised, or was killed more than 8 times.
        SchemaError: The environment's fields or shapes are not the buffer's.
        ValueError: The action space or the buffer's extras need a `policy`.
    """
    started = time.perf_counter()
    _check_buffer(buffer)
    size = buffer.capacity if size is None else whole("size", size, 1, buffer.capacity)
    if workers is None:
        workers = usable_cores()
    workers = whole("workers", workers, 0, MAX_WORKERS)
    crew = _new_crew(
        buffer,
        env,
        workers or 1,
        num_envs,
        policy,
        seed,
        env_kwargs,
        max_episode_steps,
        start_method,
    )
    before = buffer.stats()
    store_of(buffer).refuse_own_pause()
    wanted = max(size - before.size, 0)

    if wanted and workers:
        _fill_in_workers(crew, workers, wanted, buffer, before.added, progress)
    elif wanted:
        _fill_here(crew, wanted, progress)
    if (reached := len(buffer)) < size:
        warnings.warn(
            f"the buffer stopped at {reached:,} rows of the {size:,} asked for; if short episodes "
            "have used up its shared frames, raise SharedFrames(spare=...)",
            stacklevel=2,
        )
    return _result(crew, time.perf_counter() - started, reached >= size)


def _fill_in_workers(
    crew: Crew, workers: int, wanted: int, buffer: ReplayBuffer, added_before: int, progress: bool
) -> None:
    from .._util.progress import progress_bar

    with deferred(), progress_bar("fill", wanted, " steps", show=progress) as bar:
        try:
            for index in range(min(workers, wanted)):
                checkpoint()
                crew.start(index, wanted // workers + (index < wanted % workers))
            while crew.busy:
                checkpoint()
                crew.poll(POLL_SECONDS)
                store_of(buffer).check_open()
                _show(crew, bar)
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
    from .._util.progress import progress_bar

    def follow(stopping: threading.Event) -> None:
        with progress_bar("fill", wanted, " steps", show=progress) as bar:
            while not stopping.wait(2 * POLL_SECONDS):
                _show(crew, bar)
            _show(crew, bar)

    follower = Background()
    try:
        follower.start(follow)
        crew.run_here(wanted)
        follower.stop()  # here too, as Ctrl-C may come just before it is deferred
    finally:
        follower.stop()


class Collector:
    """The workers of `fill`, running in the background for the length of a `with` block.

    The arguments are those of `fill`, but the workers obey the buffer's rate limit. If one fails,
    all stop, and `WorkerError` is raised by this handle's sampling calls and on leaving the block.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        env: Any,
        workers: int = 2,
        *,
        num_envs: int = 1,
        policy: PolicyFactory | None = None,
        seed: int | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
        progress: bool = False,
        start_method: str | None = None,
    ) -> None:
        _check_buffer(buffer)
        workers = whole("workers", workers, 1, MAX_WORKERS)
        self._crew = _new_crew(
            buffer,
            env,
            workers,
            num_envs,
            policy,
            seed,
            env_kwargs,
            max_episode_steps,
            start_method,
        )
        self._buffer, self._progress = buffer, progress
        self._supervisor: Background | None = None
        self._error: BaseException | None = None
        self._final: FillResult | None = None

    def __enter__(self) -> Collector:
        if self._supervisor:
            raise RuntimeError("a Collector runs once; make a new one")
        self._started, self._owner = time.perf_counter(), os.getpid()
        self._supervisor = Background()
        try:
            with deferred():
                for index in range(len(self._crew.tallies)):
                    self._crew.start(index, None)
                    checkpoint()
                self._supervisor.start(self._supervise)
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, kind: object, exception: BaseException | None, trace: object) -> None:
        try:
            self._stop()
        except KeyboardInterrupt:  # it may have come just before it was deferred
            self._stop()
            raise
        if self._error and exception is None and os.getpid() == self._owner:
            raise self._error

    def _stop(self) -> None:
        if not self._supervisor or os.getpid() != self._owner:
            return
        with deferred():
            self._supervisor.stop()
            self._crew.stop()  # if the supervisor never started
            if self._error:
                reader_of(self._buffer).failure = None
            self._final = self.result()

    def result(self) -> FillResult:
        """The totals so far, or after the block, the final ones."""
        if self._final:
            return self._final
        seconds = time.perf_counter() - self._started if self._supervisor else 0.0
        reached = False
        with suppress(BufferClosed):
            reached = len(self._buffer) == self._buffer.capacity
        return _result(self._crew, seconds, reached)

    def _supervise(self, leaving: threading.Event) -> None:
        from .._util.progress import progress_bar

        try:
            with progress_bar("collect", None, " steps", show=self._progress) as bar:
                while not leaving.wait(POLL_SECONDS):
                    self._crew.poll(0)
                    _show(self._crew, bar)
        except Exception as error:
            self._fail(error)
        finally:
            if unreported := self._crew.stop():
                self._fail(unreported)

    def _fail(self, error: BaseException) -> None:
        if self._error is None:
            self._error = WorkerError(str(error))
            reader_of(self._buffer).failure = str(error)


def _check_buffer(buffer: object) -> None:
    if not isinstance(buffer, ReplayBuffer):
        raise TypeError(f"pass a ReplayBuffer and then the environment, not first {buffer!r}")


def _new_crew(
    buffer: ReplayBuffer,
    env: Any,
    size: int,
    num_envs: int,
    policy: PolicyFactory | None,
    seed: int | None,
    env_kwargs: Mapping[str, Any] | None,
    max_episode_steps: int | None,
    start_method: str | None,
) -> Crew:
    from .._envs.source import EnvSource
    from .crew import Crew
    from .worker import Job

    if policy is not None:
        check_factory(policy)
    if max_episode_steps is not None:
        max_episode_steps = whole("max_episode_steps", max_episode_steps)
    job = Job(
        EnvSource(env, env_kwargs, max_episode_steps),
        policy,
        whole("num_envs", num_envs, 1, MAX_ENVS),
    )
    seed = None if seed is None else whole("seed", seed, 0, 2**128)
    job.source.prepare()
    return Crew(store_of(buffer), job, size, seed, start_method)


def _result(crew: Crew, seconds: float, reached: bool) -> FillResult:
    episodes = crew.total("episodes")
    mean_return = crew.total("total_return") / episodes if episodes else math.nan
    return FillResult(
        crew.total("transitions"), episodes, mean_return, seconds, sum(crew.restarts), reached
    )


def _show(crew: Crew, bar: Bar) -> None:
    bar.update(crew.total("transitions") - bar.n)
