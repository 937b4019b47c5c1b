"""Which of a recording's rows are steps: one pass finds the episodes, and a second reads them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from itertools import groupby

import numpy as np

from .._containers.chunks import constant
from .._errors import FormatError
from .._util.interrupts import checkpoint
from .ends import Case, Flags
from .episodes import Ends, Episodes
from .hints import Hints
from .layout import Layout
from .marks import NONE, are_set, set_at
from .names import Names, is_column, taken
from .reel import Reel, open_reel
from .rewards import LIKE_A_REWARD, nan_rewards
from .runs import Run, Runs, runs_of
from .selection import Selection
from .spool import Spool


@contextmanager
def opened_reel(layout: Layout, number: int, hints: Hints) -> Iterator[Reel | None]:
    """`None` for an episode with no steps."""
    checkpoint()
    with layout.open(number) as archive:
        reel = None
        if archive.names or layout.has_tables:
            names = layout.match(archive)
            reel = open_reel(archive, names, hints, layout.has_final_obs, layout.has_tables)
        if reel and "reward" not in reel.arrays:
            others = archive.other_than([*taken(reel.names), *layout.bookkeeping])
            # Where episodes are kept apart, there are many other numbers for each row.
            suspects = (x for x in others if layout.has_tables or LIKE_A_REWARD.search(x))
            reel.arrays["reward"] = nan_rewards(archive, suspects, reel.rows, hints)
        yield reel


def runs_alone(layout: Layout, reel: Reel, hints: Hints) -> Iterator[Run]:
    """Both passes at once, for a reel whose own flags say how it ends."""
    survey = Survey(layout, hints, Spool())
    survey.add(0, reel)
    selection = survey.select(reel.label)
    return runs_of(reel, 0, selection.spans(np.zeros(1)), selection, survey.shifted)


class Survey:
    """The ends of every reel, since the rule for one episode may depend on all the others."""

    def __init__(self, layout: Layout, hints: Hints, spool: Spool) -> None:
        self._layout, self._hints, self._spool = layout, hints, spool
        self._ends: list[Ends] = []
        self._numbers: list[int] = []
        self._labels: list[str] = []
        self._offsets = [0]  # of each reel's rows, end to end
        self.shifted: list[str] = []
        self._has_last_next_obs, self._names = True, Names()
        self.remarks: list[str] = []
        self.doubt = ""  # why the caller must say how its episodes end

    def add(self, number: int, reel: Reel) -> None:
        layout, offset = self._layout, self._offsets[-1]
        ends = layout.find_ends(reel)
        if is_column(success := reel.arrays.get("success")):
            ends.episodes["success"] = set_at(success, ends.episodes["stop"] - 1)
        ends.episodes["start"] += offset
        ends.episodes["stop"] += offset
        ends.deaths += offset
        self._ends.append(ends)
        self._numbers.append(number)
        self._labels.append(reel.label)
        self._offsets.append(offset + reel.rows)
        self._has_last_next_obs, self._names = reel.has_last_next_obs, reel.names
        if not is_column(success):
            self._names = {ours: x for ours, x in self._names.items() if ours != "success"}
        self.shifted = self._late_arrays(reel)

    def _late_arrays(self, reel: Reel) -> list[str]:
        """Those whose row i is of the step that led to observation i."""
        layout, said = self._layout, self._hints.obs_after_action
        if said and (reel.has_last_next_obs or layout.reward_arrives):
            raise FormatError(
                f"{reel.label} has the observations from both before and after each "
                "action, so leave out obs_after_action"
            )
        if (layout.obs_after_action if said is None else said) and not reel.has_last_next_obs:
            return [name for name in reel.arrays if name != "obs"]
        return ["reward", "success"] if layout.reward_arrives else []

    def select(self, label: str) -> Selection:
        """End the first pass: judge how each episode ended, and choose the rows to store."""
        hints, each = self._hints, self._ends
        episodes = np.concatenate([ends.episodes for ends in each])
        has_resets = self._layout.starts_with_reset and bool(self.shifted)
        steps = episodes["stop"] - episodes["start"] - has_resets
        picked = steps > 0
        if self._layout.has_tables and hints.episodes is not None:
            picked &= self._picked(episodes, picked, each[0].is_numbered)
        ends = replace(each[0], episodes=episodes[picked])

        def where(episode: int) -> str:
            return self._labels[bisect_right(self._offsets, ends.episodes["start"][episode]) - 1]

        case = Case(label, ends, steps[picked], self._names, hints, where)
        terminated, self.doubt = case.verdict()
        deaths = np.concatenate([NONE, *(ends.deaths for ends in each)])
        selection = Selection(
            ends.episodes,
            terminated,
            deaths,
            is_shifted=bool(self.shifted),
            has_last_next_obs=self._has_last_next_obs,
        )
        if not hints.says_how_they_end and self._loses_every_reward(selection):
            self.doubt = case.doubt_of_lost_rewards()
        if "reward" not in self._names:
            self.remarks.append(f"{label} has no rewards, so each is NaN; `update` can set them")
        if selection.lost_count:
            remark = (
                f"{label} has no next observations, so {selection.lost_count:,} last rows of "
                "episodes that did not terminate were dropped"
            )
            if not (len(selection.lost) or hints.max_episode_steps):
                remark += ". It marks no time limits; if it had one, give max_episode_steps=N"
            self.remarks.append(remark)
        return selection

    def _loses_every_reward(self, selection: Selection) -> bool:
        if not len(selection.lost) or "reward" not in self._names:
            return False
        with closing(self.runs(selection, outline)) as runs:
            if any(are_set(run.values["reward"]).any() for run in runs):
                return False
        bounds = selection.lost.searchsorted(self._offsets)
        for place in np.flatnonzero(np.diff(bounds)).tolist():
            lost = selection.lost[bounds[place] : bounds[place + 1]] - self._offsets[place]
            with self._reopened(place) as reel:
                if set_at(reel.arrays["reward"], lost).any():
                    return True
        return False

    def _picked(self, episodes: Episodes, has_steps: Flags, is_numbered: bool) -> Flags:
        label, counted = self._layout.label, has_steps & ~episodes["unrelated"]
        if not counted.any():
            raise FormatError(f"{label} has no episodes to pick; choose rows with dataset(keys)")
        numbers = episodes["number"] if is_numbered else counted.cumsum() - 1
        wanted = self._hints.picked(label, {*numbers[counted].tolist()})
        picked: Flags = counted & np.isin(numbers, wanted)
        return picked

    def runs(self, selection: Selection, view: Callable[[Reel], Reel]) -> Runs:
        """The second pass."""
        offsets = self._offsets
        places = groupby(
            selection.spans(np.array(offsets)), lambda x: bisect_right(offsets, x.start) - 1
        )
        for place, spans in places:
            with self._reopened(place) as reel:
                yield from runs_of(view(reel), offsets[place], spans, selection, self.shifted)

    @contextmanager
    def _reopened(self, place: int) -> Iterator[Reel]:
        number, label = self._numbers[place], self._labels[place]
        rows = self._offsets[place + 1] - self._offsets[place]
        kept = self._spool.kept(number, label, rows)
        with nullcontext(kept) if kept else opened_reel(self._layout, number, self._hints) as reel:
            if not reel or reel.rows != rows:
                raise FormatError(f"{label} changed while it was being loaded")
            yield reel


def outline(reel: Reel) -> Reel:
    """With empty observations and actions, and no extras."""
    nothing = constant(reel.label, reel.rows, np.zeros(0, "f4"))
    arrays = dict.fromkeys(("obs", "action", "next_obs"), nothing)
    return reel._replace(arrays=arrays | {"reward": reel.arrays["reward"]})
