"""The first pass over a data set, which checks and counts before any memory is taken."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from .._errors import FormatError
from .._util.interrupts import checkpoint
from . import rewards
from .ends import judge
from .episodes import Ends, Episodes
from .hints import Hints
from .layout import Layout
from .marks import NONE
from .names import taken
from .plan import Plan
from .recording import Recording, open_recording
from .runs import Run, runs_of

# Where episodes are kept apart, there are many other numbers for each row.
LIKE_A_REWARD = re.compile(r"rew|score|(^|[./])r$", re.IGNORECASE)


class Survey:
    def __init__(self, layout: Layout, hints: Hints) -> None:
        self._layout, self._hints = layout, hints
        self._ends: list[Ends] = []
        self._numbers: list[int] = []
        self._labels: list[str] = []
        self._offsets = [0]  # of each recording's rows, end to end
        self._shifted: list[str] = []
        self._knows_ends = self._has_rewards = True
        self.remarks: list[str] = []

    @contextmanager
    def opened(self, number: int) -> Iterator[Recording | None]:
        layout, hints = self._layout, self._hints
        checkpoint()
        with layout.open(number) as archive:
            recording = None
            if archive.names or layout.has_tables:
                about = (hints, layout.has_final_obs, layout.has_tables)
                recording = open_recording(archive, layout.match(archive), *about)
            if recording and "reward" not in recording.arrays:
                others = archive.other_than([*taken(recording.names), *layout.bookkeeping])
                suspects = others if layout.has_tables else filter(LIKE_A_REWARD.search, others)
                recording.arrays["reward"] = rewards.zeros(archive, suspects, recording.rows, hints)
            yield recording

    def add(self, number: int, recording: Recording) -> None:
        layout, offset = self._layout, self._offsets[-1]
        ends = layout.find_ends(recording)
        ends.episodes["start"] += offset
        ends.episodes["stop"] += offset
        ends.deaths += offset
        self._ends.append(ends)
        self._numbers.append(number)
        self._labels.append(recording.archive.label)
        self._offsets.append(offset + recording.rows)
        self._knows_ends, self._has_rewards = recording.knows_ends, "reward" in recording.names
        if layout.obs_after_action:
            self._shifted = [name for name in recording.arrays if name != "obs"]
        elif layout.reward_arrives:
            self._shifted = ["reward"]

    def plan(self, label: str) -> Plan:
        layout, hints, each = self._layout, self._hints, self._ends
        episodes = np.concatenate([ends.episodes for ends in each])
        steps = episodes["stop"] - episodes["start"] - layout.starts_with_reset
        ends = replace(each[0], episodes=episodes[steps > 0])
        unflagged_terminate = not (self._knows_ends or self._shifted or layout.has_tables)
        unflagged_terminate &= "truncated" not in hints.fields

        def where(episode: int) -> str:
            return self._labels[bisect_right(self._offsets, ends.episodes["start"][episode]) - 1]

        verdict = judge(label, ends, steps[steps > 0], hints, unflagged_terminate, where)
        picked = self._picked(ends.episodes)
        deaths = np.concatenate([NONE, *(ends.deaths for ends in each)])
        about = (deaths, bool(self._shifted), self._knows_ends)
        plan = Plan(ends.episodes[picked], verdict.terminated[picked], *about)
        self.remarks += verdict.remarks
        if not self._has_rewards:
            self.remarks.append(rewards.remark(label))
        if plan.lost_count:
            is_unmarked = not (len(plan.lost) or hints.max_episode_steps)
            self.remarks.append(
                f"{label} has no next observations, so {plan.lost_count:,} last rows of episodes "
                "that did not terminate were dropped"
                + ". It marks no time limits; if it had one, give max_episode_steps=N"
                * is_unmarked
            )
        return plan

    def _picked(self, episodes: Episodes) -> Any:
        label = self._layout.label
        if not self._layout.has_tables or self._hints.episodes is None:
            return slice(None)
        related = ~episodes["unrelated"]
        if not related.any():
            raise FormatError(f"{label} has no episodes to pick; choose rows with dataset(keys)")
        numbers = np.where(episodes["number"] < 0, related.cumsum() - 1, episodes["number"])
        return related & np.isin(numbers, self._hints.picked(label, {*numbers[related].tolist()}))

    def runs(self, plan: Plan, view: Callable[[Recording], Recording]) -> Iterator[Run]:
        """The second pass."""
        offsets = np.array(self._offsets)
        places = groupby(plan.spans(offsets), lambda x: offsets.searchsorted(x.start, "right") - 1)
        for place, spans in places:
            with self.opened(number := self._numbers[place]) as recording:
                if not recording or recording.rows != offsets[place + 1] - offsets[place]:
                    raise FormatError(
                        f"episode {number} of {self._layout.label} changed while it was loaded"
                    )
                yield from runs_of(
                    view(recording), self._offsets[place], spans, plan, self._shifted
                )

    def runs_at_once(self, number: int, recording: Recording) -> Iterator[Run]:
        """Both passes, for a recording that can be judged alone."""
        self.add(number, recording)
        plan = self.plan(recording.archive.label)
        return runs_of(recording, 0, plan.spans(np.zeros(1)), plan, self._shifted)
