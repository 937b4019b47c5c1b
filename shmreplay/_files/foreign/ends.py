"""Where a table's episodes end and why, from whichever marks it has.

Marks are held as sorted row numbers, since few rows have one.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._errors import FormatError
from ..._spec.convert import convert
from ..._spec.schema import FLAG
from ..chunks import Rows, in_step
from .data_set import Hints, checking

Marks = NDArray[np.int64]
NONE: Marks = np.zeros(0, np.int64)


class Ends(NamedTuple):
    terminated: Marks
    truncated: Marks


def marked_rows(name: str, array: Rows) -> Marks:
    with checking(array.label):
        found = [
            first + np.flatnonzero(convert(name, FLAG, chunk, chunk.shape[:1]))
            for first, (chunk,) in in_step([array])
        ]
    return np.concatenate([NONE, *found])


def as_flags(marks: Marks, start: int, stop: int) -> NDArray[np.bool_]:
    flags = np.zeros(stop - start, bool)
    flags[marks[slice(*marks.searchsorted([start, stop]))] - start] = True
    return flags


def find_ends(
    label: str, flags: Mapping[str, Marks], bare: Mapping[str, Marks], count: int, hints: Hints
) -> Ends:
    """`flags` may have terminated and truncated. `bare` has, by name, marks that give no reason."""
    terminated, truncated = flags.get("terminated", NONE), flags.get("truncated", NONE)
    limit = hints.max_episode_steps
    if len(truncated) or (bare and "terminated" in flags):
        hints.refuse_limit(label)
    if not bare:
        return Ends(terminated, _every(limit, terminated, count) if limit else truncated)

    ends = reduce(np.union1d, (_as_ends(name, rows, count) for name, rows in bare.items()))
    if "episode_terminals" in bare:  # d3rlpy also sets `terminals` a row early
        terminated, truncated = np.intersect1d(terminated, ends), np.intersect1d(truncated, ends)
    unclear = [name for name in bare if name != "episode_starts" and "terminated" not in flags]
    if limit:
        terminated = _ends_before_limit(label, limit, ends, count)
    elif unclear and len(truncated):  # as in Stable-Baselines3's `dones` and `timeouts`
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
    if name != "episode_starts":
        return rows
    last: Marks = np.append(rows, count) - 1
    return last[last >= 0]


def _ends_before_limit(label: str, limit: int, ends: Marks, count: int) -> Marks:
    lengths = np.diff(ends, prepend=-1, append=count - 1)
    check_limit(label, limit, int(lengths.max()))
    return ends[lengths[:-1] < limit]


def check_limit(label: str, limit: int, longest: int) -> None:
    if longest > limit:
        raise FormatError(
            f"{label} has an episode of {longest:,} steps, so max_episode_steps={limit} is not "
            "its time limit"
        )


def _every(limit: int, terminated: Marks, count: int) -> Marks:
    """The time limits that fell between true ends, and were not marked."""
    before, after = np.append(-1, terminated), np.append(terminated, count)
    long = after - before > limit
    spans = zip(before[long], after[long], strict=True)
    return np.concatenate([NONE, *(np.arange(start + limit, stop, limit) for start, stop in spans)])


def without_next_obs(ends: Ends, count: int) -> tuple[Ends, Marks]:
    """The ends once rows whose next observation is unknown have been dropped, and those rows."""
    timed_out = np.setdiff1d(ends.truncated, ends.terminated)
    dropped = np.setdiff1d(
        np.union1d(timed_out, np.arange(max(count - 1, 0), count)), ends.terminated
    )
    earlier = np.setdiff1d(timed_out[timed_out > 0] - 1, ends.terminated)
    return Ends(ends.terminated, np.union1d(ends.truncated, earlier)), dropped
