"""Reading pages of compressed frames as if each frame had been saved plainly."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._containers.chunks import Computed, Rows, in_step
from .._errors import FormatError
from .._spec.field import Field
from .._spec.spec import Spec
from .truth import FRAME_IDS, frame_names


def unpacked(spec: Spec, pages: Rows, ids: Rows, verify: Callable[[], None]) -> dict[str, Rows]:
    """The arrays of plain frames, to be read in step and in order, and their ids."""
    codec, pool = spec.new_core(0, 0, False), spec.pool
    seen = [np.unique(chunk) for _, (chunk,) in in_step([ids])]
    named = np.unique(np.concatenate([np.zeros(0, np.int64), *seen]))

    @lru_cache(1)  # two reads may share a page, and a file is slow to go back in
    def page(number: int) -> NDArray[np.uint8]:
        if number >= pages.shape[0]:
            raise FormatError("a row names a page that it lacks")
        return pages.read(number, number + 1)

    @lru_cache(1)  # for each part to take its share
    def frames(start: int, stop: int) -> NDArray[np.uint8]:
        numbers, entries = np.divmod(named[start:stop], 2**_core.ENTRY_BITS)
        numbers, places = np.unique(numbers, return_inverse=True)
        try:
            held = [np.zeros((0, pool.page_size), np.uint8), *map(page, numbers.tolist())]
            return codec.unpack(np.concatenate(held), places << _core.ENTRY_BITS | entries)
        except FormatError as error:
            verify()  # a writer is the likelier cause
            raise FormatError(f"{pages.label} is damaged: {error}") from None

    def part(offset: int, size: int, field: Field) -> Rows:
        def read(start: int, stop: int) -> NDArray[Any]:
            share = frames(start, stop)[:, offset : offset + size].copy()
            return np.ndarray((stop - start, *field.shape), field.dtype, share)

        return Computed(pages.label, (len(named), *field.shape), field.dtype, read)

    def read_ids(start: int, stop: int) -> NDArray[np.uint32]:
        return named.searchsorted(ids.read(start, stop)).astype(np.uint32)

    arrays: dict[str, Rows] = {FRAME_IDS: Computed(ids.label, ids.shape, np.dtype("u4"), read_ids)}
    offset = 0
    for name, each in zip(frame_names(spec), pool.parts, strict=True):
        arrays[name] = part(offset, each.size, each.field)
        offset += each.size
    return arrays
