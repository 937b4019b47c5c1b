"""A folder with an `.npz` for each episode, as DrQ-v2, ExORL and DreamerV2 write.

Each array has a row for every observation. The others' row i is the step that led to it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..._checkpoint.like import checking
from ..._containers.chunks import pieces
from ..._errors import FormatError
from ..._spec.convert import convert
from ..._spec.field import Field
from ..._spec.schema import FLAG
from ..._util.tree import map_leaves
from ..columns import WithNext, as_steps, leaves_of, read_rows
from ..data_set import NO_SCALING, OTHER_LAYOUTS, DataSet, Hints, Run
from ..ends import marked_rows
from ..folder import CHUNK_NAMES, REASONS, File, Folder
from ..limits import Endings
from . import table

NAMES = {
    "obs": ("observation", "image"),
    "action": ("action",),
    "reward": ("reward",),
    "terminated": ("is_terminal",),
    "discount": ("discount",),
}
NEXT = (*table.NAMES["next_obs"], "next_observation", "next_image")
STARTS = ("is_first", "episode_starts")
ENDS = (
    *("is_last", "done", "dones", "terminal", "episode_terminals"),
    *table.NAMES["terminated"],
    *table.NAMES["truncated"],
)


def read(label: str, paths: list[Path], hints: Hints) -> DataSet:
    hints.refuse(label, image_size=NO_SCALING)
    paths = [paths[number] for number in hints.picked(label, range(len(paths)))]
    folder, endings = Folder(label, NAMES, hints), Endings(hints)
    count, flag, true_ends = 0, "", []
    for file in folder.survey(paths):
        steps, said = max(file.length - 1, 0), _terminations(file)
        _check_one_episode(file, said)
        terminated = bool(said[-1]) if len(said) else None
        true_ends.append(steps > 0 and endings.is_true_end(file.archive.label, steps, terminated))
        count, flag = count + steps, file.names.get("terminated", "discount")
    runs = (run for each in zip(paths, true_ends, strict=True) for run in _runs(folder, *each))
    about = (sum(map(os.path.getsize, paths)), hints, folder.spaces, count, runs, [*folder.unused])
    return DataSet(label, "a folder of episodes", *about, lambda: endings.remarks(label, flag))


def _terminations(file: File) -> NDArray[np.bool_]:
    """Whether each step terminated. It is empty if the file does not say."""
    if file.length < 2 or not any(name in file.arrays for name in REASONS):
        return np.zeros(0, bool)
    terminated = np.zeros(shape := (file.length - 1,), bool)
    with checking(file.archive.label):
        if flags := file.arrays.get("terminated"):
            terminated |= convert("terminated", FLAG, flags.read(1, file.length), shape)
        if discounts := file.arrays.get("discount"):
            values = discounts.read(1, file.length)
            terminated |= convert("discount", Field((), "float64"), values, shape) == 0
    return terminated


def _check_one_episode(file: File, terminations: NDArray[np.bool_]) -> None:
    """Any other file's actions may be a row off, and its episodes would run together."""
    archive = file.archive
    signs = ["a termination before its last row"] * bool(terminations[:-1].any())
    signs += ["the 'stepid' of a DreamerV3 chunk"] * ("stepid" in archive.names)
    signs += [f"{name!r}, as transitions do" for name in NEXT if name in file.unused]
    for name in filter(archive.names.__contains__, STARTS + ENDS):
        with suppress(FormatError):  # then it holds no flags
            if (array := archive.open(name)).shape[:1] == (file.length,):
                rows = marked_rows(name, array)
                if ((rows > 0) & (rows < file.length - (name in ENDS))).any():
                    signs.append(f"{name!r} set inside it")
    if signs:
        raise FormatError(
            f"{archive.label} is not one episode as DrQ-v2 saves it: it has {signs[0]}. "
            f"{CHUNK_NAMES}; {OTHER_LAYOUTS}"
        )


def _runs(folder: Folder, path: Path, is_true_end: bool) -> Iterator[Run]:
    with folder.opened(path) as file:
        arrays = {name: x for name, x in file.arrays.items() if name not in REASONS}
        ranges = pieces(leaves_of(arrays), 0, steps := file.length - 1)
        observations = map_leaves(WithNext, arrays.pop("obs"))
        for start, stop in ranges:
            values = read_rows(arrays, start + 1, stop + 1)
            is_last = np.arange(start + 1, stop + 1) == steps
            values |= {
                "terminated": is_last & is_true_end,
                "truncated": is_last & (not is_true_end),
            }
            values |= as_steps(read_rows(observations, start, stop))
            yield Run(file.archive.label, values, start == 0)
