"""Reading a step's `info`, for one environment or a vector of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from .._errors import SchemaError
from .._util.arrays import choose_rows
from .._util.checks import as_array
from .._util.tree import Tree, map_leaves

Flags = NDArray[np.bool_]


def info_value(info: Mapping[str, Any], name: str) -> Any:
    if name not in info:
        raise SchemaError(f"from_info has {name!r}, but a step's info has only {list(info)}")
    return info[name]


class KeepsInfo(gym.Wrapper[Any, Any, Any, Any]):
    """`SyncVectorEnv` casts every value of a key to the first one's type, so 0.5 may become 0."""

    last_info: Mapping[str, Any]

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.last_info = result[4]
        return result


class SeparateInfos:
    """Each environment's own."""

    def __init__(self, envs: list[KeepsInfo]) -> None:
        self._envs = envs

    def row(self, info: Any, i: int) -> Mapping[str, Any]:
        return self._envs[i].last_info

    def column(self, info: Any, name: str, storing: Flags, ended: Flags) -> Tree:
        # An environment that stores nothing borrows another's value, only to fill its place.
        chosen = np.where(storing, np.arange(len(storing)), storing.argmax()).tolist()
        values = [info_value(self._envs[i].last_info, name) for i in chosen]
        return map_leaves(lambda *leaves: np.stack(list(map(as_array, leaves))), *values)


class BatchedInfos:
    """A native environment's: an array for each key, perhaps with a mask as `_key`.

    In same-step mode, those of an episode's last step may be under "final_info".
    """

    def row(self, info: Mapping[str, Any], i: int) -> Mapping[str, Any]:
        info = info.get("final_info", info)
        return {
            name: values[i]
            for name, values in info.items()
            if getattr(values, "ndim", 0) and name[:1] != "_"
            if f"_{name}" not in info or info[f"_{name}"][i]
        }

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
        return values


def _choose(mask: Flags, chosen: Any, others: Any) -> Any:
    return others if chosen is others else choose_rows(mask, as_array(chosen), as_array(others))
