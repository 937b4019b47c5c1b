"""Where episodes are, and what is marked at their ends. What that means is for `ends.py`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .marks import NONE, Marks, flags_in
from .names import DONES, GYMNASIUMS
from .reel import Reel

Episodes = NDArray[Any]  # of EPISODE
EPISODE = np.dtype(
    [
        ("start", "i8"),  # of its rows
        ("stop", "i8"),
        ("number", "i8"),  # in a table's index
        ("terminated", "?"),  # as its last row is marked
        ("truncated", "?"),
        ("success", "?"),
        ("cut", "?"),  # it has no end
        ("headless", "?"),  # nor may it have a start
        ("unrelated", "?"),  # its rows are each on their own
    ]
)


@dataclass
class Ends:
    episodes: Episodes
    flag: str = ""  # the name of the array that `terminated` is from
    tells_apart: bool = False  # so that the flag is set at true ends alone
    is_numbered: bool = False  # or `episodes` counts them
    is_lone: bool = False  # a table's flag that is usually set at any end
    spares_limits: bool = False  # the flag was seen not to mark `max_episode_steps`
    deaths: Marks = field(default_factory=NONE.copy)  # steps that terminate inside an episode


def episodes_between(starts: Any, stops: Any, **columns: Any) -> Episodes:
    episodes = np.zeros(np.size(stops), EPISODE)
    for name, values in {"start": starts, "stop": stops, **columns}.items():
        episodes[name] = values
    return episodes


def by_last_row(reel: Reel, flags_true_ends: bool = False) -> Ends:
    """For a reel of one episode. With `flags_true_ends`, any other end is a time limit."""
    names, last = reel.names, reel.rows - 1
    said = {name: flags_in(name, x, last, last + 1)[0] for name, x in reel.flags.items()}
    flag = names.get("terminated") or names.get("discount", "")
    flags_true_ends &= bool(flag)
    terminated = said.get("terminated", False) or said.get("discount", False)
    terminated &= not (flag.removeprefix("next.") in DONES and said.get("truncated"))
    truncated = not terminated and (flags_true_ends or said.get("truncated", False))
    episode = episodes_between(0, last + 1, terminated=terminated, truncated=truncated)
    return Ends(episode, flag, flags_true_ends or (flag, names.get("truncated")) in GYMNASIUMS)
