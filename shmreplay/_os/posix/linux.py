"""Linux, where a segment's file in /dev/shm is the shared memory itself."""

from __future__ import annotations

import sys

assert sys.platform == "linux"

import ctypes
import errno
import itertools
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from ... import _core
from ..._util.interrupts import checkpoint
from ..base import HUGE_PAGE, Host, Mapping, Memory
from . import cgroups, shared_memory

RESERVE_STEP = 32 * HUGE_PAGE  # small enough for Ctrl-C to be prompt
MARK = "user.shmreplay."
AT_EMPTY_PATH, STATX_BTIME = 0x1000, 0x800

_statx = getattr(ctypes.CDLL(None), "statx", None)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _birth(fd: int) -> bytes:
    """Tells apart files that have had the same inode. It is zeros where it is not known."""
    info = ctypes.create_string_buffer(256)
    if _statx:
        _statx(fd, b"", AT_EMPTY_PATH, STATX_BTIME, info)
    return info.raw[80:92]


def _marks(fd: int) -> set[str]:
    return {name for name in os.listxattr(fd) if name.startswith(MARK)}


class Linux(Host):
    folder = Path("/dev/shm")
    folder_holds_memory = True

    def boot_id(self) -> str:
        return boot_id()

    def lock_scope(self) -> dict[str, Any]:
        """A robust mutex is laid out by the C library, and knows its owner by thread id."""
        namespace = None
        with suppress(OSError):
            namespace = os.readlink("/proc/self/ns/pid")
        return {"libc": _core.MUTEX_KIND, "pid_namespace": namespace}

    def create_draft(self, name: str, size: int) -> None:
        shared_memory.create(name, size)

    def create_memory(self, fd: int, size: int, most: int, persist: bool) -> Memory:
        return self.map(fd, size, most)

    def can_grow(self, in_file: bool) -> bool:
        return True

    def reserve_memory(self, fd: int, start: int, part: Memory) -> None:
        stop, use_huge_pages = start + len(part), True
        edges = range(start + -start % HUGE_PAGE, stop, RESERVE_STEP)
        for first, end in itertools.pairwise(sorted({start, *edges, stop})):
            checkpoint()
            last = end - end % HUGE_PAGE
            if use_huge_pages and first < last and not first % HUGE_PAGE:
                # The kernel makes a huge page of any range that has one small page in it.
                for offset in range(first, last, HUGE_PAGE):
                    self.reserve(fd, offset + HUGE_PAGE - 1, 1)
                use_huge_pages = _core.use_huge_pages(part[first - start : last - start])
            self.reserve(fd, first, end - first)

    def create_private(self, size: int) -> Memory:
        return _core.map_file(-1, size, Mapping)

    def expect_writes(self, private: Memory, part: range) -> None:
        first = part.start + -part.start % HUGE_PAGE
        for start in range(first, min(part.stop, len(private) - HUGE_PAGE + 1), HUGE_PAGE):
            private.item(start)  # for the one small page that a huge one is made from
            _core.use_huge_pages(private[start : start + HUGE_PAGE])

    def map(self, fd: int, size: int, most: int = 0) -> Memory:
        ahead = max(most - size, 0)
        while ahead:
            try:  # under a limit on address space, leave as much again for the program
                _core.map_file(fd, size + 2 * ahead, Mapping)
                break
            except OSError as error:
                if error.errno != errno.ENOMEM:
                    raise
                ahead //= 2
        return _core.map_file(fd, size + ahead, Mapping)

    def reserve(self, fd: int, start: int, size: int) -> None:
        os.posix_fallocate(fd, start, size)

    def set_mark(self, fd: int, mark: str | None) -> None:
        """As an extended attribute, since /dev/shm does not outlast a container or a logout.

        `cp -a` adds the source's attributes to the target's. So a closed file keeps one too, and
        a mark counts only if it is alone.
        """
        os.setxattr(fd, name := MARK + (mark or "closed"), _birth(fd))
        for other in _marks(fd) - {name}:
            os.removexattr(fd, other)

    def has_mark(self, fd: int, mark: str) -> bool:
        with suppress(OSError):
            return _marks(fd) == {MARK + mark} and os.getxattr(fd, MARK + mark) == _birth(fd)
        return False

    def start_writeback(self, fd: int) -> None:
        _core.start_writeback(fd)

    def open_unnamed(self, folder: str) -> int | None:
        with suppress(OSError):  # not every file system has them
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
        return None

    def give_name(self, fd: int, path: str) -> None:
        # Without a dir_fd, which an absolute path ignores, Python would link the link itself.
        os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd)

    def users(self, paths: Collection[str]) -> Iterator[tuple[str, int]]:
        """psutil's `memory_maps` would walk the page tables of a busy process."""
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                lines = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).split("\n")
                mapped = {line.split(maxsplit=5)[-1] for line in lines if " rw-s " in line}
                yield from ((path, int(pid)) for path in mapped.intersection(paths))

    def memory_limits(self) -> Iterator[int]:
        return cgroups.memory_left()

    def usable_cores(self) -> int:
        return min(
            [len(os.sched_getaffinity(0)), *_core_quotas(os.getpid(), time.monotonic() // 1)]
        )


@lru_cache(1)
def _core_quotas(pid: int, second: float) -> list[int]:
    """Each large read asks, and reading them takes as long as a part of its copy."""
    return list(cgroups.core_quotas())
