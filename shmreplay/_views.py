"""Reading rows where they lie."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._batch import TransitionBatch, batch_of
from ._checks import as_keys
from ._returns import Links
from ._store import Store
from ._tree import map_leaves

if TYPE_CHECKING:
    from ._plans import Names
    from ._sampling import Sampling


def view_slots(store: Store, fields: Names | None = None) -> TransitionBatch:
    """Read-only views of every slot, used or not."""
    hidden = ("obs", "next_obs") if store.spec.options.frames else ()
    views = {
        name: map_leaves(store.column, positions)
        if name not in hidden and (fields is None or name in fields)
        else None
        for name, positions in store.spec.schema.positions.items()
    }
    links = store.links()
    slots = batch_of({**views, "key": links["key"]})
    slots._links = (Links(links["key"], links["next"]),)
    return slots


class BatchView:
    """A batch that was drawn but not copied, from `sample(copy=False)`.

    `key`, `weight` and `index` (rows of `buffer.view()`) are `(B,)`, or `(E, B)` for a bootstrap.
    `batch_view[i]`, or `[member, i]`, is one row as read-only views into the segment. Writers can
    change a row while it is being read, so check `valid()` afterwards.
    """

    def __init__(self, buffer: Sampling, drawn: TransitionBatch, fields: Names | None) -> None:
        self.key: NDArray[np.int64] = drawn.key
        self.weight: NDArray[np.float32] = drawn.weight
        self.index: NDArray[np.int64] = drawn.index
        self._buffer, self._fields = buffer, fields
        self._edits = drawn.edits.item(0)
        self._slots: TransitionBatch | None = None

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, item: int | tuple[int, int]) -> TransitionBatch:
        slot: Any = self.index[item]
        if np.ndim(slot):
            raise TypeError("index a BatchView by one row, [i] or [member, i]; or use gather()")
        if self._slots is None:
            self._slots = view_slots(self._buffer._store, self._fields)
        row: TransitionBatch = self._slots[slot, ...]
        row.key, row.weight = self.key[item], self.weight[item]
        return row

    def valid(self) -> NDArray[np.bool_]:
        """For each row, whether it has been neither overwritten nor updated since the draw."""
        store = self._buffer._store
        return store.core.unchanged(as_keys(self.key, store.largest_key), self._edits)

    def gather(self, out: TransitionBatch | None = None) -> TransitionBatch:
        """Copy the rows as they are now. `StaleKeyError` if one has been overwritten."""
        batch = self._buffer.get(self.key, fields=self._fields, out=out)
        batch.weight[...] = self.weight
        return batch
