"""Catching one of a crowd of processes in the lock, and seeing that the others go on."""

import time

import numpy as np

from ..state import live_state
from ..support import wait_until
from ..systems import resume, suspend


def wait_for_everyone(progress, processes, but=None):
    """Returns once every process has got further. One that failed an assertion has exited."""
    before, started = progress.copy(), time.monotonic()
    before[np.arange(len(before)) == but] = -1
    wait_until(lambda: (progress > before).all() or not all(p.is_alive() for p in processes))
    assert all(process.is_alive() for process in processes)
    return time.monotonic() - started


def stop_inside_the_lock(buffer, process, rng):
    """Chance alone seldom finds a process with the lock, so look a few times before a kill."""
    for _ in range(40):
        suspend(process.pid)
        if live_state(buffer)["holder"] == process.pid:
            return
        resume(process.pid)
        time.sleep(rng.uniform(0, 0.0002))
