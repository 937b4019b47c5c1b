"""The streams of environments that step together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._errors import BufferClosed
from .._spec.convert import convert
from .._spec.schema import FLAG
from .._store import Store
from .._util.checks import as_array, one_of, whole
from .._util.tree import Tree, walk
from .atari import Games
from .final_obs import FinalObs, Flags, has_final_obs

MAX_ENVS = 2**20


def count_and_mode(envs: Any, autoreset_mode: Any, num_envs: int | None) -> tuple[Any, Any, bool]:
    """From the arguments of `ReplayBuffer.vector_writer`, with whether steps need their `info`."""
    if (envs is None) == (num_envs is None):
        raise TypeError("pass either a vector environment, or num_envs and autoreset_mode")
    # A simulator that is itself a batch comes in wrappers for one environment, which hide this.
    base = getattr(envs, "unwrapped", envs)
    count = (
        getattr(envs, "num_envs", getattr(base, "num_envs", envs)) if num_envs is None else num_envs
    )
    declared = _mode_of(envs, base)
    mode = declared if autoreset_mode is None else autoreset_mode
    if mode is None:
        raise ValueError(
            "pass autoreset_mode: it decides which steps are transitions. It is 'next_step' if the "
            "step after an episode's end only resets; 'disabled' if you reset; and 'same_step' if "
            "the last step already returns the next episode's observation, as in Isaac Lab, which "
            "also needs cfg.compute_final_obs = True"
        )
    if declared is not None and _autoreset_name(declared) != _autoreset_name(mode):
        raise ValueError(f"these environments use {declared}, not {mode}; leave out autoreset_mode")
    options = getattr(getattr(base, "spec", None), "kwargs", None) or {}
    return count, mode, bool(options.get("life_loss_info"))


def _mode_of(envs: Any, base: Any) -> Any:
    # Some versions of Gymnasium share one metadata dict between all vector environments.
    if mode := getattr(base, "autoreset_mode", None):
        return mode
    if hasattr(envs, "auto_reset") and hasattr(envs, "base_env"):  # ManiSkillVectorEnv
        return "same_step" if envs.auto_reset else "disabled"
    mode = getattr(envs, "metadata", {}).get("autoreset_mode")
    if mode is None and hasattr(base, "cfg") and getattr(base, "is_vector_env", False):
        return "same_step" if getattr(base.cfg, "auto_reset", True) else "disabled"  # Isaac Lab
    return mode


def stop_streams(writer: VectorWriter, first: int) -> None:
    """Make the next step store nothing for the environments from `first` on."""
    writer._stream.cut(first)


def _autoreset_name(mode: Any) -> str:
    """From a `gymnasium.vector.AutoresetMode`, its value, or its name in lower case."""
    names = {"NextStep": "next_step", "SameStep": "same_step", "Disabled": "disabled"}
    names.update({name: name for name in names.values()})
    return one_of("autoreset_mode", getattr(mode, "value", mode), names)


def _content(rows: NDArray[Any]) -> bytes | list[bytes]:
    return [row.tobytes() for row in rows] if rows.dtype == object else rows.tobytes()


class VectorWriter:
    """The streams of N environments that step together, from `buffer.vector_writer(envs)`.

    It stores the same sequence for each environment under all three autoreset modes. If `step`
    raises, nothing is stored and every episode is cut. The next `step` then only picks up the
    environments' observations.
    """

    def __init__(
        self,
        store: Store,
        num_envs: int,
        autoreset_mode: Any,
        needs_info: bool = False,
        *,
        limited: bool = True,
    ) -> None:
        self._store, self._schema = store, store.spec.schema
        self._shape = (whole("num_envs", num_envs, 1, MAX_ENVS),)
        self._mode = _autoreset_name(autoreset_mode)
        self._stream = _core.Stream(store.core, self._shape[0], limited)
        self._needs_reset = np.ones(self._shape, bool)
        self._env_ids: NDArray[Any] | None = None
        self._final_obs, self._games, self._needs_info = FinalObs(self._schema), Games(), needs_info
        self._lost_lives: tuple[Tree, Flags] | None = None  # ALE's last obs and flags

    def __reduce__(self) -> tuple[Any, ...]:
        return VectorWriter, (self._store, *self._shape, self._mode, self._needs_info)

    def reset(self, obs: Any, mask: ArrayLike | None = None) -> None:
        """Start episodes where `mask`, `(N,)`, is true. `obs` is `(N, ...)` whatever the mask."""
        chosen = np.ones(self._shape, bool) if mask is None else self._flags("mask", mask)
        self._stream.reset(self._schema.flatten_field("obs", obs, batched=True), chosen)
        self._needs_reset &= ~chosen
        if self._lost_lives:
            self._lost_lives[1][chosen] = False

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
            went_on = self._games.went_on(info)
            if went_on is None and self._needs_info:
                raise ValueError(
                    "with life_loss_info, only info tells a lost life from the end of a game; "
                    "pass the info from envs.step"
                )
            last_obs, restarted = next_obs, None
            if self._mode != "next_step" or went_on is not None or has_final_obs(info):
                ended = self._flags("terminated", terminated) | self._flags("truncated", truncated)
                if self._mode == "same_step":
                    self._final_obs.check_not_overwritten()
                    if ended.any():
                        last_obs, restarted = self._last_obs(next_obs, ended, went_on, info), ended
                elif self._mode == "next_step" and went_on is not None:
                    self._follow_lives(next_obs, ended, went_on)
                elif has_final_obs(info) and ended.any():
                    self._check_not_reset(next_obs, ended, info)
                if self._mode == "disabled":
                    self._needs_reset = ended
            standard = (actions, last_obs, reward, terminated, truncated)
            values = self._schema.flatten(standard, extras, batched=True)
            keys: NDArray[np.int64] = self._stream.step(priority, timeout, *values)
            if restarted is not None:
                with suppress(BufferClosed):  # the rows are stored, so the next step must say it
                    self.reset(next_obs, restarted)
        except BaseException:
            self._stream.cut()
            self._lost_lives = None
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

    def _flags(self, name: str, flags: Any) -> Flags:
        if flags is False and name == "truncated":
            return np.zeros(self._shape, bool)
        return convert(name, FLAG, flags, self._shape)

    def _last_obs(self, next_obs: Any, ended: Flags, went_on: Flags | None, info: Any) -> Tree:
        """In same-step mode, `next_obs` of an environment that ended is already the reset one."""
        # For a game that goes on, ALE leaves whatever its memory held in `final_obs`.
        were_reset = ended if went_on is None else ended & ~went_on
        return (
            self._final_obs.put_into(next_obs, were_reset, info) if were_reset.any() else next_obs
        )

    def _follow_lives(self, next_obs: Any, ended: Flags, went_on: Flags) -> None:
        """A game that ended and was not reset starts an episode where the last one stopped."""
        if self._lost_lives:
            obs, had_ended = self._lost_lives
            self.reset(obs, had_ended & went_on)
        self._lost_lives = None
        if ended.any():
            self._lost_lives = self._schema.copy_field("next_obs", next_obs, self._shape), ended

    def _check_not_reset(self, next_obs: Any, ended: Flags, info: Any) -> None:
        try:
            last_obs = FinalObs(self._schema).put_into(next_obs, ended, info)
        except ValueError:  # it is something else of that name
            return
        given = self._schema.copy_field("next_obs", next_obs, self._shape)
        pairs = zip(walk(last_obs), walk(given), strict=True)
        if any(_content(last) != _content(first) for (_, last), (_, first) in pairs):
            raise ValueError(
                "info has a final observation that is not next_obs, so these environments reset "
                "within the step; pass autoreset_mode='same_step'"
            )
