"""Sizing the pool of shared frames, with room for all that a file has."""

from __future__ import annotations

import dataclasses

from ..._spec.options import SharedFrames
from ..._spec.pool import Pool
from ..._spec.spec import Spec

MARGIN = 1.25


class PoolTooSmall(Exception):
    """A pool that nobody chose the size of holds only this many rows."""

    def __init__(self, rows: int) -> None:
        self.rows = rows


def is_unsized(frames: SharedFrames | None) -> bool:
    return frames is not None and frames.memory is None and frames.spare == SharedFrames.spare


def fitted(frames: SharedFrames, cameras: list[str], rows: int, episodes: int) -> SharedFrames:
    """What the caller left open. An episode has one more frame than it has rows."""
    if frames.only is None and frames.stack is None and all(cameras):  # "" is the whole obs
        frames = dataclasses.replace(frames, only=cameras or None)
    if is_unsized(frames) and not frames.compress:
        spare = min((episodes + 2) / max(rows, 1), 3)
        frames = dataclasses.replace(frames, spare=max(round(spare + 0.005, 2), frames.spare))
    return frames


def holding(frames: SharedFrames, pool: Pool, nbytes: int, capacity: int) -> SharedFrames:
    """With room for just so many bytes of that pool, at another capacity."""
    pages = max(nbytes // pool.page_size, 2 * pool.stack)
    if frames.compress:
        return dataclasses.replace(frames, memory=pages * pool.page_size)
    return dataclasses.replace(frames, spare=max(pages + 1 - capacity, 0) / capacity)


def enlarged(spec: Spec, rows: int) -> Spec:
    """For a pool that was full with that many rows."""
    frames, pool = spec.options.frames, spec.pool
    assert frames
    pages = int(MARGIN * pool.pages * spec.capacity / max(rows, 1)) + 2
    if frames.compress:
        frames = dataclasses.replace(frames, memory=pages * pool.page_size)
    else:
        frames = dataclasses.replace(frames, spare=round(pages / spec.capacity - 1, 2))
    return dataclasses.replace(spec, options=dataclasses.replace(spec.options, frames=frames))
