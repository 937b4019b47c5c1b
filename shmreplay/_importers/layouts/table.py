"""One archive with an array for each field, whose rows are in the order that they happened."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial

import numpy as np

from ..._containers import npz
from ..._containers.archive import Archive, plain_path
from ..._errors import FormatError
from ..episodes import Ends, episodes_between
from ..hints import Hints
from ..layout import Layout
from ..marks import NONE, Marks, marked_rows
from ..names import DONES, GYMNASIUMS, OTHER_LAYOUTS, USUAL, Names, lacking, match_names, taken
from ..recording import Recording, column, leaves_of
from ..tables import flagged, limits_in, split
from . import mbrl


def has_observations(archive: Archive, hints: Hints) -> bool:
    """As one array or group for all its rows."""
    given = plain_path(hints.fields.get("obs", "")).partition("/")[0]
    return any(name in archive.names for name in ([given] if given else USUAL["obs"]))


def find(archive: Archive, kind: str, nbytes: int, hints: Hints) -> Layout:
    names, marks = _choose_arrays(archive, hints.fields)

    def find_ends(recording: Recording) -> Ends:
        _check_observations(recording)
        ends = _find_ends(recording, marks, hints.max_episode_steps)
        if (by_age := mbrl.by_age(recording, ends.episodes)) is not None:
            ends.episodes, layout.is_by_age = by_age, True
            layout.bookkeeping = [*marks, mbrl.TRAJECTORIES]
        return ends

    about = ([0], lambda _: nullcontext(archive), lambda _: names, find_ends)
    layout = Layout(kind, archive.label, nbytes, *about, has_tables=True, bookkeeping=marks)
    return layout


def _choose_arrays(archive: Archive, given: Mapping[str, str]) -> tuple[Names, list[str]]:
    """The array for each of our fields, and any that mark ends without saying why."""
    known = dict(USUAL)
    if (obs := given.get("obs")) and obs not in USUAL["obs"]:
        # The usual next observations go with the usual observations, if those are there too.
        has_usual = any(name in archive.names for name in USUAL["obs"])
        known["next_obs"] = (*(() if has_usual else USUAL["next_obs"]), f"next_{obs}")
    names = match_names(archive, known, given)
    if isinstance(archive, npz.Reader) and names.get("obs") not in archive.names:
        archive.refuse_pickled_dict()
    if "obs" not in names and given.get("next_obs") in USUAL["obs"]:
        raise _same_observations(archive.label)

    marks = ["episode_terminals", "episode_starts"]
    is_for_cloning = "reward" not in names and {"obs", "action"} <= names.keys()
    is_d4rls = names.get("terminated") == "terminals" and "terminated" not in given
    if is_for_cloning and is_d4rls and "truncated" not in names and marks[0] not in archive.names:
        marks.append(names.pop("terminated"))  # OGBench marks every end with it
    has_reasons = "terminated" in names and ("truncated" in names or "next_obs" in names)
    marks += () if has_reasons else DONES
    marks = [name for name in marks if name in archive.names and name not in taken(names)]
    if is_for_cloning:
        return names, marks
    missing = [name for name in ("obs", "action", "reward") if name not in names]
    if not (marks or "terminated" in names or "truncated" in given):
        missing.append("terminated")
    if missing and "episode_0" in archive.names:
        raise FormatError(
            f"{archive.label} has a group for each episode; if it is Minari's, load it by its id, "
            f"with shmreplay.integrations.minari or as minari:ID; {OTHER_LAYOUTS}"
        )
    if missing:
        raise lacking(archive, missing, [*taken(names), *marks])
    return names, marks


def _check_observations(recording: Recording) -> None:
    obs, following = (leaves_of(recording.arrays.get(name)) for name in ("obs", "next_obs"))
    if {x.label for x in obs} & {x.label for x in following}:
        raise _same_observations(recording.archive.label)


def _same_observations(label: str) -> FormatError:
    return FormatError(
        f"one array of {label} cannot be both obs and next_obs; leave next_obs out of fields, and "
        "it is taken from the next row"
    )


def _find_ends(recording: Recording, marks: list[str], limit: int | None) -> Ends:
    names, rows = recording.names, recording.rows
    if not (recording.flags or marks or limit):  # pairs, for cloning
        return Ends(episodes_between(0, rows, terminated=True, unrelated=True), "terminated")
    terminated, truncated = (flagged(recording, name) for name in ("terminated", "truncated"))
    marked = dict(zip(marks, map(partial(_last_rows, recording), marks), strict=True))
    lasts = np.unique(np.concatenate([NONE, *marked.values()]))
    if len(marked.get("episode_terminals", NONE)):  # d3rlpy also sets `terminals` a row early
        terminated, truncated = np.intersect1d(terminated, lasts), np.intersect1d(truncated, lasts)

    flag, dones = names.get("terminated", ""), [x for x in marks if x != "episode_starts"]
    tells_apart = bool(flag and dones) or (flag, names.get("truncated")) in GYMNASIUMS
    if is_lone := bool(dones and not flag):  # as in Stable-Baselines3's `dones` and `timeouts`
        flag, terminated = dones[0], np.setdiff1d(lasts, truncated)
    elif flag:  # the file's own end may be no episode's
        lasts = lasts[lasts < rows - 1] if limit else lasts
        truncated = np.union1d(truncated, np.setdiff1d(lasts, terminated))

    limits, cuts, may_pass = NONE, NONE, "terminated" in names or not len(lasts)
    if limit:
        limits, cuts = limits_in(recording, limit, np.union1d(lasts, terminated), not may_pass)
    episodes = split(rows, terminated, truncated, np.union1d(lasts, limits), cuts)
    return Ends(episodes, flag, tells_apart, is_lone, may_pass and bool((limits < rows - 1).any()))


def _last_rows(recording: Recording, name: str) -> Marks:
    archive, rows = recording.archive, recording.rows
    marks = marked_rows(name, column(archive, name, archive.open(name), rows))
    if name != "episode_starts" or not len(marks):
        return marks
    lasts: Marks = np.append(marks, rows) - 1
    return lasts[lasts >= 0]
