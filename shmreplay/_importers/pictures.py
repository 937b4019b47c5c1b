"""Telling which of an observation's arrays are pictures, and scaling them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._containers.chunks import Computed, Rows
from .._errors import FormatError
from .._util.arrays import channel_axis
from .._util.tree import Path, Tree, map_paths, walk

SMALLEST_SIDE = 8  # of a map whose channel is first; a smaller one is taken for a matrix


def pictures_in(arrays: Tree) -> dict[Path, int]:
    """The axis of each one's channels."""
    return {path: axis for path, array in walk(arrays) if (axis := _channel_axis(array))}


def _channel_axis(array: Rows) -> int | None:
    """A picture has 1, 3 or 4 channels of bytes, or one of any numbers, such as depths."""
    shape, kind, is_bytes = array.shape[1:], array.dtype.kind, array.dtype == np.uint8
    counts = (1, 3) if kind == "f" else (1,)
    axis = channel_axis(shape, (1, 3, 4) if is_bytes else counts)
    if axis is None or not array.shape[0] or kind not in "iuf":
        return None
    is_large = min(np.delete(shape, axis)) >= SMALLEST_SIDE
    if is_bytes or (shape[axis] == 1 and (axis == 2 or is_large)):
        return axis + 1
    # Diffusion Policy keeps bytes as floats.
    return axis + 1 if is_large and _are_bytes(array.read(0, 1)) else None


def _are_bytes(values: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):
        return values.dtype == np.uint8 or bool((values.astype(np.uint8) == values).all())


def scaled(arrays: Tree, pictures: dict[Path, int], size: tuple[int, int]) -> Tree:
    """With those among `arrays` at that height and width."""
    return map_paths(lambda at, x: _scaled(x, pictures[at], size) if at in pictures else x, arrays)


def _scaled(array: Rows, axis: int, size: tuple[int, int]) -> Rows:
    if len(array.shape) != 4:
        return array  # which is refused, for being unlike the first
    channels = array.shape[axis]
    shape = (array.shape[0], *size, channels) if axis == 3 else (array.shape[0], channels, *size)
    if shape == array.shape:
        return array
    scale = _blending(size) if channels == 3 else lambda pictures: nearest(pictures, size)

    def read(start: int, stop: int) -> NDArray[Any]:
        pictures = np.moveaxis(array.read(start, stop), axis, 3)
        if channels == 3 and not _are_bytes(pictures):
            raise FormatError(
                f"{array.label} starts as a picture does, but has values that are no bytes; leave "
                "it out with like=, or leave out image_size"
            )
        return np.moveaxis(scale(pictures), 3, axis).astype(array.dtype, copy=False)

    result = Computed(array.label, shape, array.dtype, read)
    result.row_bytes = max(result.row_bytes, array.row_bytes)
    return result


def _blending(size: tuple[int, int]) -> Any:
    from .._containers.video import Converter

    convert = Converter(size).of_array
    return lambda pictures: np.array(
        [*map(convert, pictures.astype(np.uint8, copy=False))], np.uint8
    ).reshape(-1, *size, 3)


def nearest(pictures: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """For (..., H, W, C). A blend of two depths or labels would be neither."""
    for axis, new in zip((-3, -2), size, strict=True):
        if (old := pictures.shape[axis]) != new:
            pictures = pictures.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return pictures
