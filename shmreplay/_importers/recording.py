"""Opening one recording's arrays, and seeing that they go together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .._containers.archive import Archive
from .._containers.chunks import Rows
from .._errors import FormatError
from .._util.tree import Tree, prune, walk
from .hints import Hints
from .names import OTHER_LAYOUTS, Names, lacking, taken

FLAGS = ("terminated", "truncated", "discount")  # which say how episodes end, and are not stored


class Recording(NamedTuple):
    archive: Archive
    names: Names
    arrays: dict[str, Tree]  # those to store, by our names
    flags: dict[str, Rows]
    rows: int  # of actions
    has_final_obs: bool

    @property
    def knows_ends(self) -> bool:
        """What an episode's last step led to."""
        return self.has_final_obs or "next_obs" in self.arrays


def open_recording(
    archive: Archive, names: Names, hints: Hints, has_final_obs: bool | None, may_be_empty: bool
) -> Recording | None:
    """`None` for an episode with no actions, whose other arrays may be anything."""
    names = names | {name: name for name in hints.extras_among(archive.names)}
    # A group with no arrays in it is no field.
    arrays = prune(_opened(archive, names, hints.like), lambda _: True) or {}
    names = {ours: names[ours] for ours in arrays}
    actions = leaves_of(arrays.get("action"))
    if actions and not may_be_empty and all(x.shape[:1] == (0,) for x in actions):
        return None
    if missing := [name for name in ("obs", "action") if name not in arrays]:
        raise lacking(archive, missing, taken(names))

    rows = [*actions[0].shape, 0][0]
    if has_final_obs is None:
        is_longer = leaves_of(arrays["obs"])[0].shape[:1] == (rows + 1,)
        has_final_obs = is_longer and "next_obs" not in arrays
    for name in ("reward", *FLAGS):
        if name in arrays:
            column(archive, names[name], arrays[name], rows)
    for path, array in walk(arrays):
        # Beside a final observation, an extra may have a row for it too.
        lengths = {"obs": [rows + 1], "action": [rows]}.get(str(path[0]), [rows, rows + 1])
        _check_length(array, rows, lengths if has_final_obs else [rows])
    flags = {name: arrays.pop(name) for name in FLAGS if name in arrays}
    return Recording(archive, names, arrays, flags, rows, has_final_obs)


def leaves_of(arrays: Tree) -> list[Rows]:
    return [array for _, array in walk(arrays)]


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
