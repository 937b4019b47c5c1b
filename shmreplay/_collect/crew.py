"""Starting, watching, replacing and stopping worker processes.

None of that survives a KeyboardInterrupt half way, so callers defer interrupts.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from multiprocessing import util
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.sharedctypes import RawArray
from typing import Any

import numpy as np
import psutil

from .._errors import BufferFull, WorkerError
from .._os import processes
from .._store import Store
from . import forked_av, process
from .job import Job, Task, WorkerTally
from .pickling import PickledJob

MAX_RESTARTS = 8  # for each worker
MAX_WAITED = 60  # pipes at once, on Windows
GRACE_SECONDS = 2.0  # for a worker to close its environments, before it is killed
STUCK_SECONDS = 5.0  # asleep, for a fork that has not reached its first line


@dataclass
class Running:
    task: Task
    process: BaseProcess
    report: Connection
    last_awake: float = field(default_factory=time.monotonic)


@dataclass
class Loan:
    """Pickles as the store, but does not give out its name, which would keep that until exit.

    A crew holds its store for as long as a worker may need to attach.
    """

    store: Store

    def __reduce__(self) -> tuple[Any, ...]:
        return self.store.as_handle(is_lent=True)


class Crew:
    def __init__(self, store: Store, job: Job, size: int) -> None:
        self.store, self.job = store, job
        # Asking for the default context would fix it, and break a later set_start_method.
        self._method = (
            job.start_method
            or multiprocessing.get_start_method(allow_none=True)
            or multiprocessing.get_all_start_methods()[0]
        )
        self._context: Any = multiprocessing.get_context(self._method)
        # Where the buffer has got to is part of the seed, so that a top-up brings new steps.
        counts = store.counts()
        progress = counts.head if counts.size else 0
        self._seeds = np.random.SeedSequence(job.seed, spawn_key=(progress,))
        self._running: list[Running] = []
        # Shared only from `start` to `stop`, as an interrupt can corrupt multiprocessing's heap.
        self._own_tallies = (WorkerTally * size)()
        self.tallies: Any = self._own_tallies
        self.restarts = [0] * size
        self.found_full = False

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def total(self, count: str) -> Any:
        return sum(getattr(tally, count) for tally in self.tallies)

    def _new_task(self, slot: int, quota: int | None) -> Task:
        return Task(slot, self.job.first_index + slot, self._seeds.spawn(1)[0], quota)

    def run_here(self, quota: int) -> None:
        self._accept(
            process.attempt(self.store, self.job, self._new_task(0, quota), self.tallies[0])
        )

    def start(self, slot: int, quota: int | None) -> None:
        if multiprocessing.current_process().daemon:
            raise RuntimeError(
                "a daemon process, such as a Pool's, cannot start workers; use workers=0"
            )
        if self.tallies is self._own_tallies:
            self.tallies = RawArray(WorkerTally, len(self.tallies))
        task = self._new_task(slot, quota)
        self.tallies[slot].started = False
        report, workers_end = self._context.Pipe()
        pickled = PickledJob(self.job, self.tallies)
        forks = self._method == "fork"
        store = self.store if forks else Loan(self.store)
        child = self._context.Process(
            target=process.main,
            args=(store, pickled, task, os.getpid(), forks, workers_end),
            name=f"shmreplay-worker-{task.index}",
            daemon=True,
        )
        try:
            # A fork server would pass held signals on to children that are not ours.
            with (
                nullcontext() if self._method == "forkserver" else processes.holding_signals(),
                forked_av.holding_scalers(),
            ):
                child.start()
                self._running.append(Running(task, child, report))
        except (ConnectionError, EOFError) as error:  # the fork server died in the main script
            raise self._could_not_start(task.index) from error
        finally:
            pickled.close()
            workers_end.close()

    def poll(self, timeout: float) -> None:
        """Wait a little for workers to end. Replaces the killed, and raises for the failed."""
        reports, ready = [worker.report for worker in self._running], []
        for first in range(0, len(reports), MAX_WAITED):
            ready += wait(reports[first : first + MAX_WAITED], 0 if first else timeout)
        for worker in [w for w in self._running if w.report in ready or not w.process.is_alive()]:
            outcomes = _last_words(worker)
            code = self._reap(worker, time.monotonic() + GRACE_SECONDS)
            if outcomes:
                self._accept(outcomes[0])
            elif not util.is_exiting():
                self._replace(worker.task, code)
        for worker in self._running:
            if self._method == "fork" and not self.tallies[worker.task.slot].started:
                _check_not_stuck(worker)

    def _accept(self, outcome: process.Outcome) -> None:
        if isinstance(outcome, BufferFull):
            self.found_full = True
        elif outcome is not None:
            raise outcome

    def _replace(self, task: Task, code: int) -> None:
        if code > 0 and not self.tallies[task.slot].started:
            raise self._could_not_start(task.index)
        if self.restarts[task.slot] == MAX_RESTARTS:
            cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
            raise WorkerError(
                f"worker {task.index} died {MAX_RESTARTS + 1} times, the last with {cause}; "
                "look for a crash in the environment, or a lack of memory"
            )
        self.restarts[task.slot] += 1
        self.start(task.slot, task.quota)

    def _could_not_start(self, index: int) -> WorkerError:
        return WorkerError(
            f"worker {index} could not start; its error is on standard error. With {self._method}, "
            "the main script is imported again, so it must make buffers and start workers only "
            "under `if __name__ == '__main__':`"
        )

    def _reap(self, worker: Running, deadline: float) -> int:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()
        code = worker.process.exitcode or 0
        self._running.remove(worker)
        worker.report.close()
        return code

    def stop(self) -> BaseException | None:
        """End every worker. Returns an error that one had reported, but nobody had collected."""
        errors = [outcome for worker in self._running for outcome in _last_words(worker) if outcome]
        try:
            for worker in self._running:
                with suppress(OSError):  # it has ended
                    worker.report.send("stop")
            deadline = time.monotonic() + GRACE_SECONDS
            for worker in list(self._running):
                self._reap(worker, deadline)
        finally:
            for worker in self._running:  # another signal's handler cut the wait short
                worker.process.kill()
        self._own_tallies[:] = self.tallies[:]
        self.tallies = self._own_tallies
        return errors[0] if errors else None


def _check_not_stuck(worker: Running) -> None:
    with suppress(psutil.Error):
        if psutil.Process(worker.process.pid).status() != psutil.STATUS_SLEEPING:
            worker.last_awake = time.monotonic()
        elif time.monotonic() - worker.last_awake > STUCK_SECONDS:
            raise WorkerError(
                f"worker {worker.task.index} hung as it was forked, as happens when a library "
                'waits for threads that a fork does not copy; pass start_method="spawn"'
            )


def _last_words(worker: Running) -> list[process.Outcome]:
    with suppress(EOFError, OSError):
        if worker.report.poll():
            return [worker.report.recv()]
    return []
