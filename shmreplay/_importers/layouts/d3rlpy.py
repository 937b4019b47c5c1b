"""d3rlpy 2's HDF5: arrays `observations_N` and the like, or for a tuple, `observations_N_J`."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from ..._containers.archive import Group, listed
from ..._errors import FormatError
from ..._util.tree import Tree
from ..episodes import by_last_row
from ..hints import Hints
from ..layout import Layout
from ..names import match_names, numbers_in

NAMES = {
    "obs": ("observations",),
    "action": ("actions",),
    "reward": ("rewards",),
    "terminated": ("terminated",),
}
Parts = dict[int | None, str]  # the file's names, by their places in a tuple


def in_file(file: Group, path: Path, hints: Hints) -> Layout | None:
    if "num_episodes" not in file.names:
        return None
    episodes: dict[int, dict[str, Parts]] = {}
    unused = []
    for name in file.names:
        if match := re.fullmatch(r"(.+?)_([0-9]{1,18})(?:_([0-9]{1,18}))?", name):
            parts = episodes.setdefault(int(match[2]), {}).setdefault(match[1], {})
            parts[int(match[3]) if match[3] else None] = name
        elif name not in ("columns", "num_episodes", "version"):
            unused.append(name)
    if not episodes:
        return None
    first_absent = min(set(range(len(episodes) + 1)) - episodes.keys())
    if (count := numbers_in(file, "num_episodes")) and (count.read(0, 1) > first_absent).any():
        episodes[first_absent] = {}
    return Layout(
        kind="d3rlpy 2",
        label=file.label,
        nbytes=path.stat().st_size,
        numbers=episodes,
        open=lambda number: nullcontext(
            _Episode(file.group("", f"episode {number}"), episodes[number])
        ),
        match=lambda episode: match_names(episode, NAMES, hints.names),
        find_ends=partial(by_last_row, flags_true_ends=True),
        shares_cameras=True,
        unused=unused,
    )


class _Episode:
    """An `Archive` whose names lack the episode's number."""

    def __init__(self, file: Group, arrays: dict[str, Parts]) -> None:
        self._file, self._arrays, self.label, self.names = file, arrays, file.label, list(arrays)
        if "terminated" not in arrays or "actions" not in arrays:
            raise FormatError(f"{self.label} is incomplete: it has only {listed(self.names)}")

    def open(self, name: str, like: Tree = None) -> Tree:
        if not (parts := self._arrays.get(name)):
            raise FormatError(f"{self.label} has no array {name!r}; it has {listed(self.names)}")
        if None not in parts:
            if parts.keys() != set(range(len(parts))):
                raise FormatError(f"{self.label} lacks some part of {name!r}")
            return tuple(self._file.open(parts[place]) for place in range(len(parts)))
        return self._file.open(parts[None], like)

    def other_than(self, used: Collection[str]) -> list[str]:
        return [name for name in self.names if name not in used]
