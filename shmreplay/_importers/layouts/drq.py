"""A folder with an `.npz` for each episode, as DrQ-v2, ExORL and DreamerV2 write.

Each array has a row for every observation. The others' row i is the step that led to it, so their
row 0 is a placeholder.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ..._containers.archive import Archive
from ..._errors import FormatError
from ..folder import NPZ, Folder
from ..hints import Hints
from ..layout import Layout
from ..names import Names, length_of, match_names, taken
from ..reel import leaves_of
from . import episode_files

NAMES = {
    "obs": ("observation", "image"),
    "action": ("action",),
    "reward": ("reward",),
    "terminated": ("is_terminal",),
    "discount": ("discount",),
}


def in_folder(folder: Folder, hints: Hints) -> Layout | None:
    paths = list(folder.files.values())
    if not any(name.lower().endswith(NPZ) for name in folder.files) or not _is_its(paths, hints):
        return None
    return Layout(
        kind="a folder of episodes",
        label=folder.label,
        nbytes=folder.nbytes,
        numbers=range(len(paths)),
        open=lambda number: episode_files.opened(paths[number]),
        match=partial(episode_files.match, known=NAMES, hints=hints),
        find_ends=partial(
            episode_files.find_ends, starts_with_reset=hints.obs_after_action is not False
        ),
        obs_after_action=True,
        starts_with_reset=True,
        unused=folder.others,
    )


def _is_its(paths: list[Path], hints: Hints) -> bool:
    """Anyone may use its names for the observation, action and reward. Its flags are its own."""
    for path in paths:
        with suppress(FormatError), episode_files.opened(path) as file:  # it may be left out
            names = episode_files.match(file, NAMES, hints)
            if not _has_its_arrays(file, names, hints):
                return False
            if "discount" in names or ("terminated" in names and "terminated" not in hints.names):
                return True
            if hints.obs_after_action is not None or names["action"] != "action":
                return bool(hints.obs_after_action)
            if not _has_placeholders(file, names):
                break
    else:
        return True
    raise FormatError(
        f"{str(path)!r} has DrQ-v2's names, but its first action or reward is no placeholder, as "
        "it is there. If each observation was recorded after the action in its row, pass "
        "obs_after_action=True, and if before, obs_after_action=False"
    )


def _has_its_arrays(file: Archive, names: Names, hints: Hints) -> bool:
    """Observations, actions and rewards of one length, and no next observations."""
    if "next_obs" in match_names(file, episode_files.NAMES, hints.names):
        return False
    steps = {ours: x for ours, x in names.items() if ours in ("obs", "action", "reward")}
    return len(steps) == 3 and len({length_of(file, name) for name in taken(steps)}) == 1


def _has_placeholders(file: Archive, names: Names) -> bool:
    arrays = leaves_of((file.open(names["action"]), file.open(names["reward"])))
    return not any(np.nan_to_num(x.read(0, min(x.shape[0], 1))).any() for x in arrays)
