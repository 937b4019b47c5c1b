"""A private copy of a buffer's rows. It is a buffer too, so every read works on it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._batch import TransitionBatch
from .._spec.encoding import decode_spec, encode_spec
from .._spec.field import Field
from .._spec.options import Options, Proportional
from .._spec.schema import STANDARD, Schema
from .._spec.spec import Spec
from .._store import Store
from .._util.tree import map_leaves, walk
from .base import Keys
from .options import rows_with
from .reader import Reader

_TRUTH = rows_with(None, "episode", "step", "to_prev", "priority")
_LINKS = {"key": "key", "episode": "_episode", "step": "_step", "prev": "_to_prev"}


class SnapshotReader(Reader):
    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (encode_spec(self.spec), vars(self.everything(_TRUTH)))


def snapshot_of(reader: Reader) -> SnapshotReader:
    priority = reader.spec.options.priority  # they are kept, but nothing is drawn by them
    options = Options(priority and Proportional(stride=priority.stride))
    spec = replace(reader.spec, capacity=1, options=options)
    return reader.stream(_TRUTH, partial(_copy, spec, reader.store.seed))


def _copy(
    like: Spec, seed: int | None, keys: range, chunks: Iterable[TransitionBatch]
) -> SnapshotReader:
    spec = replace(like, capacity=max(len(keys), 1))

    def populate(store: Store) -> None:
        arrays, done = store.arrays(), 0
        slots = {leaf.path: arrays.leaf(at) for at, leaf in enumerate(spec.schema.leaves)}
        slots |= {(name,): arrays.by_slot(part) for part, name in _LINKS.items()}
        if spec.options.priority:
            slots["_priority",] = arrays.by_slot("priority")
        for chunk in chunks:
            for path, values in walk(vars(chunk)):
                if path in slots:
                    slots[path][done : done + len(values)] = values
            done += len(chunk.key)
        store.start(keys.start, keys.stop)

    return SnapshotReader(Store.private(spec, populate, seed))


def _unpickle(spec: dict[str, Any], fields: dict[str, Any]) -> SnapshotReader:
    return _of_rows(decode_spec(spec), TransitionBatch(**fields))


def _of_rows(spec: Spec, rows: TransitionBatch) -> SnapshotReader:
    first = int(rows.key[0]) if len(rows.key) else 0
    return _copy(spec, None, range(first, first + len(rows.key)), [rows])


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
