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

from ..._containers.archive import Archive
from ..._containers.chunks import Rows, in_step
from ..._errors import FormatError
from ..episodes import Episodes
from ..marks import Marks
from ..reel import Reel
from ..tables import split

TRAJECTORIES = "trajectory_indices"


class Span(NamedTuple):
    start: int
    stop: int


def by_age(reel: Reel, episodes: Episodes) -> Episodes | None:
    """Every row once: leftovers, closed trajectories, the open one. `None` if it does not say."""
    archive, arrays = reel.archive, reel.arrays
    is_plain = "next_obs" in arrays and not any(isinstance(x, dict) for x in arrays.values())
    if TRAJECTORIES not in archive.names or not is_plain or episodes["unrelated"].any():
        return None
    count = arrays["obs"].shape[0]
    if not (closed := _closed_trajectories(archive, count)):
        return None
    by_slot = sorted(closed)
    starts, stops = (
        [0, *(span.stop for span in by_slot)],
        [*(span.start for span in by_slot), count],
    )
    gaps = dict(zip(starts, stops, strict=True))  # most are empty
    oldest = by_slot.index(closed[0])
    if closed != by_slot[oldest:] + by_slot[:oldest] or any(np.greater(starts, stops)):
        return None  # not a ring

    head = 0 if gaps[0] else closed[-1].stop
    lasts = episodes["stop"][~episodes["cut"]] - 1
    still_open = Span(head, _end_of_open_trajectory(arrays, lasts, head, gaps[head]))
    gaps[still_open.stop] = gaps.pop(head)
    leftovers = [Span(*gap) for gap in sorted(gaps.items()) if gap[0] < gap[1]]
    spans = np.array([x for x in (*leftovers, *closed, still_open) if x.start < x.stop])

    ends = episodes["stop"] - 1
    terminated, truncated = ends[episodes["terminated"]], ends[episodes["truncated"]]
    episodes = split(count, terminated, truncated, lasts, np.union1d(ends, spans[:, 1] - 1))
    in_slots = spans[:, 0].argsort()
    ages = in_slots[spans[in_slots, 0].searchsorted(episodes["start"], "right") - 1]
    episodes["unrelated"] = episodes["headless"] = ages < len(leftovers)
    ordered: Episodes = episodes[ages.argsort(kind="stable")]
    return ordered


def _closed_trajectories(archive: Archive, count: int) -> list[Span]:
    with suppress(FormatError):
        array = archive.open(TRAJECTORIES)
        if (
            type(array) is not dict
            and array.shape[1:] == (2,)
            and array.dtype.kind in "iu"
            and array.shape[0] <= 2 * count
        ):
            return [Span(a, b) for a, b in array.read(0, array.shape[0]).tolist() if a < b]
    return []


def _end_of_open_trajectory(arrays: Mapping[str, Rows], ends: Marks, start: int, stop: int) -> int:
    """It has no flag yet, and a break parts it from the leftovers that it is overwriting."""
    if len(flagged := ends[(start <= ends) & (ends < stop)]):
        stop = int(flagged[0]) + 1
    elif stop == arrays["obs"].shape[0]:  # the ring has not wrapped
        return stop
    pair, expected = [arrays["obs"], arrays["next_obs"]], None
    for first, chunks in in_step(pair, start=start, stop=stop):
        for row, (obs, next_obs) in enumerate(zip(*chunks, strict=True), first):
            if expected not in (None, obs.tobytes()):
                return row
            expected = next_obs.tobytes()
    return start
