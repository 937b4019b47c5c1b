"""Diffusion Policy's and UMI's replay buffer: a table in `data`, with its index in `meta`."""

from __future__ import annotations

import re
from pathlib import Path

from ..._containers.archive import Group
from ..._util.tree import map_leaves
from ..hints import Hints
from ..layout import Layout
from ..names import DONES, LOOKS, SUCCESS, USUAL, match_names, taken
from . import table

NAMES = {ours: theirs for ours, theirs in USUAL.items() if not ours.endswith("obs")}
NO_OBSERVATIONS = {*taken(NAMES), *DONES, *SUCCESS}


def in_file(file: Group, path: Path, hints: Hints) -> Layout | None:
    if not (file.is_group("data") and file.is_group("meta")):
        return None
    if "episode_ends" not in (meta := file.group("meta")).names:
        return None
    data = file.group("data")
    # As in the file, or as within `data`.
    given = map_leaves(lambda name: name.removeprefix("data/"), hints.names)
    has_next = not set(data.names).isdisjoint(USUAL["next_obs"])  # which is no key of `obs`
    names = match_names(data, USUAL if has_next else NAMES, given)
    # UMI has no actions, so one of its observations must serve as those too.
    others = {k: x for k, x in names.items() if k != "action" or re.search(LOOKS[k], x.lower())}
    used = {*taken(others), *NO_OBSERVATIONS, *hints.extras_among(data.names)}
    names.setdefault("obs", {name: name for name in data.names if name not in used})
    layout = table.layout_of(data, path, names, hints, indexed_in=meta)
    layout.kind, layout.label, layout.shares_cameras = "Diffusion Policy", file.label, True
    layout.unused = file.other_than(["data", "meta/episode_ends"])
    return layout
