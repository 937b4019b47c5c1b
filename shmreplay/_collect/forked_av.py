"""Keeping a forked worker away from PyAV's scalers, whose threads a fork does not copy.

PyAV has one for each thread that has converted a frame. In a fork, using one hangs, and so does
freeing one, which Python does at once for every thread but the one that forked.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_inherited: list[Any] = []


@contextmanager
def holding_scalers() -> Iterator[None]:
    """A fork that is made in here frees none, as it never leaves the block."""
    held = _scalers()
    yield
    held.clear()


def use_new_scalers() -> None:
    if scalers := _scalers():
        _inherited.extend(scalers)
        vars(sys.modules["av.video.frame"])["_thread_local"] = threading.local()


def _scalers() -> list[Any]:
    """What holds them. Only the collector can see into another thread's part of a `local`."""
    local = getattr(sys.modules.get("av.video.frame"), "_thread_local", None)
    return [] if local is None else [local, *gc.get_referents(*gc.get_referents(local))]
