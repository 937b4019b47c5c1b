"""Telling which of an observation's arrays are pictures, and scaling them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._containers.chunks import Computed, Rows
from .._errors import FormatError
from .._util.tree import Tree, map_leaves, walk

SMALLEST_SIDE = 8  # of a map whose channel is first; a smaller one is taken for a matrix


def is_picture(array: Rows) -> bool:
    return _channel_axis(array) is not None


def _channel_axis(array: Rows) -> int | None:
    """A picture has 1, 3 or 4 channels of bytes, or one of any numbers, such as depths."""
    if len(array.shape) != 4 or 0 in array.shape[1:] or array.dtype.kind not in "iuf":
        return None
    for axis, sides in ((3, array.shape[1:3]), (1, array.shape[2:])):
        channels = array.shape[axis]
        is_map = channels == 1 and (axis == 3 or min(sides) >= SMALLEST_SIDE)
        if is_map or (array.dtype == np.uint8 and channels in (1, 3, 4)):
            return axis
    return None


def scaled(label: str, arrays: dict[str, Tree], size: tuple[int, int] | None) -> dict[str, Tree]:
    """Every picture among `arrays`, at that height and width."""
    if size is None:
        return arrays
    if not any(is_picture(array) for _, array in walk(arrays)):
        raise FormatError(f"no pictures are loaded from {label}, so leave out image_size")
    scaled_arrays: dict[str, Tree] = map_leaves(lambda array: _scaled(array, size), arrays)
    return scaled_arrays


def _scaled(array: Rows, size: tuple[int, int]) -> Rows:
    if (axis := _channel_axis(array)) is None:
        return array
    channels = array.shape[axis]
    shape = (array.shape[0], *size, channels) if axis == 3 else (array.shape[0], channels, *size)
    if shape == array.shape:
        return array
    scale = _blending(size) if channels == 3 else lambda pictures: nearest(pictures, size)

    def read(start: int, stop: int) -> NDArray[Any]:
        return np.moveaxis(scale(np.moveaxis(array.read(start, stop), axis, 3)), 3, axis)

    result = Computed(array.label, shape, array.dtype, read)
    result.row_bytes = max(result.row_bytes, array.row_bytes)
    return result


def _blending(size: tuple[int, int]) -> Any:
    from .._containers.video import Converter

    convert = Converter(size).of_array
    return lambda pictures: np.array([*map(convert, pictures)], np.uint8).reshape(-1, *size, 3)


def nearest(pictures: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """For (..., H, W, C). A blend of two depths or labels would be neither."""
    for axis, new in zip((-3, -2), size, strict=True):
        if (old := pictures.shape[axis]) != new:
            pictures = pictures.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return pictures
