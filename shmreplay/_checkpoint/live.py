"""Loading from a buffer or a dataset, and giving its rows another form on the way."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._os import host
from .._read.options import rows_with
from .._read.reader import Reader
from .._read.subset import overwritten
from .._spec.field import zeros
from .._spec.jpeg import Encoded, decode_all
from .._spec.lengths import from_bytes
from .._spec.options import growing
from .._spec.pool import FEWEST_PAGES, Pool
from .._spec.spec import Spec
from .._store import Store
from .._store.copying import Bring, Keys, Pinned, Slots, as_stored, is_stored_alike, pinned
from .like import Likeness, checking
from .restore import SavedBuffer


class LiveBuffer:
    """A buffer or a dataset to load from, as `SavedBuffer` is a file."""

    kept_end = "newest"

    def __init__(
        self,
        label: str,
        store: Store,
        spec: Spec,
        handle: dict[str, Any],
        keys: Keys | None = None,
        likeness: Likeness | None = None,
    ) -> None:
        """`spec` is what it loads as by default. `keys` are a dataset's, in order."""
        self.label, self.spec, self._handle, self._keys = label, spec, handle, keys
        self._store, self._likeness, self.unused = store, likeness, list[str]()
        self.count = store.counts().size if keys is None else len(keys)

    def pages_in(self, pool: Pool) -> int:
        """About the most that its frames would take."""
        counts, own = self._store.counts(), self._store.spec.pool
        if own.form == pool.form:
            return counts.frame_bytes // max(own.page_size, 1)
        frames = self.count + pool.stack * counts.live_episodes
        return frames // (1 + pool.is_packed) + FEWEST_PAGES

    def populate(self, store: Store) -> None:
        def copy(rows: Pinned) -> None:
            keys = rows.keys() if self._keys is None else self._chosen(self._keys, rows)
            is_alike = not self._likeness and is_stored_alike(self._store.spec, store.spec)
            self.count, rows.progress.handle = len(keys), self._handle
            with checking(self.label):
                rows.copy_into(store, keys, as_stored if is_alike else self._rewriting)

        pinned(self._store, copy, to_resume=True)

    def _chosen(self, keys: Keys, rows: Pinned) -> Keys:
        if len(keys) and keys[0] < rows.counts.tail:
            raise overwritten()
        rows.slots.pop("unroll", None)
        rows.progress.not_taken = 0
        return keys[~self._store.core.are_discarded(keys)]

    def _rewriting(self, source: Store, store: Store, first_key: int) -> Bring:
        """Writers store the rows as any others. They get their own links afterwards."""
        reader, leaves = Reader(source), store.spec.schema.leaves
        plan = reader.plan(rows_with(None, "to_prev", "to_next"))
        streams: dict[int, _core.Stream] = {}  # by the key that each goes on with
        spare: list[_core.Stream] = []
        store.start(first_key, first_key)

        def bring(keys: Keys, their_slots: Slots, our_slots: Slots) -> None:
            read = dict(
                zip(plan.paths, source.core.read(plan.compiled, keys, 0, 0, ()), strict=True)
            )
            values = [self._values(store.spec, at, read, len(keys)) for at in range(len(leaves))]
            nexts, is_shared = keys + abs(read["_to_next",]), bool(store.spec.pool.pages)
            is_apart = (nexts[:-1] != keys[1:]) & (nexts != keys)[:-1] | (read["_to_prev",][1:] > 1)
            edges = [0, *np.flatnonzero(is_apart & is_shared) + 1, len(keys)]
            for start, stop in pairwise(edges):
                stream = streams.pop(keys[start], None) or (spare or [_stream(store)]).pop()
                run = (x[start:stop] for x in values)
                stream.extend(int(stop - start), True, False, None, None, *run)
                if is_shared and self._follows(nexts[stop - 1], keys[stop - 1]):
                    streams[nexts[stop - 1]] = stream
                else:
                    spare.append(stream)

        return bring

    def _follows(self, key: int, last: int) -> bool:
        if key == last or self._keys is None:
            return key != last
        return key in self._keys[self._keys.searchsorted(key) :][:1]

    def _values(self, new: Spec, position: int, read: dict[Any, NDArray[Any]], count: int) -> Any:
        """Of one leaf of the new buffer. A JPEG is not encoded again for the same quality."""
        old, likeness = self._store.spec, self._likeness
        if position >= len(self.spec.schema.leaves):
            return zeros(new.schema.leaves[position].field, count)
        at = likeness.origins[position] if likeness else position
        _, path, field = old.schema.leaves[at]
        values: Any = read[path]
        if camera := old.pool.cameras.get(at):
            if (other := new.pool.cameras.get(position)) and other.form == camera.form:
                return values.view(Encoded)
            frames, values = values, np.empty((count, *camera.shape), np.uint8)
            decode_all([(camera, frames, values)], host.usable_cores)
        elif at in old.schema.varying:
            values = [from_bytes(field, x) for x in values]
        return likeness.tasks.apply(position, values) if likeness else values


def held_privately(saved: SavedBuffer, wanted: Likeness | None = None) -> LiveBuffer:
    """A file's rows in this process's memory, from where they can be given any form."""
    options = replace(saved.spec.options, frames=growing(saved.spec.options.frames))
    capacity = max(saved.span, options.queue.length if options.queue else 1)
    spec = replace(saved.spec, capacity=capacity, options=options)
    store = Store.private(spec, saved.populate, None, partial(saved.pages_in, spec.pool))
    default = wanted.spec if wanted else saved.spec
    live = LiveBuffer(saved.label, store, default, saved.progress.handle, likeness=wanted)
    live.unused = saved.unused
    return live


def _stream(store: Store) -> _core.Stream:
    return _core.Stream(store.core, limited=False, overwrite=True)
