"""Finding an environment's action mask, and putting it in the form that Gymnasium samples with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .._util.tree import Tree

KEY = "action_mask"


def has_mask(place: Any) -> bool:
    """Whether an `info` or an observation has one."""
    return isinstance(place, Mapping) and place.get(KEY) is not None


def fit_mask(parts: Tree, mask: Any) -> Tree:
    """For a space as plain dicts and tuples. Raises `ValueError` if the mask does not fit."""
    if mask is None:
        return None
    if isinstance(parts, spaces.Discrete):
        return _choices(mask, int(parts.n))
    if isinstance(parts, spaces.MultiDiscrete):
        return _split(_choices(_joined(mask), int(parts.nvec.sum())), parts.nvec)
    if isinstance(parts, spaces.MultiBinary) and np.shape(mask) == parts.shape:
        return np.asarray(mask, np.int8)
    if isinstance(parts, dict) and isinstance(mask, Mapping) and mask.keys() == parts.keys():
        return {key: fit_mask(part, mask[key]) for key, part in parts.items()}
    if isinstance(parts, tuple) and isinstance(mask, (tuple, list)) and len(mask) == len(parts):
        return tuple(map(fit_mask, parts, mask))
    raise ValueError(f"it is no mask for {parts}")


def _choices(mask: Any, count: int) -> Any:
    flags = np.asarray(mask).ravel()
    if flags.size != count or flags.dtype.kind not in "biuf":
        raise ValueError(f"it needs {count} flags, but has {flags.size} of {flags.dtype}")
    if flags.dtype.kind == "f" and flags.min() < 0:  # one for logits, in which 0 is allowed
        raise ValueError("it has negative values, but needs 1 for allowed and 0 for forbidden")
    return flags.astype(bool).view(np.int8)


def _joined(mask: Any) -> Any:
    if isinstance(mask, (tuple, list)):
        return np.concatenate([_joined(part) for part in mask])
    return np.ravel(mask)


def _split(flags: Any, sizes: Any) -> Tree:
    """Flat flags as nested tuples, with an array for each of a `MultiDiscrete`'s `sizes`."""
    if not sizes.ndim:
        return flags
    ends = np.cumsum([part.sum(dtype=int) for part in sizes])
    return tuple(map(_split, np.split(flags, ends[:-1]), sizes))
