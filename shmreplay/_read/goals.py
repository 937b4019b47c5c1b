"""Hindsight experience replay (Andrychowicz et al., 2017), on a batch that has future steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np

from .._batch import TransitionBatch, batch_of, origin_of
from .._spec.convert import convert
from .._spec.field import Field
from .._util.arrays import concatenate, holds_text, like
from .._util.checks import real
from .._util.public import public
from .._util.tree import Path, Tree, dotted, map_leaves, walk


@public
def relabel(
    batch: TransitionBatch,
    compute_reward: Callable[[Any, Any, Any], Any],
    share: float = 0.8,
    achieved: str = "achieved_goal",
    desired: str = "desired_goal",
) -> TransitionBatch:
    """A new batch in whose last `int(B * share)` rows the goal is one that was really achieved.

    `batch` comes from a draw with `future`. In those rows, the `desired` key of `obs` and
    `next_obs` is the `achieved` key of `future_next_obs`, and `reward` is the result of one call,
    `compute_reward(next_obs[achieved], goals, infos)`, with an empty dict for each row. The flags
    do not change, and other arrays are `batch`'s own. A bootstrap has B rows for each member.

    Raises `ValueError` if a row spans several steps, or the batch lacks one of those arrays.
    """
    if not isinstance(batch, TransitionBatch):
        raise TypeError(f"relabel takes a TransitionBatch, not a {type(batch).__name__}")
    share = real("share", share, 0, 1)
    if batch.n_steps is not None and (batch.n_steps > 1).any():
        raise ValueError("a row of several steps has no one reward to compute; leave out n_step")
    if batch.future_key is None:
        raise ValueError('relabel needs future steps; draw the batch with future="uniform"')
    if batch.reward is None:
        raise ValueError("relabel needs the batch's reward; add it to fields")
    _, goals = _find(batch, "future_next_obs", achieved)
    _, reached = _find(batch, "next_obs", achieved)
    places = {name: _find(batch, name, desired) for name in ("obs", "next_obs")}

    *members, size = batch.future_key.shape
    kept = size - int(size * share)
    lead, count = (*members, size - kept), math.prod(members) * (size - kept)
    axes = (slice(None),) * len(members)
    old, new = (*axes, slice(kept)), (*axes, slice(kept, None))

    def rows(array: Any) -> Any:
        return array[new].reshape(count, *array.shape[len(lead) :])

    def with_new(name: str, array: Any, values: Any) -> Any:
        if holds_text(array):  # which a cast would cut
            values = convert(desired, Field((), array.dtype), values, values.shape)
        values, shape = like(array, values), (count, *array.shape[len(lead) :])
        if tuple(values.shape) not in (shape, (*shape, 1)):
            raise ValueError(
                f"{name} must have shape {shape}, not {tuple(values.shape)}; if goals are "
                "stacked, stack only the other keys, with n_frames={key: count}"
            )
        return concatenate([array[old], values.reshape(*lead, *shape[1:])], len(members))

    fields = dict(vars(batch))
    if count:
        goals = map_leaves(rows, goals)
        for name, (path, old_goals) in places.items():
            if dict(walk(old_goals)).keys() != dict(walk(goals)).keys():
                raise ValueError(f"{achieved!r} and {desired!r} must have the same keys")
            new_goals = map_leaves(partial(with_new, repr(achieved)), old_goals, goals)
            fields[name] = _replaced(fields[name], path, new_goals)
        infos = np.array([{} for _ in range(count)], object)
        rewards = compute_reward(map_leaves(rows, reached), goals, infos)
        fields["reward"] = with_new("compute_reward's result", batch.reward, rewards)
    return batch_of(fields, origin_of(batch))


def _find(batch: TransitionBatch, field: str, key: str) -> tuple[Path, Tree]:
    tree: Any = vars(batch).get(field)
    if isinstance(tree, Mapping) and tree.get(key) is not None:
        return (key,), tree[key]
    paths = {
        dotted(path[:depth]): path[:depth]
        for path, _ in walk(tree)
        for depth in range(1, len(path) + 1)
    }
    if key not in paths:
        option = "future_fields" if field.startswith("future_") else "fields"
        raise ValueError(
            f"the batch's {field} has no array {key!r}, but {list(paths)}; "
            f"name the goals with achieved= and desired=, and have {option} gather them"
        )
    return paths[key], reduce(getitem, paths[key], tree)


def _replaced(tree: Tree, path: Path, value: Any) -> Tree:
    if not path:
        return value
    branches: Any = dict(tree) if isinstance(tree, Mapping) else list(tree)
    branches[path[0]] = _replaced(tree[path[0]], path[1:], value)
    return branches if isinstance(tree, Mapping) else tuple(branches)
