"""robomimic's HDF5, which LIBERO, MimicGen and Isaac Lab write too: groups `data/demo_N`."""

from __future__ import annotations

import json
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..._containers.archive import Archive, Group, listed, numbered
from ..._errors import FormatError
from ..hints import Hints
from ..layout import Layout
from ..names import Names, following, match_names

NAMES = {
    "obs": ("obs",),
    "action": ("actions", "action"),
    "reward": ("rewards", "reward"),
    "terminated": ("dones",),
}
LIBEROS = ("bddl_file_name", "problem_info")


def in_file(file: Group, path: Path, hints: Hints) -> Layout | None:
    if not file.is_group("data") or not (demos := numbered(data := file.group("data"), "demo_")):
        return None

    def mask(name: str) -> list[int]:
        masks = file.group("mask").names if file.is_group("mask") else []
        if name not in masks or not hasattr(file, "small"):
            raise FormatError(f"{file.label} has no mask {name!r}; it has {listed(masks)}")
        numbers, members = {x: n for n, x in demos.items()}, file.small(f"mask/{name}")
        if absent := [str(x) for x in members if x not in numbers]:
            raise FormatError(f"the mask {name!r} in {file.label} has {absent[0]!r}, which is gone")
        return [numbers[x] for x in members]

    return Layout(
        kind="robomimic",
        label=file.label,
        nbytes=path.stat().st_size,
        numbers=demos,
        open=lambda number: nullcontext(file.group(f"data/{demos[number]}")),
        match=partial(_match, hints),
        masks=mask,
        # LIBERO replays each demonstration, and keeps what `step` returns.
        obs_after_action=any(data.attribute(name) is not None for name in LIBEROS),
        shares_cameras=True,
        metadata=_metadata(data),
        unused=file.other_than(["mask", *(f"data/{name}" for name in demos.values())]),
    )


def _match(hints: Hints, demo: Archive) -> Names:
    names = match_names(demo, NAMES, hints.names)
    return following(demo, names.get("obs", "")) | names


def _metadata(data: Group) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if isinstance(text := data.attribute("env_args"), str) and text:
        metadata["env_args"] = text
        with suppress(ValueError, RecursionError, LookupError, TypeError):
            metadata["env_args"] = json.loads(text)
            metadata["fps"] = metadata["env_args"]["env_kwargs"]["control_freq"]
    with suppress(ValueError, RecursionError, LookupError, TypeError):  # only LIBERO has it
        problem = json.loads(str(data.attribute("problem_info")))
        metadata["tasks"] = ["".join(problem["language_instruction"])]
    return metadata
