"""Finding the episodes in a recording that has any number of them."""

from __future__ import annotations

import numpy as np

from .._errors import FormatError
from .episodes import Ends, Episodes, episodes_between
from .marks import NONE, Marks, breaks_in, marked_rows
from .names import GYMNASIUMS
from .recording import Recording


def flagged(recording: Recording, name: str) -> Marks:
    return marked_rows(name, recording.flags[name]) if name in recording.flags else NONE


def by_flags(recording: Recording) -> Ends:
    """Each flag ends an episode."""
    names = recording.names
    flags = (flagged(recording, name) for name in ("terminated", "truncated"))
    pair = (names.get("terminated", ""), names.get("truncated"))
    return Ends(split(recording.rows, *flags), pair[0], pair in GYMNASIUMS)


def split(
    rows: int, terminated: Marks, truncated: Marks, lasts: Marks = NONE, cuts: Marks = NONE
) -> Episodes:
    """`lasts` are further rows that end an episode, and `cuts` those where one stops unended."""
    lasts = np.unique(np.concatenate([terminated, truncated, lasts]))
    stops = np.unique(np.concatenate([lasts, cuts, np.arange(rows - 1, rows)[:rows]])) + 1
    episodes = episodes_between(np.append(0, stops)[:-1], stops, cut=True)
    for name, marks in (("terminated", terminated), ("truncated", truncated), ("cut", lasts)):
        episodes[name][stops.searchsorted(marks + 1)] = name != "cut"
    return episodes


def limits_in(
    recording: Recording, limit: int, lasts: Marks, marks_every_end: bool
) -> tuple[Marks, Marks]:
    """The unmarked rows that reach the limit, and those where the next row does not follow.

    Steps are counted from each of `lasts`, and from each such break.
    """
    label, rows, arrays = recording.archive.label, recording.rows, recording.arrays
    cuts = np.setdiff1d(breaks_in(arrays["obs"], arrays.get("next_obs")), lasts)
    if limit > 1 and 2 * len(cuts) > rows - len(lasts):
        raise _out_of_order(label, "most of them do not lead to the next")
    stops = np.union1d(lasts, cuts)
    before, last = np.append(-1, stops), np.append(stops, rows - 1)
    long = last - before >= limit
    spans = zip(before[long], last[long], strict=True)
    limits = np.concatenate([NONE, *(np.arange(a + limit, b + 1, limit) for a, b in spans)])
    if marks_every_end:
        follows_a_cut = np.isin(before, np.setdiff1d(cuts, limits))
        if len(early := np.intersect1d(np.setdiff1d(lasts, limits), last[follows_a_cut])):
            start = before[last.searchsorted(early[0])] + 1
            raise _out_of_order(label, f"the episode at row {start:,} may have lost its start")
        limits = np.intersect1d(limits, last)  # so that a longer episode is seen, and refused
    return np.setdiff1d(limits, lasts), cuts


def _out_of_order(label: str, sign: str) -> FormatError:
    return FormatError(
        f"the rows of {label} are not in order, as their next_obs show: {sign}. So their "
        "episodes' lengths are unknown; leave out max_episode_steps, and if the file does not "
        'say why they ended, name its marks, as in fields={"truncated": "dones"}'
    )
