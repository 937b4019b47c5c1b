"""One archive with an array for each field, whose rows are in the order that they happened."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from ..._containers import npz
from ..._containers.archive import Archive, plain_path
from ..._containers.chunks import pieces
from ..._errors import FormatError
from ..._util.tree import Tree, map_leaves
from .. import rewards
from ..columns import (
    WithNext,
    breaks_in,
    common_length,
    lacking,
    leaves_of,
    match_names,
    open_fields,
    read_rows,
    spaces_for,
)
from ..data_set import NO_NUMBERS, OTHER_LAYOUTS, DataSet, Hints, Run
from ..ends import (
    NONE,
    Ends,
    Marks,
    as_flags,
    find_ends,
    marked_rows,
    suspect_limit,
    without_next_obs,
)
from ..pictures import scaled
from . import mbrl

NAMES = {
    "obs": ("obs", "observations"),
    "action": ("action", "actions"),
    "next_obs": ("next_obs", "next_observations"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminals", "terminations"),
    "truncated": ("truncated", "timeouts", "truncations"),
}
GYMNASIUM = [("terminated", "truncated"), ("terminations", "truncations")]  # mean what they say


def has_observations(archive: Archive, hints: Hints) -> bool:
    """As one array or group for all its rows."""
    given = plain_path(hints.fields.get("obs", "")).partition("/")[0]
    return any(name in archive.names for name in ([given] if given else NAMES["obs"]))


def read(archive: Archive, kind: str, nbytes: int, hints: Hints) -> DataSet:
    label = archive.label
    hints.refuse(label, episodes=NO_NUMBERS)
    names, bare_names = _choose_arrays(archive, hints.fields)
    names |= {name: name for name in hints.extras_among(archive.names)}
    arrays = open_fields(archive, names, hints)
    bare = {name: archive.open(name) for name in bare_names}
    count = common_length(archive, {names[ours]: x for ours, x in arrays.items()} | bare)
    flags = {name: arrays.pop(name) for name in Ends._fields if name in arrays}
    used, remarks = [*names.values(), *bare], []
    if "reward" not in arrays:
        arrays["reward"] = rewards.zeros(archive, archive.other_than(used), count, hints)
        remarks.append(rewards.remark(label))
    if groups := [
        k for k, x in (flags | bare | {"reward": arrays["reward"]}).items() if type(x) is dict
    ]:
        raise FormatError(f"{groups[0]!r} in {label} must be one array; {OTHER_LAYOUTS}")
    if {x.label for x in leaves_of(arrays["obs"])} & {
        x.label for x in leaves_of(arrays.get("next_obs"))
    }:
        raise _same_observations(label)

    flagged, marked = ({k: marked_rows(k, x) for k, x in each.items()} for each in (flags, bare))
    find_breaks = partial(breaks_in, arrays["obs"], arrays.get("next_obs"))
    ends, dropped, by_age = find_ends(label, flagged, marked, count, hints, find_breaks), NONE, None
    if are_unrelated := not (flags or bare or hints.max_episode_steps):
        ends = Ends(np.arange(count), NONE)
    is_gymnasiums = (names.get("terminated"), names.get("truncated")) in GYMNASIUM
    if "terminated" in names and (len(ends.truncated) or not is_gymnasiums):
        remarks += suspect_limit(label, names["terminated"], ends, count, hints)
    if "next_obs" in arrays:
        by_age = mbrl.spans_by_age(archive, arrays, np.union1d(*ends))
    else:
        ends, dropped = without_next_obs(ends, count)
    spaces = spaces_for(arrays := scaled(label, arrays, hints.image_size))
    runs = _runs(label, arrays, by_age or [mbrl.Span(0, count, not are_unrelated)], ends, dropped)
    used += [mbrl.TRAJECTORIES] if by_age else []
    if len(dropped):
        unmarked = not (len(ends.truncated) or bare or hints.max_episode_steps)
        remarks.append(
            f"{label} has no next observations, so {len(dropped):,} last rows of episodes that "
            "did not terminate were dropped"
            + unmarked
            * ". It marks no time limits; if it had one, give max_episode_steps=N"
        )
    about = (hints, spaces, count - len(dropped), runs, archive.other_than(used))
    # A ring that was saved as it lay has no order.
    return DataSet(label, kind, nbytes, *about, lambda: remarks, "newest" if by_age else "last")


def _choose_arrays(archive: Archive, given: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The array for each of our fields, and any that mark ends without saying why."""
    known = dict(NAMES)
    if (obs := given.get("obs")) and obs not in NAMES["obs"]:
        # The usual next observations go with the usual observations, if those are there too.
        has_usual = any(name in archive.names for name in NAMES["obs"])
        known["next_obs"] = (*(() if has_usual else NAMES["next_obs"]), f"next_{obs}")
    names = match_names(archive, known, given)
    if isinstance(archive, npz.Reader) and names.get("obs") not in archive.names:
        archive.refuse_pickled_dict()
    if "obs" not in names and given.get("next_obs") in NAMES["obs"]:
        raise _same_observations(archive.label)

    marks = ["episode_terminals", "episode_starts"]
    is_for_cloning = "reward" not in names and {"obs", "action"} <= names.keys()
    is_d4rls = names.get("terminated") == "terminals" and "terminated" not in given
    if is_for_cloning and is_d4rls and "truncated" not in names and marks[0] not in archive.names:
        marks.append(names.pop("terminated"))  # OGBench marks every end with it
    has_reasons = "terminated" in names and ("truncated" in names or "next_obs" in names)
    marks += () if has_reasons else ("done", "dones")
    bare = [name for name in marks if name in archive.names and name not in names.values()]
    if is_for_cloning:
        return names, bare
    missing = [name for name in ("obs", "action", "reward") if name not in names]
    if not (bare or "terminated" in names or "truncated" in given):
        missing.append("terminated")
    if missing and "episode_0" in archive.names:
        raise FormatError(
            f"{archive.label} has a group for each episode; if it is Minari's, load it by its id, "
            f"with shmreplay.integrations.minari or as minari:ID; {OTHER_LAYOUTS}"
        )
    if missing:
        raise lacking(archive, missing, [*names.values(), *bare])
    return names, bare


def _same_observations(label: str) -> FormatError:
    return FormatError(
        f"one array of {label} cannot be both obs and next_obs; leave next_obs out of fields, and "
        "it is taken from the next row"
    )


def _runs(
    label: str, arrays: dict[str, Tree], spans: list[mbrl.Span], ends: Ends, dropped: Marks
) -> Iterator[Run]:
    leaves, has_next = leaves_of(arrays), "next_obs" in arrays
    if not has_next:
        arrays = arrays | {"obs": map_leaves(WithNext, arrays["obs"])}
    for span in spans:
        for start, stop in pieces(leaves, span.start, span.stop):
            values = read_rows(arrays, start, stop)
            values |= {name: as_flags(rows, start, stop) for name, rows in ends._asdict().items()}
            if not has_next:
                values = _with_next_obs(values, ~as_flags(dropped, start, stop))
            if span.is_leftover:  # in order, they look like steps that a writer failed to join
                values = map_leaves(lambda rows: rows[::-1], values)
            yield Run(label, values, start == span.start, span.consecutive)


def _with_next_obs(values: dict[str, Tree], kept: Tree) -> dict[str, Tree]:
    observations, rows = values["obs"], np.flatnonzero(kept)
    following = rows + ~values["terminated"][rows]
    taken: dict[str, Tree] = map_leaves(lambda array: array.take(rows, 0), values)
    return taken | {"next_obs": map_leaves(lambda x: x.take(following, 0), observations)}
