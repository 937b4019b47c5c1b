"""NumPy arrays, tensors and JAX arrays alike, without importing a library that is not in use."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .checks import as_array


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
