"""Where a table's episodes end and why, from whichever marks it has.

Marks are held as sorted row numbers, since few rows have one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._checkpoint.like import checking
from .._containers.chunks import Rows, in_step
from .._errors import FormatError
from .._spec.convert import convert
from .._spec.schema import FLAG
from .data_set import Hints
from .limits import check_limit, one_length

Marks = NDArray[np.int64]
NONE: Marks = np.zeros(0, np.int64)


class Ends(NamedTuple):
    terminated: Marks
    truncated: Marks


def marked_rows(name: str, array: Rows, stop: int | None = None) -> Marks:
    with checking(array.label):
        found = [
            first + np.flatnonzero(convert(name, FLAG, chunk, chunk.shape[:1]))
            for first, (chunk,) in in_step([array], stop=stop)
        ]
    return np.concatenate([NONE, *found])


def as_flags(marks: Marks, start: int, stop: int) -> NDArray[np.bool_]:
    flags = np.zeros(stop - start, bool)
    flags[marks[slice(*marks.searchsorted([start, stop]))] - start] = True
    return flags


def find_ends(
    label: str,
    flags: Mapping[str, Marks],
    bare: Mapping[str, Marks],
    count: int,
    hints: Hints,
    find_breaks: Callable[[], Marks],
) -> Ends:
    """`flags` may have terminated and truncated. `bare` has, by name, marks that give no reason."""
    terminated, truncated = flags.get("terminated", NONE), flags.get("truncated", NONE)
    ends = reduce(np.union1d, (_as_ends(name, rows, count) for name, rows in bare.items()), NONE)
    if len(bare.get("episode_terminals", NONE)):  # d3rlpy also sets `terminals` a row early
        terminated, truncated = np.intersect1d(terminated, ends), np.intersect1d(truncated, ends)
    says_why = "terminated" in flags

    if limit := hints.max_episode_steps:
        said = np.union1d(truncated, ends[ends < count - 1] if says_why else NONE)
        if len(np.setdiff1d(said, terminated)):
            hints.refuse_limit(label)
        marks = terminated if says_why else ends
        judged = _by_length(label, limit, marks, find_breaks(), count, says_why)
        return Ends(judged.terminated, np.union1d(judged.truncated, truncated))

    unclear = [name for name in bare if name != "episode_starts" and not says_why]
    if unclear and len(truncated):  # as in Stable-Baselines3's `dones` and `timeouts`
        terminated = np.setdiff1d(ends, truncated)
    elif unclear:
        raise FormatError(
            f"{label} has {unclear[0]!r}, which may mean a true end or a time limit; give the "
            "limit as max_episode_steps=N, or if every end is a true one, use "
            f'fields={{"terminated": "{unclear[0]}"}}, or if none is, '
            f'fields={{"truncated": "{unclear[0]}"}}'
        )
    return Ends(terminated, np.union1d(truncated, np.setdiff1d(ends, terminated)))


def _as_ends(name: str, rows: Marks, count: int) -> Marks:
    if name != "episode_starts" or not len(rows):
        return rows
    last: Marks = np.append(rows, count) - 1
    return last[last >= 0]


def _by_length(
    label: str, limit: int, ends: Marks, breaks: Marks, count: int, said_true: bool
) -> Ends:
    """Steps are counted from each end, and from each break, where the next row does not follow."""
    cuts = np.setdiff1d(breaks, ends)
    if limit > 1 and 2 * len(cuts) > count - len(ends):
        raise _out_of_order(label, "most of them do not lead to the next")
    stops = np.union1d(ends, cuts)
    before, last = np.append(-1, stops), np.append(stops, count - 1)
    long = last - before >= limit
    spans = zip(before[long], last[long], strict=True)
    limits = np.concatenate([NONE, *(np.arange(a + limit, b + 1, limit) for a, b in spans)])

    unmarked = np.setdiff1d(limits, ends)
    if said_true and (unmarked < count - 1).any():  # so its marks are not for time limits
        return Ends(ends, unmarked)
    early = np.setdiff1d(ends, limits)
    if len(ends) and not said_true:
        check_limit(label, limit, int((last - before).max()))
        headless = np.intersect1d(early, last[np.isin(before, np.setdiff1d(cuts, limits))])
        if len(headless):
            start = before[last.searchsorted(headless[0])] + 1
            raise _out_of_order(label, f"the episode at row {start:,} may have lost its start")
    return Ends(early, limits)


def _out_of_order(label: str, sign: str) -> FormatError:
    return FormatError(
        f"the rows of {label} are not in order, as their next_obs show: {sign}. So their "
        "episodes' lengths are unknown; leave out max_episode_steps, and if the file does not "
        'say why they ended, name its marks, as in fields={"truncated": "dones"}'
    )


def suspect_limit(label: str, flag: str, ends: Ends, count: int, hints: Hints) -> list[str]:
    """A remark if every episode terminates at one length, which no unfinished one passes."""
    lengths = np.diff(ends.terminated, prepend=-1, append=count - 1)
    timed_out = np.setdiff1d(ends.truncated, ends.terminated)
    if (timed_out < count - 1).any() or lengths[-1] >= lengths[0]:
        return []
    return one_length(label, flag, lengths[:-1].tolist(), hints)


def without_next_obs(ends: Ends, count: int) -> tuple[Ends, Marks]:
    """The ends once rows whose next observation is unknown have been dropped, and those rows."""
    timed_out = np.setdiff1d(ends.truncated, ends.terminated)
    dropped = np.setdiff1d(
        np.union1d(timed_out, np.arange(max(count - 1, 0), count)), ends.terminated
    )
    earlier = np.setdiff1d(timed_out[timed_out > 0] - 1, ends.terminated)
    return Ends(ends.terminated, np.union1d(ends.truncated, earlier)), dropped
