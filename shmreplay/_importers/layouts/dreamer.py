"""DreamerV3's chunks: each environment's observations, cut into files wherever one was full.

Row i has an observation, the reward and flags that came with it, and the action that left it.
A file's name, TIME-ID-SUCCESSOR-LENGTH, says which chunk comes next.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._containers.chunks import pieces
from ..._errors import FormatError
from ..._util.tree import Tree, map_leaves
from ..columns import as_steps, common_length, leaves_of, read_rows
from ..data_set import NO_NUMBERS, NO_SCALING, DataSet, Hints, Run
from ..ends import NONE, as_flags, marked_rows
from ..folder import CHUNK_NAMES, File, Folder
from ..limits import Endings, check_limit

NAMES = {
    "obs": ("image",),
    "action": ("action",),
    "reward": ("reward",),
    "terminated": ("is_terminal",),
}
BOUNDS = ("is_first", "is_last")
Flags = NDArray[np.bool_]


class Chunk(NamedTuple):
    path: Path
    time: str
    id: str
    successor: str  # zeros, if it has none yet
    length: int  # early versions pad the arrays beyond it


class _Flagged(NamedTuple):
    """What the files say of each observation."""

    first: Flags
    last: Flags
    terminal: Flags
    has_terminal: bool
    has_last: bool


class _Marks(NamedTuple):
    """By observation. The step that arrives at one has its flags."""

    starts: Flags  # no step arrives there
    terminated: Flags
    truncated: Flags


def _chunk_at(path: Path) -> Chunk | None:
    match = re.fullmatch(r"([^-]+)-([^-]+)-([^-]+)-([0-9]+)", path.stem)
    return Chunk(path, match[1], match[2], match[3], int(match[4])) if match else None


def has_chunks(paths: list[Path]) -> bool:
    """An episode's name may have four parts too, but no time like this, and no successor."""
    chunks = [chunk for chunk in map(_chunk_at, paths) if chunk]
    ids = {chunk.id for chunk in chunks}
    return any(
        re.fullmatch(r"\d{8}T\d{6}F\d+", chunk.time)
        or (chunk.successor in ids and not chunk.id.isdigit())
        or re.fullmatch("0{16,}", chunk.successor)
        for chunk in chunks
    )


def read(label: str, paths: list[Path], hints: Hints) -> DataSet:
    hints.refuse(label, episodes=NO_NUMBERS, image_size=NO_SCALING)
    folder, chains = Folder(label, NAMES, hints), _chains(label, paths)
    chunks = [chunk for chain in chains for chunk in chain]
    surveyed = zip(folder.survey([chunk.path for chunk in chunks]), chunks, strict=True)
    flags = {chunk: _flags_of(file, chunk.length) for file, chunk in surveyed}
    streams = [_joined([flags[chunk] for chunk in chain]) for chain in chains]
    endings = Endings(hints)
    marks = _judge(label, streams, endings, hints.max_episode_steps)
    count = sum(int(np.count_nonzero(~each.starts)) for each in marks)
    runs = (run for each in zip(chains, marks, strict=True) for run in _runs(folder, *each))
    unused = [name for name in folder.unused if name not in BOUNDS]
    about = (sum(map(os.path.getsize, paths)), hints, folder.spaces, count, runs, unused)
    return DataSet(
        label, "DreamerV3's chunks", *about, lambda: endings.remarks(label, "is_terminal")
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


def _flags_of(file: File, length: int) -> _Flagged:
    archive, flag = file.archive, file.names.get("terminated", "")
    if length > file.length:
        raise FormatError(
            f"the name of {archive.label} promises {length:,} rows, but it has {file.length:,}"
        )
    if set(BOUNDS).isdisjoint(archive.names):
        raise FormatError(f"{archive.label} is named as a chunk, but has none of {BOUNDS}")
    arrays = {name: archive.open(name) for name in (*BOUNDS, flag) if name in archive.names}
    common_length(archive, arrays | {"reward": file.arrays["reward"]})
    first, last, terminal = (
        as_flags(marked_rows(name, arrays[name], length) if name in arrays else NONE, 0, length)
        for name in (*BOUNDS, flag)
    )
    return _Flagged(first, last, terminal, bool(flag), "is_last" in arrays)


def _joined(chunks: list[_Flagged]) -> _Flagged:
    firsts, lasts, terminals, has_terminal, has_last = zip(*chunks, strict=True)
    first, last, terminal = map(np.concatenate, (firsts, lasts, terminals))
    if not all(has_last):
        last[:-1] |= first[1:]
        last[-1:] |= terminal[-1:]
    first[1:] |= last[:-1]
    return _Flagged(first, last, terminal, all(has_terminal), True)


def _judge(
    label: str, streams: list[_Flagged], endings: Endings, limit: int | None
) -> list[_Marks]:
    """An episode that the next one's start interrupts is cut, as is a stream's last."""
    marks, headless = [], []
    for first, last, terminal, has_terminal, _ in streams:
        starts, terminated = first.copy(), terminal.copy()
        starts[:1] = True
        for start, stop in pairwise([*np.flatnonzero(starts).tolist(), len(starts)]):
            end = stop - 1
            check_limit(label, limit, steps := end - start)
            if not (steps and last[end]):
                continue
            said = bool(terminal[end]) if has_terminal else None
            if first[start] or steps == limit or said is False:
                terminated[end] = endings.is_true_end(label, steps, said)
            else:
                headless.append((terminated, end))
        marks.append((starts, terminated, last))
    # How long an episode was whose start is gone is unknown, so it goes as all the others did.
    for terminated, end in headless if limit else ():
        terminated[end] = not endings.all_reached_limit()
    return [_Marks(starts, terminated, last & ~terminated) for starts, terminated, last in marks]


def _runs(folder: Folder, chain: list[Chunk], marks: _Marks) -> Iterator[Run]:
    is_new = True
    for label, offset, rows in _overlapping(folder, chain):
        stop = offset + len(rows["reward"])
        inner = offset + 1 + np.flatnonzero(marks.starts[offset + 1 : stop])
        for start, end in pairwise([offset, *inner.tolist(), stop]):
            if end - start < 2:
                continue
            seen = map_leaves(itemgetter(slice(start - offset, end - offset)), rows)
            values = map_leaves(itemgetter(slice(-1)), seen) | as_steps(seen["obs"])
            values["reward"] = seen["reward"][1:]
            values["terminated"] = marks.terminated[start + 1 : end]
            values["truncated"] = marks.truncated[start + 1 : end]
            yield Run(label, values, bool(marks.starts[start]), new_stream=is_new)
            is_new = False


def _overlapping(folder: Folder, chain: list[Chunk]) -> Iterator[tuple[str, int, Tree]]:
    """Pieces of a chain, each with the number of its first row, which is the one before's last."""
    offset, carried = 0, None
    for chunk in chain:
        with folder.opened(chunk.path) as file:
            arrays = {name: x for name, x in file.arrays.items() if name != "terminated"}
            for start, stop in pieces(leaves_of(arrays), 0, chunk.length):
                rows = read_rows(arrays, start, stop)
                if carried:
                    rows = map_leaves(lambda *parts: np.concatenate(parts), carried, rows)
                yield file.archive.label, offset, rows
                offset += len(rows["reward"]) - 1
                carried = map_leaves(itemgetter(slice(-1, None)), rows)
