"""Telling stacks of frames from other arrays.

A shape does not say whether an axis holds colours or earlier frames, but a step does: a stack
slides.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Stack(NamedTuple):
    axis: int
    frames: int
    is_oldest_first: bool = True


def stacks_in(obs: NDArray[Any], next_obs: NDArray[Any], axes: Iterable[int]) -> Iterator[Stack]:
    """Each way in which `obs` slides into `next_obs`. For each axis, the most frames come first."""
    for axis in axes:
        old, new, length = obs.swapaxes(0, axis), next_obs.swapaxes(0, axis), obs.shape[axis]
        for width in (x for x in range(1, length // 2 + 1) if length % x == 0):
            if old[width:].tobytes() == new[:-width].tobytes():
                yield Stack(axis, length // width)
            if old[:-width].tobytes() == new[width:].tobytes():
                yield Stack(axis, length // width, is_oldest_first=False)
