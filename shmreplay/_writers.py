"""Writers: streams of steps, in each of the conventions that environments use."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._checks import as_array, one_of, whole
from ._convert import convert
from ._errors import SchemaError
from ._field import Field
from ._schema import Schema
from ._store import Store
from ._tree import Tree, map_leaves

MAX_ENVS = 2**20
FLAG = Field((), bool)


class OneStream:
    def __init__(self, core: _core.Core, limited: bool = True) -> None:
        self.stream = _core.Stream(core, limited=limited)


class StreamPerThread(OneStream, threading.local):
    pass


class Adding:
    """`add` and `extend`, which a buffer and a `Writer` both have."""

    _schema: Schema
    _streams: OneStream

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
    ) -> int:
        """Copy one transition into the buffer, and return its key.

        Successive adds from one thread, or to one writer, form an episode for as long as each
        `obs` is the previous `next_obs` and neither flag was set. `priority` defaults to the
        largest in the buffer. `timeout` bounds the wait for a pause or the rate limit.

        Raises:
            SchemaError: A value does not match its field.
            BufferFull: There is no room, and `on_full` is "reject".
            LockTimeout, RateLimited: The wait ended first.

        Nothing is stored if it raises.
        """
        stream = self._streams.stream
        if self._schema.is_plain and not extras:
            return stream.add(
                priority, timeout, obs, action, next_obs, reward, terminated, truncated
            )
        standard = (obs, action, next_obs, reward, terminated, truncated)
        return stream.add(priority, timeout, *self._schema.flatten(standard, extras))

    def extend(
        self,
        obs: Any,
        action: Any,
        next_obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        consecutive: bool = False,
        priority: ArrayLike | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> NDArray[np.int64]:
        """Copy N transitions, given as `(N, ...)`, all or none. Returns their keys, `(N,)`.

        The rows are unrelated: none is joined to another for n-step returns, stacks or windows.
        With `consecutive=True` they are as if added one by one. Errors are those of `add`.
        """
        try:
            rows = len(reward)
        except TypeError:
            raise SchemaError(
                f"'reward' expects shape (N,) in extend, but got {reward!r}; use add for one row"
            ) from None
        values: tuple[Any, ...] = (obs, action, next_obs, reward, terminated, truncated)
        if extras or not self._schema.is_plain:
            values = self._schema.flatten(values, extras, batched=True)
        return self._streams.stream.extend(rows, bool(consecutive), priority, timeout, *values)


class Writer(Adding):
    """One environment's stream of steps, from `buffer.writer()`. For one thread at a time.

    Use `add` and `extend` as the buffer's, or `reset` and `step`, or `append`. If `step` or
    `append` raises, nothing is stored and the episode is cut.
    """

    def __init__(self, store: Store, *, limited: bool = True) -> None:
        self._store, self._schema = store, store.spec.schema
        self._streams = OneStream(store.core, limited)
        self._stream = self._streams.stream
        self._pending: dict[str, Tree] | None = None  # append's last obs, action and extras

    def __reduce__(self) -> tuple[Any, ...]:
        return Writer, (self._store,)

    def reset(self, obs: Any) -> None:
        """Start an episode at `obs`, cutting any that is open."""
        self._cut()
        self._stream.reset(self._schema.flatten_field("obs", obs), None)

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
    ) -> int:
        """Store the step from the current observation: `writer.step(action, *env.step(action))`.

        Returns its key. It is a `ValueError` until `reset`: at first, after a flag, and after an
        error. Other errors are those of `add`.
        """
        self._pending = None
        try:
            values: tuple[Any, ...] = (None, action, next_obs, reward, terminated, truncated)
            if extras or not self._schema.is_plain:
                values = self._schema.flatten(values[1:], extras)
            key: int = self._stream.step(priority, timeout, *values)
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
    ) -> int | None:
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
                given = {"obs": obs, "action": action, **extras}
                following = {name: schema.copy_field(name, x) for name, x in given.items()}
            if pending is None:
                self.reset(obs)
            else:
                key = self.add(
                    next_obs=obs,
                    reward=reward,
                    terminated=terminated,
                    truncated=truncated,
                    priority=priority,
                    timeout=timeout,
                    **pending,
                )
        except BaseException:
            self._cut()
            raise
        self._pending = following
        return key

    def _cut(self) -> None:
        self._pending = None
        self._stream.cut()


def autoreset_name(mode: Any) -> str:
    """From a `gymnasium.vector.AutoresetMode`, its value, or its name in lower case."""
    names = {"NextStep": "next_step", "SameStep": "same_step", "Disabled": "disabled"}
    names.update({name: name for name in names.values()})
    return one_of("autoreset_mode", getattr(mode, "value", mode), names)


class VectorWriter:
    """The streams of N environments that step together, from `buffer.vector_writer(envs)`.

    It stores the same sequence for each environment under all three autoreset modes. If `step`
    raises, nothing is stored and every episode is cut. The next `step` then only picks up the
    environments' observations.
    """

    def __init__(
        self, store: Store, num_envs: int, autoreset_mode: Any, *, limited: bool = True
    ) -> None:
        self._store, self._schema = store, store.spec.schema
        self._shape = (whole("num_envs", num_envs, 1, MAX_ENVS),)
        self._mode = autoreset_name(autoreset_mode)
        self._stream = _core.Stream(store.core, self._shape[0], limited)
        self._needs_reset = np.ones(self._shape, bool)
        self._env_ids: NDArray[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return VectorWriter, (self._store, *self._shape, self._mode)

    def reset(self, obs: Any, mask: ArrayLike | None = None) -> None:
        """Start episodes where `mask`, `(N,)`, is true. `obs` is `(N, ...)` whatever the mask."""
        chosen = np.ones(self._shape, bool) if mask is None else self._flags("mask", mask)
        self._stream.reset(self._schema.flatten_field("obs", obs, batched=True), chosen)
        self._needs_reset &= ~chosen

    def step(
        self,
        actions: Any,
        next_obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = False,
        info: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        *,
        priority: ArrayLike | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> NDArray[np.int64]:
        """Store a step of each environment: `writer.step(actions, *envs.step(actions))`.

        Returns the keys, `(N,)`, with -1 where the step was a reset and nothing was stored. A
        missing `reset`, or a missing `info["final_obs"]` in same-step mode, is a `ValueError`.
        Other errors are those of `add`.
        """
        try:
            if self._needs_reset.any():
                raise ValueError(
                    f"environments {np.flatnonzero(self._needs_reset).tolist()} have no episode; "
                    "call writer.reset(obs, mask) after resetting them"
                )
            if isinstance(info, Mapping) and "env_id" in info and "_env_id" not in info:
                self._check_order(as_array(info["env_id"]))
            ended, last_obs = None, next_obs
            if self._mode != "next_step":
                ended = self._flags("terminated", terminated) | self._flags("truncated", truncated)
                if self._mode == "disabled":
                    self._needs_reset = ended
                elif ended.any():
                    last_obs = self._with_final_obs(next_obs, ended, info)
            standard = (actions, last_obs, reward, terminated, truncated)
            values = self._schema.flatten(standard, extras, batched=True)
            keys: NDArray[np.int64] = self._stream.step(priority, timeout, *values)
            if last_obs is not next_obs:
                self.reset(next_obs, ended)
        except BaseException:
            self._stream.cut()
            raise
        return keys

    def _check_order(self, ids: NDArray[Any]) -> None:
        """An asynchronous EnvPool or ALE gives whichever environments are ready, with their ids.

        An `env_id` of an environment's own comes through Gymnasium with a mask, and is not this.
        """
        if ids.dtype.kind not in "iu" or ids.ndim != 1:
            return
        if self._env_ids is None and ids.shape == self._shape:
            self._env_ids = ids.copy()
            if (ids != np.arange(len(ids))).any():  # `reset` may have been for others
                self._stream.cut()
        elif self._env_ids is None or not np.array_equal(ids, self._env_ids):
            raise ValueError(
                "info['env_id'] changes from step to step, so these environments are asynchronous; "
                "give each env_id its own buffer.writer(), or step them all together"
            )

    def _flags(self, name: str, flags: Any) -> NDArray[np.bool_]:
        if flags is False and name == "truncated":
            return np.zeros(self._shape, bool)
        return convert(name, FLAG, flags, self._shape)

    def _with_final_obs(self, next_obs: Any, ended: NDArray[np.bool_], info: Any) -> Tree:
        """In same-step mode, `next_obs` of an environment that ended is already the reset one."""
        result = self._schema.copy_field("next_obs", next_obs, self._shape)
        for i in np.flatnonzero(ended):
            if (obs := _final_obs(info, int(i))) is None:
                raise ValueError(
                    f"environment {i} ended, but info['final_obs'] lacks its last observation; "
                    "pass the info from envs.step, or check autoreset_mode"
                )
            row = self._schema.copy_field("next_obs", obs)
            map_leaves(lambda rows, value, i=i: rows.__setitem__(i, value), result, row)
        return result


def _final_obs(info: Any, i: int) -> Tree:
    """Gymnasium gives an object array of observations and a mask; native environments, a batch."""
    try:
        if isinstance(info, (list, tuple)):  # from DictInfoToList
            return info[i]["final_obs"]
        if "_final_obs" in info and not info["_final_obs"][i]:
            return None
        return map_leaves(lambda rows: rows[i], info["final_obs"])
    except (LookupError, TypeError):
        return None
