"""A private copy of a buffer's rows. It is a buffer too, so every read works on it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._batch import TransitionBatch
from .._spec.encoding import decode_spec, encode_spec
from .._spec.field import Field
from .._spec.options import Options, growing
from .._spec.schema import STANDARD, Schema
from .._spec.spec import Spec
from .._store import Store
from .._store.copying import Bring, Pinned, Slots, as_stored, is_stored_alike, pinned, preparing
from .._util.tree import map_leaves, walk
from .base import Keys
from .options import rows_with
from .reader import Reader

_TRUTH = rows_with(None, "episode", "step", "to_prev", "priority")
_BESIDE = {"episode": "_episode", "step": "_step", "prev": "_to_prev", "priority": "_priority"}


class SnapshotReader(Reader):
    def __reduce__(self) -> tuple[Any, ...]:
        spec, counts = self.spec, self.store.counts()
        if not (spec.pool.pages or spec.schema.varying or counts.discarded):
            return _unpickle, (encode_spec(spec), vars(self.everything(_TRUTH)))
        stored = {name: x[: counts.head - counts.tail] for name, x in _by_slot(self.store).items()}
        if spec.pool.pages:
            stored["pages"] = self.store.arrays().pages()[
                : int(stored["ids"].max(initial=0) >> spec.pool.id_bits) + 1
            ]
        return _unpickle_stored, (encode_spec(spec), counts.tail, stored)


def snapshot_of(reader: Reader) -> SnapshotReader:
    """It keeps their keys. Frames that have lengths stay as they are stored, and others expand."""
    spec, seed = reader.spec, reader.store.seed
    frames = spec.options.frames if spec.pool.has_lengths else None
    options = Options(spec.options.priority, growing(frames))

    def copy(rows: Pinned) -> SnapshotReader:
        keys, counts = rows.keys(), rows.counts
        new = replace(spec, capacity=max(counts.head - counts.tail, 1), options=options)
        bringer = as_stored if is_stored_alike(spec, new) else _expanding
        populate = partial(rows.copy_into, keys=keys, bringer=bringer, keeps_keys=True)
        pages = counts.frame_bytes // max(spec.pool.page_size, 1)
        return SnapshotReader(Store.private(new, populate, seed, lambda: pages))

    return pinned(reader.store, copy)


def _expanding(source: Store, store: Store, first_key: int) -> Bring:
    reader, prepare = Reader(source), preparing(store)
    views = {leaf.path: store.arrays().leaf(at) for at, leaf in enumerate(store.spec.schema.leaves)}

    def bring(keys: Keys, their_slots: Slots, our_slots: Slots) -> None:
        prepare(our_slots)
        for path, values in walk(vars(reader.read(rows_with(None), keys))):
            if path in views:
                views[path][our_slots] = values

    return bring


def _by_slot(store: Store) -> dict[str, NDArray[Any]]:
    """All that it stores for each row, in no layout of its own."""
    spec, arrays = store.spec, store.arrays()
    plain = (at for at in range(len(spec.schema.leaves)) if at not in spec.pool.leaves)
    views = arrays.slots() | {str(at): arrays.leaf(at) for at in plain}
    return views | {"ids": arrays.frame_ids()} if spec.pool.pages else views


def _unpickle(spec: dict[str, Any], fields: dict[str, Any]) -> SnapshotReader:
    return _of_rows(decode_spec(spec), TransitionBatch(**fields))


def _unpickle_stored(spec: dict[str, Any], first: int, stored: dict[str, Any]) -> SnapshotReader:
    return _of_stored(decode_spec(spec), first, stored)


def _of_stored(spec: Spec, first: int, stored: dict[str, Any]) -> SnapshotReader:
    pages, count = stored.get("pages", ()), len(stored["step"])
    terminated, truncated = (
        stored[str(spec.schema.positions[x])] for x in ("terminated", "truncated")
    )
    ended = int(np.count_nonzero((terminated | truncated) & (stored["episode"] >= 0)))

    def populate(store: Store) -> None:
        for name, view in _by_slot(store).items():
            view[:count] = stored[name]
        if len(pages):
            store.reserve_pages(len(pages))
            store.arrays().pages()[: len(pages)] = pages
        store.start(first, first + count, totals=(ended, 0, 0, 0))

    spec = replace(spec, capacity=max(count, 1))
    return SnapshotReader(Store.private(spec, populate, None, pages.__len__))


def _of_rows(spec: Spec, rows: TransitionBatch) -> SnapshotReader:
    values = dict(walk(vars(rows)))
    stored = {name: values.get((x,)) for name, x in _BESIDE.items()}
    stored |= {str(at): values[leaf.path] for at, leaf in enumerate(spec.schema.leaves)}
    return _of_stored(spec, int(rows.key[0]) if len(rows.key) else 0, stored)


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
