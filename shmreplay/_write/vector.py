"""The streams of environments that step together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._errors import BufferClosed
from .._spec.convert import convert
from .._spec.schema import FLAG
from .._store import Store
from .._util.checks import as_array, one_of, whole
from .._util.tree import Path, Tree, map_leaves, walk

MAX_ENVS = 2**20


def count_and_mode(envs: Any, autoreset_mode: Any, num_envs: int | None) -> tuple[Any, Any]:
    """From the arguments of `ReplayBuffer.vector_writer`."""
    if (envs is None) == (num_envs is None):
        raise TypeError("pass either a vector environment, or num_envs and autoreset_mode")
    count: Any = num_envs if envs is None else getattr(envs, "num_envs", envs)
    # Some versions of Gymnasium share one metadata dict between all vector environments.
    declared = getattr(getattr(envs, "unwrapped", None), "autoreset_mode", None)
    declared = declared or getattr(envs, "metadata", {}).get("autoreset_mode")
    mode = declared if autoreset_mode is None else autoreset_mode
    if mode is None:
        raise ValueError("pass autoreset_mode: it decides which steps are transitions")
    if declared is not None and _autoreset_name(declared) != _autoreset_name(mode):
        raise ValueError(f"these environments use {declared}, not {mode}; leave out autoreset_mode")
    return count, mode


def stop_streams(writer: VectorWriter, first: int) -> None:
    """Make the next step store nothing for the environments from `first` on."""
    writer._stream.cut(first)


def _autoreset_name(mode: Any) -> str:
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
        self._mode = _autoreset_name(autoreset_mode)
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
                with suppress(BufferClosed):  # the rows are stored, so the next step must say it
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
        schema, final = self._schema, _final_obs(info, ended)
        result = schema.copy_field("next_obs", next_obs, self._shape)  # checked for the reset too
        if isinstance(final, list):
            rows = [schema.copy_field("next_obs", obs) for obs in final]
            map_leaves(lambda array, *values: array.__setitem__(ended, values), result, *rows)
            return result

        batches = map(as_array, schema.flatten_field("next_obs", final, batched=True))

        def choose(position: int, first: NDArray[Any]) -> NDArray[Any]:
            if (last := next(batches)).shape[:1] != self._shape:
                return schema.convert(position, last, self._shape)  # which names the mistake
            last = last[ended]  # the rows of environments that go on may hold anything
            first[ended] = schema.convert(position, last, last.shape[:1])
            return first

        return map_leaves(choose, schema.positions["next_obs"], result)


def _final_obs(info: Any, ended: NDArray[np.bool_]) -> Tree:
    """A native environment's batch for all, or a list with one for each environment that ended."""
    if isinstance(info, (list, tuple)):  # from DictInfoToList
        final: Any = [x.get("final_obs") if isinstance(x, Mapping) else None for x in info]
    else:
        final = info.get("final_obs") if isinstance(info, Mapping) else None
        if final is not None and "_final_obs" in info:
            lacking = ended & ~as_array(info["_final_obs"]).astype(bool)
            final, ended = (None, lacking) if lacking.any() else (final, ended)
    if final is not None and not any(map(_holds_objects, walk(final))):
        return final
    rows = []
    for i in np.flatnonzero(ended).tolist():
        with suppress(LookupError, TypeError):
            if (obs := map_leaves(itemgetter(i), final)) is not None:
                rows.append(obs)
                continue
        raise ValueError(
            f"environment {i} ended, but info['final_obs'] lacks its last observation; "
            "pass the info from envs.step, or check autoreset_mode"
        )
    return rows


def _holds_objects(leaf: tuple[Path, Any]) -> bool:
    if isinstance(leaf[1], (str, bytes)):  # a batch of `Text` is a tuple of strings
        return False
    return not getattr(leaf[1], "ndim", 0) or leaf[1].dtype == object
