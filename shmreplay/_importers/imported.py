"""Another tool's rows, ready to be stored with the fields that the caller wants."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .._checkpoint.like import check_shapes, checking, parts_like, schema_of, with_next_obs
from .._checkpoint.tasks import renumbering
from .._containers.chunks import bar_if_slow
from .._errors import FormatError
from .._spec.field import Field, zeros
from .._spec.metadata import what_fits
from .._spec.options import Options, SharedFrames
from .._spec.pool import FEWEST_PAGES, Pool
from .._spec.schema import STANDARD, Schema
from .._spec.spec import Spec
from .._store import Store
from .._util.tree import Path, Tree, walk
from .driver import Driver
from .hints import Hints
from .layout import Layout
from .runs import Runs, lengthened
from .spool import Spool

JPEG_RUN_BYTES = 2**23  # of pictures, so that several threads have some to encode


@contextmanager
def imported(layout: Layout, hints: Hints) -> Iterator[Imported]:
    with Spool() as spool:
        yield Imported(layout, hints, Driver(layout, hints, spool))


class Imported:
    """A recording that has had its first pass. `populate` makes the second, into a new segment."""

    format_version = None

    def __init__(self, layout: Layout, hints: Hints, driver: Driver) -> None:
        self._layout, self._driver = layout, driver
        self.label, self.kind, self.nbytes = layout.label, layout.kind, layout.nbytes
        self.count, self.episodes, self.unused = driver.rows, driver.episodes, [*driver.unused]
        self.doubt = driver.doubt  # why it must not be loaded as it is
        self.kept_end = "newest" if layout.is_by_age else "last"  # as in `SavedBuffer`
        if self.count > _core.MAX_KEY // 2:
            raise FormatError(f"{self.label} is damaged: it claims {self.count:,} rows")
        spaces = driver.spaces
        like = {k: x for k, x in hints.like.items() if k in spaces or k in STANDARD}
        with checking(self.label):
            schema = schema_of(spaces | like)
            for name, space in spaces.items() if self.count else ():
                if name in like and all(isinstance(leaf, Field) for _, leaf in walk(space)):
                    check_shapes(space, like[name], name)
            self._tasks = renumbering(schema, layout.metadata, hints.tasks)
        tasks = self._tasks.metadata  # which come first, so that they are never left out
        metadata, self._left_out = what_fits({**tasks, **layout.metadata, **tasks}, self.label)
        self._like = with_next_obs(like)
        self.cameras = [x for x in driver.cameras if not x or schema.leaves_named(f"obs.{x}")]
        frames = self.frames(SharedFrames()) if self.cameras and layout.shares_cameras else None
        capacity = min(max(self.count, 1), _core.MAX_CAPACITY)
        self.spec = Spec(capacity, schema, Options(frames=frames), 0, metadata)

    def frames(self, given: SharedFrames) -> SharedFrames:
        """Its cameras, unless the caller said what is a frame. "" is the whole observation."""
        is_open = given.only is None and given.stack is None
        if is_open and self._layout.shares_cameras and all(self.cameras):
            return replace(given, only=self.cameras or None)
        return given

    def pages_in(self, pool: Pool) -> int:
        """About the most that its frames would take."""
        frames = self.count + pool.stack * self.episodes
        if not pool.cameras:
            return frames // (1 + pool.is_packed) + FEWEST_PAGES
        cameras = (pool.cameras[x.position] for x in pool.parts if x.position in pool.cameras)
        each = pool.frame_size - sum(x.most_bytes - x.ample_bytes for x in cameras)
        each += _core.SECTION_HEADER * len(pool.parts)
        each += -each % _core.ENTRY_UNIT
        return frames // (pool.page_size // each) + self.episodes + FEWEST_PAGES

    def populate(self, store: Store) -> None:
        runs, pool = self._driver.runs(), store.spec.pool
        if pool.cameras:
            runs = lengthened(runs, JPEG_RUN_BYTES // pool.frame_size)
        self._write(store, runs, self._leaves)

    def outline(self) -> Store:
        """A private buffer with as little of it as has its rewards and episodes."""
        if self._driver.needs_observations:
            return Store.private(self.spec, self.populate)
        schema = Schema(Field(0), Field(0), reward=self.spec.schema.fields["reward"])

        def leaves(values: dict[str, Tree]) -> list[Any]:
            return [values[name] for name in STANDARD]

        spec = Spec(self.spec.capacity, schema, Options(), 0)
        return Store.private(spec, lambda store: self._write(store, self._driver.outline(), leaves))

    def _write(
        self, store: Store, runs: Runs, leaves: Callable[[dict[str, Tree]], list[Any]]
    ) -> None:
        store.start()
        stream, new_extras = None, store.spec.schema.leaves[len(self.spec.schema.leaves) :]
        with closing(runs), bar_if_slow("load", self.count, " rows") as bar:
            for run in runs:
                if stream is None or (run.opens and self._layout.has_streams):
                    # Rows that do not fit pass through too, so that the oldest kept is no false
                    # episode start.
                    stream = _core.Stream(store.core, limited=False, overwrite=True)
                rows, priority, timeout = len(run.values["reward"]), None, None
                blanks = (zeros(leaf.field, rows) for leaf in new_extras)
                with checking(run.label):
                    values = (*leaves(run.values), *blanks)
                    stream.extend(rows, run.consecutive, run.fresh, priority, timeout, *values)
                bar.update(rows)
        self.count = store.counts().head

    def columns(self) -> Iterator[tuple[Path, NDArray[Any]]]:
        """Each array of each run, as it would be stored."""
        schema = self.spec.schema
        with closing(self._driver.runs()) as runs, bar_if_slow("read", self.count, " rows") as bar:
            for run in runs:
                rows = len(run.values["reward"])
                with checking(run.label):
                    for at, values in enumerate(self._leaves(run.values)):
                        yield schema.leaves[at].path, schema.convert(at, values, (rows,))
                bar.update(rows)

    def _leaves(self, values: dict[str, Tree]) -> list[Any]:
        values = values | {k: parts_like(values[k], x, (k,)) for k, x in self._like.items()}
        standard = tuple(values.pop(name) for name in STANDARD)
        leaves = self.spec.schema.flatten(standard, values, batched=True)
        return [self._tasks.apply(position, leaf) for position, leaf in enumerate(leaves)]

    def remarks(self) -> list[str]:
        """What to warn of, once it has been loaded."""
        remarks = self._driver.remarks + self._left_out
        if self.count or remarks:
            return remarks
        return [f"{self.label} has no rows, so the buffer is empty; see that its writer finished"]
