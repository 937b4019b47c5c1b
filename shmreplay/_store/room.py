"""How much room a segment may take. Going over would be a SIGBUS or a kill, not an error."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import OutOfSharedMemory
from .._os import host

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # on a disk


def check_room(size: int, headroom: int = 0) -> None:
    """`headroom` is memory that must be left for the processes themselves."""
    if host.folder_holds_memory and _lacks(size, host.folder):
        raise _no_room_in_folder(size)
    check_memory(size + headroom)


@contextmanager
def filling_shared_memory(size: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise _no_room_in_folder(size) from None
        raise


def check_disk(size: int, folder: str) -> None:
    if _lacks(size, folder):
        raise no_room_on_disk(size, folder)


def _lacks(size: int, folder: str | Path) -> bool:
    import psutil

    disk = psutil.disk_usage(str(folder))
    return bool(disk.total) and size > disk.free  # no size means no limit


def no_room_on_disk(size: int, folder: str, cause: int = errno.ENOSPC) -> OSError:
    return OSError(
        cause,
        f"the buffer needs {size:,} bytes here ({os.strerror(cause)}); lower the capacity, make "
        "room, or choose another path",
        folder,
    )


def check_memory(size: int) -> None:
    import psutil

    memory, lazy = psutil.virtual_memory(), host.memory_is_lazy
    available = min([memory.total if lazy else memory.available, *host.memory_limits()])
    if size > available:
        raise OutOfSharedMemory(
            f"the buffer needs {size:,} bytes, but this machine or container has {available:,} "
            f"{'in all' if lazy else 'free'}; lower the capacity, use SharedFrames for pixels, "
            "keep it in a file with path=, or raise the limit (Docker: --memory and --shm-size)"
        )


@contextmanager
def explaining_limits(what: str) -> Iterator[None]:
    """Report a refused mapping or allocation as `OutOfSharedMemory`, and say what to raise."""
    try:
        yield
    except OutOfSharedMemory:
        raise
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno == errno.EMFILE:
            raise OSError(
                errno.EMFILE,
                f"this process has too many open files to open {what}; close the buffers that it "
                "no longer uses, or raise its limit (ulimit -n 4096)",
            ) from error
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        raise OutOfSharedMemory(
            f"this process was refused the memory for {what}; raise its limit on address space "
            "(ulimit -v), or lower the capacity"
        ) from error


def _no_room_in_folder(size: int) -> OutOfSharedMemory:
    import psutil

    folder = str(host.folder)
    return OutOfSharedMemory(
        f"the buffer needs {size:,} bytes, but {folder} has {psutil.disk_usage(folder).free:,} "
        f"free; lower the capacity, keep it in a file with path=, run `shmreplay clean`, or "
        f"enlarge {folder} (Docker: --shm-size={size // 2**30 + 1}g)"
    )
