"""A folder with an `.npz` for each episode, as DrQ-v2, ExORL and DreamerV2 write.

Each array has a row for every observation. The others' row i is the step that led to it.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from ..._errors import FormatError
from .. import folder
from ..episodes import Ends, by_last_row, flags_in
from ..hints import Hints
from ..layout import Layout
from ..marks import marked_rows
from ..names import OTHER_LAYOUTS, USUAL, taken
from ..recording import Recording

NAMES = {
    "obs": ("observation", "image"),
    "action": ("action",),
    "reward": ("reward",),
    "terminated": ("is_terminal",),
    "discount": ("discount",),
}
NEXT = (*USUAL["next_obs"], "next_observation", "next_image")
STARTS = ("is_first", "episode_starts")
ENDS = (
    *("is_last", "done", "dones", "terminal", "episode_terminals"),
    *USUAL["terminated"],
    *USUAL["truncated"],
)


def find(label: str, paths: list[Path], hints: Hints) -> Layout:
    return Layout(
        "a folder of episodes",
        label,
        sum(map(os.path.getsize, paths)),
        range(len(paths)),
        lambda number: folder.opened(paths[number]),
        lambda archive: folder.match(archive, NAMES, hints),
        _find_ends,
        obs_after_action=True,
        starts_with_reset=True,
    )


def _find_ends(recording: Recording) -> Ends:
    """Any other file's actions may be a row off, and its episodes would run together."""
    archive, rows = recording.archive, recording.rows
    early = [flags_in(k, x, 1, rows - 1).any() for k, x in recording.flags.items() if rows > 2]
    signs = ["a termination before its last row"] * any(early)
    signs += ["the 'stepid' of a DreamerV3 chunk"] * ("stepid" in archive.names)
    unused = archive.other_than(taken(recording.names))
    signs += [f"{name!r}, as transitions do" for name in NEXT if name in unused]
    for name in filter(archive.names.__contains__, STARTS + ENDS):
        with suppress(FormatError):  # then it holds no flags
            if (array := archive.open(name)).shape[:1] == (rows,):
                marks = marked_rows(name, array)
                if ((marks > 0) & (marks < rows - (name in ENDS))).any():
                    signs.append(f"{name!r} set inside it")
    if signs:
        raise FormatError(
            f"{archive.label} is not one episode as DrQ-v2 saves it: it has {signs[0]}. "
            f"{folder.CHUNK_NAMES}; {OTHER_LAYOUTS}"
        )
    return by_last_row(recording if rows > 1 else recording._replace(flags={}), True)
