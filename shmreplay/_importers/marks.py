"""Flags as the sorted numbers of the rows that have them, since few rows do."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checkpoint.like import checking
from .._containers.chunks import Rows, in_step, pieces
from .._spec.convert import convert
from .._spec.field import Field
from .._spec.schema import FLAG
from .._util.tree import Tree, walk

Marks = NDArray[np.int64]
NONE: Marks = np.zeros(0, np.int64)


def flags_in(name: str, array: Rows, start: int, stop: int) -> NDArray[np.bool_]:
    """A discount of 0 is a flag that is set."""
    values, shape = array.read(start, stop), (stop - start,)
    with checking(array.label):
        if name == "discount":
            return ~convert(name, Field((), "float64"), values, shape).astype(bool)
        return convert(name, FLAG, values, shape)


def marked_rows(name: str, array: Rows, stop: int | None = None) -> Marks:
    ranges = pieces([array], 0, array.shape[0] if stop is None else stop)
    return np.concatenate(
        [NONE, *(a + flags_in(name, array, a, b).nonzero()[0] for a, b in ranges)]
    )


def set_at(array: Rows, rows: Marks) -> NDArray[np.bool_]:
    """Whether each of these rows has a number other than 0 and NaN."""
    found = np.zeros(len(rows), bool)
    for start, stop in pieces([array], rows.min(), rows.max() + 1) if len(rows) else ():
        within = (start <= rows) & (rows < stop)
        found[within] = are_set(array.read(start, stop)[rows[within] - start])
    return found


def are_set(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(((values != 0) & (values == values)).any(axis=tuple(range(1, values.ndim))))


def before_the_end(flags: NDArray[np.bool_]) -> bool:
    """Whether one is set, other than in a run that lasts to the end."""
    return bool((flags[:-1] > flags[1:]).any())


def as_flags(marks: Marks, start: int, stop: int) -> NDArray[np.bool_]:
    flags = np.zeros(stop - start, bool)
    flags[marks[marks.searchsorted(start) : marks.searchsorted(stop)] - start] = True
    return flags


def breaks_in(obs: Tree, next_obs: Tree) -> Marks:
    """The rows whose `next_obs` is not the next row's `obs`."""
    found, following = [NONE], dict(walk(next_obs))
    for path, array in walk(obs):
        if path not in following or following[path].shape != array.shape:
            continue  # which storing them will refuse
        for first, (expected,) in in_step([following[path]], stop=array.shape[0] - 1):
            seen = array.read(first + 1, first + 1 + len(expected))
            found.append(first + np.flatnonzero(differing(seen, expected)))
    return np.unique(np.concatenate(found))


def differing(seen: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    """For each row, allowing that one of them may have been rounded."""
    if seen.dtype.kind == "f" == expected.dtype.kind:
        with np.errstate(over="ignore"):
            seen, expected = seen.astype("f4", copy=False), expected.astype("f4", copy=False)
        differs = (seen != expected) & ~(np.isnan(seen) & np.isnan(expected))
    else:
        differs = seen != expected
    return np.asarray(differs.any(axis=tuple(range(1, differs.ndim))))
