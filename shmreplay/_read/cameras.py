"""Reading frames that are kept as JPEG. Above this, they are pictures like any others."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _core
from .._os import host
from .._spec.jpeg import decode_all
from .plan import Arrays, Plan


def read_cameras(
    core: _core.Core, plan: Plan, items: Any, beta: float, min_size: int, out: Arrays, *rest: Any
) -> Arrays:
    """As `core.read`, and then their frames are decoded."""
    others: Any = tuple(None if at in plan.cameras else array for at, array in enumerate(out))
    arrays = list(core.read(plan.compiled, items, beta, min_size, others, *rest))
    jobs = []
    for at, camera in plan.cameras.items():
        frames, shape = arrays[at], arrays[at].shape + camera.shape
        pictures = arrays[at] = out[at] if at < len(out) else core.spare(shape)
        is_array = type(pictures) is np.ndarray and pictures.flags.carray
        if not is_array or pictures.shape != shape or pictures.dtype != np.uint8:
            raise ValueError("out must be a batch from an earlier call with the same options")
        jobs.append((camera, frames, pictures))
    if jobs:
        decode_all(jobs, host.usable_cores)
    return tuple(arrays)
