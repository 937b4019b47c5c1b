"""Workers on every shard's node: `fill`, and the collector."""

from __future__ import annotations

import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from ..._collect.arguments import MAX_WORKERS
from ..._collect.background import POLL_SECONDS, Background
from ..._collect.job import Job
from ..._collect.reports import EpisodeReport
from ..._collect.result import FillResult
from ..._errors import OutOfSharedMemory, ShmReplayError
from ..._util.checks import whole
from ..._util.progress import progress_bar
from ..._util.warn import warn
from ._cluster import Cluster
from ._jobs import Collecting, Filling
from ._packing import pack
from ._shard import Shard, call

PROGRESS_SECONDS = 0.5


class Crews:
    """One job, and each shard's part in it."""

    def __init__(self, cluster: Cluster, job: Job) -> None:
        self._cluster, self._job, self._token = cluster, job, os.urandom(16)
        self._shards: list[int] = []

    def start(self, kind: type, arguments: Mapping[int, tuple[int, ...]]) -> None:
        """Each shard's arguments begin with its number of workers."""
        self._shards, requests, first_index = list(arguments), {}, 0
        for i, own in arguments.items():
            seeds = np.random.SeedSequence(self._job.seed, spawn_key=(i,))
            seed = int(seeds.generate_state(1, np.uint64)[0])
            # Ray's threads rule out forking.
            job = replace(self._job, seed=seed, first_index=first_index, start_method="spawn")
            requests[i] = call(Shard.start_job, self._token, kind, pack(job), *own)
            first_index += own[0] or 1
        self._cluster.ask(requests)

    def ask(self, method: Callable[..., Any], *args: Any) -> dict[int, Any]:
        request = call(Shard.ask_job, self._token, method, *args)
        return self._cluster.ask(dict.fromkeys(self._shards, request))

    def end(self) -> None:
        if not self._cluster.closed:
            self._cluster.ask(dict.fromkeys(self._shards, call(Shard.end_job, self._token)))


def combined(results: Collection[FillResult], started: float, reached: bool) -> FillResult:
    episodes = sum(each.episodes for each in results)
    returns = sum(each.episodes * each.mean_return for each in results if each.episodes)
    return FillResult(
        transitions=sum(each.transitions for each in results),
        episodes=episodes,
        mean_return=returns / episodes if episodes else math.nan,
        seconds=time.perf_counter() - started,
        restarts=sum(each.restarts for each in results),
        reached=reached,
    )


def divide(total: int, weights: list[int]) -> list[int]:
    """Whole numbers in proportion to the weights, which add up to `total`."""
    edges = [
        total * reached // max(sum(weights), 1)
        for reached in itertools.accumulate(weights, initial=0)
    ]
    return [end - start for start, end in itertools.pairwise(edges)]


def fill(cluster: Cluster, job: Job, size: int, workers: int | None, progress: bool) -> FillResult:
    started, crews = time.perf_counter(), Crews(cluster, job)
    workers = None if workers is None else whole("workers", workers, 0, MAX_WORKERS)
    cores = cluster.ask_all(call(Shard.usable_cores))
    members, before = dict(cluster.members), cluster.size
    wanted = max(size - before, 0)
    shares = divide(wanted, [member.capacity - member.size for member in members.values()])
    arguments = {
        i: (cores[i] if workers is None else workers, member.size + share)
        for (i, member), share in zip(members.items(), shares, strict=True)
        if share
    }
    try:
        crews.start(Filling, arguments)
        with progress_bar("fill", wanted, " steps", show=progress and wanted > 0) as bar:
            while None in (results := crews.ask(Filling.result).values()):
                bar.update(sum(m.size for m in members.values()) - before - bar.n)
                time.sleep(POLL_SECONDS)
            bar.update(sum(m.size for m in members.values()) - before - bar.n)
    finally:
        crews.end()
    if (reached := cluster.size) < size:
        warn(f"the buffer stopped at {reached:,} rows of {size:,}")
    return combined(results, started, reached >= size)


class ShardedCollector:
    """A `Collector` on each shard's node, from `ShardedBuffer.collector`. It has the same members.

    A worker's error stops that node's workers, and is raised by the buffer's draws and on leaving
    the block. A lost node costs only its own workers.
    """

    def __init__(self, cluster: Cluster, job: Job, workers: int, progress: bool) -> None:
        self._cluster, self._crews, self._progress = cluster, Crews(cluster, job), progress
        self._workers = whole("workers", workers, 1, MAX_WORKERS)
        self._started: float | None = None
        self._is_running, self._lock, self._follower = False, threading.RLock(), Background()
        self._results: dict[int, FillResult] = {}  # a lost node's last stays
        self._final = FillResult(0, 0, math.nan, 0.0, 0, False)
        self._unread: list[EpisodeReport] = []  # after the end
        self._error: Exception | None = None

    def __enter__(self) -> ShardedCollector:
        return self.start()

    def start(self) -> ShardedCollector:
        """Start the workers, as entering the block does. Returns this collector."""
        if self._started is not None:
            raise RuntimeError("a collector runs once; make a new one")
        self._started = time.perf_counter()
        try:
            self._crews.start(Collecting, dict.fromkeys(self._cluster.members, (self._workers,)))
        except BaseException:
            self._crews.end()
            raise
        self._is_running = True
        if self._progress:
            self._follower.start(self._show_progress)
        return self

    def __exit__(self, kind: object, exception: BaseException | None, trace: object) -> None:
        self._follower.stop()
        with self._lock:
            try:
                if self._can_ask() and self._cluster.members:
                    self._error = next(
                        filter(None, self._crews.ask(Collecting.halt).values()), None
                    )
                    self.result()
                    with suppress(OutOfSharedMemory):  # collecting needs no reports
                        self._unread = self.episodes()
            finally:
                was_running, self._is_running = self._is_running, False
                if was_running and self._cluster.members:
                    self._crews.end()
        if self._error and exception is None:
            raise self._error

    def stop(self) -> None:
        """End the workers, as leaving the block does. Raises `WorkerError` if one had failed."""
        self.__exit__(None, None, None)

    def episodes(self) -> list[EpisodeReport]:
        """The episodes that ended since the last call. It also works after `stop`.

        Each node's are oldest first, and are spread evenly among the others'.
        """
        with self._lock:
            if not self._can_ask():
                unread, self._unread = self._unread, []
                return unread
            by_node = self._crews.ask(Collecting.episodes_for, os.urandom(16)).values()
        placed = [(at / len(own), report) for own in by_node for at, report in enumerate(own, 1)]
        return [report for _, report in sorted(placed, key=itemgetter(0))]

    def result(self) -> FillResult:
        """The totals so far, or after the block, the final ones."""
        with self._lock:
            if self._can_ask():
                self._results |= (live := self._crews.ask(Collecting.result))
                reached = all(each.reached for each in live.values())
                self._final = combined(self._results.values(), self._started or 0.0, reached)
            return self._final

    def _can_ask(self) -> bool:
        return self._is_running and not self._cluster.closed

    def _show_progress(self, stopping: threading.Event) -> None:
        with suppress(ShmReplayError), progress_bar("collect", None, " steps", show=True) as bar:
            while not stopping.wait(PROGRESS_SECONDS):
                bar.update(self.result().transitions - bar.n)
