"""Cameras that are stored as a JPEG in each row, as ALOHA's are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import FormatError
from .._util.extras import needing
from .._util.interrupts import checkpoint
from .archive import MAX_EXPANSION, parsing
from .chunks import Computed, Rows

with needing("robots", "simplejpeg"):
    import simplejpeg

MAX_PIXELS = 2**26  # twice those of 8K video


def decoded(rows: Rows) -> Rows:
    """(T, H, W, 3), from rows that are padded with zeros or are each of their own length.

    The channels are in the order that `cv2.imencode` was given, whichever colours those were.
    """
    is_padded = len(rows.shape) == 2 and rows.dtype == np.uint8
    is_ragged = len(rows.shape) == 1 and rows.dtype.hasobject
    if not (is_padded or is_ragged) or not rows.shape[0]:
        raise FormatError(
            f"{rows.label} should have the bytes of a JPEG in each row, but is {rows.dtype} of "
            f"shape {rows.shape}"
        )
    with parsing(first := f"the JPEG in row 0 of {rows.label}"):
        size = _size_of(data := np.ascontiguousarray(rows.read(0, 1)[0]))
        if math.prod(size) > min(MAX_PIXELS, len(data) * MAX_EXPANSION // 3):
            raise FormatError(f"{first} claims a size of {size}, in {len(data):,} bytes")

    def read(start: int, stop: int) -> NDArray[Any]:
        pictures = np.empty((stop - start, *size, 3), np.uint8)
        for at, data in enumerate(map(np.ascontiguousarray, rows.read(start, stop))):
            checkpoint()
            with parsing(label := f"the JPEG in row {start + at:,} of {rows.label}"):
                if (other := _size_of(data)) != size:
                    raise FormatError(f"{label} has a size of {other}, but the first has {size}")
                simplejpeg.decode_jpeg(data, "BGR", buffer=pictures[at], strict=True)
        return pictures

    return Computed(rows.label, (rows.shape[0], *size, 3), np.dtype(np.uint8), read)


def _size_of(data: NDArray[np.uint8]) -> tuple[int, int]:
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    return height, width
