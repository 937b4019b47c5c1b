"""A private copy of a buffer's rows. It is a buffer too, so every read works on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._batch import TransitionBatch
from .._os.base import HUGE_PAGE
from .._spec.encoding import decode_spec, encode_spec
from .._spec.field import Field
from .._spec.options import Options, Proportional
from .._spec.schema import STANDARD, Schema
from .._spec.spec import Spec
from .._store import Store
from .._util.tree import map_leaves, walk
from .base import Keys
from .options import rows_with
from .reader import Reader, Run

_TRUTH = rows_with(None, "episode", "step", "to_prev", "priority")
_LINKS = {"episode": "_episode", "step": "_step", "prev": "_to_prev"}

T = TypeVar("T")


class SnapshotReader(Reader):
    def __reduce__(self) -> tuple[Any, ...]:
        spec, counts = self.spec, self.store.counts()
        if not (spec.pool.pages or spec.schema.varying):
            return _unpickle, (encode_spec(spec), vars(self.everything(_TRUTH)))
        stored = {name: x[: counts.size] for name, x in _by_slot(self.store).items()}
        if spec.pool.pages:
            used = counts.frame_bytes // spec.pool.page_size
            stored["pages"] = self.store.arrays().pages()[:used]
        return _unpickle_stored, (encode_spec(spec), counts.tail, stored)


def snapshot_of(reader: Reader) -> SnapshotReader:
    """Frames that have lengths stay as they are stored. Other shared frames are expanded."""
    spec, seed = reader.spec, reader.store.seed
    priority = spec.options.priority  # they are kept, but nothing is drawn by them
    frames = spec.options.frames if spec.pool.has_lengths else None
    options = Options(
        priority and Proportional(stride=priority.stride),
        frames and replace(frames, spare=None, memory=None),
    )
    like = replace(spec, capacity=1, options=options)
    if spec.pool.pages and not like.pool.pages:
        return reader.stream(_TRUTH, partial(_filled, like, seed, int, _store_batches))

    def pages() -> int:
        return reader.store.counts().frame_bytes // max(spec.pool.page_size, 1)

    fill = partial(_filled, like, seed, pages, partial(_copy_slots, reader.store))
    return reader.pinned(reader.rows_a_chunk(_TRUTH), fill)


def _filled(
    like: Spec,
    seed: int | None,
    pages: Callable[[], int],
    fill: Callable[[Store, T], None],
    keys: range,
    rows: T,
) -> SnapshotReader:
    def populate(store: Store) -> None:
        fill(store, rows)
        if not store.spec.pool.pages:
            store.expect_writes(store.mapping)
        store.start(keys.start, keys.stop)

    spec = replace(like, capacity=max(len(keys), 1))
    return SnapshotReader(Store.private(spec, populate, seed, pages))


def _next_slots(store: Store) -> Callable[[int], slice]:
    """Takes their memory as it goes, since writers would wait while it took all of it."""
    records, links = store.arrays().records(), store.arrays().by_slot("key")
    done = ready = 0

    def take(count: int) -> slice:
        nonlocal done, ready
        if (done := done + count) > ready:
            end = done + HUGE_PAGE // records.shape[1]
            store.expect_writes(records[ready:end])
            store.expect_writes(links[ready:end])
            ready = end
        return slice(done - count, done)

    return take


def _parts_beside_records(spec: Spec) -> dict[str, str]:
    """Each one's name in a segment, and in a batch."""
    return _LINKS | ({"priority": "_priority"} if spec.options.priority else {})


def _by_slot(store: Store) -> dict[str, NDArray[Any]]:
    """All that it stores for each row, in no layout of its own."""
    spec, arrays = store.spec, store.arrays()
    views = {name: arrays.by_slot(name) for name in _parts_beside_records(spec)}
    plain = (at for at in range(len(spec.schema.leaves)) if at not in spec.pool.leaves)
    views |= {str(at): arrays.leaf(at) for at in plain}
    return views | {"ids": arrays.frame_ids()} if spec.pool.pages else views


def _copy_slots(source: Store, store: Store, runs: Iterable[Run]) -> None:
    """The records of the two are laid out alike."""
    theirs, ours, next_slots = source.arrays(), store.arrays(), _next_slots(store)
    pairs = [(theirs.by_slot(x), ours.by_slot(x)) for x in _parts_beside_records(store.spec)]
    pairs.append((theirs.records(), ours.records()))
    pages = _Pages(source, store) if store.spec.pool.pages else None
    for keys, slots in runs:
        source.check_open()
        own_slots = next_slots(len(keys))
        for their, our in pairs:
            our[own_slots] = their[slots]
        if pages:
            pages.bring(ours.frame_ids()[own_slots])


class _Pages:
    """Copies each page when a row first names it."""

    def __init__(self, source: Store, store: Store) -> None:
        self._theirs, self._store, self._count = source.arrays().pages(), store, 0
        self._numbers = np.full(len(self._theirs), -1, np.int64)

    def bring(self, ids: NDArray[np.uint32]) -> None:
        """It renumbers them in place."""
        bits, numbers = self._store.spec.pool.id_bits, self._numbers
        new = np.unique(pages := ids >> bits)
        new, first = new[numbers[new] < 0], self._count
        self._count += len(new)
        self._store.reserve_pages(self._count)
        self._store.arrays().pages()[first : self._count] = self._theirs[new]
        numbers[new] = range(first, self._count)
        ids[...] = numbers[pages] << bits | ids % 2**bits


def _store_batches(store: Store, batches: Iterable[TransitionBatch]) -> None:
    arrays, next_slots = store.arrays(), _next_slots(store)
    views = {leaf.path: arrays.leaf(at) for at, leaf in enumerate(store.spec.schema.leaves)}
    views |= {(name,): arrays.by_slot(x) for x, name in _parts_beside_records(store.spec).items()}
    for batch in batches:
        slots = next_slots(len(batch.key))
        for path, values in walk(vars(batch)):
            if path in views:
                views[path][slots] = values


def _unpickle(spec: dict[str, Any], fields: dict[str, Any]) -> SnapshotReader:
    return _of_rows(decode_spec(spec), TransitionBatch(**fields))


def _unpickle_stored(spec: dict[str, Any], first: int, stored: dict[str, Any]) -> SnapshotReader:
    pages = stored.get("pages", ())

    def fill(store: Store, stored: dict[str, Any]) -> None:
        for name, view in _by_slot(store).items():
            view[: len(stored[name])] = stored[name]
        if len(pages):
            store.reserve_pages(len(pages))
            store.arrays().pages()[: len(pages)] = pages

    keys = range(first, first + len(stored["step"]))
    return _filled(decode_spec(spec), None, pages.__len__, fill, keys, stored)


def _of_rows(spec: Spec, rows: TransitionBatch) -> SnapshotReader:
    first = int(rows.key[0]) if len(rows.key) else 0
    return _filled(spec, None, int, _store_batches, range(first, first + len(rows.key)), [rows])


def of_unlinked_rows(rows: TransitionBatch, episodes: Keys) -> SnapshotReader:
    """From the pickles of versions up to 0.2.0, which had only each row's episode."""
    fields = map_leaves(lambda array: Field(array.shape[1:], array.dtype), rows.asdict())
    extras = {name: x for name, x in fields.items() if name not in (*STANDARD, "key", "weight")}
    schema = Schema(fields["obs"], fields["action"], extras, fields["reward"])
    latest: dict[int, tuple[int, int]] = {}  # each episode's key and step so far
    steps, distances = [], []
    for key, episode in zip(rows.key.tolist(), episodes.tolist(), strict=True):
        before, step = latest.get(episode, (episode, 0)) if episode >= 0 else (key, 0)
        latest[episode] = key, step + (before != key)
        steps.append(latest[episode][1])
        distances.append(key - before)
    vars(rows).update(_episode=episodes, _step=np.array(steps), _to_prev=np.array(distances))
    return _of_rows(Spec(1, schema, Options(), 0), rows)
