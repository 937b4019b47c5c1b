"""Making a child die, or stand still, at its nth crash point."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from ..processes import PATIENCE, running
from ..support import wait_until
from ..systems import KILLED
from .cores import run_until


@contextmanager
def _victim(operation, visit, action, names):
    names = f",{','.join(names)}," if names else "*"
    with tempfile.TemporaryDirectory() as folder:
        (note := Path(folder, "point")).touch()
        with running(run_until, operation, f"{visit} {action} {names} {note}") as process:
            yield process, note


def die_at(visit, operation, *names):
    """The point where the child died, or "" if it finished first. With names, only those count."""
    with _victim(operation, visit, "die", names) as (process, note):
        process.join(PATIENCE)
        point = note.read_text()
        assert process.exitcode in (KILLED if point else [0])
        return point


@contextmanager
def stopped_at(point, operation):
    """Inside the block the child stands still. After it, the child must finish its operation."""
    with _victim(operation, 1, "wait", [point]) as (process, note):
        wait_until(lambda: note.read_text() or not process.is_alive())
        assert note.read_text() == point
        yield process
        note.write_text("")
        process.join(PATIENCE)
        assert process.exitcode == 0
