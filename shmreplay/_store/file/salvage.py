"""Making one ring of a file whose pages are from different moments."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..arrays import Arrays


def salvage(arrays: Arrays) -> None:
    """Keep the longest run of rows that agree with the cursors and with each other.

    The rows that disagree are at the two ends, where the last writes were.
    """
    spec = arrays.spec
    origin, tail, head = map(arrays.number, ("origin", "tail", "head"))
    if not 0 <= origin <= tail < head <= tail + spec.capacity:
        return  # it is empty, or past help
    keys = np.arange(tail, head)
    slots = (keys - origin) % spec.capacity
    if tail <= (unfinished := arrays.number("journal_key")) < head:
        arrays.replay_journal(slots[unfinished - tail])

    is_discarded = arrays.by_slot("episode")[slots] == _core.DISCARDED
    sound = (arrays.by_slot("key")[slots] == keys) | is_discarded
    if spec.options.priority:
        priorities = arrays.by_slot("priority")[slots]
        sound &= np.isfinite(priorities) & ~np.signbit(priorities)
    if spec.pool.pages:
        sound &= _have_their_frames(arrays)[slots] | is_discarded
    terminated, truncated = (
        arrays.leaf(spec.schema.positions[flag])[slots] for flag in ("terminated", "truncated")
    )
    before = np.arange(len(keys)) - arrays.by_slot("prev")[slots]
    continued = before[sound & (arrays.by_slot("step")[slots] > 0) & (before >= 0)]
    sound[continued] &= ~(terminated | truncated)[continued]  # a flag there is another row's

    gaps = np.flatnonzero(np.concatenate([[True], ~sound, [True]]))
    longest = np.diff(gaps).argmax()
    first, stop = tail + gaps[longest], tail + gaps[longest + 1] - 1
    arrays.set_number("tail", first)
    arrays.set_number("head", stop)
    if spec.options.queue:  # the cursor may be from before the last takes
        arrays.set_number("cursor", stop)
        arrays.set_number("dropped", arrays.number("dropped") + arrays.number("waiting"))


def _have_their_frames(arrays: Arrays) -> NDArray[np.bool_]:
    """For each slot. A row may have reached the disk without the end of its page."""
    pool, entries = arrays.spec.pool, np.ones(arrays.n_pages, np.int16)
    core, sound = arrays.spec.new_core(0, 0, False), np.ones(arrays.spec.capacity, bool)
    if pool.has_lengths:
        ends = core.entry_ends(arrays.pages(), arrays.frame_ids().astype(np.int64))
        return np.asarray(ends.reshape(len(sound), -1).all(axis=1))
    if pool.is_packed:
        entries = core.count_entries(arrays.pages())
    for ids in arrays.frame_ids().T:
        page, entry = np.divmod(ids, 2**pool.id_bits)
        sound &= (page < len(entries)) & (entry < entries.take(page, mode="clip"))
    return sound
