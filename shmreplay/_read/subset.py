"""Drawing from some of a buffer's rows."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._batch import TransitionBatch
from .._errors import BufferClosed, NotEnoughData, StaleKeyError
from .._store import Store
from .._util.tree import Tree
from .base import BaseReader, Items, Keys
from .options import Defaults, Terms, Unit, rows_with
from .plan import Arrays, Asked, Plan
from .reader import Among, Deal, Reader, count_of, stored_in
from .waiting import check_hope

if TYPE_CHECKING:
    from .moments import MomentsByPath

T = TypeVar("T")

NO_GROUPS = np.zeros(0, np.int64)
UNIFORM = "a dataset is drawn from uniformly; only a buffer draws by priority"


class SubsetReader(BaseReader):
    """It chooses the starts of draws, and leaves all else to the buffer."""

    def __init__(
        self, whole: Reader, keys: Keys, defaults: Defaults, split_by: Unit | None
    ) -> None:
        """No read may leave the unit that it was `split_by`, for it would reach the other part."""
        options = dataclasses.replace(whole.spec.options, priority=None)
        super().__init__(dataclasses.replace(whole.spec, options=options))
        self.whole, self._keys, self.defaults, self.split_by = whole, keys, defaults, split_by
        self._starts: dict[Hashable, Among] = {}
        self._complete: tuple[Keys, int, Keys] | None = None
        self._rebuilds = 0  # the buffer's, when discarded rows were last left out

    @property
    def keys(self) -> Keys:
        with suppress(BufferClosed):
            if (rebuilds := self.whole.core.rebuilds()) != self._rebuilds:
                if (discarded := self.whole.are_discarded(keys := self._keys)).any():
                    self._keys, self._starts = keys[~discarded], {}
                self._rebuilds = rebuilds
        return self._keys

    def with_keys(self, use: Callable[[Keys], T]) -> T:
        """It starts again if some of them are discarded meanwhile."""
        while True:
            keys = self.keys
            try:
                return use(keys)
            except StaleKeyError:
                if self.keys is keys:
                    raise overwritten() from None

    def epoch(self, batches: Callable[[int], Iterable[Keys]]) -> Iterator[TransitionBatch]:
        """`batches` gives positions among its rows now. They stay true through later discards."""
        keys = self.keys

        def read(some: Keys, remaining: Keys) -> TransitionBatch:
            if remaining is not keys and some.ndim == 1:
                some = some[~self.are_discarded(some)]
            return self.read(("get", *self.defaults), some)

        each = (self.with_keys(partial(read, self.as_keys(keys[x]))) for x in batches(len(keys)))
        return (batch for batch in each if batch.key.size)

    def size(self) -> int:
        return len(self.keys)

    def largest_key(self) -> int:
        return self.whole.largest_key()

    def stores(self) -> list[Store]:
        return self.whole.stores()

    def update(self, keys: Keys, fields: dict[str, Tree], timeout: float | None) -> int:
        return self.whole.update(keys, fields, timeout)

    def discard(self, keys: Keys, timeout: float | None) -> int:
        rows = self.whole.discard(keys, timeout)
        self.size()  # now, or rows that the ring has passed would seem overwritten
        return rows

    def are_discarded(self, keys: Keys) -> NDArray[np.bool_]:
        return self.whole.are_discarded(keys)

    def update_priorities(self, keys: Keys, errors: NDArray[Any]) -> int:
        return self.whole.update_priorities(keys, errors)

    def priorities(self, keys: Keys) -> NDArray[np.float32]:
        return self.whole.priorities(keys)

    def moments(self, fields: tuple[str, ...], pooled: bool) -> MomentsByPath:
        from .moments import moments_of

        chunks = partial(self.whole.chunks_of, rows_with(fields))
        return self.with_keys(lambda keys: moments_of(stored_in(chunks(keys)), pooled))

    def _new_plan(self, asked: Asked) -> Plan:
        if asked.method == "stratified" and self.whole.spec.options.priority:
            raise ValueError(f'method="stratified" draws by priority here, but {UNIFORM}')
        plan = super()._new_plan(asked)
        if self.split_by == "step" and plan.joins_steps:
            raise ValueError(
                "this dataset was split by step, so a read of several steps would have rows of the "
                'other part; split with by="episode", or with by="step" to allow that'
            )
        if self.split_by == "episode" and asked.across_episodes:
            raise ValueError(
                "this dataset was split by episode, so a window across episodes would have rows of "
                'the other part; leave out across_episodes, or split with by="step" to allow that'
            )
        plan.why_uniform, plan.query["by"] = UNIFORM, "BY_STEP"
        return plan

    def carry_out(
        self, plan: Plan, items: Items, terms: Terms, out: Arrays, deal: Deal | None = None
    ) -> Arrays:
        if not plan.is_draw:
            return self.whole.carry_out(plan, items, terms, out, deal)
        return self.with_keys(lambda keys: self._draw(len(keys), plan, items, terms, out, deal))

    def _draw(
        self, size: int, plan: Plan, items: Items, terms: Terms, out: Arrays, deal: Deal | None
    ) -> Arrays:
        try:
            among = self._starts_for(plan)
            if terms.timeout is not None or size < terms.min_size or not len(among[0]):
                check_hope(plan, count_of(items, deal), terms, size if len(among[0]) else 0)
            if size < terms.min_size or not len(among[0]):
                raise NotEnoughData
            if terms.timeout == math.inf and plan.asked.pad:
                # Writers can only lengthen its episodes, so wait for the rate limit alone.
                terms = terms._replace(timeout=None)
            return self.whole.carry_out(plan, items, terms, out, deal, among)
        except NotEnoughData:
            wanted = f"{terms.min_size:,}" if size < terms.min_size else plan.needs
            raise NotEnoughData(
                f"the dataset has {size:,} rows, but this call needs {wanted}"
            ) from None

    def _starts_for(self, plan: Plan) -> Among:
        asked = plan.asked
        grouping = asked.by == "episode" and asked.stride
        kind = (asked.call == "sample_episodes", asked.newest, asked.replace, grouping)
        if (known := self._starts.get(kind)) is None:
            if len(self._starts) >= 8:  # each may be as large as the keys
                self._starts.clear()
            known = self._starts[kind] = self._find_starts(asked)
        return self._complete_of(known[0]) if asked.call == "sample_episodes" else known

    def _complete_of(self, lasts: Keys) -> Among:
        """The starts of the episodes that end at these rows, which any update may change."""
        edits = self.whole.store.arrays().number("edits")
        if not (known := self._complete) or known[0] is not lasts or known[1] != edits:
            rows = self.whole.read(rows_with((), "episode", "completes"), lasts)
            known = self._complete = lasts, edits, np.sort(rows["_episode"][rows["_completes"]])
        return known[2], NO_GROUPS

    def _find_starts(self, asked: Asked) -> Among:
        """What writers cannot change. The core passes over those that do not suit at the time."""
        keys = self.keys
        keys = (keys if (keys[1:] >= keys[:-1]).all() else np.sort(keys))[-(asked.newest or 0) :]
        if asked.call == "sample_episodes":  # the rows with which a whole one would end
            rows = self.whole.read(rows_with((), "episode", "step"), np.unique(keys))
            _, which, counts = np.unique(rows["_episode"], return_inverse=True, return_counts=True)
            return rows.key[counts[which] == rows["_step"] + 1], NO_GROUPS
        if asked.by == "step":
            return (keys if asked.replace else np.unique(keys)), NO_GROUPS
        if asked.stride > 1:
            keys = keys[self.whole.read(rows_with((), "step"), keys)["_step"] % asked.stride == 0]
        episodes = self.episodes_of(keys)
        _, firsts, episode_of = np.unique(episodes, return_index=True, return_inverse=True)
        order = np.argsort(groups := firsts[episode_of], kind="stable")
        return keys[order], np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))

    def episodes_of(self, keys: Keys) -> Keys:
        """An unrelated row counts as an episode of its own."""
        episodes = self.whole.read(rows_with((), "episode"), keys)["_episode"]
        return np.where(episodes < 0, keys, episodes)


def overwritten() -> StaleKeyError:
    return StaleKeyError(
        "a row of this dataset has been overwritten; use buffer.snapshot() for a copy that "
        "writers cannot change"
    )
