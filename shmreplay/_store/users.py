"""Telling whether a segment is in use: each user holds a shared `flock` on it."""

from __future__ import annotations

import fcntl
import os
import time

from .header import READY, read_flags

NAP = 0.005


def try_lock(fd: int, *, exclusive: bool) -> bool:
    """An exclusive lock can be had only while nobody else uses it. A failure drops any old lock."""
    try:
        fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_creator(fd: int, timeout: float) -> None:
    """Return, with some lock or none, once the segment is ready or will plainly never be."""
    deadline = time.monotonic() + timeout
    while time.monotonic() <= deadline:
        flags = read_flags(fd)
        if flags is None:  # it may have its name just before it is marked as ours
            info = os.fstat(fd)
            if info.st_blocks or time.time() - info.st_ctime > 1:
                return
        elif try_lock(fd, exclusive=not flags & READY):
            return
        time.sleep(NAP)
