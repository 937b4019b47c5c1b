"""Finding what can be drawn as a picture in an observation, and making RGB of it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._spec.field import Field
from ..._spec.schema import Leaf
from ..._spec.stacks import stacks_in

MAX_ASPECT = 8  # a longer array is more likely a history of vectors, or a list of points
MAX_CAMERAS_IN_ARRAY = 8
DARKEST_WHITE = 32  # numbers that stay below it are not on a scale up to 255
NOT_FINITE = (255, 0, 255)


def _axes_of(shape: tuple[int, ...]) -> list[int] | None:
    """Those longer than 1, in the order frames, height, width, channels."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if not 2 <= len(axes) <= 4:
        return None
    at = max(range(len(axes) - 1), key=lambda i: min(shape[axes[i]], shape[axes[i + 1]]))
    sides, others = axes[at : at + 2], axes[:at] + axes[at + 2 :]
    if len(others) < 2:
        return sides + others
    frames, channels = others[::-1] if at == 0 else others
    return [frames, *sides, channels]


def is_drawable(field: Field) -> bool:
    if (
        field.dtype.kind not in "biuf"
        or not all(field.shape)
        or not (axes := _axes_of(field.shape))
    ):
        return False
    short, long = sorted(int(field.shape[axis]) for axis in axes[len(axes) == 4 :][:2])
    return short >= (4 if field.dtype.itemsize == 1 else 8) and long <= MAX_ASPECT * short


def _arranged(leaf: Leaf, values: NDArray[Any]) -> NDArray[Any]:
    """As `(N, frames, height, width, channels)`."""
    shape, axes = leaf.field.shape, _axes_of(leaf.field.shape) or []
    sizes = [1] * (len(axes) < 4) + [shape[axis] for axis in axes] + [1] * (len(axes) == 2)
    moved = np.moveaxis(values, [axis + 1 for axis in axes], range(1, len(axes) + 1))
    return moved.reshape(len(values), *sizes)


@dataclass
class Camera:
    name: str
    leaf: Leaf
    frame: int
    channels: slice
    low: float = math.inf  # of the values that it has seen
    high: float = -math.inf

    def take(self, values: NDArray[Any]) -> NDArray[Any]:
        """Its pictures, `(N, height, width, 1 or 3)`, from its leaf's values."""
        pictures = _arranged(self.leaf, values)[:, self.frame, ..., self.channels]
        if (count := pictures.shape[-1]) not in (1, 3):  # layers, as in a grid world
            levels = np.arange(1, count + 1, dtype="f4") / count if pictures.dtype == bool else 1
            pictures = (pictures * levels).max(-1, keepdims=True)
        if pictures.dtype != np.uint8 and (finite := pictures[np.isfinite(pictures)]).size:
            self.low = min(self.low, float(finite.min()))
            self.high = max(self.high, float(finite.max()))
        return pictures

    def as_rgb(self, picture: NDArray[Any]) -> NDArray[np.uint8]:
        """All that it has taken are on one scale, so that a film does not flicker."""
        shape = (*picture.shape[:2], 3)
        if picture.dtype == np.uint8:
            return np.broadcast_to(picture, shape)
        black, white = self.low, self.high
        if black >= 0 and (white <= 1 or DARKEST_WHITE <= white <= 255):
            black, white = 0, 1 if white <= 1 else 255
        with np.errstate(all="ignore"):
            scaled = np.nan_to_num((picture.astype(float) - black) / (white - black) * 255)
        is_finite = np.isfinite(picture).all(-1, keepdims=True)
        return np.where(is_finite, scaled.round().clip(0, 255), NOT_FINITE).astype(np.uint8)


def cameras_in(leaf: Leaf, obs: NDArray[Any], next_obs: NDArray[Any]) -> list[Camera]:
    """From some of its steps. Of a stack, only the newest frame is shown."""
    obs, next_obs = _arranged(leaf, obs), _arranged(leaf, next_obs)
    _, count, _, _, depth = obs.shape
    if newest := _newest(obs, next_obs, 4, (1, 3, 4)):
        channels = slice(newest.start, min(newest.stop, newest.start + 3))
    elif leaf.field.dtype == bool or (depth % 3 and (depth != 4 or _is_channels_first(leaf))):
        channels = slice(None)
    else:  # colours, perhaps with alpha or depth after them
        channels = slice(3) if depth == 4 else slice(-3, None)
    if (newest := _newest(obs, next_obs, 1, (1,))) or not 1 < count <= MAX_CAMERAS_IN_ARRAY:
        return [Camera(leaf.name, leaf, newest.start if newest else -1, channels)]
    return [Camera(f"{leaf.name}[{frame}]", leaf, frame, channels) for frame in range(count)]


def _is_channels_first(leaf: Leaf) -> bool:
    axes = _axes_of(leaf.field.shape) or []
    return len(axes) == 3 and axes[-1] < axes[0]


def _newest(
    obs: NDArray[Any], next_obs: NDArray[Any], axis: int, widths: tuple[int, ...]
) -> slice | None:
    """Where the newest frame is, if frames of one of these widths slide along the axis."""
    length = obs.shape[axis]
    for stack in stacks_in(obs, next_obs, [axis]):
        if (width := length // stack.frames) in widths:
            return slice(length - width, length) if stack.is_oldest_first else slice(0, width)
    return None
