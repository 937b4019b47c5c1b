"""The pool of shared frames: what a frame is made of, and how many pages there are."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .. import _core
from .._errors import SchemaError
from .._util.checks import whole
from .field import Field, most_bytes, varies
from .jpeg import Jpeg, fits_jpeg
from .options import USUAL_SPARE, SharedFrames
from .schema import Leaf, Schema

# The next three are part of the formats of packed frames.
SMALLEST_WITH_LENGTHS = 4096
SMALLEST_PAGE = 256
NARROWEST_ROW = 16
FEWEST_PAGES = 64  # of a usual pool, so that a small buffer has room for some episodes' starts
MAX_BYTES = 2**44  # of one that grows


class FramePart(NamedTuple):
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
    """A page is one frame or, if it `is_packed`, a run of them. Without frames there are none."""

    def __init__(self, capacity: int, schema: Schema, frames: SharedFrames | None) -> None:
        self.stack = (frames and frames.stack) or 1
        self.leaves = _shared_leaves(schema, frames)  # of obs, then of next_obs
        half = len(self.leaves) // 2
        of_obs = {at: schema.leaves[at] for at in self.leaves[:half]}
        cameras = _cameras(of_obs, frames)
        twins = dict(zip(of_obs, self.leaves[half:], strict=True))
        self.cameras = cameras | {twins[at]: codec for at, codec in cameras.items()}
        # The most bytes of each that has a length.
        lengths = {at: most_bytes(x.field) for at, x in of_obs.items() if varies(x.field)}
        _check_lengths([of_obs[at].name for at in lengths], frames)
        lengths |= {at: codec.most_bytes for at, codec in cameras.items()}
        self.has_lengths, frames = bool(lengths), frames or (SharedFrames() if lengths else None)
        self.is_packed = bool(frames and frames.compress) or self.has_lengths
        self.sized_by = "memory" if self.is_packed or (frames and frames.memory) else "spare"
        self.id_bits = _core.ENTRY_BITS * self.is_packed  # of a frame's id, below its page
        self.parts = [
            FramePart(at, Field(lengths[at], "uint8"), 0)
            if at in lengths
            else _part(at, leaf, frames)
            for at, leaf in of_obs.items()
            if frames
        ]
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
        if self.is_packed:  # a page has room for two frames that do not compress at all
            entry = self.frame_size + _core.SECTION_HEADER * len(self.parts)
            plain = usual * self.page_size
            self.page_size = max(_round_up(2 * entry, 16), SMALLEST_PAGE)
            if self.has_lengths:
                self.page_size = max(2 * _round_up(entry, _core.ENTRY_UNIT), SMALLEST_WITH_LENGTHS)
                self.id_bits = (self.page_size // _core.ENTRY_UNIT - 1).bit_length()
            most = 2 ** (32 - self.id_bits)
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
            first = max(1 if self.is_packed else capacity, least)
            self.grows, self.pages = True, min(least * capacity, most, MAX_BYTES // self.page_size)
            self.pages, self.first_pages = max(self.pages, first), first
        whole("the number of frames", self.pages, 1, 2**32 - 1)

    @property
    def frame_form(self) -> Any:
        """What decides the bytes of a frame, before any packing."""
        return self.stack, self.parts, {at: camera.form for at, camera in self.cameras.items()}

    @property
    def form(self) -> Any:
        """What decides the bytes of its pages."""
        return self.frame_form, self.is_packed

    def describe(self) -> Any:
        parts = tuple(part.describe() for part in self.parts)
        return self.pages, self.page_size, self.stack, self.id_bits, self.grows, parts


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _shared_leaves(schema: Schema, frames: SharedFrames | None) -> list[int]:
    """Observations that vary in length are always among them."""
    observed = schema.leaves_of("obs") + schema.leaves_of("next_obs")
    if frames and frames.only is None:
        return observed
    named = {at for key in (frames and frames.only) or () for at in schema.observed("only", key)}
    return [at for at in observed if at in named or at in schema.varying]


def _cameras(shared: dict[int, Leaf], frames: SharedFrames | None) -> dict[int, Jpeg]:
    if not (frames and frames.jpeg):
        return {}
    fields = {at: x.field for at, x in shared.items() if fits_jpeg(x.field)}
    if not fields:
        raise SchemaError(
            "jpeg is for uint8 pictures of one or three channels, first or last, and there are "
            f"none among { {x.name: x.field for x in shared.values()} }; leave it out"
        )
    return {at: Jpeg(field, frames.jpeg) for at, field in fields.items()}


def _check_lengths(varying: list[str], frames: SharedFrames | None) -> None:
    if varying and frames and (frames.compress or frames.stack):
        way_out = (
            "compress; use jpeg for cameras" if frames.compress else "stack; draw with n_frames"
        )
        raise SchemaError(f"{varying[0]!r} varies in length, so leave out {way_out}")


def _part(position: int, leaf: Leaf, frames: SharedFrames) -> FramePart:
    shape, stack, axis = list(leaf.field.shape), frames.stack, frames.axis
    if stack is None:
        return FramePart(position, leaf.field, 0)
    if axis is None and shape[:1] == [stack]:
        return FramePart(position, Field(shape[1:], leaf.field.dtype), 0)
    if axis is not None and -len(shape) <= axis < len(shape) and shape[axis] % stack == 0:
        shape[axis] //= stack
        return FramePart(position, Field(shape, leaf.field.dtype), axis % len(shape))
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
