"""How much room a new segment may take. Going over would be a SIGBUS or a kill, not an error."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import OutOfSharedMemory
from .._util.cgroups import groups


def check_room(size: int, folder: Path) -> None:
    if _lacks(size, folder):
        raise no_room_in(folder, size)
    check_memory(size)


def check_disk(size: int, folder: str) -> None:
    if _lacks(size, folder):
        raise no_room_on_disk(size, folder)


def _lacks(size: int, folder: str | Path) -> bool:
    disk = os.statvfs(folder)
    return bool(disk.f_blocks) and size > disk.f_bavail * disk.f_frsize  # no blocks means no limit


def no_room_on_disk(size: int, folder: str, cause: int = errno.ENOSPC) -> OSError:
    return OSError(
        cause,
        f"the buffer needs {size:,} bytes here ({os.strerror(cause)}); lower the capacity, make "
        "room, or choose another path",
        folder,
    )


def check_memory(size: int) -> None:
    import psutil

    available = min([psutil.virtual_memory().available, *_room_in_cgroups()])
    if size > available:
        raise OutOfSharedMemory(
            f"the buffer needs {size:,} bytes, but this machine or container has {available:,} "
            "free; lower the capacity, use SharedFrames for pixels, keep it in a file with "
            "path=, or raise the limit (Docker: --memory and --shm-size)"
        )


@contextmanager
def explaining_limits(what: str) -> Iterator[None]:
    """Report a refused mapping or allocation as `OutOfSharedMemory`."""
    try:
        yield
    except OutOfSharedMemory:
        raise
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        raise OutOfSharedMemory(
            f"this process was refused the memory for {what}; raise its limit on address space "
            "(ulimit -v), or lower the capacity"
        ) from error


def no_room_in(folder: Path, size: int) -> OutOfSharedMemory:
    disk = os.statvfs(folder)
    return OutOfSharedMemory(
        f"the buffer needs {size:,} bytes, but {folder} has {disk.f_bavail * disk.f_frsize:,} "
        f"free; lower the capacity, keep it in a file with path=, run `shmreplay clean`, or "
        f"enlarge {folder} (Docker: --shm-size={size // 2**30 + 1}g)"
    )


def _room_in_cgroups() -> Iterator[int]:
    for version, group in groups("memory"):
        if version == 2:
            files, prefix = ("memory.max", "memory.current"), ""
        else:
            files, prefix = ("memory.limit_in_bytes", "memory.usage_in_bytes"), "total_"
        with suppress(OSError, ValueError, KeyError):  # not mounted, or no limit
            limit, used = (int((group / name).read_text()) for name in files)
            stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            cache = sum(int(stats[f"{prefix}{age}_file"]) for age in ("active", "inactive"))
            yield limit - used + cache
