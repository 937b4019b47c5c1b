"""Finding this machine's buffers and their users, and removing buffers by name."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from .._errors import FormatError
from . import in_file, janitor, shared_memory
from .header import PERSIST, read_flags
from .users import try_lock


def our_segments() -> Iterator[tuple[str, int, int]]:
    """The name, an open descriptor and the flags of each segment that this library made."""
    for name in sorted(os.listdir(shared_memory.FOLDER)):
        with suppress(OSError, ValueError), shared_memory.opened(name) as fd:
            if (flags := read_flags(fd)) is not None:
                yield name, fd, flags


def attached_processes() -> dict[str, list[dict[str, Any]]]:
    """For each real path, the other processes that share a mapping of it."""
    found: dict[str, list[dict[str, Any]]] = {}
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            # psutil's memory_maps would walk the page tables of a busy process.
            lines = os.fsdecode(Path(f"/proc/{process.pid}/maps").read_bytes()).split("\n")
            paths = {line.split(maxsplit=5)[-1] for line in lines if " rw-s " in line}
            if paths and process.pid != os.getpid():
                command = " ".join(map(os.path.basename, process.cmdline()))
                for path in paths:
                    found.setdefault(path, []).append({"pid": process.pid, "command": command})
    return found


def real_path(name: str) -> str:
    """Of a segment's name, or of a buffer file's, which is absolute."""
    return os.path.realpath(shared_memory.FOLDER / name)


def remove(name: str | None, path: str | None) -> None:
    with in_file.opened(path) if path else shared_memory.opened(str(name)) as fd:
        if read_flags(fd) is None:
            raise FormatError(f"{name or path!r} is not a shmreplay buffer, so it was left alone")
        janitor.remove(
            os.path.realpath(path) if path else real_path(str(name)), os.fstat(fd).st_ino
        )


def remove_abandoned() -> Iterator[str]:
    """Remove, and name, each segment that nobody uses and that was not made to persist."""
    for name, fd, _ in our_segments():
        # The flags are read under the lock, because a creator may have just finished.
        if try_lock(fd, exclusive=True) and not (read_flags(fd) or 0) & PERSIST:
            shared_memory.remove(name, os.fstat(fd).st_ino)
            yield name
