"""Making environments from whatever a user names one by."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.vector import AutoresetMode, VectorEnv

from .._spec.field import fields_of
from .._spec.schema import Schema
from .._util.warn import warn
from .fit import mismatch

Env = gym.Env[Any, Any]


class EnvSource:
    """An id, a factory or an instance, as something that makes any number of environments."""

    def __init__(
        self, env: Any, kwargs: Mapping[str, Any] | None, max_episode_steps: int | None = None
    ) -> None:
        self.env, self.kwargs, self.max_episode_steps = env, dict(kwargs or {}), max_episode_steps
        self.is_id = isinstance(env, (str, EnvSpec))
        self.is_instance = not isinstance(env, type) and hasattr(env, "action_space")
        if not (self.is_id or self.is_instance or callable(env)):
            raise TypeError(f"env must be an id, a factory or an environment, not {env!r}")
        if self.is_instance and self.kwargs:
            raise ValueError("env_kwargs is for an id or a factory, but env is already made")
        if self.is_instance:
            _check_library(env)
        if self.is_id and max_episode_steps is not None:
            self.kwargs["max_episode_steps"] = max_episode_steps
        self._attributes: dict[str, Any] = {}

    def prepare(self) -> None:
        """Do once, in the caller's process, what every worker would otherwise trip over."""
        if self.is_id:
            self._resolve_id()
        elif self.is_instance and isinstance(getattr(self.env, "unwrapped", None), EzPickle):
            self._keep_attributes()

    def _keep_attributes(self) -> None:
        """An `EzPickle` is copied by running its constructor, which forgets later changes."""
        try:
            copy.deepcopy(vars(self.env.unwrapped))
        except Exception:
            warn(
                f"{type(self.env.unwrapped).__name__} cannot be copied, only made again, so any "
                "change to this instance is lost; pass its id or a factory instead"
            )
        else:
            self._attributes = vars(self.env.unwrapped)

    def _resolve_id(self) -> None:
        """Fail here if an id is wrong, and spare workers from needing it in their registry."""
        with self.make() as env:
            if isinstance(self.env, str) and env.spec:
                self.env = gym.spec(env.spec.id)

    def make(self) -> Env:
        if self.is_id:
            return gym.make(self.env, **self.kwargs)
        env: Env = self._copy() if self.is_instance else self.env(**self.kwargs)
        _check_library(env)
        if self.max_episode_steps is None or isinstance(env, VectorEnv):
            return env
        return gym.wrappers.TimeLimit(env, self.max_episode_steps)

    def _copy(self) -> Any:
        env, attributes = copy.deepcopy((self.env, self._attributes))
        if attributes:
            vars(env.unwrapped).update(attributes)
        return env

    def make_native(self, num_envs: int, schema: Schema) -> VectorEnv[Any, Any, Any] | None:
        """The environment's own vector version, if it has one that suits the buffer.

        Some do not: ALE's shrinks and stacks frames, which its single environment does not.
        """
        spec = self.env
        if not isinstance(spec, EnvSpec) or not spec.vector_entry_point or spec.additional_wrappers:
            return None
        if self.kwargs.get("max_episode_steps", 1) in (None, -1):  # only gym.make knows these
            return None
        # Gymnasium's JAX version does not step the others while it resets one, so rows are wrong.
        if str(spec.vector_entry_point).startswith("gymnasium.envs.phys2d."):
            return None
        try:
            envs = gym.make_vec(spec, num_envs, "vector_entry_point", **self.kwargs)
        except Exception:  # the single one took these arguments, so only this one is at fault
            return None
        mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.DISABLED))
        if mode != AutoresetMode.DISABLED and not mismatch(spaces_of(envs), schema):
            return envs
        envs.close()
        return None


def _check_library(env: Any) -> None:
    """Another library's environment is best known by its spaces, which `fields_of` names."""
    if not isinstance(env, (gym.Env, VectorEnv)):
        for name, space in zip(("obs", "action"), _spaces(env), strict=True):
            fields_of(space, (name,))


def _spaces(env: Any) -> tuple[Any, Any]:
    if hasattr(env, "single_observation_space"):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def spaces_of(env: Any, kwargs: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
    source = EnvSource(env, kwargs)
    if source.is_instance:
        return _spaces(env)
    made = source.make()
    try:
        return _spaces(made)
    finally:
        made.close()
