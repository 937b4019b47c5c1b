"""Carrying out plans on one buffer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._batch import TransitionBatch, lengths_in
from .._errors import StaleKeyError, WorkerError
from .._spec.field import most_bytes
from .._store import Counts, Store
from .._store.copying import CHUNK_BYTES, Pinned, pinned
from .._util.tree import Path, Tree, dotted, walk
from .base import DEFAULT_TERMS, BaseReader, Items, Keys
from .cameras import read_cameras
from .joins import check_joins
from .options import Request, Terms, rows_with
from .plan import NO_PRIORITIES, Arrays, Plan
from .takes import Takes
from .waiting import REASONS, Wait, check_hope, explain

if TYPE_CHECKING:
    from .moments import MomentsByPath

SCAN_BYTES = 2**21  # at a time, in a copy that has no pin
SCAN_ROWS = 2**13  # so that finding them under the lock is brief
MAX_MISSES = 1000  # of a scan, in a row
QUEUE_IS_FULL = "Writers are waiting too, as the queue is full; call take() first"

T = TypeVar("T")
Among = tuple[Keys, Keys]  # the only starts of a draw, and the edges of their groups: see read.h
Deal = tuple[Keys, int, int]  # in a mix: each item's member, this member, and its keys' offset


def count_of(shape: tuple[int, ...], deal: Deal | None) -> int:
    return shape[-1] if deal is None else int(np.count_nonzero(deal[0] == deal[1]))


def stored_in(chunks: Iterable[TransitionBatch]) -> Iterator[tuple[Path, NDArray[Any]]]:
    for chunk in chunks:
        lengths = lengths_in(chunk)
        derived = dict.fromkeys(("key", "weight", *["lengths"] * bool(lengths)))
        for path, array in walk(vars(chunk) | derived):
            if (own := lengths.get(dotted(path))) is not None:  # its elements count as rows
                array = array[np.arange(array.shape[1]) < own[:, None]]
            yield path, array


class Reader(BaseReader):
    def __init__(self, store: Store) -> None:
        super().__init__(store.spec)
        self.store, self.core = store, store.core
        self.takes = OwnTakes(self)
        self._judged = 0  # the head, when the rows were last found to be joined as they should
        self._judge_again_at = 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.store,)

    def largest_key(self) -> int:
        return self.store.largest_key()

    def stores(self) -> list[Store]:
        return [self.store]

    def size(self) -> int:
        return self.store.counts().size

    def carry_out(
        self,
        plan: Plan,
        items: Items,
        terms: Terms,
        out: Arrays,
        deal: Deal | None = None,
        among: Among | None = None,
    ) -> Arrays:
        beta, min_size, timeout = terms
        if beta is None:
            beta = plan.beta or 0.0
        wait = None
        while True:  # once, unless it must wait for rows or the rate limit
            if plan.joins_steps and self.core.head() >= self._judge_again_at:
                self._judge_joins()
            if plan.takes and "drops" not in self._warned:
                self.warn_of_drops()
            if self.store.failure is not None and plan.is_draw:
                self.store.check_open()
                raise WorkerError(self.store.failure)
            try:
                if plan.takes:
                    return self.takes.attempt(plan, items[0], out)
                if plan.cameras:
                    return read_cameras(self.core, plan, items, beta, min_size, out, among, deal)
                return self.core.read(plan.compiled, items, beta, min_size, out, among, deal)
            except REASONS as reason:
                if not wait and plan.is_draw:
                    check_hope(plan, count_of(items, deal), terms, self.spec.capacity)
                if not wait and plan.takes and timeout == math.inf and self.store.is_in_own_pause():
                    raise RuntimeError(
                        "this thread is inside paused(), so its take would wait forever; take "
                        "after the block, or pass partial=True and no timeout"
                    ) from None
                if not (wait := wait or Wait(timeout, [self.store])).nap(reason):
                    if self._blocks_writers(plan):
                        raise type(reason)(f"{reason}. {QUEUE_IS_FULL}") from None
                    raise
                if wait.is_long and self._blocks_writers(plan):
                    self.warn_once("wait", f"this draw is still waiting for rows. {QUEUE_IS_FULL}")
                elif wait.is_long and (cause := explain(reason, plan, terms)):
                    self.warn_once("wait", cause)

    def _judge_joins(self) -> None:
        """Of the rows that are new since the last time, which is once a good part of them are."""
        counts = self.store.counts()
        if check_joins(self, range(max(counts.tail, self._judged), counts.head), counts.tail):
            self.warn_once(
                "lone rows",
                "most rows are unrelated to any other, so n-step returns, frame stacks and windows "
                "hold one step each: add() joins a row only if its obs is the last next_obs, and "
                "extend() only with consecutive=True",
            )
        self._judged, self._judge_again_at = counts.head, counts.head + counts.size // 4 + 1

    def check_episodes(self) -> None:
        """Raise if what look like episodes are pieces of them."""
        counts = self.store.counts()
        check_joins(self, range(counts.tail, counts.head), counts.tail)

    def update(self, keys: Keys, fields: dict[str, Tree], timeout: float | None) -> int:
        given, leaves = dict(walk(fields)), self.spec.schema.leaves
        columns = [given.get(leaf.path) for leaf in leaves]
        rows = (x if x is None else x.reshape(keys.size, *x.shape[keys.ndim :]) for x in columns)
        return self.core.update(keys, tuple(rows), timeout)

    def discard(self, keys: Keys, timeout: float | None) -> int:
        return self.core.discard(keys, timeout)

    def are_discarded(self, keys: Keys) -> NDArray[np.bool_]:
        return self.core.are_discarded(keys)

    def update_priorities(self, keys: Keys, errors: NDArray[Any]) -> int:
        self.require_priorities()
        return self.core.update_priorities(keys, errors)

    def priorities(self, keys: Keys) -> NDArray[np.float32]:
        self.require_priorities()
        return self.core.priorities(keys)

    def require_priorities(self) -> None:
        if self.spec.options.priority is None:
            raise ValueError(NO_PRIORITIES)

    def read_pinned(
        self, request: Request, use: Callable[[int, Iterator[TransitionBatch]], T]
    ) -> T:
        """Give `use` the number of rows that are stored now, and at least one chunk of them.

        A pin keeps each chunk's rows until the next is asked for.
        """

        def chunks(rows: Pinned) -> Iterator[TransitionBatch]:
            counts, step = rows.counts, self.rows_a_chunk(request)
            for start in range(counts.tail, max(counts.head, counts.tail + 1), step):
                yield self.read(request, self.store.keys(counts, start, start + step))
                rows.move_to(start + step)

        return pinned(self.store, lambda rows: use(rows.counts.size, chunks(rows)))

    def scan(self, request: Request) -> Iterator[TransitionBatch]:
        """As many rows as are live now, in chunks, oldest first. Nothing is pinned.

        Rows that writers are overwriting are passed over, and newer ones make up the number.
        """
        step, counts = self._scan_step(request), self.store.counts()
        start, left, lead, misses = counts.tail, counts.head - counts.tail, 0, 0
        while start < (stop := min(start + min(step, left), counts.head)):
            try:
                yield self.read(request, self.store.keys(counts, start, stop))
                start, left, lead, misses = stop, left - (stop - start), lead // 2, 0
            except StaleKeyError:
                if (misses := misses + 1) == MAX_MISSES:
                    raise StaleKeyError(
                        "writers overwrite every row before it can be read; use buffer.snapshot()"
                    ) from None
                lead = 2 * lead + 1  # over the writers, until it is enough
            counts = self.store.counts()
            start = max(
                start, counts.tail + (lead := min(lead, max(counts.head - counts.tail - 1, 0)))
            )

    def chunks_of(self, request: Request, keys: Keys) -> Iterator[TransitionBatch]:
        step = self._scan_step(request)
        return (self.read(request, keys[at : at + step]) for at in range(0, len(keys), step))

    def rows_a_chunk(self, request: Request) -> int:
        return self._rows_in(CHUNK_BYTES, request)

    def _scan_step(self, request: Request) -> int:
        """Several even of large rows, since `moments_of` pays for each chunk as for a few rows."""
        several = min(8, self._rows_in(8 * SCAN_BYTES, request))
        return min(max(self._rows_in(SCAN_BYTES, request), several), SCAN_ROWS)

    def _rows_in(self, size: int, request: Request) -> int:
        no_rows = self.carry_out(
            plan := self.plan(request), np.zeros(0, np.int64), DEFAULT_TERMS, ()
        )
        row_bytes = sum(math.prod(x.shape[1:]) * x.itemsize for x in no_rows)
        return size // (row_bytes + sum(map(most_bytes, plan.varying.values()))) + 1

    def moments(self, fields: tuple[str, ...], pooled: bool) -> MomentsByPath:
        from .moments import moments_of

        return moments_of(stored_in(self.scan(rows_with(fields))), pooled)

    def everything(self, request: Request) -> TransitionBatch:
        return TransitionBatch.concatenate(
            self.read_pinned(request, lambda _, chunks: list(chunks))
        )

    def _blocks_writers(self, plan: Plan) -> bool:
        """Whether a draw waits for writers, who wait for a take."""
        if not self.spec.options.queue or plan.takes or not plan.is_draw:
            return False
        counts = self.store.counts()
        return counts.is_jammed or counts.queued >= (self.spec.depth or math.inf)

    def warn_of_drops(self) -> None:
        if self.store.counts().was_overtaken:
            self.warn_once(
                "drops",
                "an unroll was overwritten before it was taken, and stats().dropped counts such; "
                "raise the capacity, to hold all that is written from the first step of the "
                "slowest stream's unroll until it is taken",
            )


class OwnTakes(Takes):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self._core = reader.core

    def look(self, plan: Plan, wanted: int) -> tuple[int, bool]:
        counts = Counts(*self._core.come_to_take(plan.compiled, wanted))
        return counts.queued, counts.is_jammed

    def fetch(self, plan: Plan, count: int, out: Arrays) -> None:
        self.hold(plan, read_cameras(self._core, plan, (count,), 0.0, 1, out))
