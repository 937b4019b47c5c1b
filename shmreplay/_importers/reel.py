"""Opening one reel's arrays, and seeing that they go together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._containers.archive import Archive
from .._containers.chunks import Computed, Rows, constant
from .._errors import FormatError
from .._util.tree import Tree, prune, walk
from .hints import FLAGS, Hints
from .names import OTHER_LAYOUTS, SUCCESS, SUCCESS_ATTRIBUTES, Names, is_column, lacking, numbers_in

WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Reel(NamedTuple):
    label: str
    archive: Archive
    names: Names
    arrays: dict[str, Tree]  # those to store, by our names
    flags: dict[str, Rows]
    rows: int  # of actions
    has_final_obs: bool

    @property
    def has_last_next_obs(self) -> bool:
        """Whether it has the observation that an episode's last step led to."""
        return self.has_final_obs or "next_obs" in self.arrays


def open_reel(
    archive: Archive, names: Names, hints: Hints, has_final_obs: bool | None, is_table: bool
) -> Reel | None:
    """`None` for an episode with no actions, whose other arrays may be anything."""
    names = names | {name: name for name in hints.extras_among(archive.names)}
    # A group with no arrays in it is no field.
    arrays = prune(_opened(archive, names, hints.like), lambda _: True) or {}
    names = {ours: names[ours] for ours in arrays}
    actions = leaves_of(arrays.get("action"))
    if actions and not is_table and all(x.shape[:1] == (0,) for x in actions):
        return None
    if missing := [name for name in ("obs", "action") if name not in arrays]:
        raise lacking(archive, missing, names, hints.fields)

    rows = actions[0].shape[0] if actions[0].shape else 0
    if has_final_obs is None:
        is_longer = leaves_of(arrays["obs"])[0].shape[:1] == (rows + 1,)
        has_final_obs = is_longer and "next_obs" not in arrays
    if "success" not in arrays and (found := _success(archive, rows, is_table)):
        names["success"], arrays["success"] = found
    for name in () if is_table else arrays.keys() & {"success", *FLAGS}:
        if is_column(array := arrays[name]) and array.shape in [(), (1,)]:  # for the whole episode
            arrays[name] = constant(array.label, rows, array.read(0, 1).reshape(()))
    for name in ("reward", *FLAGS):
        if name in arrays:
            column(archive, names[name], arrays[name], rows)
    for path, array in walk(arrays):
        # Beside a final observation, an extra may have a row for it too.
        lengths = {"obs": [rows + 1], "action": [rows]}.get(str(path[0]), [rows, rows + 1])
        _check_length(array, rows, lengths if has_final_obs else [rows])
    flags = {name: arrays.pop(name) for name in FLAGS if name in arrays}
    return Reel(archive.label, archive, names, arrays, flags, rows, has_final_obs)


def leaves_of(arrays: Tree) -> list[Rows]:
    return [array for _, array in walk(arrays)]


def _success(archive: Archive, rows: int, is_table: bool) -> tuple[str, Rows] | None:
    for name in filter(archive.names.__contains__, SUCCESS):
        if not (array := numbers_in(archive, name)):
            continue
        if array.shape[:1] == (rows,) or (not is_table and array.shape in [(), (1,)]):
            return name, array
        if array.shape[:1] == (rows + 1,) and not is_table:
            return name, _without_first(array)
    if is_table or not hasattr(archive, "attribute"):
        return None
    for name in SUCCESS_ATTRIBUTES:
        if (said := archive.attribute(name)) is not None:
            label = f"{name!r} of {archive.label}"
            return name, constant(label, rows, np.array(_is_true(said, label)))
    return None


def _is_true(said: float | str, label: str) -> bool:
    if not isinstance(said, str):
        return said > 0
    if (word := said.strip().lower()) not in WORDS:
        raise FormatError(f"{label} is {said!r}; make it true or false")
    return WORDS[word]


def _without_first(array: Rows) -> Rows:
    """Which came with the reset."""
    shape = (array.shape[0] - 1, *array.shape[1:])
    return Computed(array.label, shape, array.dtype, lambda a, b: array.read(a + 1, b + 1))


def _opened(archive: Archive, names: Names, like: Mapping[str, Tree]) -> dict[str, Tree]:
    """Of several arrays that make up a field, only the keys that `like` has."""
    arrays = {}
    for ours, theirs in names.items():
        wanted = like.get("obs" if ours == "next_obs" else ours)
        if isinstance(theirs, str):
            arrays[ours] = archive.open(theirs, wanted)
        else:
            wanted = wanted if isinstance(wanted, dict) else {}
            keys = {key: name for key, name in theirs.items() if key in wanted}
            arrays[ours] = _opened(archive, keys or theirs, wanted)
    return arrays


def column(archive: Archive, name: str, opened: Tree, rows: int) -> Rows:
    if isinstance(opened, (dict, tuple)):
        raise FormatError(f"{name!r} in {archive.label} must be one array; {OTHER_LAYOUTS}")
    return _check_length(opened, rows, [rows])


def _check_length(array: Rows, rows: int, lengths: list[int]) -> Rows:
    if not array.shape or array.shape[0] not in lengths:
        raise FormatError(
            f"arrays must be of equal length, but {array.label} has shape {array.shape}, where the "
            f"{rows:,} actions need {lengths[0]:,} rows; {OTHER_LAYOUTS}"
        )
    return array
