"""The one rule for whether an episode terminated, or was truncated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import FormatError
from .episodes import Ends
from .hints import Hints

Flags = NDArray[np.bool_]


class Verdict(NamedTuple):
    terminated: Flags  # for each episode
    remarks: tuple[str, ...] = ()


def judge(
    label: str,
    ends: Ends,
    steps: NDArray[np.int64],
    hints: Hints,
    unflagged_terminate: bool,
    where: Callable[[Any], str],
) -> Verdict:
    episodes = ends.episodes
    flagged, timed_out = episodes["terminated"], episodes["truncated"] & ~episodes["terminated"]
    if limit := hints.max_episode_steps:
        if timed_out.any():
            raise FormatError(
                f"{where(timed_out.argmax())} says which ends are time limits, so leave out "
                "max_episode_steps"
            )
        return Verdict(_by_length(where, ends, steps, limit))
    if ends.is_lone and not timed_out.any():
        raise FormatError(
            f"{label} has {ends.flag!r}, which may mean a true end or a time limit; give the "
            "limit as max_episode_steps=N, or if every end is a true one, use "
            f'fields={{"terminated": "{ends.flag}"}}, or if none is, '
            f'fields={{"truncated": "{ends.flag}"}}'
        )
    if not ends.flag and unflagged_terminate:
        return Verdict(~timed_out)
    whole = ~(episodes["cut"] | episodes["headless"])
    ours, lengths = "discount" if ends.flag == "discount" else "terminated", steps[whole]
    is_gymnasiums = ends.flag in ("terminated", "terminations") and ends.tells_apart
    if (
        ours not in hints.fields
        and not (is_gymnasiums and not episodes["truncated"].any())
        and len(lengths) >= 3
        and flagged[whole].all()
        and (lengths == steps.max()).all()
        and lengths[0] > 1
    ):
        remark = (
            f"all {len(lengths):,} episodes of {label} terminate after {lengths[0]:,} steps. If "
            f"that is a time limit, give max_episode_steps={lengths[0]}, or if they are true ends, "
            f'fields={{"{ours}": "{ends.flag}"}}'
        )
        return Verdict(flagged, (remark,))
    return Verdict(flagged)


def _by_length(
    where: Callable[[Any], str], ends: Ends, steps: NDArray[np.int64], limit: int
) -> Flags:
    episodes = ends.episodes
    if (longest := steps.max(initial=0)) > limit:
        raise FormatError(
            f"{where(steps.argmax())} has an episode of {longest:,} steps, so "
            f"max_episode_steps={limit} is not its time limit"
        )
    flagged, is_early = episodes["terminated"], steps < limit
    # How long an episode was whose start is gone is unknown, so it goes as all the others did.
    if len(whole := is_early[~(episodes["cut"] | episodes["headless"])]) and not whole.any():
        is_early = np.zeros_like(is_early)
    terminated: Flags = (flagged if ends.flag else True) & is_early | flagged & ends.spares_limits
    return terminated
