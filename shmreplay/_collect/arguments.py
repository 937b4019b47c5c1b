"""Checking the arguments that `fill` and `Collector` share, and making a `Job` of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .._buffer import ReplayBuffer, store_of
from .._errors import SchemaError
from .._spec.spec import Spec
from .._store import Store
from .._util.checks import as_names, whole
from .._write import MAX_ENVS
from .policy import PolicyFactory, VectorPolicyFactory, check_factory

if TYPE_CHECKING:
    from .job import Job

MAX_WORKERS = 4096


def checked_store(buffer: object) -> Store:
    if not isinstance(buffer, ReplayBuffer):
        raise TypeError(f"pass a ReplayBuffer and then the environment, not first {buffer!r}")
    return store_of(buffer)


def new_job(
    spec: Spec,
    env: Any,
    *,
    num_envs: int = 1,
    policy: PolicyFactory | None = None,
    vector_policy: VectorPolicyFactory | None = None,
    from_info: Iterable[str] = (),
    seed: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    start_method: str | None = None,
) -> Job:
    """Raises all that can be known to be wrong before a worker starts."""
    from .._envs.fit import SCALED_ACTIONS, unscaled
    from .._envs.source import EnvSource, spaces_of
    from .job import Job

    if policy is not None and vector_policy is not None:
        raise ValueError("vector_policy replaces policy; pass only one of them")
    if policy is not None:
        check_factory("policy", policy, "act(obs, info)")
    if vector_policy is not None:
        check_factory("vector_policy", vector_policy, "act(obs, info, first, reward)")
    names = as_names("from_info", from_info) or ()
    extras = tuple(name for name in names if name != "action")
    if unknown := [name for name in extras if name not in spec.schema.extras]:
        raise SchemaError(
            f"from_info has {unknown[0]!r}, which is not an extra; create the buffer with "
            f"extras={{{unknown[0]!r}: Field(...)}}"
        )
    if max_episode_steps is not None:
        max_episode_steps = whole("max_episode_steps", max_episode_steps)
    source = EnvSource(env, env_kwargs, max_episode_steps)
    num_envs = whole("num_envs", num_envs, 1, MAX_ENVS)
    seed = None if seed is None else whole("seed", seed, 0, 2**128)
    source.prepare()
    metadata = spec.metadata
    # Only workers call a factory, since what it makes may not survive a fork.
    is_known = SCALED_ACTIONS in metadata and (source.is_id or source.is_instance)
    if is_known and (error := unscaled(spaces_of(env, env_kwargs), metadata)):
        raise error
    return Job(
        source=source,
        policy=policy,
        vector_policy=vector_policy,
        num_envs=num_envs,
        from_info=extras,
        action_from_info="action" in names,
        seed=seed,
        start_method=start_method,
    )
