"""What a machine provides: shared memory, room on disk, and knowledge of its own processes."""

from __future__ import annotations

import errno
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Memory = NDArray[np.uint8]
HUGE_PAGE = 2**21

# The ways in which a file system says that it lacks a call.
UNSUPPORTED = {
    errno.EINVAL,
    errno.ENODEV,
    errno.ENOLCK,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
}


class Mapping(np.ndarray):
    """It may end past its file, where a traceback that showed its bytes would get a SIGBUS."""

    def __repr__(self) -> str:
        return f"<a mapping of {self.nbytes:,} bytes>"

    __str__ = __repr__


class Host(ABC):
    """A named segment has a file in `folder`, with its header and its users' locks."""

    folder_holds_memory = False
    memory_is_lazy = False  # it is taken as it is written, and others' is compressed to make room

    @property
    @abstractmethod
    def folder(self) -> Path: ...

    @abstractmethod
    def boot_id(self) -> str: ...

    @abstractmethod
    def lock_scope(self) -> dict[str, Any]:
        """Processes can share a buffer's lock only if this is the same. Call it before locking."""

    @abstractmethod
    def create_draft(self, name: str, size: int) -> None:
        """Create the file of a segment of this size, with no header yet."""

    @abstractmethod
    def create_memory(self, fd: int, size: int, most: int, persist: bool) -> Memory:
        """Map the segment of a file that now has its header, and if it `can_grow`, up to `most`."""

    def can_grow(self, in_file: bool) -> bool:
        """Whether a segment can be mapped first, and be given its room later."""
        return False

    def reserve_memory(self, fd: int, start: int, part: Memory) -> None:  # noqa: B027
        """Take the memory for the part of a segment at `start`, unless creating it did."""

    def create_private(self, size: int) -> Memory:
        """Nameless memory that only forks share. It is taken as it is written."""
        return np.frombuffer(mmap.mmap(-1, size), np.uint8)

    def expect_writes(self, private: Memory, part: range) -> None:  # noqa: B027
        """Take the pages that begin in this part now, if that is quicker than one at a time."""

    def advice_on_names(self) -> str:
        """Any reason of this machine's why a name that exists would not be found."""
        return ""

    def memory_name(self, inode: int) -> str:
        """Of any shared memory, apart from the file, that must be removed with it."""
        return ""

    def memory_apart(self, fd: int, size: int) -> Memory | None:
        """Map all of the segment of a file that has only its header, if it has `size` bytes."""
        return None

    @abstractmethod
    def map(self, fd: int, size: int, most: int = 0) -> Memory:
        """The file stays open, with its lock, for as long as the array or any view of it.

        If it `can_grow`, the array goes on past the file's end, for up to `most` bytes.
        """

    @abstractmethod
    def reserve(self, fd: int, start: int, size: int) -> None:
        """Take room for this part of a file, so that a full disk is an error now."""

    def sync(self, fd: int, memory: Memory | None = None) -> None:
        """Put the file on the disk, with any changes that were made through `map`."""
        os.fsync(fd)

    @abstractmethod
    def set_mark(self, fd: int, mark: str | None) -> None:
        """Keep a word about a file until the next, where copying over the file cannot set it."""

    @abstractmethod
    def has_mark(self, fd: int, mark: str) -> bool: ...

    def start_writeback(self, fd: int) -> None:  # noqa: B027
        """Leave less for `sync` to do."""

    def open_unnamed(self, folder: str) -> int | None:
        """A new file to write, which `give_name` makes visible. `None` if there are no such."""
        return None

    def give_name(self, fd: int, path: str) -> None:
        raise NotImplementedError

    @abstractmethod
    def users(self, paths: Collection[str]) -> Iterator[tuple[str, int]]:
        """Each of these real paths of segments, with each process that uses it."""

    def memory_limits(self) -> Iterator[int]:
        """The bytes that are left under each limit that the machine's own figures do not show."""
        yield from ()

    def usable_cores(self) -> int:
        return os.cpu_count() or 1
