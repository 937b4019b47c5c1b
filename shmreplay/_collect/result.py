"""What workers have done, in all."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._util.public import public

if TYPE_CHECKING:
    from .crew import Crew


@public
@dataclass(frozen=True)
class FillResult:
    """What `fill` or a `Collector` has done."""

    transitions: int
    episodes: int  # those that ended with a flag
    mean_return: float  # of those; NaN if there are none
    seconds: float
    restarts: int  # of killed workers
    reached: bool  # whether the buffer has the size asked for; for a Collector, its capacity


def result_of(crew: Crew, seconds: float, reached: bool) -> FillResult:
    episodes = crew.total("episodes")
    mean_return = crew.total("total_return") / episodes if episodes else math.nan
    return FillResult(
        crew.total("transitions"), episodes, mean_return, seconds, sum(crew.restarts), reached
    )
