"""The arrays that are a buffer's truth, by the names that they have in a file."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._spec.spec import Spec
from .._store.arrays import Arrays

VERSION, METADATA, FRAME_IDS, PRIORITY = "format_version", "_shmreplay", "_frame_ids", "_priority"
PAGES = "_pages"
UNROLL = "_unroll"
RANKS, EPISODE_ORDER = "_ranks", "_episode_order"
LINKS = {"key": "key", "_episode": "episode", "_step": "step", "_prev": "prev"}


def leaf_names(spec: Spec) -> list[str]:
    """Dotted paths. Where two would be the same, as for "a.b" and "a", "b", the later gains "~"."""
    names: list[str] = []
    for leaf in spec.schema.leaves:
        name = leaf.name.encode(errors="backslashreplace").decode().replace("\0", "\\0")
        while name in names or name == VERSION:
            name += "~"
        names.append(name)
    return names


def row_arrays(arrays: Arrays) -> dict[str, NDArray[Any]]:
    """Those that have a value for each row, as views of every slot."""
    spec = arrays.spec
    views = {
        name: arrays.leaf(position)
        for position, name in enumerate(leaf_names(spec))
        if position not in spec.pool.leaves
    }
    views |= {name: arrays.by_slot(part) for name, part in LINKS.items()}
    if spec.options.priority:
        views[PRIORITY] = arrays.by_slot("priority")
    if spec.options.queue:
        views[UNROLL] = arrays.by_slot("unroll")
    if spec.pool.pages:
        views[FRAME_IDS] = arrays.frame_ids()
    return views


def frame_names(spec: Spec) -> list[str]:
    """Of each part's plain frames."""
    names = leaf_names(spec)
    return [f"_frames.{names[part.position]}" for part in spec.pool.parts]


def frame_arrays(arrays: Arrays) -> dict[str, NDArray[Any]]:
    """Those that have a value for each page of the pool."""
    if arrays.spec.pool.is_packed:
        return {PAGES: arrays.pages()}
    views = (arrays.leaf(part.position) for part in arrays.spec.pool.parts)
    return dict(zip(frame_names(arrays.spec), views, strict=True))


def renumber(ids: NDArray[np.uint32], pages: NDArray[np.uint32], bits: int) -> NDArray[np.uint32]:
    """The ids once each page has moved to its place in `pages`."""
    if not len(pages):  # every row is discarded
        return np.zeros_like(ids)
    moved: NDArray[np.uint32] = pages.take(ids >> bits, mode="clip")
    moved <<= bits
    moved |= ids % 2**bits
    return moved


def renumbering(kept: NDArray[np.bool_]) -> NDArray[np.uint32]:
    """Each page's number once only those `kept` are left."""
    numbers = np.cumsum(kept, dtype=np.uint32)
    numbers -= kept
    return numbers


class RingRows:
    """`count` rows of a view of every slot, oldest first."""

    def __init__(self, label: str, slots: NDArray[Any], first: int, count: int) -> None:
        self.label, self._slots, self._first = label, slots, first
        self.shape, self.dtype = (count, *slots.shape[1:]), slots.dtype
        self.row_bytes = math.prod(slots.shape[1:]) * slots.itemsize
        self.nbytes = count * self.row_bytes

    def read(self, start: int, stop: int) -> NDArray[Any]:
        first = (self._first + start) % len(self._slots)
        rows = self._slots[first : first + stop - start]
        wrapped = stop - start - len(rows)
        return np.concatenate([rows, self._slots[:wrapped]]) if wrapped else rows
