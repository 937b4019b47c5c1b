"""Finding the array for each of our fields among an archive's."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TypeGuard

from .._containers.archive import Archive, listed, plain_path
from .._containers.chunks import Rows
from .._errors import FormatError
from .._util.tree import Tree, map_leaves, walk

OTHER_LAYOUTS = "for another layout, read it yourself and store each episode with add_episode"
USUAL = {
    "obs": ("obs", "observations"),
    "action": ("action", "actions"),
    "next_obs": ("next_obs", "next_observations"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminals", "terminations"),
    "truncated": ("truncated", "timeouts", "truncations"),
}
GYMNASIUMS = [("terminated", "truncated"), ("terminations", "truncations")]
DONES = ("done", "dones")  # set at either kind of end
D3RLPYS = "episode_terminals"  # likewise, beside `terminals` for the true ones
SUCCESS = ("success", "next.success")
SUCCESS_ATTRIBUTES = ("success", "is_success", "succeeded", "successful")  # of an episode
LOOKS = {  # what other people call them
    "next_obs": r"next|prime|^[so]_?2$|^s_$",
    "reward": r"rew|^r$",
    "truncated": r"trunc|time_?(out|limit)",
    "terminated": r"term|done|^d$",
    "action": r"act|ctrl|control|^[au]$",
    "obs": r"ob|state|image|pixel|^[sox]$",
}

Names = dict[str, Tree]  # by ours: the archive's name, or a dict of those that make up one field


def match_names(
    archive: Archive, known: Mapping[str, tuple[str, ...]], given: Mapping[str, Tree]
) -> Names:
    """Those `given`, and for each other of ours, the first of its `known` names that is free."""
    if isinstance(obs := given.get("obs"), dict):
        known, given = {**known, "next_obs": ()}, {**following(archive, obs), **given}
    elif obs and "next_obs" in known and obs not in known["obs"]:
        # The usual next observations go with the usual observations, if those are there too.
        has_usual = any(name in archive.names for name in known["obs"])
        known = {**known, "next_obs": (*(() if has_usual else known["next_obs"]), f"next_{obs}")}
    free, names = set(archive.names) - set(map(plain_path, taken(given))), dict(given)
    for ours, theirs in known.items():
        if found := [name for name in theirs if name in free]:
            names.setdefault(ours, found[0])
    return names


def following(archive: Archive, obs: Tree) -> Names:
    """The next observations, if each of these arrays has a twin whose name starts with `next_`."""
    twins = map_leaves(lambda name: f"next_{plain_path(name)}", obs)
    has_all = all(name.partition("/")[0] in archive.names for _, name in walk(twins))
    return {"next_obs": twins} if has_all else {}


def taken(names: Mapping[str, Tree]) -> list[str]:
    return [theirs for _, theirs in walk(names)]


def length_of(archive: Archive, name: str) -> int | None:
    """Of an array, or of all those in a group, if it can be loaded."""
    with suppress(FormatError):
        lengths = {array.shape[:1] for _, array in walk(archive.open(name))}
        return next(iter(lengths.pop()), None) if len(lengths) == 1 else None
    return None


def numbers_in(archive: Archive, name: str) -> Rows | None:
    """An array with one number in each row, or in all."""
    with suppress(FormatError):
        return array if is_column(array := archive.open(name)) else None
    return None


def is_column(array: Tree) -> TypeGuard[Rows]:
    return hasattr(array, "shape") and array.shape[1:] in [(), (1,)] and array.dtype.kind in "biuf"


def as_option(fields: Mapping[str, str]) -> str:
    """Ready to paste, so it must have those that the caller gave too."""
    return f"fields={json.dumps(fields, ensure_ascii=False)}"


def lacking(
    archive: Archive,
    missing: list[str],
    names: Names,
    given: Mapping[str, str],
    marks: Collection[str] = (),
) -> FormatError:
    """It suggests `fields` only if enough other arrays are about as long as those found."""
    states = [name for name in ("env_states", "states") if name in archive.names]
    if missing == ["obs"] and states:
        return FormatError(
            f"{archive.label} has no observations; to use the simulator's states, pass "
            + as_option({**given, "obs": states[0]})
        )
    used = [*taken(names), *marks]
    lengths = {name: length_of(archive, name) for name in [*used, *archive.other_than(used)[:100]]}
    counts = Counter(filter(None, [lengths[name] for name in used] or lengths.values()))
    rows = max(counts, key=counts.__getitem__, default=-9)
    spare = [x for x, n in lengths.items() if x not in used and n and abs(n - rows) <= 1]
    hint = ""
    if len(spare) >= len({*missing} - {"terminated"}) and spare:
        fields = as_option({**given, **_guessed(spare, missing, names)})
        hint = f"if they have other names, say which, starting from {fields}; "
    return FormatError(
        f"{archive.label} has no array for {missing}, among {listed(archive.names)}; "
        f"{hint}{OTHER_LAYOUTS}"
    )


def _guessed(spare: list[str], missing: list[str], names: Names) -> dict[str, str]:
    """For the caller to check."""
    fields: dict[str, str] = {}
    for ours, pattern in LOOKS.items():
        found = [x for x in spare if x not in fields.values() and re.search(pattern, x.lower())]
        if ours in missing or (found and ours not in (*names, "obs")):
            fields[ours] = [*found, "NAME"][0]
    if fields.get("terminated") == "NAME" and "reward" not in (*fields, *names):
        del fields["terminated"]  # which pairs for cloning do without
    return {ours: fields[ours] for ours in USUAL if ours in fields}
