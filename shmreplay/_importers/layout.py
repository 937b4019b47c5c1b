"""What a layout says: where a recording's arrays are, how they line up, and where episodes end.

A recording is a list of *reels*: arrays whose rows are in the order that they happened. One
has either a single episode or, as a table does, any number of them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from .._containers.archive import Archive
from .episodes import Ends, by_last_row
from .names import Names
from .reel import Reel


@dataclass(kw_only=True)
class Layout:
    kind: str
    label: str
    nbytes: int  # on disk
    numbers: Collection[int]  # of its reels
    open: Callable[[int], AbstractContextManager[Archive]]  # a reel, by its number
    match: Callable[[Archive], Names]  # which of its arrays is which of our fields
    find_ends: Callable[[Reel], Ends] = by_last_row

    has_tables: bool = False  # a reel has many episodes, so `episodes=` picks no reels
    has_streams: bool = False  # each reel is from another environment
    is_by_age: bool = False  # its episodes are put in the order that they happened
    masks: Callable[[str], Collection[int]] | None = None

    has_final_obs: bool | None = False  # so T + 1 observations for T actions; None, if it may
    obs_after_action: bool = False  # every other array's row i led to observation i
    reward_arrives: bool = False  # only the reward's does
    starts_with_reset: bool = False  # so that an episode's first row is no step

    shares_cameras: bool = False  # its pictures go in `SharedFrames` by default
    spaces: Mapping[str, Any] = field(default_factory=dict)  # if it declares its dtypes
    rows: int | None = None  # if it knows, and each episode's flags suffice: it is read only once
    metadata: dict[str, Any] = field(default_factory=dict)
    bookkeeping: Collection[str] = ()  # arrays that nobody would miss
    unused: list[str] = field(default_factory=list)  # outside its reels
    remarks: list[str] = field(default_factory=list)
