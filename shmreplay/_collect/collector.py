"""`Collector`: the workers of `fill`, running in the background."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._buffer import ReplayBuffer, store_of
from .._errors import BufferClosed, OutOfSharedMemory, WorkerError
from .._util.checks import whole
from .._util.interrupts import checkpoint, deferred
from .._util.public import public
from .arguments import MAX_WORKERS, checked_store, new_job
from .background import POLL_SECONDS, Background
from .policy import PolicyFactory, VectorPolicyFactory
from .reports import EpisodeReport, Reports
from .result import FillResult, result_of

if TYPE_CHECKING:
    from .job import Job


@public
class Collector:
    """The workers of `fill`, in the background: for a `with` block, or from `start` to `stop`.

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
        vector_policy: VectorPolicyFactory | None = None,
        from_info: Iterable[str] = (),
        seed: int | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
        progress: bool = False,
        start_method: str | None = None,
    ) -> None:
        store = checked_store(buffer)
        workers = whole("workers", workers, 1, MAX_WORKERS)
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
        self._prepare(job, buffer, workers, progress)

    def _prepare(self, job: Job, buffer: ReplayBuffer, workers: int, progress: bool) -> None:
        from .crew import Crew

        self._crew = Crew(store_of(buffer), job, workers)
        self._buffer, self._progress = buffer, progress
        self._supervisor: Background | None = None
        self._error: BaseException | None = None
        self._final: FillResult | None = None
        self._unread: list[EpisodeReport] = []  # after the end
        self._reading, self._lacks_room = threading.Lock(), False

    def __enter__(self) -> Collector:
        return self.start()

    def start(self) -> Collector:
        """Start the workers, as entering the block does. Returns this collector."""
        if self._supervisor:
            raise RuntimeError("a Collector runs once; make a new one")
        self._started, self._owner = time.perf_counter(), os.getpid()
        self._supervisor = Background()
        try:
            with deferred():
                try:
                    self._crew.job.reports = Reports()
                except OutOfSharedMemory:  # collecting needs no reports
                    self._lacks_room = True
                for slot in range(len(self._crew.tallies)):
                    self._crew.start(slot, None)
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

    def stop(self) -> None:
        """End the workers, as leaving the block does. Raises `WorkerError` if one had failed."""
        self.__exit__(None, None, None)

    def episodes(self) -> list[EpisodeReport]:
        """The episodes that ended since the last call, oldest first. It also works after `stop`.

        Workers never wait for it: of more than 10,000, the oldest are dropped.
        """
        if self._lacks_room:
            raise OutOfSharedMemory(
                "there was no room for the 11 MB that reports of episodes need; lower the "
                "buffer's capacity, or enlarge /dev/shm (Docker: --shm-size)"
            )
        with self._reading:
            reports = self._crew.job.reports
            unread, self._unread = reports.take() if reports else self._unread, []
        return unread

    def _stop(self) -> None:
        if not self._supervisor or os.getpid() != self._owner:
            return
        with deferred():
            self._supervisor.stop()
            self._crew.stop()  # if the supervisor never started
            with self._reading:
                if reports := self._crew.job.reports:
                    self._unread, self._crew.job.reports = reports.take(), None
                    reports.close()
            if self._error:
                self._crew.store.failure = None
            self._final = self.result()

    def result(self) -> FillResult:
        """The totals so far, or after the block, the final ones."""
        if self._final:
            return self._final
        seconds = time.perf_counter() - self._started if self._supervisor else 0.0
        reached = False
        with suppress(BufferClosed):
            reached = len(self._buffer) == self._buffer.capacity
        return result_of(self._crew, seconds, reached)

    def _supervise(self, leaving: threading.Event) -> None:
        from .progress import showing

        try:
            with showing("collect", None, self._progress, self._crew) as show:
                while not leaving.wait(POLL_SECONDS):
                    self._crew.poll(0)
                    show()
        except Exception as error:
            self._fail(error)
        finally:
            if unreported := self._crew.stop():
                self._fail(unreported)

    def _fail(self, error: BaseException) -> None:
        if self._error is None:
            self._error = WorkerError(str(error))
            self._crew.store.failure = str(error)
