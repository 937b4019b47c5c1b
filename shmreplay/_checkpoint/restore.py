"""Putting a buffer's truth into a new segment. The core's recovery then derives the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._containers.chunks import Rows, bar_if_slow, in_step, read_to_end, side_by_side
from .._errors import FormatError
from .._spec.encoding import decoding
from .._spec.field import Field
from .._spec.options import USUAL_SPARE
from .._spec.pool import FEWEST_PAGES, Pool
from .._spec.spec import Spec
from .._store import Store
from .._store.copying import put
from .._store.progress import Progress
from .._util.checks import whole
from .._util.progress import Bar
from .._util.tree import Path
from .packing import Packer, Uses
from .truth import (
    FRAME_IDS,
    PAGES,
    PRIORITY,
    UNROLL,
    frame_arrays,
    frame_names,
    leaf_names,
    renumber,
    renumbering,
    row_arrays,
)
from .unpacking import unpacked

OF_OPTIONS = {PRIORITY: "priority", UNROLL: "queue"}  # arrays that only come with one

Renumber = Callable[[NDArray[np.uint32]], NDArray[np.uint32]]


def with_default_pool(spec: Spec) -> Spec:
    """For a file from before pools grew. One that was given no size loads as one that grows."""
    frames = spec.options.frames
    if frames is None or (frames.spare, frames.memory) != (USUAL_SPARE, None):
        return spec
    return replace(spec, options=replace(spec.options, frames=replace(frames, spare=None)))


@dataclass
class SavedBuffer:
    """What a file of ours, or a segment, holds."""

    label: str
    kind: str
    format_version: int | None
    spec: Spec
    span: int  # its rows, with those that were discarded
    progress: Progress
    open: Callable[[str], Rows]
    discarded: int = 0
    unused: list[str] = field(default_factory=list)
    is_packed: bool = False  # its frames come in compressed pages, whatever `spec` asks for
    is_seekable: bool = False  # its frames are quick to read in any order
    verify: Callable[[], None] = lambda: None  # that what was read is still so
    kept_end = "newest"  # what a warning calls the rows that a smaller capacity keeps

    def __post_init__(self) -> None:
        progress = self.progress
        whole("the number of rows", self.span, 0, self.spec.capacity)
        self.count = self.span - whole("discarded", self.discarded, 0, self.span)
        progress.next_key = whole("next_key", progress.next_key, self.span, _core.MAX_KEY // 2)
        whole("the queue's cursor", progress.cursor, 0, progress.next_key)
        for name in ("episodes", "sampled", "stale_updates", "recoveries", "not_taken"):
            setattr(progress, name, whole(name, getattr(progress, name), 0, _core.MAX_KEY))
        if progress.draws:
            last = min(self.spec.capacity - 1, progress.next_key - self.span)
            whole("the first slot", progress.draws.first_slot, 0, last)

    def can_populate(self, spec: Spec) -> bool:
        """Whether its arrays can be copied. If not, `held_privately` has its rows written anew."""
        old = self.spec
        if self.discarded and (spec.capacity < self.span or self.is_packed != spec.pool.is_packed):
            return False
        has_same_leaves = old.form == spec.form[: len(old.form)]  # new extras come after them
        return has_same_leaves and old.pool.frame_form == spec.pool.frame_form

    def _open_like(self, name: str, view: NDArray[Any], count: int | None) -> Rows:
        array, wanted = self.open(name), Field(view.shape[1:], view.dtype)
        self.unused = [other for other in self.unused if other != name]
        shape = (*((array.shape[:1] or (0,)) if count is None else (count,)), *wanted.shape)
        if array.shape != shape or array.dtype.newbyteorder("=") != wanted.dtype:
            raise FormatError(
                f"{array.label} should be {wanted.dtype} of shape {shape}, "
                f"but is {array.dtype} of shape {array.shape}"
            )
        return array

    def columns(self) -> Iterator[tuple[Path, NDArray[Any]]]:
        """Each array, in chunks. It is for a buffer without shared frames, or fields that vary."""
        for name, (_, path, leaf) in zip(
            leaf_names(self.spec), self.spec.schema.leaves, strict=True
        ):
            rows = self._open_like(name, np.empty((0, *leaf.shape), leaf.dtype), self.span)
            yield from ((path, chunk) for _, (chunk,) in in_step([rows]))
        self.verify()

    def _open_ids(self) -> Rows:
        return self._open_like(FRAME_IDS, np.empty((0, 2 * self.spec.pool.stack), "u4"), self.span)

    def _open_frames(self) -> list[Rows]:
        pool, frames = self.spec.pool, list[Rows]()
        if self.is_packed:
            return [self._open_like(PAGES, np.empty((0, pool.page_size), "u1"), None)]
        for name, (_, part, _) in zip(frame_names(self.spec), pool.parts, strict=True):
            like = np.empty((0, *part.shape), part.dtype)
            frames.append(self._open_like(name, like, frames[0].shape[0] if frames else None))
        return frames

    def frame_bytes(self) -> int:
        """What `stats()` gave as it was saved."""
        if not self.spec.pool.pages:
            return 0
        uses = self._uses_of(self._open_frames()[0])
        return int(np.count_nonzero(uses.last_row >= 0)) * self.spec.pool.page_size

    def pages_in(self, pool: Pool) -> int:
        """About the most that its frames would take."""
        if self.is_packed and not pool.is_packed:
            return self.with_plain_frames().pages_in(pool)
        pages = int(np.count_nonzero(self._uses_of(self._open_frames()[0]).last_row >= 0))
        return pages if self.is_packed == pool.is_packed else pages // 2 + FEWEST_PAGES

    def with_plain_frames(self) -> SavedBuffer:
        (pages,), ids = self._open_frames(), self._open_ids()
        arrays = unpacked(self.spec, pages, ids, self.verify)

        def verify() -> None:
            read_to_end(pages)
            self.verify()

        def open_plain(name: str) -> Rows:
            return arrays[name] if name in arrays else self.open(name)

        return replace(self, open=open_plain, is_packed=False, is_seekable=False, verify=verify)

    def populate(self, store: Store, leave_out: tuple[str, ...] = ()) -> None:
        """Copy the frames and then the newest rows that fit into a new segment, and start it."""
        if self.is_packed and store.spec.pool.pages and not store.spec.pool.is_packed:
            (plain := self.with_plain_frames()).populate(store, leave_out)
            self.unused = plain.unused
            return
        targets, slots = row_arrays(store.arrays()), store.arrays().slots()
        new_extras = leaf_names(store.spec)[len(self.spec.schema.leaves) :]
        lacking = [x for x, option in OF_OPTIONS.items() if not getattr(self.spec.options, option)]
        for name in (*leave_out, *new_extras, *lacking):
            targets.pop(name, None)
        arrays = {name: self._open_like(name, view, self.span) for name, view in targets.items()}
        frames = self._open_frames() if store.spec.pool.pages else []

        skipped = max(self.span - store.spec.capacity, 0)
        with bar_if_slow("load", sum(x.nbytes for x in (*arrays.values(), *frames))) as bar:
            if frames:
                is_as_wanted = self.is_packed == store.spec.pool.is_packed
                bring = self._copy_frames if is_as_wanted else self._pack_frames
                skipped, new_ids = bring(frames, store, skipped, bar)
            first = self.progress.first_slot(
                self.spec, store.spec, not skipped and store.seed is None
            )

            def place(name: str, start: int, chunk: NDArray[Any]) -> None:
                wanted = chunk[max(skipped - start, 0) :]
                wanted = new_ids(wanted) if name == FRAME_IDS else wanted
                put(targets[name], first + max(start - skipped, 0), wanted)

            side_by_side(arrays, place, bar)

        self.verify()
        with decoding(self.label):
            store.start_from(
                self.progress, self.spec, slots, range(first, first + self.span - skipped)
            )
        if problem := store.core.check():
            raise FormatError(f"{self.label} is damaged: {problem}")
        if not skipped:  # a discard may have been under way
            self.count = store.counts().size

    def _copy_frames(
        self, frames: list[Rows], store: Store, skipped: int, bar: Bar
    ) -> tuple[int, Renumber]:
        """Returns how many of the oldest rows to skip so that the frames of the rest fit."""
        last_row, room = self._uses_of(frames[0]).last_row, store.spec.pool.pages
        if len(last_row) > room:
            skipped = max(skipped, int(np.partition(last_row, -room - 1)[-room - 1]) + 1)
        store.reserve_pages(int(np.count_nonzero(kept := last_row >= skipped)))
        numbers, pools = renumbering(kept), frame_arrays(store.arrays())
        for start, chunks in in_step(frames, bar):
            for pool, chunk in zip(pools.values(), chunks, strict=True):
                wanted = chunk[kept[start : start + len(chunk)]]
                pool[int(numbers[start]) :][: len(wanted)] = wanted
        return skipped, partial(renumber, pages=numbers, bits=store.spec.pool.id_bits)

    def _pack_frames(
        self, frames: list[Rows], store: Store, skipped: int, bar: Bar
    ) -> tuple[int, Renumber]:
        packer = Packer(store, self._uses_of(frames[0], with_first=True), skipped)
        prev = self._open_like("_prev", np.empty(0, "u4"), self.span)
        packer.pack(frames, prev, self.is_seekable, bar)
        for part in frames:
            read_to_end(part)
        return packer.skipped, partial(renumber, pages=packer.ids, bits=0)

    def _uses_of(self, pages: Rows, with_first: bool = False) -> Uses:
        damaged = FormatError(f"{self.label} is damaged: its rows and frames do not match")
        count, width = pages.shape[0], 2 * self.spec.pool.stack
        if count > max(width * self.span, pages.nbytes):
            raise damaged
        first = np.full(count if with_first else 0, width * self.span, np.int64)
        last_row = np.full(count, -1, np.int32)
        entry_bits = self.spec.pool.id_bits if self.is_packed else 0
        episodes = self._open_like("_episode", np.empty(0, np.int64), self.span)
        for start, (ids, episode) in in_step([self._open_ids(), episodes]):
            places = np.flatnonzero((episode != _core.DISCARDED).repeat(width))
            named = ids.ravel()[places] >> entry_bits
            if len(named) and named.max() >= count:
                raise damaged
            np.maximum.at(last_row, named, (start + places // width).astype(np.int32))
            if with_first:
                np.minimum.at(first, named, start * width + places)
        return Uses(first, last_row)
