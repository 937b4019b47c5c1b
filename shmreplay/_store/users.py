"""Telling whether a segment is in use: each user holds a shared lock on its file."""

from __future__ import annotations

import os
import time

from .._os import files
from .header import READY, read_flags

NAP = 0.005


def lock_as_user(fd: int) -> None:
    """For a creator. Whoever else has a lock on its file is only looking."""
    while not files.try_lock(fd, exclusive=False):
        time.sleep(NAP)


def wait_for_creator(fd: int, timeout: float) -> None:
    """Return, with some lock or none, once the segment is ready or will plainly never be."""
    deadline = time.monotonic() + timeout
    while time.monotonic() <= deadline:
        flags = read_flags(fd)
        if flags is None:  # it may have its name just before it is marked as ours
            if any(files.read_at(fd, 64, 0)) or time.time() - os.fstat(fd).st_mtime > 1:
                return
        elif files.try_lock(fd, exclusive=not flags & READY):
            return
        time.sleep(NAP)
