"""A fixed set of rows, to draw from, index, split and iterate over."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._batch import TransitionBatch, register_collation
from .._util.checks import one_of, real
from .._util.public import public
from .base import Keys
from .options import Request, Unit, request_for, rows_with
from .reader import Reader
from .snapshot import of_unlinked_rows
from .source import Source, reader_of
from .subset import SubsetReader


@public
class Dataset(Source):
    """Rows in a fixed order, from `buffer.dataset()` or `buffer.snapshot()`.

    An int, a slice, an index array or a mask gives a new `TransitionBatch`, read with the options
    that the dataset was made with. A draw starts uniformly at its own rows, and has those of the
    options that it can take, unless it passes its own.
    """

    _reader: SubsetReader

    def __init__(
        self, whole: Reader, keys: Keys, request: Request = ("get",), split_by: Unit | None = None
    ) -> None:
        self._reader, self._request = SubsetReader(whole, keys, request[1:], split_by), request

    def __getstate__(self) -> dict[str, Any]:
        state = {name: getattr(self._reader, name) for name in ("whole", "keys", "split_by")}
        return state | {"request": self._request}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_source" in state:
            state = {"whole": state["_source"].reader, "keys": state["_keys"]}
        Dataset.__init__(self, **state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Dataset:
        state = copy.deepcopy(self.__getstate__(), memo)
        if progress := state["whole"].store.progress:
            state["keys"] = progress.new_keys(state["keys"])
        return Dataset(**state)

    def __getitem__(self, index: Any) -> TransitionBatch:
        reader = self._reader
        return reader.with_keys(lambda x: reader.read(self._request, reader.as_keys(x[index])))

    def __getitems__(self, indices: list[int]) -> TransitionBatch:
        """How a `DataLoader` asks for a whole batch."""
        if "torch" in sys.modules:  # a spawned loader has not imported our integration
            register_collation()
        return self[indices]

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} rows>"

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of its buffer's."""
        return copy.deepcopy(self._reader.spec.metadata)

    def split(
        self, val_ratio: float, by: Unit | None = None, seed: int | None = None
    ) -> tuple[Dataset, Dataset]:
        """`(train, val)`, where `val` has `floor(count * val_ratio)` random steps or episodes.

        By default they are episodes if the dataset's options span steps. Otherwise they are steps,
        and the parts refuse such reads. A part with a share has at least one, or it is a
        `ValueError`. No rows are copied, and both keep the options. An unrelated row counts as an
        episode.
        """
        reader, ratio = self._reader, real("val_ratio", val_ratio, 0, 1)
        spans_steps = reader.whole.plan(self._request).joins_steps
        units: dict[Unit | None, Unit] = {"step": "step", "episode": "episode"}
        unit = one_of("by", by, units | {None: "episode" if spans_steps else "step"})
        if unit == "episode":
            reader.whole.check_episodes()
        keys, groups = reader.with_keys(
            lambda keys: (keys, reader.episodes_of(keys) if unit == "episode" else keys)
        )
        distinct, group_of_row = np.unique(groups, return_inverse=True)
        least, most = int(ratio > 0), len(distinct) - (ratio < 1)
        if least > most:
            way = ', or pass by="step" to let the parts share frames' * (unit == "episode")
            raise ValueError(
                f"a part would be empty, as there are only {len(distinct)} to split by {unit}; add "
                f"more rows{way}"
            )
        count = math.floor(round(len(distinct) * ratio, 6))  # 100 * 0.29 is 28.999999999999996
        order = np.random.default_rng(seed).permutation(len(distinct))
        held_out = (order < min(max(count, least), most))[group_of_row]
        split_by = reader.split_by
        if by != "step" and split_by != "step" and 0 < ratio < 1:
            split_by = unit
        train, val = (
            Dataset(reader.whole, keys[x], self._request, split_by) for x in (~held_out, held_out)
        )
        return train, val


def dataset_of(whole: Reader, keys: ArrayLike | None, options: Mapping[str, Any]) -> Dataset:
    plan = whole.plan(("get", *request_for("dataset", options)[1:]))
    if keys is None:
        own = whole.store.keys(whole.store.counts())
    else:
        own = (given := whole.as_keys(keys))[given != -1]
        if own.size:  # so that a key that is gone, or is another's, is refused now
            doubtful = [own.min(), own.max(), *own[whole.are_discarded(own)][:1]]
            whole.read(rows_with(()), np.array(doubtful))
    if plan.query["reach"] or plan.query["needs_next"]:
        own = own[whole.core.suits(plan.compiled, own)]
    return Dataset(whole, own, plan.request)


class LiveRows:
    """This and the next are only for the pickles of versions up to 0.2.0."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.reader = state.get("_reader") or reader_of(state["_buffer"])


class CopiedRows:
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.reader = of_unlinked_rows(state["_rows"], state["_episodes"])
