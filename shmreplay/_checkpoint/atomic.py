"""Replacing a file so that, whatever happens, its path holds the whole old one or the whole new."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from .._errors import BufferExists
from .._os import files, host
from .._store import janitor
from .._store.header import read_flags


def check_target(path: str | os.PathLike[str]) -> str:
    """The file that `path` leads to, if it can be replaced."""
    target = os.path.realpath(os.fsdecode(path))
    folder = os.path.dirname(target)
    if os.path.isdir(target) or not os.path.basename(os.fsdecode(path)):
        raise IsADirectoryError(errno.EISDIR, "this is a folder; name a file in it", str(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(errno.EINVAL, "this is not a regular file; name one", str(path))
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "the folder does not exist; create it first", folder)
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "the folder is not writable; choose another", folder)
    _refuse_segment(target)
    return target


def _refuse_segment(target: str) -> None:
    """Its users would go on adding rows to a file that has no name."""
    try:
        with open(target, "rb", opener=files.open_fd) as file:
            is_segment = read_flags(file.fileno()) is not None
    except (FileNotFoundError, PermissionError):
        return
    if is_segment:
        raise BufferExists(
            f"{target!r} is a buffer, and is never overwritten; save to another path, or first "
            "remove it with unlink() or `shmreplay rm`"
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    folder = os.path.dirname(target := check_target(path))
    draft = janitor.Name(os.path.join(folder, f".shmreplay-{os.urandom(8).hex()}.tmp"), None)
    try:
        # After a kill, a file with no name goes by itself, and any other with the janitor.
        fd = unnamed = host.open_unnamed(folder)
        if fd is None:
            janitor.watch(draft)
            fd = files.open_fd(draft.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666)
        with open(fd, "wb") as file:
            with suppress(OSError):
                files.copy_permissions(target, fd)
            yield file
            file.flush()
            host.sync(fd)
            if unnamed is not None:
                host.give_name(fd, draft.path)
        _refuse_segment(target)  # one may have been made meanwhile
        files.replace(draft.path, target)
    finally:
        draft.give_up()
