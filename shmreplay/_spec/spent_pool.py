"""What to change when a fixed pool of frames runs out."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.tree import dotted
from .pool import Pool
from .schema import Leaf, Schema
from .stacks import Stack, stacks_in


class Step(NamedTuple):
    """One shared array of a row."""

    leaf: Leaf
    obs: NDArray[Any]
    next_obs: NDArray[Any]


def advise(
    schema: Schema, pool: Pool, row: list[bytes], capacity: int, size: int, streams: int
) -> str:
    """The cheapest set-up that works, judged by the row that found no room after `size` others."""
    steps = _steps_of(schema, pool, row) if pool.stack > 1 else []
    pages_a_row = pool.pages / max(size, 1)
    still = [
        step
        for step, (_, _, axis) in zip(steps, pool.parts, strict=False)
        if step.obs.size
        and Stack(axis, pool.stack) not in stacks_in(step.obs, step.next_obs, [axis])
    ]
    advice = [_for_still(still, steps, pool.stack)] if still else []
    if pool.is_packed or (pool.sized_by == "memory" and not still):
        each = pages_a_row * pool.page_size
        # Each stream's oldest page is partly evicted, and its newest partly empty.
        memory = math.ceil(pages_a_row * capacity * 1.1 + 2 * streams) * pool.page_size
        fix = f"a row has taken {each:,.0f} bytes; pass memory={memory:_} for {capacity:,} rows"
        if not pool.has_lengths and pool.is_packed and each >= 0.9 * pool.frame_size and not still:
            fix += ", or leave out compress, which saves little here"
        advice.insert(0, fix)
    elif not still:
        advice.append(
            f"rows have taken {pages_a_row:.2f} frames each, as each episode's start and each "
            f"unrelated row takes more; pass spare={math.ceil(pages_a_row * 11 - 10) / 10:g}"
        )
    return ". Also, ".join(advice)


def _for_still(still: list[Step], steps: list[Step], stack: int) -> str:
    for leaf, obs, next_obs in still:
        if found := next(stacks_in(obs, next_obs, range(obs.ndim)), None):  # not as was said
            axis, frames, is_oldest_first = found
            order = "" if is_oldest_first else "add them oldest first, and "
            return (
                f"{leaf.name!r} has {frames} frames on axis {axis}; {order}pass stack={frames}, "
                f"axis={axis}"
            )
    cause = f"{still[0].leaf.name!r} does not slide as a stack does"
    sliding = [step for step in steps if not any(step is other for other in still)]
    shared, plain = (sum(step.obs.nbytes for step in part) for part in (sliding, still))
    if shared / stack + 2 * plain < shared + plain:
        return f"{cause}; pass only={tuple(dotted(step.leaf.path[1:]) for step in sliding)}"
    return f"{cause}; leave out stack, so that SharedFrames() stores each observation once"


def _steps_of(schema: Schema, pool: Pool, row: list[bytes]) -> list[Step]:
    leaves, half = [schema.leaves[at] for at in pool.leaves], len(pool.parts)
    arrays = [
        np.frombuffer(row[at], leaf.field.dtype).reshape(leaf.field.shape)
        for at, leaf in zip(pool.leaves, leaves, strict=True)
    ]
    return list(map(Step, leaves, arrays[:half], arrays[half:]))
