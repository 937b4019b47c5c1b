"""Deep copies that stand in for their original, and so go on sharing its buffers and weights."""

import copy
from typing import TypeVar

T = TypeVar("T")

KEEPS_HANDLES = -1  # a key of `deepcopy`'s memo, where every other is an `id`


def stand_in(value: T) -> T:
    return copy.deepcopy(value, {KEEPS_HANDLES: True})
