"""What one worker does: step its environments, and write what happens."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from .._envs.fit import mismatch
from .._envs.source import Env, EnvSource, spaces_of
from .._errors import BufferFull, SchemaError
from .._store import Store
from .._util.tree import map_leaves
from .._write.vector import VectorWriter, stop_streams
from .._write.writer import Writer
from .masks import has_mask
from .policy import Act, Policy, PolicyFactory
from .uniform import UniformPolicy, unsupported


class Tally(ctypes.Structure):
    """A worker's counts, in memory that outlives it.

    A step is counted before it is stored, so a kill can make a fill fall short, but never go over.
    """

    _fields_ = (
        ("transitions", ctypes.c_int64),
        ("episodes", ctypes.c_int64),
        ("total_return", ctypes.c_double),
        ("started", ctypes.c_bool),
        ("_own_cache_lines", ctypes.c_char * 128),
    )


@dataclass
class Job:
    source: EnvSource
    policy: PolicyFactory | None
    num_envs: int


@dataclass
class Task:
    """One worker's share of a job."""

    index: int
    seed: np.random.SeedSequence
    quota: int | None  # the count at which its tally is complete; None to go on until stopped


class Unsuitable(Exception):
    """The job cannot work. Its cause is the caller's mistake, and is raised as it is."""


def work(store: Store, job: Job, task: Task, tally: Tally) -> None:
    """Returns at the quota. Raises `BufferFull` if there is no room for that many."""
    with ExitStack() as cleanup:
        run = _prepare(store, job, task, tally, cleanup)
        rng = np.random.default_rng(task.seed.spawn(1)[0])
        while True:
            try:
                return run(rng)
            except BufferFull:
                if task.quota is not None:
                    raise
                time.sleep(0.05)  # the learner may yet clear it


def _prepare(
    store: Store, job: Job, task: Task, tally: Tally, cleanup: ExitStack
) -> Callable[[np.random.Generator], None]:
    schema = store.spec.schema
    limited = task.quota is None  # a fill never waits for the rate limit
    rngs = [np.random.default_rng(seed) for seed in task.seed.spawn(job.num_envs)]

    # A policy is made for each environment, and masks are honoured one by one. A vector step is
    # all or nothing, so without a quota it could not take the last slots of a buffer that rejects.
    may_overshoot = task.quota is None and store.spec.options.on_full == "reject"
    wanted = job.policy is None and job.num_envs > 1 and not may_overshoot
    native = job.source.make_native(job.num_envs, schema) if wanted else None
    if native:
        cleanup.callback(native.close)
        if not any(map(has_mask, native.reset(seed=0))):
            uniform = _uniform_policy(native.single_action_space, store, rngs[0])
            mode = native.metadata["autoreset_mode"]
            writer = VectorWriter(store, job.num_envs, mode, limited=limited)
            return lambda rng: _run_native(native, uniform, writer, _seed(rng), task.quota, tally)

    actors, made = [], set()
    for index, rng in enumerate(rngs, task.index * job.num_envs):
        try:
            env = job.source.make()
        except SchemaError as refusal:
            raise Unsuitable from refusal
        cleanup.callback(env.close)
        if isinstance(env, VectorEnv):
            raise Unsuitable from TypeError("env must be one environment; use num_envs for more")
        if id(env.unwrapped) in made:
            raise Unsuitable from ValueError(
                "the factory returned one environment twice; pass the environment itself, "
                "which is then copied, or make a new one in each call"
            )
        made.add(id(env.unwrapped))
        if error := mismatch(spaces_of(env), schema):
            raise Unsuitable from error
        env.action_space.seed(_seed(rng))  # for a policy that samples from it
        act = (
            job.policy(env, index, rng)
            if job.policy
            else _uniform_policy(env.action_space, store, rng)
        )
        actors.append((env, act, Writer(store, limited=limited)))

    def run(rng: np.random.Generator) -> None:
        left = None if task.quota is None else task.quota - tally.transitions
        turns = itertools.cycle([_steps(*actor, _seed(rng), tally) for actor in actors])
        for steps in itertools.islice(turns, left):
            next(steps)

    return run


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**30))  # native environments add to it, within an int32


def _uniform_policy(space: Any, store: Store, rng: np.random.Generator) -> UniformPolicy:
    if error := unsupported(space, store.spec.schema):
        raise Unsuitable from error
    return UniformPolicy(space, store.spec.schema.extras, rng)


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _steps(env: Env, act: Policy, writer: Writer, seed: int | None, tally: Tally) -> Iterator[None]:
    while True:
        obs, info = env.reset(seed=seed)
        writer.reset(obs)
        seed, episode_return, ended = None, 0.0, False
        while not ended:
            # An environment may change arrays in place: the action, or what an extra came from.
            action, extras = act(obs, info), {}
            if isinstance(action, Act):
                action, extras = action.action, map_leaves(_copied, action.extras)
            sent = action if type(action) is int else map_leaves(_copied, action)
            obs, reward, terminated, truncated, info = env.step(sent)
            tally.transitions += 1
            try:
                writer.step(action, obs, reward, terminated, truncated, **extras)
            except BaseException:
                tally.transitions -= 1
                raise
            episode_return += reward if type(reward) is float else np.asarray(reward).sum()
            if ended := terminated or truncated:
                tally.total_return += episode_return
                tally.episodes += 1
            yield


def _run_native(
    envs: VectorEnv[Any, Any, Any],
    policy: UniformPolicy,
    writer: VectorWriter,
    seed: int,
    quota: int | None,
    tally: Tally,
) -> None:
    count = envs.num_envs
    resets_take_a_step = AutoresetMode(envs.metadata["autoreset_mode"]) == AutoresetMode.NEXT_STEP
    extras: dict[str, Any] = {
        name: np.stack([value] * count) for name, value in policy.extras.items()
    }
    returns, storing = np.zeros(count), np.ones(count, bool)
    writer.reset(envs.reset(seed=seed)[0])
    while quota is None or tally.transitions < quota:
        rows = int(np.count_nonzero(storing))
        if quota is not None and rows > quota - tally.transitions:
            rows = quota - tally.transitions
            first_left_out = int(np.flatnonzero(storing)[rows])
            stop_streams(writer, first_left_out)
            storing[first_left_out:] = False
        actions = policy.draw(count)
        result = envs.step(map_leaves(_copied, actions))
        tally.transitions += rows
        try:
            writer.step(actions, *result, **extras)
        except BaseException:
            tally.transitions -= rows
            raise
        reward, terminated, truncated = map(np.asarray, result[1:4])  # JAX's are immutable
        returns += reward.reshape(count, -1).sum(1) * storing
        ended = np.logical_or(terminated, truncated) & storing
        tally.total_return += float(returns[ended].sum())
        tally.episodes += int(np.count_nonzero(ended))
        returns[ended] = 0
        if resets_take_a_step:
            storing = ~ended
