"""One environment's stream of steps."""

from __future__ import annotations

import threading
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._spec.convert import convert
from .._spec.schema import FLAG
from .._spec.spec import Spec
from .._store import Store
from .bulk import add_episode, extend

Key = TypeVar("Key")
Keys = TypeVar("Keys")


class StreamPerThread(threading.local):
    """What a buffer's own `add` and `extend` write to."""

    def __init__(self, core: _core.Core) -> None:
        self.stream = _core.Stream(core)


class Writing(Generic[Key, Keys]):
    """A writer's calls, over a `_core.Stream` or something that has its methods."""

    def __init__(self, spec: Spec, stream: Any) -> None:
        self._spec, self._schema, self._stream = spec, spec.schema, stream
        # The leaves of append's last obs and action, and those of its extras.
        self._pending: tuple[list[Any], list[Any]] | None = None

    def add(
        self,
        obs: Any,
        action: Any,
        next_obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        priority: float | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> Key:
        """As `ReplayBuffer.add`."""
        stream = self._stream
        if self._schema.is_plain and not extras:
            key: Key = stream.add(
                priority, timeout, obs, action, next_obs, reward, terminated, truncated
            )
        else:
            standard = (obs, action, next_obs, reward, terminated, truncated)
            key = stream.add(priority, timeout, *self._schema.flatten(standard, extras))
        return key

    def extend(
        self,
        obs: Any,
        action: Any = None,
        next_obs: Any = None,
        reward: Any = None,
        terminated: Any = None,
        truncated: Any = False,
        *,
        consecutive: bool = False,
        priority: ArrayLike | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> Keys:
        """As `ReplayBuffer.extend`."""
        values = (obs, action, next_obs, reward, terminated, truncated)
        keys = extend(self._stream, self._schema, values, extras, consecutive, priority, timeout)
        return cast(Keys, keys)

    def add_episode(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        terminated: Any,
        /,
        *,
        priority: ArrayLike | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> Keys:
        """As `ReplayBuffer.add_episode`."""
        values = (observations, actions, rewards, terminated)
        keys = add_episode(self._stream, self._spec, values, extras, priority, timeout)
        self._pending = None
        return cast(Keys, keys)

    def reset(self, obs: Any) -> None:
        """Start an episode at `obs`, cutting any that is open."""
        self._cut()
        schema = self._schema
        self._stream.reset((obs,) if schema.is_plain else schema.flatten_field("obs", obs), None)

    def step(
        self,
        action: Any,
        next_obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = False,
        info: Any = None,
        *,
        priority: float | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> Key:
        """Store the step from the current observation: `writer.step(action, *env.step(action))`.

        Returns its key. It is a `ValueError` until `reset`: at first, after a flag, and after an
        error. Other errors are those of `add`.
        """
        self._pending = None
        try:
            values: tuple[Any, ...] = (None, action, next_obs, reward, terminated, truncated)
            if extras or not self._schema.is_plain:
                values = self._schema.flatten(values[1:], extras)
            key: Key = self._stream.step(priority, timeout, *values)
        except BaseException:
            self._cut()
            raise
        return key

    def append(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        priority: float | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> Key | None:
        """Take one observation at a time, so that L calls give L - 1 transitions.

        `reward` and the flags describe arriving at `obs`. `action` and the extras belong to the
        step taken from it, so they are not looked at when a flag ends the episode. Returns the
        key of the transition into `obs`, or `None` for an episode's first call. Errors are those
        of `add`.
        """
        schema, pending, key = self._schema, self._pending, None
        try:
            ended = convert("terminated", FLAG, terminated) | convert("truncated", FLAG, truncated)
            following = None
            if not ended or extras.keys() - schema.extras:
                schema.check_extras(extras)
                following = (
                    schema.copy_leaves("obs", obs) + schema.copy_leaves("action", action),
                    [x for name in schema.extras for x in schema.copy_leaves(name, extras[name])],
                )
            if pending is None:
                self.reset(obs)
            else:
                arrival = (*schema.flatten_field("next_obs", obs), reward, terminated, truncated)
                key = self._stream.add(priority, timeout, *pending[0], *arrival, *pending[1])
        except BaseException:
            self._cut()
            raise
        self._pending = following
        return key

    def _cut(self) -> None:
        self._pending = None
        self._stream.cut()


class Writer(Writing[int, NDArray[np.int64]]):
    """One environment's stream of steps, from `buffer.writer()`. For one thread at a time.

    Use `add` and `extend` as the buffer's, or `reset` and `step`, or `append`. If `step` or
    `append` raises, nothing is stored and the episode is cut.
    """

    def __init__(self, store: Store, *, limited: bool = True) -> None:
        super().__init__(store.spec, _core.Stream(store.core, limited=limited))
        self._store = store

    def __reduce__(self) -> tuple[Any, ...]:
        return Writer, (self._store,)
