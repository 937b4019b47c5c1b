"""Writing a file or a folder so that, whatever happens, its path never holds a part of one."""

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
from .._util.interrupts import checkpoint


def check_target(path: str | os.PathLike[str]) -> str:
    """The file that `path` leads to, if it can be replaced."""
    target = os.path.realpath(os.fsdecode(path))
    folder = os.path.dirname(target)
    if os.path.isdir(target) or not os.path.basename(os.fsdecode(path)):
        raise IsADirectoryError(errno.EISDIR, "this is a folder; name a file in it", str(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(errno.EINVAL, "this is not a regular file; name one", str(path))
    _check_writable(folder)
    _refuse_segment(target)
    return target


def check_new_folder(path: str | os.PathLike[str]) -> str:
    """Where a folder at `path` would be, if nothing is there."""
    target = os.path.realpath(os.fsdecode(path))
    if os.path.lexists(path) or os.path.lexists(target):
        raise _taken(path)
    _check_writable(os.path.dirname(target))
    return target


def _taken(path: str | os.PathLike[str]) -> FileExistsError:
    advice = "this exists, and is never replaced; name a new folder"
    return FileExistsError(errno.EEXIST, advice, os.fsdecode(path))


def _check_writable(folder: str) -> None:
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "the folder does not exist; create it first", folder)
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "the folder is not writable; choose another", folder)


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


def _draft_in(folder: str) -> janitor.Name:
    return janitor.Name(os.path.join(folder, f".shmreplay-{os.urandom(8).hex()}.tmp"), None)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    folder = os.path.dirname(target := check_target(path))
    draft = _draft_in(folder)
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


@contextmanager
def creating_folder(path: str | os.PathLike[str]) -> Iterator[str]:
    """An empty folder, which goes to `path` once the block has filled it. It replaces nothing."""
    draft = _draft_in(os.path.dirname(target := check_new_folder(path)))
    try:
        janitor.watch(draft)
        os.mkdir(draft.path)
        yield draft.path
        _sync_all(draft.path)
        checkpoint()
        try:
            files.move_folder(draft.path, target)
        except OSError as error:
            raise (_taken(path) if draft.exists() and os.path.lexists(target) else error) from None
    finally:
        draft.give_up()


def _sync_all(root: str) -> None:
    for folder, _, names in os.walk(root):
        for name in names:
            with open(os.path.join(folder, name), "r+b") as file:
                host.sync(file.fileno())
        files.sync_folder(folder)
