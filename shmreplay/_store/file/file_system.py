"""What a buffer file needs of its file system, with errors that name the path and the cause."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..._os import files, host
from ..._os.base import UNSUPPORTED
from ..._util.interrupts import checkpoint
from ..room import NO_ROOM, no_room_on_disk

RESERVE_STEP = 2**28  # small enough for Ctrl-C to be prompt
ADVICE = "keep the buffer on a local disk, or leave out path="


@contextmanager
def using(name: str, action: str = "") -> Iterator[None]:
    """For calls on a descriptor, whose errors name no file. `action` is what they may not offer."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename is not None:
            raise
        cause = error.strerror
        if action and error.errno in UNSUPPORTED:
            cause = f"this file system cannot {action} ({cause}); {ADVICE}"
        elif error.errno == errno.EACCES:  # though it could be opened for writing
            cause = (
                f"the open file cannot be used ({cause}), as where locks are mandatory, such as "
                f"on CIFS (SMB); {ADVICE}"
            )
        raise OSError(error.errno, cause, name) from None


def try_lock(fd: int, name: str, *, exclusive: bool) -> bool:
    with using(name, "lock a file"):
        files.unlock(fd)  # on some systems, a failure would keep the old lock
        return files.try_lock(fd, exclusive=exclusive)


def reserve(fd: int, parts: list[range], name: str) -> None:
    """So that a full disk is an error here, and not a SIGBUS later."""
    for start, stop in ((start, part.stop) for part in parts for start in part[::RESERVE_STEP]):
        checkpoint()
        try:
            with using(name, "reserve room for a file"):
                host.reserve(fd, start, min(RESERVE_STEP, stop - start))
        except OSError as error:
            if error.errno in NO_ROOM:
                size = sum(map(len, parts))
                raise no_room_on_disk(size, os.path.dirname(name), error.errno) from None
            raise
