"""What a policy is."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


class Act:
    """What a policy returns to store extras with its action: `Act(action, log_prob=...)`.

    It must have every extra that the buffer has.
    """

    __slots__ = ("action", "extras")

    def __init__(self, action: Any, **extras: Any) -> None:
        self.action, self.extras = action, extras

    def __repr__(self) -> str:
        extras = "".join(f", {name}={value!r}" for name, value in self.extras.items())
        return f"Act({self.action!r}{extras})"


Policy = Callable[[Any, dict[str, Any]], Any]  # (obs, info) to an action or an Act
PolicyFactory = Callable[[Any, int, "np.random.Generator"], Policy]  # (env, index, rng)


def check_factory(policy: PolicyFactory) -> None:
    try:
        inspect.signature(policy).bind("env", "index", "rng")
    except ValueError:
        pass  # not everything that can be called has a signature
    except TypeError:
        raise TypeError(
            "policy must be a factory, called as policy(env, index, rng), that returns "
            f"act(obs, info); {policy!r} is not"
        ) from None
