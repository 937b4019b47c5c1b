"""Reading rows where they lie."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._batch import Origin, TransitionBatch, batch_of
from .._returns import Links
from .._store import Store
from .._util.tree import map_leaves, prune
from .base import BaseReader
from .options import Request, rows_with
from .steps import select_fields


def view_slots(store: Store, fields: tuple[str, ...] | None = None) -> TransitionBatch:
    """Read-only views of every slot, used or not. Shared frames and fields that vary have none."""
    arrays, spec = store.arrays(), store.spec
    hidden = {*spec.pool.leaves, *spec.schema.varying}
    chosen = prune(select_fields(spec, fields), lambda leaf: leaf not in hidden)
    views = dict.fromkeys(spec.schema.fields) | map_leaves(arrays.leaf, chosen or {})
    links = Links(arrays.by_slot("key"), arrays.by_slot("next"))
    return batch_of({**views, "key": links.keys}, Origin((links,)))


class BatchView:
    """A batch that was drawn but not copied, from `sample(copy=False)`.

    `key`, `weight` and `index` (rows of `buffer.view()`) are `(B,)`, or `(E, B)` for a bootstrap.
    `batch_view[i]`, or `[member, i]`, is one row as read-only views into the segment. Writers can
    change a row while it is being read, so check `valid()` afterwards.
    """

    def __init__(
        self,
        reader: BaseReader,
        request: Request,
        shape: tuple[int, ...],
        options: Mapping[str, Any],
    ) -> None:
        if options.get("out") is not None:
            raise ValueError("copy=False copies nothing into out; use batch_view.gather(out)")
        drawn = reader.read(request, shape, options)
        self.key: NDArray[np.int64] = drawn.key
        self.weight: NDArray[np.float32] = drawn.weight
        self.index: NDArray[np.int64] = drawn["_slot"]
        self._reader, self._edits = reader, drawn["_edits"].item(0)
        self._fields = reader.plan(request).asked.fields
        self._slots: TransitionBatch | None = None

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, item: int | tuple[int, int]) -> TransitionBatch:
        slot: Any = self.index[item]
        if np.ndim(slot):
            raise TypeError("index a BatchView by one row, [i] or [member, i]; or use gather()")
        if self._slots is None:
            self._slots = view_slots(self._reader.stores()[0], self._fields)
        row: TransitionBatch = self._slots[slot, ...]
        row.key, row.weight = self.key[item], self.weight[item]
        return row

    def valid(self) -> NDArray[np.bool_]:
        """For each row, whether it has been neither overwritten nor updated since the draw."""
        return self._reader.stores()[0].core.unchanged(self._reader.as_keys(self.key), self._edits)

    def gather(self, out: TransitionBatch | None = None) -> TransitionBatch:
        """Copy the rows as they are now. `StaleKeyError` if one has been overwritten."""
        keys = self._reader.as_keys(self.key)
        batch = self._reader.read(rows_with(self._fields), keys, {"out": out})
        batch.weight[...] = self.weight
        return batch
