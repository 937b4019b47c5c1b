"""Replacing a file so that, whatever happens, its path holds the whole old one or the whole new."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


def check_target(path: str | os.PathLike[str]) -> str:
    """The file that `path` leads to, if it can be replaced."""
    target = os.path.realpath(os.fsdecode(path))
    folder = os.path.dirname(target)
    if os.path.isdir(target) or os.fsdecode(path).endswith(os.sep):
        raise IsADirectoryError(errno.EISDIR, "this is a folder; name a file in it", str(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(errno.EINVAL, "this is not a regular file; name one", str(path))
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "the folder does not exist; create it first", folder)
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "the folder is not writable; choose another", folder)
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    folder_path, name = os.path.split(check_target(path))
    draft = f".shmreplay-{os.urandom(8).hex()}.tmp"
    folder = os.open(folder_path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:  # a file with no name leaves nothing behind after a kill
            fd, named = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder), False
        except OSError:
            flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY
            fd, named = os.open(draft, flags, 0o666, dir_fd=folder), True
        with open(fd, "wb") as file:
            with suppress(OSError):
                os.fchmod(fd, stat.S_IMODE(os.stat(name, dir_fd=folder).st_mode))
            yield file
            file.flush()
            os.fsync(fd)
            if not named:
                os.link(f"/proc/self/fd/{fd}", draft, dst_dir_fd=folder)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        os.fsync(folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        os.close(folder)
