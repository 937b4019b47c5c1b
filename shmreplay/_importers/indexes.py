"""A table's index of its episodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._checkpoint.like import checking
from .._containers.archive import Archive
from .._containers.chunks import Rows, in_step
from .._errors import FormatError
from .._spec.convert import convert
from .._spec.field import Field
from .marks import NONE, Marks, marked_rows
from .names import numbers_in

INDEXES = ("episode_ends", "episode_lengths", "episode_starts", "episode_index")


class Index(NamedTuple):
    stops: Marks  # of each episode's rows; an empty one has the same as the one before
    numbers: NDArray[np.int64]
    is_flags: bool = False  # so that it is only one more mark of an end


def read_index(archive: Archive, name: str, rows: int) -> Index:
    if not (array := numbers_in(archive, name)) or not array.shape:
        raise FormatError(f"{name!r} in {archive.label} must be one array of whole numbers")
    if name == "episode_index":
        return _by_numbers(array, rows)
    if array.shape[0] > 2 * rows + 1:
        raise _misfit(array, f"has {array.shape[0]:,} entries", rows)
    if array.shape[0] == rows and name != "episode_lengths" and _are_flags(array):
        marks = marked_rows(name, array)
        stops = marks + 1 if name == "episode_ends" else np.append(marks, rows)[: 2 * len(marks)]
        return Index(stops[stops > 0], np.arange((stops > 0).sum()), is_flags=True)

    values = np.concatenate([NONE, *(_whole(array, x) for _, (x,) in in_step([array]))])
    if name == "episode_starts" and values[:1].any():
        raise _misfit(array, f"starts at row {values[0]:,}, and not at 0", rows)
    stops = {
        "episode_ends": values,
        "episode_lengths": values.clip(-1, rows + 1).cumsum(),
        "episode_starts": np.append(values, rows)[1:],
    }[name]
    if (np.diff(stops, prepend=0) < 0).any():
        raise _misfit(array, "gives an episode that stops before it starts", rows)
    if (last := stops.max(initial=0)) != rows:
        raise _misfit(array, f"has its last episode stop before row {last:,}", rows)
    return Index(stops, np.arange(len(stops)))


def _by_numbers(array: Rows, rows: int) -> Index:
    if array.shape[0] != rows:
        raise _misfit(array, f"has {array.shape[0]:,} entries", rows)
    starts, numbers = [NONE], [NONE]
    before = None
    for first, (chunk,) in in_step([array]):
        values = _whole(array, chunk)
        changes = np.flatnonzero(
            np.diff(values, prepend=values[0] - 1 if before is None else before)
        )
        starts.append(first + changes)
        numbers.append(values[changes])
        before = values[-1]
    found, counts = np.unique(every := np.concatenate(numbers), return_counts=True)
    if (counts > 1).any():
        raise FormatError(
            f"the rows of episode {found[counts.argmax()]} are not together, as {array.label} "
            "shows; sort the rows by it"
        )
    return Index(np.append(np.concatenate(starts), rows)[1:], every)


def _are_flags(array: Rows) -> bool:
    return all(((chunk == 0) | (chunk == 1)).all() for _, (chunk,) in in_step([array]))


def _whole(array: Rows, chunk: NDArray[np.generic]) -> NDArray[np.int64]:
    with checking(array.label):
        return convert("the index", Field((), "int64"), chunk, chunk.shape[:1])


def _misfit(array: Rows, problem: str, rows: int) -> FormatError:
    return FormatError(
        f"{array.label} {problem}, but there are {rows:,} rows; see that its writer finished, or "
        "mend the index"
    )
