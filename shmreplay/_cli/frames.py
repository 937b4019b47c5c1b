"""`fill --frames`: finding how frames are stacked, by trying the environment."""

from __future__ import annotations

import warnings
from argparse import Namespace
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .._buffer import ReplayBuffer
from .._collect.fill import fill
from .._spec.options import SharedFrames
from .._spec.schema import Schema
from .._spec.stacks import stacks_in
from .._util.tree import dotted, walk

TRIAL_STEPS = 100


def choose_frames(args: Namespace, spaces: tuple[Any, Any]) -> SharedFrames:
    given: SharedFrames = args.frames
    schema = Schema(*spaces, max_length=args.max_length)
    if given.jpeg or any(at < schema.n_obs for at in schema.varying):  # neither has stacks
        return given
    trial = ReplayBuffer(TRIAL_STEPS, *spaces, max_length=args.max_length)
    with trial, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # any will come again
        fill(
            trial,
            args.env,
            workers=0 if args.workers == 0 else 1,  # a renderer started here may break forks
            seed=args.seed or 0,
            env_kwargs=args.env_kwargs,
            max_episode_steps=args.max_episode_steps,
            progress=False,
        )
        return SharedFrames(**_stacking(trial), compress=given.compress)


def spelled(frames: SharedFrames) -> str:
    given = (f"{k}={x!r}" for k, x in vars(frames).items() if x != getattr(SharedFrames, k))
    return f"SharedFrames({', '.join(given)})"


def _stacking(buffer: ReplayBuffer) -> dict[str, Any]:
    """The longest stack, on its first or last axis, that the largest array is seen to be."""
    rows = buffer.get(buffer.keys())
    before, after = dict(walk(rows.obs)), dict(walk(rows.next_obs))
    largest = max(before, key=lambda path: before[path].nbytes)
    if before[largest].tobytes() == after[largest].tobytes():  # what stands still shows nothing
        return {}
    found = {path: _stacks(before[path], after[path]) for path in before}
    if not found[largest]:
        return {}
    stack, axis = max(found[largest])
    alike = [path for path in found if (stack, axis) in found[path]]
    is_usual = axis == 0 and all(before[path].shape[1] == stack for path in alike)
    only = list(map(dotted, alike)) if len(alike) < len(found) else None
    return {"stack": stack, "axis": None if is_usual else axis, "only": only}


def _stacks(obs: NDArray[Any], next_obs: NDArray[Any]) -> set[tuple[int, int]]:
    """Each `stack` and `axis` that `SharedFrames` could be given for these rows."""
    first_and_last = (1, -1) if obs.ndim > 1 else ()  # axis 0 is the rows
    return {
        (frames, 0 if axis == 1 else -1)
        for axis, frames, is_oldest_first in stacks_in(obs, next_obs, first_and_last)
        if is_oldest_first and frames <= _core.MAX_STACK
    }
