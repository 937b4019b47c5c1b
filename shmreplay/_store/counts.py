"""A buffer's cursors and totals."""

from typing import NamedTuple


class Counts(NamedTuple):
    """As they were at one moment."""

    tail: int
    head: int
    origin: int
    discarded: int  # of the rows between the tail and the head
    sampled: int
    episodes: int
    stale_updates: int
    recoveries: int
    live_episodes: int  # an unrelated row counts as one
    frame_bytes: int
    total_mass: float
    cursor: int  # this and the rest are the queue's
    queued: int
    dropped: int
    was_overtaken: bool
    is_jammed: bool  # whether writers have found no room beside the unrolls that wait

    @property
    def size(self) -> int:
        return self.head - self.tail - self.discarded
