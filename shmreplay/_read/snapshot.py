"""A private copy of a buffer's rows. It is a buffer too, so every read works on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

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
        return _unpickle, (encode_spec(self.spec), vars(self.everything(_TRUTH)))


def snapshot_of(reader: Reader) -> SnapshotReader:
    priority = reader.spec.options.priority  # they are kept, but nothing is drawn by them
    options = Options(priority and Proportional(stride=priority.stride))
    like, seed = replace(reader.spec, capacity=1, options=options), reader.store.seed
    if reader.spec.options.frames:  # only a read expands them
        return reader.stream(_TRUTH, partial(_filled, like, seed, _store_batches))
    step = reader.rows_a_chunk(_TRUTH)
    return reader.pinned(step, partial(_filled, like, seed, partial(_copy_slots, reader.store)))


def _filled(
    like: Spec, seed: int | None, fill: Callable[[Store, T], None], keys: range, rows: T
) -> SnapshotReader:
    def populate(store: Store) -> None:
        fill(store, rows)
        store.expect_writes(store.mapping)
        store.start(keys.start, keys.stop)

    return SnapshotReader(Store.private(replace(like, capacity=max(len(keys), 1)), populate, seed))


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


def _copy_slots(source: Store, store: Store, runs: Iterable[Run]) -> None:
    """Without shared frames, the records of the two are laid out alike."""
    theirs, ours, next_slots = source.arrays(), store.arrays(), _next_slots(store)
    pairs = [(theirs.by_slot(x), ours.by_slot(x)) for x in _parts_beside_records(store.spec)]
    pairs.append((theirs.records(), ours.records()))
    for keys, slots in runs:
        source.check_open()
        own_slots = next_slots(len(keys))
        for their, our in pairs:
            our[own_slots] = their[slots]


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


def _of_rows(spec: Spec, rows: TransitionBatch) -> SnapshotReader:
    first = int(rows.key[0]) if len(rows.key) else 0
    return _filled(spec, None, _store_batches, range(first, first + len(rows.key)), [rows])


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
