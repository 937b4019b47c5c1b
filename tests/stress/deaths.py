"""Making a forked child die, or stop, at its nth crash point."""

import os
import signal
from contextlib import contextmanager

from ..support import PATIENCE, running


def _run_until(operation, visit, signal_number, pipe, name):
    os.environ["SHMREPLAY_CRASH_AT"] = f"{visit} {signal_number} {pipe} {name}"
    operation()


@contextmanager
def _victim(operation, visit, signal_number, name=""):
    reader, writer = os.pipe()
    with running(_run_until, operation, visit, int(signal_number), writer, name) as process:
        os.close(writer)
        with open(reader) as names:
            yield process, names.readline().strip()


def die_at(visit, operation, name=""):
    """The name of the point where the child died, or "" if the operation finished first."""
    with _victim(operation, visit, signal.SIGKILL, name) as (process, point):
        process.join(PATIENCE)
        assert process.exitcode == (-signal.SIGKILL if point else 0)
        return point


@contextmanager
def stopped_at(expected_point, operation):
    """Inside the block the child is stopped. After it, the child must finish its operation."""
    with _victim(operation, 1, signal.SIGSTOP, expected_point) as (process, point):
        assert point == expected_point
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        yield process
        os.kill(process.pid, signal.SIGCONT)
        process.join(PATIENCE)
        assert process.exitcode == 0
