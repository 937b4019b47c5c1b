"""Pickling a NumPy view of shared memory as a view, which another process of this user maps too.

Tensors, `multiprocessing` arrays, `SharedMemory` and `np.memmap` all map a file, so the array's
address is enough to find it, whichever of them it came from.
"""

from __future__ import annotations

import mmap
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass
class _Region:
    """A shared mapping in this process. It unpickles as a mapping of the whole of its file."""

    addresses: range
    offset: int
    inode: int
    name: str
    writable: bool

    @cached_property
    def path(self) -> str | None:
        """A file that has lost its name can still be opened through its owner's descriptor."""
        for path in (Path(self.name), *Path(f"/proc/{os.getpid()}/fd").iterdir()):
            with suppress(OSError):
                info = path.stat()
                is_same = info.st_ino == self.inode and os.path.realpath(path) == self.name
                if is_same and stat.S_ISREG(info.st_mode):
                    return str(path)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _map, (self.path, self.writable)


class SharedArrays:
    """For one pickle, in which each region is then mapped once."""

    @cached_property
    def _regions(self) -> list[_Region]:
        regions = []
        for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
            span, mode, offset, _, inode, *name = line.split(maxsplit=5)
            if mode.endswith("s") and name:
                addresses = range(*(int(address, 16) for address in span.split("-")))
                regions.append(
                    _Region(addresses, int(offset, 16), int(inode), name[0], "w" in mode)
                )
        return regions

    def reduce(self, array: NDArray[Any]) -> tuple[Any, ...] | None:
        """`None` if the array is private, or no other process could open its memory."""
        if array.flags.owndata or not array.size:
            return None
        address = array.ctypes.data
        for region in self._regions:
            if address in region.addresses and region.path:
                offset = region.offset + address - region.addresses.start
                return np.ndarray, (array.shape, array.dtype, region, offset, array.strides)
        return None


def _map(path: str, writable: bool) -> mmap.mmap:
    with open(path, "r+b" if writable else "rb") as file:
        return mmap.mmap(
            file.fileno(), 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        )
