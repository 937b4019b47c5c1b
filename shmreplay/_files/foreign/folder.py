"""A folder with an `.npz` for each episode, as DrQ-v2, ExORL and DreamerV2 write.

Each array has a row for every observation. The others' row i is the step that led to it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._errors import FormatError
from ..._spec.convert import convert
from ..._spec.field import Field
from ..._spec.schema import FLAG
from ..._util.interrupts import checkpoint
from ..._util.tree import Tree
from .. import npz
from ..chunks import bar_if_slow, pieces
from .columns import WithNext, as_steps, common_length, lacking, match_names, read_rows, spaces_for
from .data_set import OTHER_LAYOUTS, DataSet, Hints, Run, checking
from .ends import check_limit

NAMES = {
    "obs": ("observation", "image"),
    "action": ("action",),
    "reward": ("reward",),
    "terminated": ("is_terminal",),
    "discount": ("discount",),
}


class _Episode(NamedTuple):
    label: str
    arrays: dict[str, Any]
    steps: int
    unused: list[str]

    def spaces(self) -> dict[str, Tree]:
        reasons = ("terminated", "discount")
        return spaces_for({name: x for name, x in self.arrays.items() if name not in reasons})


def read(path: str, hints: Hints) -> DataSet:
    label = repr(path)
    files = [
        file
        for file in sorted(Path(path).iterdir(), key=str)
        if file.suffix.lower() == ".npz" and not file.name.startswith(".") and not file.is_dir()
    ]
    if not files:
        raise FormatError(
            f"{label} is a folder with no .npz files; name the one that has a file for each "
            f"episode, or load a Minari data set by its id; {OTHER_LAYOUTS}"
        )
    if implied := [name for name in ("next_obs", "truncated") if name in hints.fields]:
        raise FormatError(f"in {label}, {implied[0]} follows from the rest; leave it out of fields")

    spaces: dict[str, Tree] = {}
    count, unused = 0, dict[str, None]()
    with bar_if_slow("check", len(files), " files") as bar:  # so that a bad one is found at once
        for file in files:
            with _opened(file, hints) as episode:
                if episode.spaces() != (spaces := spaces or episode.spaces()):
                    raise FormatError(
                        f"{episode.label} has {episode.spaces()}, but {str(files[0])!r} has "
                        f"{spaces}; move one of them out of the folder"
                    )
            count, unused = count + episode.steps, unused | dict.fromkeys(episode.unused)
            bar.update()
    runs = (run for file in files for run in _runs(file, hints))
    nbytes = sum(map(os.path.getsize, files))
    return DataSet(label, "a folder of episodes", nbytes, spaces, count, runs, list(unused))


@contextmanager
def _opened(path: Path, hints: Hints) -> Iterator[_Episode]:
    label = repr(str(path))
    checkpoint()
    if not path.is_file():
        raise FormatError(f"{label} is not a regular file; move it out of the folder")
    with open(path, "rb") as file, npz.Reader(file, label) as archive:
        names = match_names(archive, NAMES, hints.fields)
        if missing := [name for name in ("obs", "action", "reward") if name not in names]:
            if set(archive.names).isdisjoint(NAMES["obs"] + NAMES["action"]):
                raise FormatError(
                    f"{label} is not an episode as DrQ-v2 or Dreamer saves one, with "
                    f"'observation', 'action' and 'reward'; {OTHER_LAYOUTS}"
                )
            raise lacking(archive, missing, names.values())
        arrays = {ours: archive.open(theirs) for ours, theirs in names.items()}
        steps = max(common_length(archive, {names[k]: x for k, x in arrays.items()}) - 1, 0)
        if "terminated" in names or "discount" in names:
            hints.refuse_limit(label)
        check_limit(label, hints.max_episode_steps or steps, steps)
        yield _Episode(label, arrays, steps, archive.other_than(names.values()))


def _runs(path: Path, hints: Hints) -> Iterator[Run]:
    with _opened(path, hints) as (label, arrays, steps, _):
        ranges = pieces([*arrays.values()], 0, steps)
        observations = WithNext(arrays.pop("obs"))
        for start, stop in ranges:
            values = read_rows(arrays, start + 1, stop + 1)
            is_last, shape = np.arange(start + 1, stop + 1) == steps, (stop - start,)
            terminated = is_last & (steps < (hints.max_episode_steps or 0))
            with checking(label):
                if "terminated" in values:
                    terminated |= convert("terminated", FLAG, values["terminated"], shape)
                if "discount" in values:
                    terminated |= convert("discount", Field(), values.pop("discount"), shape) == 0
            values |= {"terminated": terminated, "truncated": is_last & ~terminated}
            yield Run(label, values | as_steps(observations.read(start, stop)), start == 0)
