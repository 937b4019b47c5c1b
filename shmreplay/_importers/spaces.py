"""The fields that hold every reel's arrays."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._containers.chunks import Rows, pieces
from .._errors import FormatError
from .._spec.field import Field
from .._util.tree import Path, Tree, dotted, map_leaves, map_paths, walk
from .reel import Reel

KINDS = {"b": "bools", "i": "integers", "u": "unsigned integers", "f": "floats"}
MOST_MOVED = 1e-3  # of a component's range
FEW_ROWS = 64  # which mostly show that float32 will do
ROUNDING = 2.0**-24  # of a value, by float32
NOISE = 2.0**-46  # and by a few operations in float64


class Spaces:
    """Reels must be alike, but for the widths of their numbers and texts."""

    def __init__(self, may_narrow: Callable[[Any], bool]) -> None:
        self._may_narrow, self._spreads = may_narrow, dict[Path, _Spread]()
        self.first, self._described = "", dict[str, str]()
        self._forms: dict[Any, Any] = {}  # of the last one
        self._widest: dict[str, Tree] = {}

    def add(self, reel: Reel) -> None:
        arrays = {name: x for name, x in reel.arrays.items() if name != "reward"}
        forms: dict[Any, Any] = {path: (x.shape[1:], x.dtype) for path, x in walk(arrays)}
        forms |= dict.fromkeys([*reel.names, reel.has_final_obs])
        if forms != self._forms:
            self._compare(reel, arrays)
        self._forms = forms
        self._look_at_doubles(arrays)

    def _compare(self, reel: Reel, arrays: dict[str, Tree]) -> None:
        label = reel.label
        fields = map_leaves(_field_for, arrays)
        ours = {dotted(path): _described(field) for path, field in walk(fields)}
        ours |= {name: "present" for name in reel.names if name not in fields}
        ours |= {"a final observation": "present"} if reel.has_final_obs else {}
        if not self.first:
            self.first, self._described, self._widest = label, ours, fields
        theirs = self._described
        if odd := [x for x in ours | theirs if ours.get(x) != theirs.get(x)]:
            raise FormatError(
                f"{odd[0]!r} is {ours.get(odd[0], 'missing')} in {label}, but "
                f"{theirs.get(odd[0], 'missing')} in {self.first}; pick episodes that are alike "
                "with episodes=, or the keys that they share with like="
            )
        self._widest = map_leaves(_wider, self._widest, fields)

    def fields(self) -> dict[str, Tree]:
        def stored(path: Path, field: Field) -> Field:
            spread = self._spreads.get(path)
            return Field(field.shape, "float32") if spread and spread.fits_float32() else field

        fields: dict[str, Tree] = map_paths(stored, self._widest)
        return {name: tree for name, tree in fields.items() if name != "next_obs"}

    def _look_at_doubles(self, arrays: dict[str, Tree]) -> None:
        for (name, *keys), array in walk(arrays):
            if array.dtype.kind == "f" and array.dtype.itemsize == 8:
                path = ("obs" if name == "next_obs" else name, *keys)
                if self._may_narrow(path[0]):
                    self._spreads.setdefault(path, _Spread()).add(array)


class _Spread:
    """float64 narrows, as it is NumPy's default more often than a choice, unless that does harm."""

    def __init__(self) -> None:
        self._low: Any = np.inf  # each of these is by component
        self._high: Any = -np.inf
        self._moved: Any = 0.0
        self._is_safe: Any = False

    def add(self, array: Rows) -> None:
        few = min(array.shape[0], FEW_ROWS)
        for start, stop in chain(pieces([array], 0, few), pieces([array], few, array.shape[0])):
            if self._is_safe:
                return
            with np.errstate(all="ignore"):
                self._take(array.read(start, stop))

    def _take(self, values: NDArray[Any]) -> None:
        moved = np.abs(values - values.astype("f4"))
        if not (counts := np.isfinite(moved)).all():  # an overflow is refused later
            values, moved = np.where(counts, values, np.nan), np.where(counts, moved, 0)
        self._low = np.fmin(self._low, np.fmin.reduce(values))
        self._high = np.fmax(self._high, np.fmax.reduce(values))
        self._moved = np.maximum(self._moved, moved.max(0))
        # Whatever follows can only be larger by as much as it widens the range.
        self._is_safe = np.all(self._size() * ROUNDING <= (self._high - self._low) * MOST_MOVED)

    def _size(self) -> Any:
        return np.maximum(np.abs(self._low), np.abs(self._high))

    def fits_float32(self) -> bool:
        with np.errstate(all="ignore"):
            spread = self._high - self._low
            varies = spread > self._size() * NOISE  # a constant tells nothing apart
            most = np.maximum(spread * MOST_MOVED, np.finfo("f4").tiny)
            return not np.any(varies & (self._moved > most))


def _field_for(array: Rows) -> Field:
    try:
        return Field(array.shape[1:], array.dtype)
    except ValueError as error:
        raise FormatError(f"{array.label} cannot be loaded: {error}") from None


def _described(field: Field) -> str:
    return f"{KINDS.get(field.dtype.kind, 'text')} of shape {field.shape}"


def _wider(one: Field, other: Field) -> Field:
    return max(one, other, key=lambda field: field.dtype.itemsize)
