"""What a buffer knows beside its rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._spec.options import Options
from .._spec.spec import Spec


class Draws(NamedTuple):
    """What a seeded handle's next draws depend on. The arrays are of slots."""

    seed: int
    first_slot: int  # the oldest row's, since draws by priority go in the order of slots
    random: int
    ranks: NDArray[np.uint32]  # the heap, from its top
    episodes: NDArray[np.uint32]  # each one's oldest row, as they are listed
    changes: int  # since the heap was sorted
    reach: int  # the most steps before an unroll that a take has read
    limit: tuple[int, int, int]  # whether its balance is kept, and from which totals


@dataclass
class Progress:
    next_key: int
    episodes: int = 0
    sampled: int = 0
    stale_updates: int = 0
    recoveries: int = 0
    cursor: int = 0  # the queue's
    not_taken: int = 0  # the unrolls that wait, and those that were dropped
    draws: Draws | None = None
    handle: dict[str, Any] = field(default_factory=dict)  # what only its own handle knew, as JSON

    # These are known once a buffer has started from it.
    is_exact: bool = False
    keeps_unrolls: bool = False  # whether it has a queue of the same length
    old_keys: NDArray[np.int64] | None = None  # each row's, if they have new ones

    def first_slot(self, old: Spec, new: Spec, may_be_exact: bool) -> int:
        """Where the oldest row goes. With the same options, a seeded buffer resumes exactly."""
        before, now = ((x.capacity, x.options, x.salt) for x in (old, new))
        self.is_exact = bool(self.draws) and may_be_exact and before == now
        return self.draws.first_slot if self.draws and self.is_exact else 0

    def adapt(
        self, slots: dict[str, NDArray[Any]], ring: range, old: Options, new: Options
    ) -> None:
        """Fit the priorities and the queue to new options. `ring` is the rows, from slot 0."""
        if new.priority and old.priority is None:
            slots["priority"][ring.start : ring.stop] = 1
        elif new.priority and old.priority and new.priority.stride % old.priority.stride:
            # Rows that had no priority take the largest, as new rows do.
            priorities, steps = (slots[x][ring.start : ring.stop] for x in ("priority", "step"))
            priorities[steps % old.priority.stride != 0] = priorities.max(initial=0) or 1
        if not new.queue:
            return
        self.keeps_unrolls = new.queue.length == (old.queue and old.queue.length)
        if not self.keeps_unrolls:
            slots["unroll"][:] = 0  # so the rows are in no unroll
        # A waiting unroll that has not come through whole counts as dropped.
        spans = np.roll(slots["unroll"], -ring.start)[: len(ring)]
        lasts = np.flatnonzero(spans)
        waits = (self.next_key - len(ring) + lasts >= self.cursor) & (spans[lasts] <= lasts + 1)
        slots["cursor"][0] = self.cursor
        slots["dropped"][0] = max(self.not_taken - int(waits.sum()), 0)

    def new_keys(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        """A row that was left out keeps its old key, which is stale."""
        if (old := self.old_keys) is None:
            return keys
        places = old.searchsorted(keys).clip(max=len(old) - 1)
        return np.where(old[places] == keys, self.next_key - len(old) + places, keys)
