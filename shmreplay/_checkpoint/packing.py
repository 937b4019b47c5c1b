"""Compressing plain frames into a new segment's pool, as their writers would have.

A frame compresses against the one before it in its stream, but a file has the streams interleaved,
and can be read only in order. So frames are read a window at a time, and each *lane*, which is some
streams that came one after another, keeps a page open from one window to the next.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._containers.chunks import Rows, in_step, pieces, rows_per_chunk
from .._store import Store
from .._util.progress import Bar

CHUNKS_IN_WINDOW = 16  # a save leaves the frames of one chunk in any order


class Uses(NamedTuple):
    """For each frame or page, where in the rows' ids it is first named, and by which row last."""

    first: NDArray[np.int64]
    last_row: NDArray[np.int32]  # -1 if by none


class _Page(NamedTuple):
    content: NDArray[np.uint8]  # as one row
    frames: NDArray[np.int64]  # the number of each entry's


class Packer:
    """If the pages do not all fit in a fixed pool, it keeps those that the newest rows need."""

    def __init__(self, store: Store, uses: Uses, skipped: int) -> None:
        self.skipped = skipped  # how many of the oldest rows have to go
        self.ids = np.zeros(len(uses.first), np.uint32)  # each frame's, in the pool
        self._store, self._pool, self._uses = store, store.arrays().pages(), uses
        self._stored: list[tuple[int, int]] = []  # a heap of each page's last row, and its place
        self._open: dict[int, _Page] = {}

    def pack(self, parts: Sequence[Rows], prev: Rows, is_seekable: bool, bar: Bar) -> None:
        pool, first = self._store.spec.pool, self._uses.first
        lanes, wanted = _lanes_of(prev), np.flatnonzero(self._uses.last_row >= self.skipped)
        if is_seekable:
            wanted = wanted[first[wanted].argsort()]
        window = CHUNKS_IN_WINDOW * rows_per_chunk(pool.frame_size)
        for start in range(0, len(wanted), window):
            numbers = np.sort(wanted[start : start + window])
            frames, lane = self._read(parts, numbers), lanes[first[numbers] // (2 * pool.stack)]
            order = np.lexsort((first[numbers], lane))
            for run in np.split(order, np.flatnonzero(np.diff(lane[order])) + 1):
                self._append(int(lane[run[0]]), frames[run], numbers[run])
            bar.update(frames.nbytes)
        for page in self._open.values():
            self._close(page)

    def _read(self, parts: Sequence[Rows], numbers: NDArray[np.int64]) -> NDArray[np.uint8]:
        pool, done = self._store.spec.pool, 0
        frames = np.empty((len(numbers), pool.frame_size), np.uint8)
        for run in np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1):
            for start, stop in pieces(parts, int(run[0]), int(run[-1]) + 1):
                shares = [
                    np.ascontiguousarray(rows.read(start, stop), part.field.dtype)
                    .reshape(stop - start, -1)
                    .view(np.uint8)
                    for rows, part in zip(parts, pool.parts, strict=True)
                ]
                np.concatenate(shares, axis=1, out=frames[done : (done := done + stop - start)])
        return frames

    def _append(self, lane: int, frames: NDArray[np.uint8], numbers: NDArray[np.int64]) -> None:
        if (begun := self._open.get(lane)) is None:
            pages, ids = self._store.core.pack(frames)
            before = 0
        else:
            pages, ids = self._store.core.pack(frames, begun.content, before := len(begun.frames))
            numbers = np.concatenate([begun.frames, numbers])
        starts = before + np.flatnonzero(ids % 2**_core.ENTRY_BITS == 0)
        *full, last = np.split(numbers, starts[starts > 0])
        for place, held in enumerate(full):
            self._close(_Page(pages[place : place + 1], held))
        self._open[lane] = _Page(pages[len(full) :][:1].copy(), last.copy())

    def _close(self, page: _Page) -> None:
        last_row, place = int(self._uses.last_row[page.frames].max()), len(self._stored)
        if place == len(self._pool):
            self._store.reserve_pages(place + 1)
            self._pool = self._store.arrays().pages()
        if place == len(self._pool):  # it is fixed
            self.skipped = max(self.skipped, min(last_row, self._stored[0][0]) + 1)
            if last_row < self.skipped:
                return
            _, place = heapq.heappop(self._stored)
        heapq.heappush(self._stored, (last_row, place))
        self._pool[place] = page.content
        self.ids[page.frames] = (place << _core.ENTRY_BITS) + np.arange(len(page.frames))


def _lanes_of(prev: Rows) -> NDArray[np.int32]:
    """Each row's. A stream takes over the lane of one that has stopped, so pages are filled."""
    rows = np.arange(prev.shape[0], dtype=np.int32)
    origins = rows.copy()  # the first row of each one's stream
    for start, (back,) in in_step([prev]):
        chunk = origins[start : start + len(back)]
        chunk -= np.where(back <= chunk, back, 0).astype(np.int32)
    while not np.array_equal(further := origins[origins], origins):
        origins = further

    ends, lanes = np.zeros_like(rows), np.zeros_like(rows)
    np.maximum.at(ends, origins, rows)
    busy: list[tuple[int, int]] = []  # a heap of each running stream's last row, and its lane
    free: list[int] = []
    for origin in np.flatnonzero(origins == rows):
        while busy and busy[0][0] < origin:
            free.append(heapq.heappop(busy)[1])
        lanes[origin] = lane = free.pop() if free else len(busy)
        heapq.heappush(busy, (int(ends[origin]), lane))
    return lanes[origins]
