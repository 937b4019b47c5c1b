"""A fill or a collector as its shard runs it: in the background, so that draws go on."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor, wait

from ..._buffer import ReplayBuffer, store_of
from ..._collect.collector import Collector
from ..._collect.fill import fill_by
from ..._collect.job import Job
from ..._collect.reports import EpisodeReport
from ..._collect.result import FillResult
from ..._errors import WorkerError


class Filling:
    def __init__(self, buffer: ReplayBuffer, job: Job, workers: int, size: int) -> None:
        self._handle = ReplayBuffer.attach(buffer.name, lock_timeout=store_of(buffer).lock_timeout)
        pool, now = ThreadPoolExecutor(1), time.perf_counter()
        self._done = pool.submit(fill_by, job, self._handle, size, workers, False, now)
        pool.shutdown(wait=False)

    def result(self) -> FillResult | None:
        return self._done.result() if self._done.done() else None

    def halt(self) -> None:
        """Closing a fill's handle ends it."""
        self._handle.close()
        wait([self._done])


class Collecting(Collector):
    """On the shard's own handle, whose failure goes out with every reply."""

    def __init__(self, buffer: ReplayBuffer, job: Job, workers: int) -> None:
        self._prepare(job, buffer, workers, progress=False)
        self._last_read: tuple[bytes, list[EpisodeReport]] = b"", []
        self.start()

    def episodes_for(self, token: bytes) -> list[EpisodeReport]:
        """A call that was cut off is sent again, and must not lose the first one's reports."""
        if self._last_read[0] != token:
            self._last_read = token, self.episodes()
        return self._last_read[1]

    def halt(self) -> WorkerError | None:
        try:
            self.stop()
        except WorkerError as error:
            return error
        return None
