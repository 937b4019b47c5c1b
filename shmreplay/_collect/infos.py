"""Reading a step's `info`, for one environment or a vector of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from .._errors import SchemaError
from .._spec.flatten import branch_of, row_of
from .._spec.schema import Schema
from .._util.arrays import choose_rows
from .._util.checks import as_array
from .._util.tree import Tree, map_leaves

Flags = NDArray[np.bool_]


def info_value(info: Mapping[str, Any], name: str) -> Any:
    if name not in info:
        raise SchemaError(f"from_info has {name!r}, but a step's info has only {list(info)}")
    return info[name]


class _KeepsOutcome(gym.Wrapper[Any, Any, Any, Any]):
    last_info: Mapping[str, Any]
    last_reward: Any = 0.0

    def reset(self, **options: Any) -> Any:
        self.last_reward = np.zeros_like(self.last_reward)
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, self.last_info = self.env.step(action)
        self.last_reward = reward if type(reward) is float else as_array(reward)
        return obs, 0.0, terminated, truncated, self.last_info


class SeparateEnvs(SyncVectorEnv):
    """Gives each environment's own reward and `info`.

    `SyncVectorEnv` has no room for a vector reward. And it casts every value of an `info` key to
    the first one's type, so 0.5 may become 0.
    """

    def __init__(self, envs: Iterable[gym.Env[Any, Any]], schema: Schema) -> None:
        self._varying = [name for name in ("action", *schema.extras) if schema.varies(name)]
        self._envs = list(map(_KeepsOutcome, envs))
        makers = [partial(self._envs.__getitem__, i) for i in range(len(self._envs))]
        super().__init__(makers, autoreset_mode=AutoresetMode.NEXT_STEP)

    def step(self, actions: Any) -> Any:
        obs, _, *rest = super().step(actions)
        return obs, np.array([env.last_reward for env in self._envs]), *rest

    def _add_info(self, vector_infos: Any, env_info: Any, env_num: int) -> Any:
        """Gymnasium stacks arrays, which fails if their lengths differ, but it lists others."""
        if not (names := [name for name in self._varying if name in env_info]):
            return super()._add_info(vector_infos, env_info, env_num)
        infos = super()._add_info(vector_infos, {**env_info, **dict.fromkeys(names)}, env_num)
        for name in names:
            infos[name][env_num] = env_info[name]
        return infos

    def close_extras(self, **options: Any) -> None:
        """The environments are their maker's to close."""

    def row(self, info: Any, i: int) -> Mapping[str, Any]:
        return self._envs[i].last_info

    def value(self, info: Any, name: str, fields: Tree, i: int, ended: bool) -> Tree:
        return self._envs[i].last_info.get(name)

    def column(self, info: Any, name: str, storing: Flags, ended: Flags) -> Tree:
        # An environment that stores nothing borrows another's value, only to fill its place.
        chosen = np.where(storing, np.arange(len(storing)), storing.argmax()).tolist()
        values = [info_value(self._envs[i].last_info, name) for i in chosen]
        return map_leaves(lambda *leaves: np.stack(list(map(as_array, leaves))), *values)


class BatchedInfos:
    """A native environment's: an array for each key, perhaps with a mask as `_key`.

    In same-step mode, those of an episode's last step may be under "final_info".
    """

    def __init__(self, num_envs: int) -> None:
        self._lead = (num_envs,)

    def row(self, info: Mapping[str, Any], i: int) -> Mapping[str, Any]:
        info = info.get("final_info", info)
        return {
            name: values[i]
            for name, values in info.items()
            if isinstance(name, str) and name[:1] != "_"
            if getattr(values, "shape", None) == self._lead
            if f"_{name}" not in info or info[f"_{name}"][i]
        }

    def value(self, info: Mapping[str, Any], name: str, fields: Tree, i: int, ended: bool) -> Tree:
        """One environment's, or `None` if it gave none."""
        return _value_at(info.get("final_info", info) if ended else info, name, fields, i)

    def column(self, info: Mapping[str, Any], name: str, storing: Flags, ended: Flags) -> Tree:
        final = ended & ("final_info" in info)
        parts = [
            self._present(place, name, wanted)
            for place, wanted in ((info, storing & ~final), (info.get("final_info", {}), final))
            if wanted.any()
        ]
        return map_leaves(lambda *x: _choose(final, x[-1], x[0]), *parts)

    def _present(self, info: Mapping[str, Any], name: str, wanted: Flags) -> Tree:
        values = info_value(info, name)
        if (lacking := wanted & ~as_array(info.get(f"_{name}", wanted))).any():
            raise SchemaError(
                f"from_info has {name!r}, but environment {lacking.argmax()} gave none"
            )
        if isinstance(values, Mapping):  # each of its keys may have a mask too
            masks = {f"_{key}" for key in values}
            return {key: self._present(values, key, wanted) for key in values if key not in masks}
        return values


def _value_at(info: Mapping[str, Any], name: str, fields: Tree, i: int) -> Tree:
    if name not in info or (f"_{name}" in info and not info[f"_{name}"][i]):
        return None
    if isinstance(values := info[name], Mapping):
        masks = {f"_{key}" for key in values}
        return {
            key: _value_at(values, key, branch_of(fields, key), i)
            for key in values
            if key not in masks
        }
    return row_of(fields, values, i)


def _choose(mask: Flags, chosen: Any, others: Any) -> Any:
    return others if chosen is others else choose_rows(mask, as_array(chosen), as_array(others))
