"""A buffer's rows as they were at one moment, and copying them into a new buffer.

They are read oldest first, so that the pin soon leaves those that writers need to evict.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._os.base import HUGE_PAGE
from .._spec.spec import Spec
from .._util.interrupts import allowed, checkpoint, deferred
from .counts import Counts
from .progress import Draws, Progress
from .renumbering import renumber
from .store import Store

CHUNK_BYTES = 2**18  # between moves of the pin
BESIDE = ("episode", "step", "prev", "priority", "unroll")  # the truth that is not in a record

T = TypeVar("T")
Keys = NDArray[np.int64]
Slots = slice | Keys
Bring = Callable[[Keys, Slots, Slots], None]  # the values of some rows, from their slots to others
Bringer = Callable[[Store, Store, int], Bring]  # given both stores, and the new first key


def pinned(
    store: Store,
    use: Callable[[Pinned], T],
    timeout: float | None = None,
    *,
    to_resume: bool = False,
) -> T:
    """What is `to_resume` waits for a pause, and notes what a seeded handle would draw next."""
    pin = _core.Pin(store.core, timeout, to_resume, to_resume and store.seed is not None)
    # Ctrl-C comes at a checkpoint, except that it ends the wait at once.
    with allowed(), pin as counts, deferred():
        return use(Pinned(store, pin, Counts(*counts)))


class Pinned:
    def __init__(self, store: Store, pin: _core.Pin, counts: Counts) -> None:
        self.store, self.counts, self.move_to = store, counts, pin.move_to
        self.first_slot = (counts.tail - counts.origin) % store.spec.capacity
        self.slots, draws = store.arrays().slots(), None
        if (noted := pin.draws()) and store.seed is not None:
            self.slots |= {"priority": noted[0]} if "priority" in self.slots else {}
            draws = Draws(store.seed, self.first_slot, *noted[1:])
        totals = (counts.episodes, counts.sampled, counts.stale_updates, counts.recoveries)
        queue = (counts.cursor, counts.queued + counts.dropped)
        self.progress = Progress(counts.head, *totals, *queue, draws)

    def keys(self) -> Keys:
        return self.store.keys(self.counts)

    def copy_into(
        self, store: Store, keys: Keys, bringer: Bringer, keeps_keys: bool = False
    ) -> None:
        """Start `store` with these rows, or with the newest that fit.

        If there are gaps between them, they close up and get new keys, unless it `keeps_keys`.
        """
        counts, old, progress = self.counts, self.store.spec, self.progress
        keys = keys[-store.spec.capacity :]
        keeps_keys |= not len(keys) or bool(keys[0] == counts.head - len(keys))
        first_key = (int(keys[0]) if len(keys) else counts.head) if keeps_keys else counts.head
        places = keys - first_key if keeps_keys else np.arange(len(keys))
        span = counts.head - first_key if keeps_keys else len(keys)
        is_whole = len(keys) == counts.head - counts.tail and bringer is as_stored
        first = progress.first_slot(old, store.spec, is_whole and store.seed is None)

        slots = store.arrays().slots()  # now, while they can be written to
        bring, step = bringer(self.store, store, first_key), _rows_a_chunk(old, store.spec)
        beside = {
            x: np.zeros(span, slots[x].dtype) for x in BESIDE if x in slots and x in self.slots
        }
        beside["episode"][:] = _core.DISCARDED
        for start in range(0, len(keys), step):
            checkpoint()
            self.store.check_open()
            some, own = keys[start : start + step], places[start : start + step]
            theirs, ours = _slots(some, -counts.origin, old), _slots(own, first, store.spec)
            own_rows = _slots(own, 0, store.spec)
            for name, values in beside.items():
                values[own_rows] = self.slots[name][theirs]
            bring(some, theirs, ours)
            self.move_to(int(keys[start + step]) if start + step < len(keys) else counts.head)

        if not keeps_keys:
            renumber(beside, keys, progress)
        lost = store.counts().tail - first_key if store.is_started else 0  # to a fixed pool
        store.expect_writes(slots["episode"])  # which spans all the links
        for name, values in beside.items():
            put(slots[name], first, values)
        store.start_from(progress, old, slots, range(first + lost, first + span))


def twin_of(source: Store) -> Store:
    """In shared memory, with the same options."""

    def populate(twin: Store) -> None:
        pinned(source, lambda rows: rows.copy_into(twin, rows.keys(), as_stored), to_resume=True)

    pages, timeout = source.arrays().n_pages, source.lock_timeout
    with deferred():
        return Store.create(
            source.spec, lock_timeout=timeout, populate=populate, expected_pages=lambda: pages
        )


def put(slots: NDArray[Any], first: int, values: NDArray[Any]) -> None:
    """From that slot on, and round the ring's end."""
    room = slots[first % len(slots) :][: len(values)]
    room[...], slots[: len(values) - len(room)] = values[: len(room)], values[len(room) :]


def _slots(numbers: Keys, shift: int, spec: Spec) -> Slots:
    first, count = (int(numbers[0]) + shift) % spec.capacity, len(numbers)
    if numbers[-1] - numbers[0] < count and first + count <= spec.capacity:
        return slice(first, first + count)
    return (numbers + shift) % spec.capacity


def _rows_a_chunk(old: Spec, new: Spec) -> int:
    """Several even of large rows, so that threads can share their encoding."""
    rows = CHUNK_BYTES // max(old.schema.row_bytes, 64) + 1
    return max(rows, 16) if old.pool.has_lengths or new.pool.has_lengths else rows


def is_stored_alike(old: Spec, new: Spec) -> bool:
    """Whether `as_stored` can bring rows to a buffer that has their fields, and perhaps more."""
    has_room = new.pool.grows or new.pool.pages >= old.pool.pages
    return has_room and old.form == new.form[: len(old.form)] and old.pool.form == new.pool.form


def as_stored(source: Store, store: Store, first_key: int) -> Bring:
    theirs, ours, pool = source.arrays(), store.arrays(), store.spec.pool
    pairs: list[tuple[NDArray[Any], NDArray[Any]]] = [(theirs.records(), ours.records())]
    if source.spec.form != store.spec.form:
        in_records = (at for at in range(len(source.spec.form)) if at not in pool.leaves)
        pairs = [(theirs.leaf(at), ours.leaf(at)) for at in in_records]
    prepare, pages = preparing(store), _Pages(source, store) if pool.pages else None

    def bring(keys: Keys, their_slots: Slots, our_slots: Slots) -> None:
        prepare(our_slots)
        for their, our in pairs:
            our[our_slots] = their[their_slots]
        if pages:
            pages.bring(their_slots, our_slots)

    return bring


def preparing(store: Store) -> Callable[[Slots], None]:
    """A private buffer takes its memory just ahead of the copy, so that writers hardly wait."""
    records, ready = store.arrays().records(), 0

    def prepare(slots: Slots) -> None:
        nonlocal ready
        if isinstance(slots, slice) and slots.stop > ready:
            end = slots.stop + HUGE_PAGE // records.shape[1]
            store.expect_writes(records[max(ready, slots.start) : end])
            ready = end

    return prepare


class _Pages:
    """Copies each page when a row first names it."""

    def __init__(self, source: Store, store: Store) -> None:
        self._theirs, self._store, self._count = source.arrays().pages(), store, 0
        self._their_ids, self._ids = source.arrays().frame_ids(), store.arrays().frame_ids()
        self._ours, self._numbers = store.arrays().pages(), np.full(len(self._theirs), -1, np.int64)

    def bring(self, their_slots: Slots, our_slots: Slots) -> None:
        bits, numbers, ids = (
            self._store.spec.pool.id_bits,
            self._numbers,
            self._their_ids[their_slots],
        )
        new = np.unique(pages := ids >> bits)
        new, first = new[numbers[new] < 0], self._count
        self._count += len(new)
        if self._count > len(self._ours):
            self._store.reserve_pages(self._count)
            self._ours = self._store.arrays().pages()
        self._ours[first : self._count] = self._theirs[new]
        numbers[new] = range(first, self._count)
        self._ids[our_slots] = numbers[pages] << bits | ids % 2**bits
