"""NumPy arrays, tensors and JAX arrays alike, without importing a library that is not in use."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checks import as_array, is_text


def library_of(array: Any) -> Any:
    """The module whose `stack` and `concatenate` keep this array's kind and device."""
    if not isinstance(array, np.ndarray):
        if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
            return torch
        if (jax := sys.modules.get("jax")) and isinstance(array, jax.Array):
            return jax.numpy
    return np


def concatenate(arrays: Sequence[Any], axis: int = 0) -> Any:
    return library_of(arrays[0]).concatenate(arrays, axis)


def like(model: Any, values: Any) -> Any:
    """`values` with the kind and dtype of `model`, and on its device."""
    library = library_of(model)
    if library.__name__ == "torch":
        return library.as_tensor(values, dtype=model.dtype, device=model.device)
    return library.asarray(as_array(values) if library is np else values, model.dtype)


def pad_axis(array: Any, axis: int, width: int) -> Any:
    """With zeros, at its end."""
    shape = (*array.shape[:axis], width - array.shape[axis], *array.shape[axis + 1 :])
    if not shape[axis]:
        return array
    zeros = np.zeros(shape, array.dtype if isinstance(array, np.ndarray) else np.uint8)
    return concatenate([array, like(array, zeros)], axis)


def choose_rows(mask: NDArray[np.bool_], chosen: NDArray[Any], others: NDArray[Any]) -> Any:
    return np.where(mask.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, others)


def holds_text(array: Any) -> bool:
    """No other library has such arrays, so they stay NumPy's."""
    return is_text(getattr(array, "dtype", None))


def take(array: Any, index: Any) -> Any:
    """`array[index]`, also for text among tensors: NumPy misreads a tensor, or cannot read it."""
    if type(index) is not slice and holds_text(array):
        parts = index if isinstance(index, tuple) else (index,)
        index = tuple(as_array(x) if hasattr(x, "detach") else x for x in parts)
    return array[index]


def to_tensor(array: Any, device: Any) -> Any:
    import torch

    if holds_text(array):
        return np.asarray(array)
    if not isinstance(array, torch.Tensor):
        array = as_array(array)
        reversed_ = any(stride < 0 for stride in array.strides)
        if reversed_ or not (array.flags.writeable and array.dtype.isnative):
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        array = torch.from_numpy(array)
    return array.to(device)


def for_jax(name: str, array: Any) -> Any:
    """A copy, since JAX may go on reading what it is given, and takes it never to change."""
    import jax

    if isinstance(array, jax.Array):
        return array
    array = as_array(array)
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("=")))
    if array.dtype.kind in "iu" and narrow.itemsize < array.itemsize and (narrow != array).any():
        raise ValueError(
            f"{name!r} has values that do not fit in JAX's {narrow.dtype}; leave it out with "
            "fields=..., or enable jax_enable_x64"
        )
    return narrow


def channel_axis(shape: tuple[Any, ...], counts: tuple[int, ...] = (1, 3)) -> int | None:
    """Where a picture has one of these numbers of channels: last, or else first. Or `None`."""
    if len(shape) != 3 or not all(shape):
        return None
    return next((axis for axis in (2, 0) if shape[axis] in counts), None)
