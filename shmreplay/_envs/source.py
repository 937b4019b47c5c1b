"""Making environments from whatever a user names one by."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.vector import AutoresetMode, VectorEnv

from .._spec.field import Field, fields_of
from .._spec.schema import Schema
from .._util.checks import is_text
from .._util.copies import stand_in
from .._util.tree import Tree
from .copies import attributes_to_keep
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
        elif self.is_instance:
            self._check_limit(self.env)
            if isinstance(getattr(self.env, "unwrapped", None), EzPickle):
                self._attributes = attributes_to_keep(self.env.unwrapped)

    def _resolve_id(self) -> None:
        """Fail here if an id is wrong, and spare workers from needing it in their registry."""
        try:
            env: Any = self.make()
        except TypeError as error:  # the arguments may be for the native vector version alone
            try:
                env = gym.make_vec(self.env, 1, "vector_entry_point", **self.kwargs)
            except Exception:
                raise error from None
        with closing(env):
            if isinstance(self.env, str) and env.spec:
                self.env = gym.spec(env.spec.id)

    def make(self) -> Env:
        if self.is_id:
            return gym.make(self.env, **self.kwargs)
        env: Env = self._copy() if self.is_instance else self.env(**self.kwargs)
        _check_library(env)
        if self.max_episode_steps is None or isinstance(env, VectorEnv):
            return env
        self._check_limit(env)
        return gym.wrappers.TimeLimit(env, self.max_episode_steps)

    def _check_limit(self, env: Any) -> None:
        while self.max_episode_steps and isinstance(env, gym.Wrapper):
            if (own := vars(env).get("_max_episode_steps")) and own < self.max_episode_steps:
                raise ValueError(
                    f"max_episode_steps is {self.max_episode_steps:,}, but the environment's own "
                    f"TimeLimit ends episodes at {own:,}; pass its id, or make it with "
                    f"gymnasium.make(..., max_episode_steps={self.max_episode_steps})"
                )
            env = env.env

    def _copy(self) -> Any:
        env, attributes = stand_in((self.env, self._attributes))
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
        kwargs = self.kwargs
        if kwargs.get("life_loss_info"):  # or nobody could tell a policy which steps are resets
            kwargs = kwargs | {"autoreset_mode": AutoresetMode.SAME_STEP}
        try:
            envs = gym.make_vec(spec, num_envs, "vector_entry_point", **kwargs)
        except Exception:  # these arguments are for the single one alone
            return None
        mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.DISABLED))
        if mode != AutoresetMode.DISABLED and not mismatch(
            with_text(spaces_of(envs), schema), schema
        ):
            return envs
        envs.close()
        return None


def _check_library(env: Any) -> None:
    """Another library's environment is best known by its spaces, which `fields_of` names."""
    if not isinstance(env, (gym.Env, VectorEnv)):
        for name, space in zip(("obs", "action"), _spaces(env), strict=True):
            fields_of(space, (name,))


def is_batch(env: Any) -> bool:
    """A vector environment, or a simulator such as Isaac Lab that steps many as one `Env`."""
    base = getattr(env, "unwrapped", env)
    return isinstance(env, VectorEnv) or (
        hasattr(base, "single_observation_space")
        and (getattr(base, "is_vector_env", False) or getattr(base, "num_envs", 1) > 1)
        and env.observation_space == base.observation_space  # a wrapper may pick one of them
    )


def _spaces(env: Any) -> tuple[Any, Any]:
    if not hasattr(env, "single_observation_space") and is_batch(env):
        env = env.unwrapped
    if hasattr(env, "single_observation_space"):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def with_text(given: tuple[Any, Any], schema: Schema) -> tuple[Any, Any]:
    """With the buffer's text in place of a space of strings, such as MiniGrid's mission."""

    def replaced(space: Any, stored: Tree) -> Tree:
        parts: Any = space.spaces if isinstance(space, (spaces.Dict, spaces.Tuple)) else space
        if isinstance(parts, Mapping) and isinstance(stored, dict):
            return {key: replaced(part, stored.get(key)) for key, part in parts.items()}
        if isinstance(parts, tuple) and isinstance(stored, tuple) and len(parts) == len(stored):
            return tuple(map(replaced, parts, stored))
        has_no_shape = isinstance(space, spaces.Space) and not space.shape
        if has_no_shape and (space.dtype is None or space.dtype.kind in "USO"):
            return stored if isinstance(stored, Field) and is_text(stored.dtype) else space
        return space

    return replaced(given[0], schema.fields["obs"]), given[1]


def spaces_of(env: Any, kwargs: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
    source = EnvSource(env, kwargs)
    if source.is_instance:
        return _spaces(env)
    made = source.make()
    try:
        return _spaces(made)
    finally:
        made.close()
