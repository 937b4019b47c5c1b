"""Which rows to store, and their flags, with the reels' rows numbered end to end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .episodes import Episodes
from .marks import Marks


class Span(NamedTuple):
    """Rows of one reel. The first continues no episode."""

    start: int
    stop: int
    unrelated: bool
    headless: bool


class Selection:
    def __init__(
        self,
        episodes: Episodes,
        terminated: NDArray[np.bool_] | bool,
        deaths: Marks,
        is_shifted: bool,
        has_last_next_obs: bool,
    ) -> None:
        """If rows are shifted, each episode's last has only its final observation."""
        terminated = np.logical_and(terminated, ~episodes["cut"])
        is_lost = ~(terminated | has_last_next_obs | is_shifted)  # its last step has no next_obs
        # The last rows that are dropped from episodes that ended. The count has cut ones' too.
        self.lost: Marks = np.sort(episodes["stop"][is_lost & ~episodes["cut"]]) - 1
        self.lost_count = int(is_lost.sum())
        stops = episodes["stop"] - (is_lost | is_shifted)
        kept = stops > episodes["start"]
        self._episodes, self._stops = episodes, stops = episodes[kept], stops[kept]
        terminated, lasts = terminated[kept], stops - 1
        truncated = ~episodes["cut"] & (~terminated | episodes["truncated"])
        self.terminated: Marks = np.sort(np.append(lasts[terminated], deaths))
        self.truncated: Marks = np.sort(lasts[truncated])
        self.skipped: Marks = np.sort(stops[stops < episodes["stop"]])
        self.rows, self.episodes = int((stops - episodes["start"]).sum()), len(episodes)

    def spans(self, offsets: NDArray[Any]) -> Iterator[Span]:
        """As few as can be, given the first row of each reel."""
        episodes, starts = self._episodes, self._episodes["start"]
        joins = (starts[1:] == episodes["stop"][:-1]) & ~episodes["cut"][:-1]
        joins &= np.diff(offsets.searchsorted(starts, "right")) == 0
        joins &= episodes["unrelated"][1:] == episodes["unrelated"][:-1]
        firsts, lasts = (np.concatenate(x)[: len(starts)] for x in ([[1], ~joins], [~joins, [1]]))
        first = episodes[firsts > 0]
        columns = (first["start"], self._stops[lasts > 0], first["unrelated"], first["headless"])
        return map(Span, *(column.tolist() for column in columns))
