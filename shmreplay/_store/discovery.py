"""Finding this machine's buffers and their users, and removing buffers by name."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from .._errors import FormatError
from . import shared_memory
from .header import PERSIST, read_flags


def our_segments() -> Iterator[tuple[str, int, int]]:
    """The name, an open descriptor and the flags of each segment that this library made."""
    for name in sorted(os.listdir(shared_memory.FOLDER)):
        with suppress(OSError, ValueError), shared_memory.opened(name) as fd:
            if (flags := read_flags(fd)) is not None:
                yield name, fd, flags


def attached_processes() -> dict[str, list[dict[str, Any]]]:
    """For each name in shared memory, the other processes that have it mapped."""
    found: dict[str, list[dict[str, Any]]] = {}
    marker = f" {shared_memory.FOLDER.resolve()}/"
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            # psutil's memory_maps would walk the page tables of a busy process.
            lines = Path(f"/proc/{process.pid}/maps").read_text(errors="replace").splitlines()
            for name in {line.partition(marker)[2] for line in lines if marker in line}:
                if process.pid != os.getpid():
                    entry = {
                        "pid": process.pid,
                        "command": " ".join(map(os.path.basename, process.cmdline())),
                    }
                    found.setdefault(name, []).append(entry)
    return found


def remove(name: str) -> None:
    with shared_memory.opened(name) as fd:
        if read_flags(fd) is None:
            raise FormatError(f"{name!r} is not a shmreplay buffer, so it was left alone")
        shared_memory.remove(name, os.fstat(fd).st_ino)


def remove_abandoned() -> Iterator[str]:
    """Remove, and name, each segment that nobody uses and that was not made to persist."""
    for name, fd, _ in our_segments():
        # The flags are read under the lock, because a creator may have just finished.
        if shared_memory.try_lock(fd, exclusive=True) and not (read_flags(fd) or 0) & PERSIST:
            shared_memory.remove(name, os.fstat(fd).st_ino)
            yield name
