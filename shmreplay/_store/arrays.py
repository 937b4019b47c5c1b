"""NumPy views of what a segment holds, in any layout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._spec.field import Field, most_bytes, varies
from .._spec.spec import Spec

# Each array's [offset from the header's end, stride] in bytes. "leaves" has a pair for each leaf,
# and the journal has its size for a stride. Headers carry this, so that later versions can read a
# segment without knowing how it was laid out.
Places = dict[str, Any]

_BY_SLOT = {
    "key": "i8", "episode": "i8", "step": "u4", "prev": "u4", "next": "i4", "priority": "f4",
    "unroll": "u4",
}  # fmt: skip


class Arrays:
    """Views of `memory`, which is a segment without its header. They are writable if it is."""

    def __init__(self, memory: NDArray[np.uint8], spec: Spec, places: Places) -> None:
        self.spec, self._memory, self._places = spec, memory, places

    def _view(
        self, place: list[int], count: int, dtype: DTypeLike, shape: tuple[int, ...] = ()
    ) -> NDArray[Any]:
        (offset, stride), size = place, np.dtype(dtype).itemsize
        strides = (stride, *(size * math.prod(shape[i + 1 :]) for i in range(len(shape))))
        return np.ndarray((count, *shape), dtype, self._memory, offset, strides)

    def number(self, name: str) -> int:
        """One of the cursors or counts."""
        return int(self._view(self._places[name], 1, np.int64)[0])

    def set_number(self, name: str, value: int) -> None:
        self._view(self._places[name], 1, np.int64)[0] = value

    @property
    def n_pages(self) -> int:
        """Of the pool, those that are reserved now, and lie in `memory`."""
        if not (pool := self.spec.pool).grows:
            return pool.pages
        room = len(self._memory) - self._places["leaves"][pool.leaves[0]][0]
        return min(self.number("pages"), int(room // pool.page_size))

    def by_slot(self, name: str) -> NDArray[Any]:
        """Every slot's priority, mark in the queue, or one part of its link."""
        return self._view(self._places[name], self.spec.capacity, _BY_SLOT[name])

    def slots(self) -> dict[str, NDArray[Any]]:
        """The truth that is not in a record, and with a queue, its numbers as arrays of one."""
        options = self.spec.options
        names = ["episode", "step", "prev"] + ["priority"] * bool(options.priority)
        views = {name: self.by_slot(name) for name in names + ["unroll"] * bool(options.queue)}
        numbers = ("cursor", "dropped") if options.queue else ()
        return views | {name: self._view(self._places[name], 1, np.int64) for name in numbers}

    def leaf(self, position: int) -> NDArray[Any]:
        """A leaf's value in every slot or, if it is in plain frames, its part of every one.

        One that varies in length is bytes: four for how many more it uses, and then those.
        """
        spec, place = self.spec, self._places["leaves"][position]
        field = spec.schema.leaves[position].field
        if position in spec.pool.leaves:
            part = spec.pool.parts[spec.pool.leaves.index(position) % len(spec.pool.parts)]
            return self._view(place, self.n_pages, field.dtype, part.field.shape)
        if varies(field):
            field = Field(4 + most_bytes(field), np.uint8)
        return self._view(place, spec.capacity, field.dtype, field.shape)

    def records(self) -> NDArray[np.uint8]:
        """Every slot's record, as bytes."""
        place = self._places["record"]
        return self._view(place, self.spec.capacity, np.uint8, (place[1],))

    def pages(self) -> NDArray[np.uint8]:
        """What is reserved of the pool, as bytes."""
        pool = self.spec.pool
        return self._view(
            self._places["leaves"][pool.leaves[0]], self.n_pages, "u1", (pool.page_size,)
        )

    def frame_ids(self) -> NDArray[np.uint32]:
        return self._view(
            self._places["record"], self.spec.capacity, "u4", (2 * self.spec.pool.stack,)
        )

    def replay_journal(self, slot: int) -> None:
        """Finish the update of a process that died in it, as the core's recovery would."""
        start, size = self._places["journal"]
        starts = self._view(self._places["record"], self.spec.capacity, np.uint8, (size,))
        starts[slot] = self._memory[start : start + size]
