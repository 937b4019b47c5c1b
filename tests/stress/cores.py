"""Using a test build of the core. Every child that dies imports this, so it imports little."""

import importlib.util
import os
from functools import partial
from pathlib import Path

from shmreplay import _core
from shmreplay._os import host
from shmreplay._read import reader

from .. import processes


def load(library):
    spec = importlib.util.spec_from_file_location(f"{library.parent.name}._core", library)
    core = importlib.util.module_from_spec(spec)
    if hasattr(core, "enroll"):
        host.lock_scope()
        assert core.enroll(host.roll)
    return core


def use(core, monkeypatch):
    """Make handles that are opened from now on use this core, here and in children."""
    _replace_types(core, monkeypatch.setattr)
    monkeypatch.setattr(processes, "preparations", [partial(_use_in_child, Path(core.__file__))])


def _use_in_child(library):
    _replace_types(load(library), setattr)
    processes.preparations = [partial(_use_in_child, library)]


def _replace_types(core, replace):
    for name in ("Core", "Plan", "Stream", "Pause", "Pin"):
        replace(_core, name, getattr(core, name))


def run_until(operation, request):
    reader.check_joins = lambda *_: False  # or its reads would reach the point first
    os.environ["SHMREPLAY_CRASH_AT"] = request
    operation()
