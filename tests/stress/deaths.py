"""Making a child die, or stand still, at its nth crash point."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from ..processes import PATIENCE, running
from ..support import wait_until
from ..systems import KILLED


def _run_until(operation, request):
    os.environ["SHMREPLAY_CRASH_AT"] = request
    operation()


@contextmanager
def _victim(operation, visit, action, name):
    with tempfile.TemporaryDirectory() as folder:
        (note := Path(folder, "point")).touch()
        with running(_run_until, operation, f"{visit} {action} {name} {note}") as process:
            yield process, note


def die_at(visit, operation, name="*"):
    """The name of the point where the child died, or "" if the operation finished first."""
    with _victim(operation, visit, "die", name) as (process, note):
        process.join(PATIENCE)
        point = note.read_text()
        assert process.exitcode in (KILLED if point else [0])
        return point


@contextmanager
def stopped_at(point, operation):
    """Inside the block the child stands still. After it, the child must finish its operation."""
    with _victim(operation, 1, "wait", point) as (process, note):
        wait_until(lambda: note.read_text() or not process.is_alive())
        assert note.read_text() == point
        yield process
        note.write_text("")
        process.join(PATIENCE)
        assert process.exitcode == 0
