"""ALE's native vector environment, which with `life_loss_info` terminates and does not reset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.checks import as_array

COUNTERS = ("frame_number", "episode_frame_number")


class Games:
    """Tells a step of a game from a reset, by the counters of frames in `info`."""

    def __init__(self) -> None:
        self._began: Any = 0
        self._played: Any = 0

    def went_on(self, info: Any) -> NDArray[np.bool_] | None:
        """Which games have not been reset since the last call. `None` if `info` is not ALE's."""
        if isinstance(info, (list, tuple)) and all(map(_is_native, info)):  # from DictInfoToList
            total, played = (np.array([each[name] for each in info]) for name in COUNTERS)
        elif _is_native(info):
            total, played = (as_array(info[name]).copy() for name in COUNTERS)
        else:
            return None
        same: NDArray[np.bool_] = (total - played == self._began) & (played > self._played)
        self._began, self._played = total - played, played
        return same


def _is_native(info: Any) -> bool:
    """Single games have the counters too, but no `env_id`, and their wrappers may fake a reset."""
    return (
        isinstance(info, Mapping)
        and "env_id" in info
        and "_env_id" not in info
        and all(name in info for name in COUNTERS)
    )
