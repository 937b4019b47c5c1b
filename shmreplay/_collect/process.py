"""A worker as a process: signals, its parent's death, and reporting how it ended."""

from __future__ import annotations

import multiprocessing
import os
import random
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np
import psutil

from .._errors import BufferClosed, BufferFull, OutOfSharedMemory, WorkerError
from .._os import processes
from .._store import Store
from .._store.room import NO_ROOM
from . import forked_av, forked_jax
from .job import Job, Task, Unsuitable, WorkerTally
from .pickling import PickledJob
from .worker import work

POLL_SECONDS = 0.2

Outcome = BaseException | None  # None for a quota that was met


def attempt(store: Store, job: Job, task: Task, tally: WorkerTally) -> Outcome:
    """Work, and return the exception that the caller of `fill` should see."""
    try:
        work(store, job, task, tally)
    except Unsuitable as error:
        return error.__cause__
    except (BufferFull, BufferClosed, OutOfSharedMemory) as error:
        return error
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and error.errno in NO_ROOM and store.home.path:
            return error
        return WorkerError(f"worker {task.index} failed:\n\n{traceback.format_exc().rstrip()}")
    return None


def main(
    store: Store, pickled: PickledJob, task: Task, parent: int, forked: bool, report: Connection
) -> None:
    tally = pickled.tallies[task.slot]
    tally.started = True
    # Ctrl-C reaches the whole process group. The parent handles it, and then asks us to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Closing ends a wait or the next write with an exception, so a step is never half counted.
    signal.signal(signal.SIGTERM, lambda *_: store.core.close())
    signal.set_wakeup_fd(-1)  # or the parent's event loop would take our signals for its own
    processes.release_signals()
    # A fork server may have run JAX too, in importing the main script.
    if forked_jax.has_run() and (forked or psutil.Process().num_threads() == 1):
        forked_jax.on_deadlock(lambda: _give_up_on_jax(task, report))
    threading.Thread(target=_follow, args=(parent, report, store), daemon=True).start()

    multiprocessing.current_process().daemon = False  # an environment may start processes
    forked_av.use_new_scalers()
    _part_from_parent(int(task.seed.generate_state(1)[0]))

    outcome = attempt(store, pickled.job, task, tally)
    if not isinstance(outcome, BufferClosed):
        with suppress(ConnectionError):
            report.send(outcome)


def _give_up_on_jax(task: Task, report: Connection) -> None:
    error = WorkerError(
        f"worker {task.index} uses JAX, which cannot work in a fork of a process where it has "
        'already run; pass start_method="spawn", or workers=0'
    )
    with suppress(ConnectionError):
        report.send(error)
    os._exit(1)


def _part_from_parent(seed: int) -> None:
    """Forked workers would all continue the parent's global generators, and so act alike."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.random.default_generator.manual_seed(seed)
        torch.set_num_threads(1)  # its thread pool does not survive a fork, and would hang


def _follow(pid: int, requests: Connection, store: Store) -> None:
    """Stop when the parent asks, and end with it. That takes polling: its pipes leak into forks."""
    is_stopping = False
    with suppress(psutil.NoSuchProcess, OSError):
        parent_is_alive = processes.follow(pid)
        while parent_is_alive():
            if is_stopping:
                time.sleep(POLL_SECONDS)
            elif is_stopping := requests.poll(POLL_SECONDS):
                store.core.close()
    os._exit(1)
