"""Going through arrays a run of rows at a time."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._util.interrupts import checkpoint
from .._util.progress import Bar, progress_bar

CHUNK_BYTES = 2**20  # small enough to stay in the cache between the steps of a copy


class Rows(Protocol):
    """An array that is not in memory, or not in one piece. It is fastest to read in order."""

    label: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    row_bytes: int
    nbytes: int

    def read(self, start: int, stop: int) -> NDArray[Any]: ...


class Computed:
    """Rows that a function gives."""

    def __init__(
        self,
        label: str,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        read: Callable[[int, int], NDArray[Any]],
    ) -> None:
        self.label, self.shape, self.dtype, self._read = label, shape, dtype, read
        self.row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self.nbytes = math.prod(shape) * dtype.itemsize

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self._read(start, stop)


def held(label: str, array: NDArray[Any]) -> Rows:
    return Computed(label, array.shape, array.dtype, lambda start, stop: array[start:stop])


def constant(label: str, rows: int, value: NDArray[Any]) -> Rows:
    shape = value.shape
    return Computed(
        label, (rows, *shape), value.dtype, lambda a, b: np.full((b - a, *shape), value)
    )


def read_to_end(rows: Rows) -> None:
    """Which is where a file's checksum is verified."""
    rows.read(rows.shape[0], rows.shape[0])


def rows_per_chunk(row_bytes: int) -> int:
    return max(CHUNK_BYTES // max(row_bytes, 1), 1)


def bar_if_slow(label: str, total: int | None, unit: str = "B") -> Bar:
    return progress_bar(label, total, unit, show=True, delay=2)


def pieces(arrays: Iterable[Rows], start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Ranges of rows that take about a chunk, in all of the arrays together."""
    rows = rows_per_chunk(sum(array.row_bytes for array in arrays))
    for first in range(start, stop, rows):
        checkpoint()
        yield first, min(first + rows, stop)


def in_step(
    arrays: Sequence[Rows], bar: Bar | None = None, start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, list[NDArray[Any]]]]:
    """Chunks of arrays of one length, each with the number of its first row."""
    for first, last in pieces(arrays, start, arrays[0].shape[0] if stop is None else stop):
        chunks = [array.read(first, last) for array in arrays]
        yield first, chunks
        if bar is not None:
            bar.update(sum(chunk.nbytes for chunk in chunks))


def side_by_side(
    arrays: Mapping[str, Rows], take: Callable[[str, int, NDArray[Any]], None], bar: Bar
) -> None:
    """Call `take(name, first row, chunk)` for every chunk, from two threads: checksums are slow."""
    stopping = threading.Event()

    def read_through(name: str) -> None:
        for start, (chunk,) in in_step([arrays[name]], bar):
            if stopping.is_set():
                return
            take(name, start, chunk)

    with ThreadPoolExecutor(2) as pool:
        try:
            try:
                largest_first = sorted(arrays, key=lambda name: -arrays[name].nbytes)
                reading = {pool.submit(read_through, name) for name in largest_first}
            except RuntimeError as error:  # there is no room for a thread's stack
                raise MemoryError from error
            while reading:
                done, reading = wait(reading, 0.01, FIRST_EXCEPTION)
                checkpoint()
                for future in done:
                    future.result()
        finally:
            stopping.set()
