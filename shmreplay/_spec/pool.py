"""The pool of shared frames: what a frame is made of, and how many pages there are."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .. import _core
from .._errors import SchemaError
from .._util.checks import whole
from .field import Field
from .options import USUAL_SPARE, SharedFrames
from .schema import Leaf, Schema

# The next two are part of the format of compressed frames.
SMALLEST_PAGE = 256
NARROWEST_ROW = 16
FEWEST_PAGES = 64  # of a usual pool, so that a small buffer has room for some episodes' starts
MAX_BYTES = 2**44  # of one that grows


class Part(NamedTuple):
    """One array's share of a frame."""

    position: int  # of its leaf in obs
    field: Field
    axis: int  # on which frames are joined

    def _bytes_from(self, axis: int) -> int:
        return math.prod(self.field.shape[axis:]) * self.field.dtype.itemsize

    @property
    def size(self) -> int:
        return self._bytes_from(0)

    def describe(self) -> tuple[int, int, int]:
        """See Part in csrc/segment/layout.h."""
        widths = map(self._bytes_from, reversed(range(len(self.field.shape) + 1)))
        width = next((x for x in widths if x >= NARROWEST_ROW), self.size)
        return self.position, max(width, 1), max(self._bytes_from(self.axis), 1)


class Pool:
    """A page is one frame or, with compression, a run of them. Without frames there are none."""

    def __init__(self, capacity: int, schema: Schema, frames: SharedFrames | None) -> None:
        self.stack = (frames and frames.stack) or 1
        self.compresses = bool(frames and frames.compress)
        self.sized_by = "memory" if frames and (frames.memory or frames.compress) else "spare"
        self.id_bits = _core.ENTRY_BITS * self.compresses  # of a frame's id, below its page
        self.leaves = _shared_leaves(schema, frames) if frames else []  # of obs, then of next_obs
        of_obs = self.leaves[: len(self.leaves) // 2]
        self.parts = [_part(at, schema.leaves[at], frames) for at in of_obs if frames]
        self.frame_size = sum(part.size for part in self.parts)
        self.page_size, self.pages = _round_up(self.frame_size, 16), 0
        self.grows, self.first_pages, self.usual_pages = False, 0, 0
        if frames:
            self._size(capacity, frames)

    def _size(self, capacity: int, frames: SharedFrames) -> None:
        """`pages` is the most that it can have, and `first_pages` what it starts with.

        `usual_pages` is what its `spare` gives, or what it gets on a system where it cannot grow.
        """
        spare, least = USUAL_SPARE if frames.spare is None else frames.spare, 2 * self.stack
        usual, most = max(capacity + math.ceil(round(capacity * spare, 6)), least), 2**32 - 1
        if self.compresses:  # a page has room for two frames that do not compress at all
            entry = self.frame_size + _core.SECTION_HEADER * len(self.parts)
            plain, most = usual * self.page_size, 2 ** (32 - self.id_bits)
            self.page_size = max(_round_up(2 * entry, 16), SMALLEST_PAGE)
            usual = min(max(plain // 5 // self.page_size, FEWEST_PAGES, 4 * least), most)
        self.pages = self.first_pages = self.usual_pages = usual
        if not self.page_size:
            self.pages = usual if frames.spare is not None else min(least * capacity, most)
        elif frames.memory is not None:
            self.pages = int(frames.memory) // self.page_size
            if not least <= self.pages <= most:
                raise ValueError(
                    f"for these frames, memory must be from {least * self.page_size:,} to "
                    f"{most * self.page_size:,} bytes ({least} to {most:,} pages), not "
                    f"{frames.memory:,}"
                )
        elif frames.spare is None:
            first = max(1 if self.compresses else capacity, least)
            self.grows, self.pages = True, min(least * capacity, most, MAX_BYTES // self.page_size)
            self.pages, self.first_pages = max(self.pages, first), first
        whole("the number of frames", self.pages, 1, 2**32 - 1)

    def describe(self) -> Any:
        parts = tuple(part.describe() for part in self.parts)
        return self.pages, self.page_size, self.stack, self.compresses, self.grows, parts


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _shared_leaves(schema: Schema, frames: SharedFrames) -> list[int]:
    if frames.only is None:
        return schema.leaves_of("obs") + schema.leaves_of("next_obs")
    return sorted({at for key in frames.only for at in schema.observed("only", key)})


def _part(position: int, leaf: Leaf, frames: SharedFrames) -> Part:
    shape, stack, axis = list(leaf.field.shape), frames.stack, frames.axis
    if stack is None:
        return Part(position, leaf.field, 0)
    if axis is None and shape[:1] == [stack]:
        return Part(position, Field(shape[1:], leaf.field.dtype), 0)
    if axis is not None and -len(shape) <= axis < len(shape) and shape[axis] % stack == 0:
        shape[axis] //= stack
        return Part(position, Field(shape, leaf.field.dtype), axis % len(shape))
    needs = (
        f"SharedFrames(stack={stack}) needs that many frames on the first axis"
        if axis is None
        else f"SharedFrames(stack={stack}, axis={axis}) needs a multiple of {stack} on that axis"
    )
    raise SchemaError(
        f"{needs} of {leaf.name!r}, whose shape is {leaf.field.shape}; use axis=... for where they "
        "are joined, stack=None if an observation is one frame, or only=... to leave out keys that "
        "are not frames"
    )
