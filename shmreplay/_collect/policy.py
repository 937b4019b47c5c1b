"""What a policy is."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import SchemaError
from .._util.public import public


@public
class Act:
    """What a policy returns to store extras with its action: `Act(action, log_prob=...)`.

    It must have every extra of the buffer that is not in `from_info`, and may have a `priority`.
    """

    __slots__ = ("action", "extras")

    def __init__(self, action: Any, **extras: Any) -> None:
        self.action, self.extras = action, extras

    def __repr__(self) -> str:
        extras = "".join(f", {name}={value!r}" for name, value in self.extras.items())
        return f"Act({self.action!r}{extras})"


Policy = Callable[[Any, dict[str, Any]], Any]  # (obs, info) to an action or an Act
PolicyFactory = Callable[[Any, int, "np.random.Generator"], Policy]  # (env, index, rng)
# (envs, index, rng) to a function of (obs, info, first, reward)
VectorPolicyFactory = Callable[
    [Any, int, "np.random.Generator"], Callable[[Any, Any, Any, Any], Any]
]


def check_factory(option: str, factory: Any, acting: str) -> None:
    try:
        inspect.signature(factory).bind("env", "index", "rng")
    except ValueError:
        pass  # not everything that can be called has a signature
    except TypeError:
        raise TypeError(
            f"{option} must be a factory, called as {option}(env, index, rng), that returns "
            f"{acting}; {factory!r} is not"
        ) from None


def copied(value: Any) -> Any:
    """An environment may change values in place: the action, or what an extra came from."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, (tuple, list)):  # a `GraphInstance` must stay one
        kind = list if isinstance(value, list) else tuple
        return getattr(value, "_make", kind)(map(copied, value))
    return {key: copied(x) for key, x in value.items()} if isinstance(value, Mapping) else value


def with_info(extras: dict[str, Any], from_info: dict[str, Any]) -> dict[str, Any]:
    if both := extras.keys() & from_info.keys():
        raise SchemaError(f"{min(both)!r} is in from_info, so the policy must not return it too")
    return extras | from_info
