"""DreamerV3's chunks: each environment's observations, cut into files wherever one was full.

Row i has an observation, the reward and flags that came with it, and the action that left it.
A file's name, TIME-ID-SUCCESSOR-LENGTH, says which chunk comes next.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Collection
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._containers.archive import Archive, Group
from ..._containers.chunks import Computed, Rows
from ..._errors import FormatError
from ..._util.interrupts import checkpoint
from ..._util.tree import Tree
from ..episodes import Ends
from ..folder import CHUNK_NAMES, Folder
from ..hints import Hints
from ..layout import Layout
from ..marks import NONE, marked_rows
from ..names import taken
from ..reel import Reel
from ..tables import split
from . import episode_files

NAMES = {
    "obs": ("image",),
    "action": ("action",),
    "reward": ("reward",),
    "terminated": ("is_terminal",),
}
BOUNDS = ("is_first", "is_last")
MAX_OPEN = 16  # chunks of one chain


class Chunk(NamedTuple):
    path: Path
    time: str
    id: str
    successor: str  # zeros, if it has none yet
    length: int  # early versions pad the arrays beyond it


def _chunk_at(path: Path) -> Chunk | None:
    match = re.fullmatch(r"([^-]+)-([^-]+)-([^-]+)-([0-9]+)", path.stem)
    return Chunk(path, match[1], match[2], match[3], int(match[4])) if match else None


def _are_chunks(paths: list[Path]) -> bool:
    """An episode's name may have four parts too, but no time like this, and no successor."""
    chunks = [chunk for chunk in map(_chunk_at, paths) if chunk]
    ids = {chunk.id for chunk in chunks}
    return any(
        re.fullmatch(r"\d{8}T\d{6}F\d+", chunk.time)
        or (chunk.successor in ids and not chunk.id.isdigit())
        or re.fullmatch("0{16,}", chunk.successor)
        for chunk in chunks
    )


def in_file(file: Group, path: Path, hints: Hints) -> Layout | None:
    is_chunk = "is_first" in file.names
    return in_folder(Folder(file.label, {path.name: path}, []), hints) if is_chunk else None


def in_folder(folder: Folder, hints: Hints) -> Layout | None:
    if not _are_chunks(paths := list(folder.files.values())):
        return None
    chains = _chains(folder.label, paths)
    return Layout(
        kind="DreamerV3's chunks",
        label=folder.label,
        nbytes=folder.nbytes,
        numbers=range(len(chains)),
        open=lambda number: _Chain(chains[number]),
        match=lambda chain: episode_files.match(chain, NAMES, hints),
        find_ends=_find_ends,
        has_tables=True,
        has_streams=True,
        reward_arrives=True,
        starts_with_reset=True,
        bookkeeping=BOUNDS,
        unused=folder.others,
    )


def _chains(label: str, paths: list[Path]) -> list[list[Chunk]]:
    """In the order of their first chunks' times. A missing chunk leaves two."""
    by_id: dict[str, Chunk] = {}
    for path in paths:
        if not (chunk := _chunk_at(path)):
            raise FormatError(
                f"{str(path)!r} is among chunks, and {CHUNK_NAMES}; move it out of the folder"
            )
        # Early versions save a chunk again as it grows, and again once it has a successor.
        by_id[chunk.id] = max(by_id.get(chunk.id, chunk), chunk, key=_progress)

    before: dict[str, Chunk] = {}
    for chunk in by_id.values():
        if chunk.successor in by_id and before.setdefault(chunk.successor, chunk) is not chunk:
            raise FormatError(
                f"{str(chunk.path)!r} and {str(before[chunk.successor].path)!r} name the same "
                "successor; move one of them out of the folder"
            )
    chains = [[chunk] for chunk in by_id.values() if chunk.id not in before]
    for chain in chains:
        while successor := by_id.get(chain[-1].successor):
            chain.append(successor)
    if sum(map(len, chains)) < len(by_id):
        raise FormatError(f"the names of some chunks in {label} lead in a circle; {CHUNK_NAMES}")
    return chains


def _progress(chunk: Chunk) -> tuple[int, bool]:
    return chunk.length, bool(chunk.successor.strip("0"))


def _find_ends(reel: Reel) -> Ends:
    """An episode that the next one's start interrupts is cut, as is a chain's last."""
    chain, rows, flag = reel.archive, reel.rows, reel.names.get("terminated", "")
    assert isinstance(chain, _Chain)
    if set(BOUNDS).isdisjoint(chain.names):
        raise FormatError(f"{chain.label} is named as a chunk, but has none of {BOUNDS}")
    marks = {name: [NONE] for name in (*BOUNDS, flag)}
    wanted = dict.fromkeys([*taken(reel.names), *filter(chain.names.__contains__, marks)])
    for place, chunk in enumerate(chain.chunks):
        for name in wanted:
            array = chain.array(place, name)  # which checks it
            if name in marks:
                marks[name].append(chain.starts[place] + marked_rows(name, array, chunk.length))
    first, last, terminal = map(np.concatenate, marks.values())
    if "is_last" not in chain.names:
        last = np.union1d(first[first > 0] - 1, terminal[terminal == rows - 1])

    terminated = np.intersect1d(terminal, last)
    truncated = np.setdiff1d(last, terminal) if flag else NONE
    episodes = split(rows, terminated, truncated, last, first[first > 0] - 1)
    episodes["headless"][:1] = 0 not in first
    deaths = np.setdiff1d(terminal, np.union1d(last, episodes["start"])) - 1
    return Ends(episodes, flag, tells_apart=bool(flag), deaths=deaths)


class _Chain(ExitStack):
    """An `Archive` of chunks, end to end."""

    def __init__(self, chunks: list[Chunk]) -> None:
        super().__init__()
        self.chunks, self.starts = chunks, [0, *accumulate(chunk.length for chunk in chunks)]
        self._open: dict[int, tuple[ExitStack, Archive, dict[str, Rows]]] = {}
        self._forms: dict[str, tuple[Any, ...]] = {}
        first = self._opened(0)[0]
        self.label, self.names = first.label, first.names

    def _opened(self, place: int) -> tuple[Archive, dict[str, Rows]]:
        if place not in self._open:
            checkpoint()
            if len(self._open) == MAX_OPEN:
                self._open.pop(next(iter(self._open)))[0].close()
            stack = self.enter_context(ExitStack())
            archive = stack.enter_context(episode_files.opened(self.chunks[place].path))
            self._open[place] = stack, archive, {}
        return self._open[place][1:]

    def array(self, place: int, name: str) -> Rows:
        (archive, arrays), length = self._opened(place), self.chunks[place].length
        if name not in arrays:
            if isinstance(array := archive.open(name), dict):
                raise FormatError(f"{name!r} in {archive.label} must be one array")
            if length > (rows := [*array.shape, 0][0]):
                raise FormatError(
                    f"the name of {archive.label} promises {length:,} rows, but it has {rows:,}"
                )
            form = (array.dtype, array.shape[1:])
            if form != (usual := self._forms.setdefault(name, form)):
                raise FormatError(
                    f"{array.label} has rows of {form[0]} {form[1]}, but the chunks before it have "
                    f"{usual[0]} {usual[1]}; move one of them out of the folder"
                )
            arrays[name] = array
        return arrays[name]

    def open(self, name: str, like: Tree = None) -> Rows:
        def read(start: int, stop: int) -> NDArray[Any]:
            parts = [np.zeros((0, *first.shape[1:]), first.dtype)]
            while start < stop:
                place = bisect_right(self.starts, start) - 1
                offset, end = self.starts[place], min(self.starts[place + 1], stop)
                parts.append(self.array(place, name).read(start - offset, end - offset))
                start = end
            return parts[1] if len(parts) == 2 else np.concatenate(parts)

        first = self.array(0, name)
        return Computed(first.label, (self.starts[-1], *first.shape[1:]), first.dtype, read)

    def other_than(self, used: Collection[str]) -> list[str]:
        return self._opened(0)[0].other_than(used)
