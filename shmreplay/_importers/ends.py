"""The one rule for whether an episode terminated, or was truncated."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import FormatError
from .episodes import Ends
from .hints import Hints
from .names import Names, as_option

SUSPICIOUS = 3  # so many episodes that end at the longest length look like a time limit
LIKE_A_LIMIT = re.compile("trunc|time|limit", re.IGNORECASE)

Flags = NDArray[np.bool_]


class Verdict(NamedTuple):
    terminated: Flags | bool  # for each episode
    doubt: str = ""  # why it must not be loaded so, though it may be described


@dataclass
class Case:
    """All that a recording and the caller say of its ends."""

    label: str
    ends: Ends
    steps: NDArray[np.int64]  # of each episode
    names: Names
    hints: Hints
    where: Callable[[Any], str]  # the label of an episode's file

    def verdict(self) -> Verdict:
        """The first line that fits decides."""
        ends, hints, episodes = self.ends, self.hints, self.ends.episodes
        ended, flagged = ~episodes["cut"], episodes["terminated"]
        timed_out = episodes["truncated"] & ~flagged
        if ends.tells_apart or timed_out.any():
            return Verdict(self._as_flagged(timed_out))
        if hints.max_episode_steps:
            return Verdict(self._by_length(hints.max_episode_steps))
        if hints.ends:
            return Verdict(hints.ends == "terminated")
        if hints.names_a_flag:
            return Verdict(self._flagged())
        if "success" in self.names and ended.any():
            return Verdict(episodes["success"])
        if ends.is_lone and (flagged.any() or not ended.any()):
            return self._unclear(f"has {ends.flag!r}, which may mean a true end or a time limit")
        if "reward" not in self.names:
            return Verdict(True)
        longest = self.steps.max(initial=0)
        if ends.flag:
            if (count := (self.steps[flagged] == longest).sum()) < SUSPICIOUS or longest == 1:
                return Verdict(flagged)
            return self._unclear(
                f"sets {ends.flag!r} after {longest:,} steps in {count:,} episodes, and has none "
                "longer, so that may be a time limit"
            )
        if (shortest := self.steps[ended & ~episodes["headless"]].min(initial=longest)) == longest:
            return Verdict(False)
        return self._unclear(
            f"has episodes of {shortest:,} to {longest:,} steps, and does not say why they ended"
        )

    def doubt_of_lost_rewards(self) -> str:
        """For when only the last rows have rewards, and they would be dropped."""
        seen = (
            "has rewards only on its episodes' last rows, which would be dropped, since those "
            "episodes seem truncated and have no next observation"
        )
        episodes = self.ends.episodes
        if self.ends.tells_apart or (episodes["truncated"] & ~episodes["terminated"]).any():
            ours = "terminated" if "terminated" in self.names else "truncated"
            fields = as_option({**self.hints.fields, ours: self.names.get(ours, self.ends.flag)})
            return f"{self.label} {seen}; to load it as flagged all the same, pass {fields}"
        return self._unclear(seen).doubt

    def _unclear(self, seen: str) -> Verdict:
        return Verdict(
            True,
            f'{self.label} {seen}. If every end is a true one, pass ends="terminated"; if none is, '
            f'ends="truncated"; or if those at the longest length are time limits, '
            f"max_episode_steps={self.steps.max(initial=1)}",
        )

    def _flagged(self) -> Flags:
        """Where only time limits are marked, the other ends are true ones."""
        episodes = self.ends.episodes
        marks_limits = not self.ends.flag and LIKE_A_LIMIT.search(self.names.get("truncated", ""))
        flags: Flags = ~episodes["truncated"] if marks_limits else episodes["terminated"]
        return flags

    def _as_flagged(self, timed_out: Flags) -> Flags:
        terminated, said, limit = self._flagged(), self.hints.ends, self.hints.max_episode_steps
        against = ~self.ends.episodes["cut"] & (terminated != (said == "terminated"))
        if said and against.any():
            kind = "truncated" if said == "terminated" else "terminated"
            raise FormatError(
                f"the flags of {self.where(against.argmax())} say that an episode was {kind}, and "
                f'they tell the two kinds apart, so leave out ends="{said}"'
            )
        if limit and timed_out.any():
            raise FormatError(
                f"{self.where(timed_out.argmax())} says which ends are time limits, so leave out "
                "max_episode_steps"
            )
        return self._by_length(limit) if limit else terminated

    def _by_length(self, limit: int) -> Flags:
        ends, steps, episodes = self.ends, self.steps, self.ends.episodes
        if (longest := steps.max(initial=0)) > limit:
            raise FormatError(
                f"{self.where(steps.argmax())} has an episode of {longest:,} steps, so "
                f"max_episode_steps={limit} is not its time limit"
            )
        is_early = steps < limit
        # How long an episode was whose start is gone is unknown, so it goes as all the others did.
        if len(whole := is_early[~(episodes["cut"] | episodes["headless"])]) and not whole.any():
            is_early[:] = False
        may_be_true = episodes["terminated"] if ends.flag else True
        if self.hints.ends:
            may_be_true = self.hints.ends == "terminated"
        terminated: Flags = may_be_true & (is_early | episodes["terminated"] & ends.spares_limits)
        return terminated
