"""The order of the rows in an mbrl-lib file.

mbrl-lib saves its ring in slot order. If it keeps trajectories, `trajectory_indices` has the start
and the end of each one that is closed and whole, oldest first. Any other row belongs to the one
that is still open, or is left of one whose start was overwritten.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .._errors import FormatError
from . import npz
from .chunks import Rows, in_step

TRAJECTORIES = "trajectory_indices"


class Run(NamedTuple):
    start: int
    stop: int
    consecutive: bool = True


def runs_by_age(archive: npz.Reader, arrays: Mapping[str, Rows]) -> list[Run] | None:
    """Every row once: leftovers, closed trajectories, the open one. `None` if it does not say."""
    count = arrays["obs"].shape[0]
    if not (closed := _closed_trajectories(archive, count)):
        return None
    by_slot = sorted(closed)
    starts, stops = [0, *(run.stop for run in by_slot)], [*(run.start for run in by_slot), count]
    gaps = dict(zip(starts, stops, strict=True))  # most are empty
    oldest = by_slot.index(closed[0])
    if closed != by_slot[oldest:] + by_slot[:oldest] or any(np.greater(starts, stops)):
        return None  # not a ring

    head = 0 if gaps[0] else closed[-1].stop
    still_open = Run(head, _end_of_open_trajectory(arrays, head, gaps[head]))
    gaps[still_open.stop] = gaps.pop(head)
    leftovers = [Run(start, stop, consecutive=False) for start, stop in sorted(gaps.items())]
    return [run for run in (*leftovers, *closed, still_open) if run.start < run.stop]


def _closed_trajectories(archive: npz.Reader, count: int) -> list[Run]:
    with suppress(FormatError):
        array = archive.open(TRAJECTORIES)
        if array.shape[1:] == (2,) and array.dtype.kind in "iu" and array.shape[0] <= 2 * count:
            return [Run(a, b) for a, b in array.read(0, array.shape[0]).tolist() if a < b]
    return []


def _end_of_open_trajectory(arrays: Mapping[str, Rows], start: int, stop: int) -> int:
    """It has no flag yet, and a break parts it from the leftovers that it is overwriting."""
    flags = [arrays[name] for name in ("terminated", "truncated") if name in arrays]
    for first, chunks in in_step(flags, start=start, stop=stop):
        if len(flagged := np.concatenate([chunk.nonzero()[0] for chunk in chunks])):
            stop = first + int(flagged.min()) + 1
            break
    else:
        if stop == arrays["obs"].shape[0]:  # the ring has not wrapped
            return stop
    pair, expected = [arrays["obs"], arrays["next_obs"]], None
    for first, chunks in in_step(pair, start=start, stop=stop):
        for row, (obs, next_obs) in enumerate(zip(*chunks, strict=True), first):
            if expected not in (None, obs.tobytes()):
                return row
            expected = next_obs.tobytes()
    return start
