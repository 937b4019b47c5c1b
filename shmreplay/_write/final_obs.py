"""Finding the last observation of an episode whose environment was reset in the same step."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._spec.flatten import row_of
from .._spec.schema import Schema
from .._util.checks import as_array
from .._util.tree import Path, Tree, map_leaves, walk

KEYS = ("final_obs", "final_observation")  # the second is ManiSkill's

Flags = NDArray[np.bool_]


def has_final_obs(info: Any) -> bool:
    return isinstance(info, Mapping) and not info.keys().isdisjoint(KEYS)


class FinalObs:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._suspects: list[tuple[NDArray[Any], bytes]] = []

    def put_into(self, next_obs: Any, ended: Flags, info: Any) -> Tree:
        """A copy of `next_obs`, with the last observation of each environment that ended."""
        schema, shape = self._schema, ended.shape
        final = _final_obs(schema, info, ended)
        result = schema.copy_field("next_obs", next_obs, shape)  # checked for the reset too
        if isinstance(final, list):
            for i, given in zip(np.flatnonzero(ended).tolist(), final, strict=True):
                self._put_row(result, i, given)
            return result

        batches = map(as_array, schema.flatten_field("next_obs", final, batched=True))

        def choose(position: int, first: NDArray[Any]) -> NDArray[Any]:
            if (last := next(batches)).shape[:1] != shape:
                return schema.convert(position, last, shape)  # which names the mistake
            last = last[ended]  # the rows of environments that go on may hold anything
            first[ended] = schema.convert(position, last, last.shape[:1])
            return first

        return map_leaves(choose, schema.positions["next_obs"], result)

    def _put_row(self, result: Tree, i: int, given: Tree) -> None:
        leaves = zip(walk(result), self._schema.flatten_field("next_obs", given), strict=True)
        for position, ((_, array), leaf) in zip(
            self._schema.leaves_of("next_obs"), leaves, strict=True
        ):
            last = self._schema.convert(position, leaf, ())
            if isinstance(leaf, np.ndarray) and np.array_equal(last, array[i]):
                self._suspects.append((leaf, leaf.tobytes()))
            array[i] = last

    def check_not_overwritten(self) -> None:
        """An episode may well end as the next begins. But if that array moves on with the next
        step, it is the environment's own, which Gymnasium passed on without a copy."""
        suspects, self._suspects = self._suspects, []
        if any(array.tobytes() != content for array, content in suspects):
            raise ValueError(
                "an environment reuses its observation array, so its reset overwrote "
                "info['final_obs'], and the last step stored a wrong next_obs; have it return a "
                "copy, or use the next-step autoreset mode"
            )


def _key_in(info: Mapping[str, Any]) -> str:
    return KEYS[KEYS[0] not in info]


def _final_obs(schema: Schema, info: Any, ended: Flags) -> Tree:
    """A native environment's batch for all, or a list with one for each environment that ended."""
    final: Any = None
    if isinstance(info, (list, tuple)):  # from DictInfoToList
        final = [x.get(_key_in(x)) if isinstance(x, Mapping) else None for x in info]
    elif isinstance(info, Mapping):
        final = info.get(key := _key_in(info))
        if final is not None and f"_{key}" in info:
            lacking = ended & ~as_array(info[f"_{key}"]).astype(bool)
            final, ended = (None, lacking) if lacking.any() else (final, ended)
    if final is not None and not (schema.varies("obs") or any(map(_holds_objects, walk(final)))):
        return final
    rows = []
    for i in np.flatnonzero(ended).tolist():
        with suppress(LookupError, TypeError):
            if (obs := row_of(schema.fields["obs"], final, i)) is not None:
                rows.append(obs)
                continue
        raise ValueError(
            f"environment {i} ended, but info['final_obs'] lacks its last observation; pass the "
            "info from envs.step. A simulator that resets within the step must provide it: Isaac "
            "Lab does with cfg.compute_final_obs = True. For any other, check autoreset_mode"
        )
    return rows


def _holds_objects(leaf: tuple[Path, Any]) -> bool:
    if isinstance(leaf[1], (str, bytes)):  # a batch of `Text` is a tuple of strings
        return False
    return not getattr(leaf[1], "ndim", 0) or leaf[1].dtype == object
