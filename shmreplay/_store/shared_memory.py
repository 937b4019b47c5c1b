"""Named shared memory: creating, mapping and removing it.

Every mapping holds a shared `flock` on its file, for as long as it exists and in whichever process
inherits it. That is how anyone can tell whether a segment is in use.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import BufferExists, BufferNotFound, FormatError
from .._util.interrupts import checkpoint
from . import janitor
from .room import check_room, no_room_in

FOLDER = Path("/dev/shm")
RESERVE_STEP = 32 * _core.HUGE_PAGE  # small enough for Ctrl-C to be prompt


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a buffer's name must be a string, not {name!r}")
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,200}", name) or name in (".", ".."):
        raise ValueError(
            f"{name!r} cannot name a buffer; use up to 200 of A-Z, a-z, 0-9, '_', '.' and '-'"
        )
    return name


@contextmanager
def opened(name: str) -> Iterator[int]:
    """A segment's file descriptor."""
    foreign = FormatError(f"{name!r} is not a shmreplay buffer")
    try:
        fd = os.open(FOLDER / check_name(name), os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        raise BufferNotFound(
            f"no buffer is named {name!r}; `shmreplay ls` lists them. A buffer's name goes when "
            "its creator closes it or exits, unless it was made with persist=True"
        ) from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.EISDIR, errno.ENXIO):
            raise foreign from None
        raise
    try:
        info = os.fstat(fd)
        if not stat.S_ISREG(info.st_mode):
            raise foreign
        if os.geteuid() not in (0, info.st_uid):
            raise PermissionError(errno.EACCES, "the buffer belongs to another user", name)
        yield fd
    finally:
        os.close(fd)


@contextmanager
def drafted(name: str, size: int) -> Iterator[tuple[str, int]]:
    """The temporary name and the descriptor of an empty segment, to `publish` as `name`.

    Only the temporary name, which is never used again, is known to Python's resource tracker.
    """
    from multiprocessing import resource_tracker
    from multiprocessing.shared_memory import SharedMemory

    if os.path.lexists(FOLDER / check_name(name)):
        raise _taken(name)
    check_room(size, FOLDER)
    draft = f"shmreplay-draft-{os.urandom(8).hex()}"
    janitor.watch(path_of(draft), janitor.ANY)
    try:
        # The tracker complains of a name that it lacks, and a failing SharedMemory unregisters it.
        resource_tracker.register(f"/{draft}", "shared_memory")
        SharedMemory(draft, create=True, size=size).close()
        with opened(draft) as fd:
            fcntl.flock(fd, fcntl.LOCK_SH)
            yield draft, fd
    finally:
        give_up(draft, janitor.ANY)
        resource_tracker.register(f"/{draft}", "shared_memory")
        resource_tracker.unregister(f"/{draft}", "shared_memory")


def publish(draft: str, name: str, inode: int) -> None:
    """Give a segment its name, which goes when this process ends, unless the janitor forgets it."""
    janitor.watch(path_of(name), inode)
    try:
        os.link(FOLDER / draft, FOLDER / name)
    except FileExistsError:
        raise _taken(name) from None


def _taken(name: str) -> BufferExists:
    return BufferExists(
        f"the name {name!r} is taken; attach to it with ReplayBuffer.attach, remove it with "
        f"`shmreplay rm {name}`, or choose another"
    )


def reserve(fd: int, memory: NDArray[np.uint8]) -> None:
    """Allocate every page now, so that a full /dev/shm is an error here and not a SIGBUS later."""
    use_huge_pages = True
    for start in range(0, len(memory), RESERVE_STEP):
        checkpoint()
        part = memory[start : start + RESERVE_STEP]
        whole_pages = len(part) - len(part) % _core.HUGE_PAGE
        if use_huge_pages and whole_pages:
            # The kernel makes a huge page of any range that has one small page in it.
            for offset in range(start, start + whole_pages, _core.HUGE_PAGE):
                allocate(fd, offset, 1)
            use_huge_pages = _core.use_huge_pages(part[:whole_pages])
        allocate(fd, start, len(part))


def allocate(fd: int, offset: int, size: int) -> None:
    try:
        os.posix_fallocate(fd, offset, size)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.ENOMEM):
            raise no_room_in(FOLDER, os.fstat(fd).st_size) from None
        raise


def remove(name: str, inode: int) -> None:
    """Remove a name, unless it has since been given to another segment."""
    janitor.remove(path_of(name), inode)


def give_up(name: str, inode: int) -> None:
    """`remove`, for the creator."""
    remove(name, inode)
    janitor.forget(path_of(name), inode)


def path_of(name: str) -> str:
    return f"{FOLDER}/{name}"
