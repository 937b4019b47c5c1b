"""One environment's stream of steps."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._spec.convert import convert
from .._spec.schema import FLAG
from .._spec.spec import Spec
from .._store import Store
from .adding import Adding, Cursor, Key, Keys


class Writing(Adding[Key, Keys]):
    """The calls of a writer, which also knows its episode's current observation."""

    def __init__(self, spec: Spec, stream: Any) -> None:
        self._spec, self._schema, self._cursor = spec, spec.schema, Cursor()
        self._cursor.stream = stream

    def reset(self, obs: Any) -> None:
        """Start an episode at `obs`, cutting any that is open."""
        self._cut()
        schema = self._schema
        self._cursor.stream.reset(
            (obs,) if schema.is_plain else schema.flatten_field("obs", obs), None
        )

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
        self._cursor.pending = None
        try:
            values: tuple[Any, ...] = (None, action, next_obs, reward, terminated, truncated)
            if extras or not self._schema.is_plain:
                values = self._schema.flatten(values[1:], extras)
            key: Key = self._cursor.stream.step(priority, timeout, *values)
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
        schema, pending, key = self._schema, self._cursor.pending, None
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
                key = self._cursor.stream.add(priority, timeout, *pending[0], *arrival, *pending[1])
        except BaseException:
            self._cut()
            raise
        self._cursor.pending = following
        return key

    def _cut(self) -> None:
        self._cursor.pending = None
        self._cursor.stream.cut()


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
