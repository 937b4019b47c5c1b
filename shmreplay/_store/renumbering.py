"""Closing the gaps between some of a buffer's rows.

They take keys that the buffer has not given out yet, so that no old key names another row.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .progress import Progress


def renumber(truth: dict[str, NDArray[Any]], old: NDArray[np.int64], progress: Progress) -> None:
    """A row whose step before is left out is as if that had been evicted."""
    rows, first = np.arange(len(old)), progress.next_key
    new, steps = first + rows, truth["step"]
    before = old.searchsorted(old - truth["prev"])
    is_linked = (truth["prev"] > 0) & (old[before] == old - truth["prev"])
    far = np.where(steps > 0, np.minimum(new - old, np.iinfo(np.uint32).max), 0)
    truth["prev"][:] = np.where(is_linked, rows - before, far)

    starts = np.where(is_linked & (steps > 0), before, rows)
    while not np.array_equal(further := starts[starts], starts):
        starts = further
    is_related = truth["episode"] >= 0
    truth["episode"][is_related] = np.where(steps == 0, new, old)[starts[is_related]]

    if (spans := truth.get("unroll")) is not None:
        firsts = old.searchsorted(old + 1 - spans).clip(max=rows)
        spans[:] = np.where(old[firsts] == old + 1 - spans, rows + 1 - firsts, 0)
    progress.cursor = first + int(old.searchsorted(progress.cursor))
    progress.next_key, progress.old_keys = first + len(old), old
