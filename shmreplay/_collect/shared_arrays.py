"""Pickling a NumPy view of shared memory as a view, by way of the object that owns the memory."""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import sys
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.warn import warn

_kept: list[SharedMemory] = []  # one unmaps its memory when it is dropped, whatever views it has


def reduce(array: NDArray[Any]) -> tuple[Any, ...] | None:
    """`None` if the array is private, or no other process could open its memory."""
    if not array.size or not (found := _find_owner(array)):
        return None
    owner, start = found
    return _view, (owner, array.shape, array.dtype, array.ctypes.data - start, array.strides)


def _find_owner(array: NDArray[Any]) -> tuple[Any, int] | None:
    """Something that pickles as the same memory, and the address of that memory here."""
    last, base = array, array.base
    while isinstance(base, (np.ndarray, memoryview)):
        last, base = (base, base.base) if isinstance(base, np.ndarray) else (last, base.obj)
    if (torch := sys.modules.get("torch")) and isinstance(base, torch.Tensor):
        storage = base.untyped_storage()
        whole = torch.empty(0, dtype=torch.uint8).set_(storage)
        return (whole, storage.data_ptr()) if base.is_shared() else None
    if isinstance(base, ctypes.Array) and hasattr(base, "_wrapper"):  # multiprocessing's
        return base, ctypes.addressof(base)
    if isinstance(last, np.memmap) and last.mode == "c":
        return None
    if isinstance(last, np.memmap) and last.filename and os.path.exists(last.filename):
        mode = "r" if last.mode == "r" else "r+"
        return (os.fspath(last.filename), mode), last.ctypes.data - last.offset
    if isinstance(base, mmap.mmap):
        if memory := _shared_memory_of(base):
            return memory, np.frombuffer(base, np.uint8).ctypes.data
        # Its mode shows nowhere else. Through either of these, nobody can be publishing anything.
        if not any(mode in repr(base) for mode in ("ACCESS_READ", "ACCESS_COPY")):
            raise TypeError(
                "workers that are not forked cannot share an array in a plain mmap; use "
                "SharedWeights, SharedMemory, or an np.memmap of a file that has a name. If it "
                "never changes, pass array.copy()"
            )
        warn(
            "each worker gets a copy of an array in a read-only or private mmap; to share it, use "
            "an np.memmap of a file that has a name"
        )
    return None


def _shared_memory_of(mapping: mmap.mmap) -> SharedMemory | None:
    """A mapping does not know its name, and only Linux would tell. So ask who refers to it."""
    everyone = (each for each in gc.get_objects() if type(each) is SharedMemory)
    return next((each for each in everyone if each.buf and each.buf.obj is mapping), None)


def _view(
    owner: Any, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int, strides: tuple[int, ...]
) -> NDArray[Any]:
    if isinstance(owner, SharedMemory):
        _kept.append(owner)
        owner = owner.buf
    elif isinstance(owner, tuple):
        owner = np.memmap(owner[0], mode=owner[1])
    elif not isinstance(owner, ctypes.Array):
        owner = owner.numpy()
    return np.ndarray(shape, dtype, owner, offset, strides)
