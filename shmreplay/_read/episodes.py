"""Complete episodes. The core says which those are: see `completes_episode`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._batch import TransitionBatch
from .._errors import StaleKeyError
from .reader import Reader
from .windows import plan_complete_episodes, plan_given_windows


def draw_episode(
    reader: Reader, fields: Iterable[str] | None, timeout: float | None
) -> TransitionBatch:
    plan = plan_complete_episodes(reader.spec, fields)
    return _as_episode(reader.draw(plan, (1,), timeout=timeout)[0])


def all_episodes(reader: Reader, fields: Iterable[str] | None) -> Iterator[TransitionBatch]:
    """They are chosen now, and copied one at a time."""
    fields = plan_complete_episodes(reader.spec, fields).fields  # checked before the first copy
    _, notes = reader.everything((), "completes", "episode", "step")
    starts, last_steps = (notes[name][notes["completes"]].tolist() for name in ("episode", "step"))

    def copies() -> Iterator[TransitionBatch]:
        for start, last_step in sorted(zip(starts, last_steps, strict=True)):
            plan = plan_given_windows(reader.spec, last_step + 1, fields=fields)
            with suppress(StaleKeyError):
                yield _as_episode(reader.get(plan, [start])[0])

    return copies()


def summarise(reader: Reader) -> tuple[int, dict[str, NDArray[Any]]]:
    """The number of rows; the complete episodes' returns and lengths, and the priorities."""
    rows, notes = reader.everything(("reward",), "completes", "episode", "step", "priority")
    starts, episode_of_row = np.unique(notes["episode"], return_inverse=True)
    rewards = rows.reward.sum(tuple(range(1, rows.reward.ndim)), float)
    returns, last_rows = np.bincount(episode_of_row, rewards, len(starts)), notes["completes"]
    return len(rewards), {
        "returns": returns[episode_of_row[last_rows]],
        "lengths": notes["step"][last_rows] + 1,
        "priorities": notes["priority"][~np.isnan(notes["priority"])],
    }


def _as_episode(window: TransitionBatch) -> TransitionBatch:
    del window.start_key, window.mask
    window.weight = np.ones(window.key.shape, np.float32)
    episode: TransitionBatch = window[0]
    return episode
