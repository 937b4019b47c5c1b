"""Telling time limits from true ends, by the lengths of episodes."""

from __future__ import annotations

from collections.abc import Sequence

from .._errors import FormatError
from .data_set import Hints


class Endings:
    """For a layout that comes an episode at a time: it says why each complete one ended."""

    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._lengths: list[int] = []
        self._all_flagged = True

    def is_true_end(self, label: str, steps: int, terminated: bool | None) -> bool:
        """`terminated` is what the file says, or `None` if it does not."""
        self._lengths.append(steps)
        self._all_flagged &= bool(terminated)
        if not (limit := self._hints.max_episode_steps):
            return bool(terminated)
        if terminated is False:
            self._hints.refuse_limit(label)
        check_limit(label, limit, steps)
        return steps < limit

    def all_reached_limit(self) -> bool:
        return set(self._lengths) == {self._hints.max_episode_steps}

    def remarks(self, label: str, flag: str) -> list[str]:
        return one_length(label, flag, self._lengths, self._hints) if self._all_flagged else []


def check_limit(label: str, limit: int | None, longest: int) -> None:
    if limit and longest > limit:
        raise FormatError(
            f"{label} has an episode of {longest:,} steps, so max_episode_steps={limit} is not "
            "its time limit"
        )


def one_length(label: str, flag: str, lengths: Sequence[int], hints: Hints) -> list[str]:
    """A remark if these episodes, which `flag` says all terminated, look like time limits."""
    ours = "discount" if flag == "discount" else "terminated"
    if hints.max_episode_steps or ours in hints.fields:
        return []
    if len(lengths) < 3 or len(set(lengths)) > 1 or lengths[0] == 1:  # single steps are a bandit's
        return []
    return [
        f"all {len(lengths):,} episodes of {label} terminate after {lengths[0]:,} steps. If that "
        f"is a time limit, give max_episode_steps={lengths[0]}, or if they are true ends, "
        f'fields={{"{ours}": "{flag}"}}'
    ]
