"""Saving the frames that the stored rows name, and no others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._containers.chunks import Rows, in_step, rows_per_chunk
from .._store import Store
from .npz_writer import Writer
from .truth import FRAME_IDS, PAGES, frame_arrays, renumber

Ids = NDArray[np.uint32]
Pages = NDArray[np.uint8]


class Frames:
    """Their pages are numbered in the order of their first use.

    A page may also hold a writer's newer frames, and those of evicted or discarded rows.
    """

    UNSEEN = np.iinfo(np.uint32).max

    def __init__(self, store: Store, rows: Mapping[str, Rows]) -> None:
        self.pools, self._core, self._pool = (
            frame_arrays(store.arrays()),
            store.core,
            store.spec.pool,
        )
        pages, bits = max(map(len, self.pools.values()), default=0), self._pool.id_bits
        self.bytes_each = sum(x[0].nbytes for x in self.pools.values())
        self._is_named = named = np.zeros((pages, 1 << bits), bool)  # for each entry
        for _, (ids, episodes) in in_step([rows[FRAME_IDS], rows["_episode"]]) if pages else ():
            named.ravel()[ids[episodes != _core.DISCARDED]] = True
        self._sizes = np.array(named.any(axis=1), np.int64)  # in the file, in pages
        self._numbers: Ids = np.where(self._sizes, self.UNSEEN, 0).astype(np.uint32)
        self._written = 0

        # A compressed entry depends on those before it, so a page with gaps is packed again.
        self._moved: dict[int, Ids] = {}  # each of its entries' ids, from its first new page
        if self._pool.is_packed and not self._pool.has_lengths:
            for page in np.flatnonzero((named[:, 1:] > named[:, :-1]).any(axis=1)).tolist():
                moved = self._moved[page] = np.zeros(1 << bits, np.uint32)
                repacked, moved[named[page]] = self._repacked(page)
                self._sizes[page] = len(repacked)
        self.count = int(self._sizes.sum())

    def write(self, ids: Ids, is_stored: NDArray[np.bool_], archive: Writer) -> Ids:
        """Append those of these rows' pages that are new, and return the ids in the file."""
        bits, own = self._pool.id_bits, ids[is_stored]
        pages = own >> bits
        new = np.unique(pages[self._numbers[pages] == self.UNSEEN])
        self._numbers[new] = self._written + self._sizes[new].cumsum() - self._sizes[new]
        self._written += int(self._sizes[new].sum())
        for start in range(0, len(new), step := rows_per_chunk(self.bytes_each)):
            some = new[start : start + step]
            for name, pool in self.pools.items():
                archive.append(name, self._trimmed(some) if name == PAGES else pool[some])

        renumbered, result = renumber(own, self._numbers, bits), np.zeros_like(ids)
        for page in self._moved.keys() & np.unique(pages).tolist() if self._moved else ():
            its = pages == page
            renumbered[its] = (self._numbers[page] << bits) + self._moved[page][own[its] % 2**bits]
        result[is_stored] = renumbered
        return result

    def _trimmed(self, pages: NDArray[Any]) -> Pages:
        if self._pool.has_lengths:
            return self._blanked(pages)
        return np.concatenate([self._compressed(page) for page in pages.tolist()])

    def _blanked(self, pages: Ids) -> Pages:
        """With zeros for the entries that no row names."""
        copies, (rows, starts) = self.pools[PAGES][pages], self._is_named[pages].nonzero()
        ends = self._core.entry_ends(copies, rows << self._pool.id_bits | starts)
        units = copies.reshape(len(pages), -1, _core.ENTRY_UNIT)
        edges = np.zeros((len(pages), units.shape[1] + 1), np.int8)
        edges[rows, starts] = 1
        edges[rows, -(-ends // _core.ENTRY_UNIT)] -= 1
        units[edges.cumsum(axis=1)[:, :-1] < 1] = 0
        return copies

    def _compressed(self, page: int) -> Pages:
        if page in self._moved:
            return self._repacked(page)[0]
        no_frames, entries = np.zeros((0, self._pool.frame_size), np.uint8), self._is_named[page]
        return self._core.pack(no_frames, self.pools[PAGES][page : page + 1], entries.sum())[0]

    def _repacked(self, page: int) -> tuple[Pages, Ids]:
        entries = np.flatnonzero(self._is_named[page]).astype(np.int64)
        pages, ids = self._core.pack(self._core.unpack(self.pools[PAGES][page : page + 1], entries))
        return pages[: (ids[-1] >> self._pool.id_bits) + 1], ids
