"""ManiSkill's HDF5: groups `traj_N`, with T + 1 observations, and a `.json` file beside it."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path

from ..._containers.archive import Group, numbered
from ..._containers.json_objects import read_json
from ..._errors import FormatError
from ..hints import Hints
from ..layout import Layout
from ..names import match_names

NAMES = {
    "obs": ("obs",),
    "action": ("actions",),
    "reward": ("rewards",),
    "terminated": ("terminated",),
    "truncated": ("truncated",),
}


def in_file(file: Group, path: Path, hints: Hints) -> Layout | None:
    if not (groups := numbered(file, "traj_")):
        return None
    layout = Layout(
        kind="ManiSkill",
        label=file.label,
        nbytes=path.stat().st_size,
        numbers=groups,
        open=lambda number: nullcontext(file.group(groups[number])),
        match=lambda group: match_names(group, NAMES, hints.names),
        has_final_obs=True,
        shares_cameras=True,
        unused=file.other_than(groups.values()),
    )
    if (beside := path.with_suffix(".json")).is_file():
        try:
            for described in read_json(beside):
                layout.metadata |= {"env_args": x} if (x := described.get("env_info")) else {}
        except FormatError as error:  # the rows do not need it
            layout.remarks.append(f"{error}, so the buffer's metadata lacks env_args")
    return layout
