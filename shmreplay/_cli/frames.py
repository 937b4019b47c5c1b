"""`fill --frames`: finding how frames are stacked, by trying the environment.

A space does not say whether an axis is a stack or colours, but the first steps do.
"""

from __future__ import annotations

import warnings
from argparse import Namespace
from typing import Any

from .. import _core
from .._buffer import ReplayBuffer, store_of
from .._collect.fill import fill
from .._spec.options import SharedFrames
from .._spec.schema import Schema
from .._spec.spent_pool import Step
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
    rows, leaves = buffer.get(buffer.keys()), store_of(buffer).spec.schema.leaves
    pairs = zip(leaves, walk(rows.obs), walk(rows.next_obs), strict=False)
    steps = [Step(leaf, obs, next_obs) for leaf, (_, obs), (_, next_obs) in pairs]
    largest = max(steps, key=lambda step: step.obs.nbytes)
    if largest.obs.tobytes() == largest.next_obs.tobytes():  # what stands still shows nothing
        return {}
    for stack in range(_core.MAX_STACK, 1, -1):
        for axis in (0, -1):
            if _is_stack(largest, stack, axis):
                alike = [step.leaf for step in steps if _is_stack(step, stack, axis)]
                is_usual = axis == 0 and all(x.field.shape[0] == stack for x in alike)
                only = [dotted(x.path[1:]) for x in alike] if len(alike) < len(steps) else None
                return {"stack": stack, "axis": None if is_usual else axis, "only": only}
    return {}


def _is_stack(steps: Step, stack: int, axis: int) -> bool:
    """Its arrays have the rows on a first axis of their own."""
    shape = steps.leaf.field.shape
    if not shape or not shape[axis] or shape[axis] % stack:
        return False
    return steps.slides(axis % len(shape) + 1, shape[axis] // stack)
