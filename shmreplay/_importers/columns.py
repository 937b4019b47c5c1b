"""Finding the array for each field in an archive, and reading observations in pairs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._containers.archive import Archive, listed, plain_path
from .._containers.chunks import Rows, in_step
from .._errors import FormatError
from .._spec.field import Field
from .._util.tree import Tree, map_leaves, walk
from .data_set import OTHER_LAYOUTS, Hints


def match_names(
    archive: Archive, known: Mapping[str, tuple[str, ...]], given: Mapping[str, str]
) -> dict[str, str]:
    """Those `given`, and for each other of ours, the first of its `known` names that is free."""
    free, names = set(archive.names) - set(map(plain_path, given.values())), dict(given)
    for ours, theirs in known.items():
        if found := [name for name in theirs if name in free]:
            names.setdefault(ours, found[0])
    return names


def open_fields(archive: Archive, names: Mapping[str, str], hints: Hints) -> dict[str, Tree]:
    """By our names. Of a group, only the keys that `like` has are opened."""
    return {
        ours: archive.open(theirs, hints.like.get("obs" if ours == "next_obs" else ours))
        for ours, theirs in names.items()
    }


def leaves_of(arrays: Tree) -> list[Rows]:
    return [array for _, array in walk(arrays)]


def common_length(archive: Archive, arrays: Tree) -> int:
    lengths = {".".join(map(str, path)): [*x.shape, None][0] for path, x in walk(arrays)}
    if len(found := set(lengths.values())) != 1 or None in found:
        raise FormatError(
            f"the arrays in {archive.label} must be of equal length, not {lengths}; {OTHER_LAYOUTS}"
        )
    return found.pop() or 0


def lacking(archive: Archive, missing: list[str], used: Collection[str]) -> FormatError:
    """It suggests naming arrays only if enough of them are as long as those that were found."""

    def length(name: str) -> int | None:
        with suppress(FormatError):
            return common_length(archive, archive.open(name))
        return None

    lengths = {*map(length, used)}
    spare = [length(name) for name in archive.other_than(used)[:100]]
    fits = [n for n in spare if n is not None and lengths <= {n}]
    hint = ""
    if max(map(fits.count, fits), default=0) >= len(missing):
        hint = f'if they have other names, say which, as in fields={{"{missing[0]}": "NAME"}}; '
    return FormatError(
        f"{archive.label} has no array for {missing}, among {listed(archive.names)}; "
        f"{hint}{OTHER_LAYOUTS}"
    )


def spaces_for(arrays: Mapping[str, Tree]) -> dict[str, Tree]:
    """Not the reward's, which is one float32."""
    return {name: map_leaves(_field_for, tree) for name, tree in arrays.items() if name != "reward"}


def _field_for(array: Rows) -> Field:
    """float64 narrows, because it is NumPy's default more often than a choice."""
    is_double = array.dtype.kind == "f" and array.dtype.itemsize == 8
    try:
        return Field(array.shape[1:], "float32" if is_double else array.dtype)
    except ValueError as error:
        raise FormatError(f"{array.label} cannot be loaded: {error}") from None


def read_rows(arrays: Tree, start: int, stop: int) -> Tree:
    return map_leaves(lambda array: array.read(start, stop), arrays)


def breaks_in(obs: Tree, next_obs: Tree) -> NDArray[np.int64]:
    """The rows whose `next_obs` is not the next row's `obs`."""
    found, following = [np.zeros(0, np.int64)], dict(walk(next_obs))
    for path, array in walk(obs):
        if path not in following or following[path].shape != array.shape:
            continue  # which storing them will refuse
        for first, (expected,) in in_step([following[path]], stop=array.shape[0] - 1):
            seen = array.read(first + 1, first + 1 + len(expected))
            if seen.dtype != expected.dtype:  # one may have been rounded
                with np.errstate(over="ignore"):
                    seen, expected = seen.astype("float32"), expected.astype("float32")
            differs = (seen != expected) & ~(np.isnan(seen) & np.isnan(expected))
            found.append(first + np.flatnonzero(differs.reshape(len(seen), -1).any(axis=1)))
    return np.unique(np.concatenate(found))


def as_steps(observations: Tree) -> dict[str, Tree]:
    """T + 1 observations as T rows' `obs` and `next_obs`."""
    parts = {"obs": slice(-1), "next_obs": slice(1, None)}
    return {name: map_leaves(itemgetter(part), observations) for name, part in parts.items()}


class WithNext:
    """Reads, in order, that also give the row after their last. The array's own last repeats."""

    def __init__(self, array: Rows) -> None:
        self._array = array

    def read(self, start: int, stop: int) -> NDArray[Any]:
        array = self._array
        first = self._next if start else array.read(0, 1)  # going back would unpack it all again
        rest = array.read(start + 1, min(stop + 1, array.shape[0]))
        self._next: NDArray[Any] = rest[-1:] if len(rest) else first
        return np.concatenate([first, rest, self._next[: stop == array.shape[0]]])
