"""Finding the episodes in a reel that has any number of them."""

from __future__ import annotations

import numpy as np

from .._errors import FormatError
from .episodes import Ends, Episodes, episodes_between
from .hints import ENDS, Hints
from .indexes import Index
from .marks import NONE, Marks, breaks_in, marked_rows
from .names import D3RLPYS, GYMNASIUMS
from .reel import Reel, column


def flagged(reel: Reel, name: str) -> Marks:
    return marked_rows(name, reel.flags[name]) if name in reel.flags else NONE


def by_flags(reel: Reel) -> Ends:
    """Each flag ends an episode."""
    names = reel.names
    flags = (flagged(reel, name) for name in ENDS)
    pair = (names.get("terminated", ""), names.get("truncated"))
    return Ends(split(reel.rows, *flags), pair[0], pair in GYMNASIUMS)


def by_marks(reel: Reel, marks: list[str], index: Index | None, hints: Hints) -> Ends:
    """Beside its flags, `marks` end episodes without saying why, and so does an index."""
    names, rows, limit = reel.names, reel.rows, hints.max_episode_steps
    if not (reel.flags or marks or index or limit):
        return _unrelated(reel, hints)
    terminated, truncated, lasts = _marked(reel, marks, limit)
    flag = names.get("terminated", "")
    tells_apart = (
        (flag, names.get("truncated")) in GYMNASIUMS
        or bool(flag and D3RLPYS in marks)
        or len(np.setdiff1d(truncated, terminated)) > 0
    )
    ends = Ends(NONE, flag or "".join(marks[:1]), tells_apart, is_lone=bool(marks and not flag))
    if index:
        indexed = np.unique(index.stops[index.stops > 0] - 1)
        if not index.is_flags:
            terminated, truncated, lasts = (
                _unstuck(x, indexed) for x in (terminated, truncated, lasts)
            )
        lasts = np.union1d(lasts, indexed)
    limits = cuts = NONE
    if limit:
        marks_every_end = len(lasts) > 0
        limits, cuts = limits_in(reel, limit, np.union1d(lasts, terminated), marks_every_end)
        ends.spares_limits = not marks_every_end and bool((limits < rows - 1).any())
    ends.episodes = split(rows, terminated, truncated, np.union1d(lasts, limits), cuts)
    if index and not index.is_flags:
        places = index.stops.searchsorted(ends.episodes["start"], "right")
        ends.episodes["number"], ends.is_numbered = index.numbers[places], True
    return ends


def _marked(reel: Reel, marks: list[str], limit: int | None) -> tuple[Marks, ...]:
    """The rows that seem terminated, those that seem truncated, and those that `marks` end."""
    archive, rows = reel.archive, reel.rows
    terminated, truncated = (flagged(reel, name) for name in ENDS)
    marked = {x: marked_rows(x, column(archive, x, archive.open(x), rows)) for x in marks}
    lasts = np.unique(np.concatenate([NONE, *marked.values()]))
    if len(marked.get(D3RLPYS, NONE)):  # d3rlpy also sets `terminals` a row early
        terminated, truncated = np.intersect1d(terminated, lasts), np.intersect1d(truncated, lasts)
    if "terminated" not in reel.names:  # as in Stable-Baselines3's `dones` and `timeouts`
        return np.setdiff1d(lasts, truncated), truncated, lasts
    if limit:  # the file's end may be no episode's
        lasts = lasts[lasts < rows - 1]
    return terminated, np.union1d(truncated, np.setdiff1d(lasts, terminated)), lasts


def _unrelated(reel: Reel, hints: Hints) -> Ends:
    """Pairs, for cloning."""
    if hints.ends == "truncated" or hints.obs_after_action:
        raise FormatError(
            f"{reel.label} marks no episodes, so its rows are unrelated; give their "
            'length as max_episode_steps=N, or name their marks, as in fields={"truncated": "done"}'
        )
    pairs = episodes_between(0, reel.rows, terminated=True, unrelated=True)
    return Ends(pairs, "terminated", tells_apart=True)


def _unstuck(marks: Marks, lasts: Marks) -> Marks:
    """A flag that stays set through an episode's last rows counts on the last alone."""
    ends = lasts[lasts.searchsorted(marks)]
    is_stuck = marks.searchsorted(ends, "right") - np.arange(len(marks)) == ends - marks + 1
    return np.extract(~is_stuck | (marks == ends), marks)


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


def limits_in(reel: Reel, limit: int, lasts: Marks, marks_every_end: bool) -> tuple[Marks, Marks]:
    """The unmarked rows that reach the limit, and those where the next row does not follow.

    Steps are counted from each of `lasts`, and from each such break.
    """
    label, rows, arrays = reel.label, reel.rows, reel.arrays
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
        'say why they ended, say so, as in ends="truncated"'
    )
