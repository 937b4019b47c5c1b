"""Finding this machine's buffers and their users, and removing buffers by name."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import psutil

from .._errors import FormatError
from .._os import files, host
from .file.home import opened as opened_file
from .header import PERSIST, read_flags
from .shm import names as shm


def our_segments() -> Iterator[tuple[str, int, int]]:
    """The name, an open descriptor and the flags of each segment that this library made."""
    for name in sorted(os.listdir(host.folder)):
        with suppress(OSError, ValueError), shm.opened(name) as fd:
            if (flags := read_flags(fd)) is not None:
                yield name, fd, flags


def attached_processes(names: Iterable[str]) -> dict[str, list[dict[str, Any]]]:
    """The other processes that use each buffer. A buffer file's name is its absolute path."""
    by_path = {os.path.realpath(host.folder / name): name for name in names}
    found: dict[str, list[dict[str, Any]]] = {name: [] for name in by_path.values()}
    for path, pid in host.users(by_path):
        with suppress(OSError, RuntimeError, psutil.Error):
            if pid != os.getpid():
                command = " ".join(map(os.path.basename, psutil.Process(pid).cmdline()))
                found[by_path[path]].append({"pid": pid, "command": command})
    return found


def remove(name: str | None, path: str | None) -> None:
    with opened_file(path) if path else shm.opened(str(name)) as fd:
        if read_flags(fd) is None:
            raise FormatError(f"{name or path!r} is not a shmreplay buffer, so it was left alone")
        if path:
            files.remove(os.path.realpath(path), os.fstat(fd).st_ino)
        else:
            shm.name_of(str(name), fd).remove()


def remove_abandoned() -> Iterator[str]:
    """Remove, and name, each segment that nobody uses and that was not made to persist."""
    for name, fd, _ in our_segments():
        # The flags are read under the lock, because a creator may have just finished.
        if files.try_lock(fd, exclusive=True) and not (read_flags(fd) or 0) & PERSIST:
            shm.name_of(name, fd).remove()
            yield name
