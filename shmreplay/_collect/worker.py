"""What one worker does: step its environments, and write what happens."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from .._envs.fit import mismatch, unscaled
from .._envs.source import Env, is_batch, spaces_of, with_text
from .._errors import BufferClosed, BufferFull, SchemaError, WorkerError
from .._spec.schema import Schema
from .._spec.spec import Spec
from .._store import Store
from .._write import VectorWriter
from .infos import BatchedInfos, SeparateEnvs
from .job import Job, Task, Unsuitable, WorkerTally
from .masks import has_mask
from .single_steps import Actor, take_turns
from .step_writers import BLOCK_ROWS, BlockStage, BlockWriter, DirectWriter
from .uniform import UniformPolicy, unsupported
from .vector_steps import VectorSteps, deciding_by, deciding_uniformly

Run = Callable[[np.random.Generator], None]


def work(store: Store, job: Job, task: Task, tally: WorkerTally) -> None:
    """Returns at the quota. Raises `BufferFull` if there is no room for that many.

    That and `BufferClosed` are always about `store`, since they end a worker without a complaint.
    """
    try:
        _work(store, job, task, tally)
    except (BufferFull, BufferClosed) as error:
        if isinstance(error, BufferFull) and _is_ours(error):
            raise
        store.check_open()
        raise WorkerError(f"the policy or environment raised {error!r}") from error


def _is_ours(error: Exception) -> bool:
    """False if it came through a policy or an environment, which may use buffers of its own."""
    return all(
        frame.f_globals.get("__name__", "").startswith("shmreplay.")
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _work(store: Store, job: Job, task: Task, tally: WorkerTally) -> None:
    rngs = [np.random.default_rng(seed) for seed in task.seed.spawn(job.num_envs)]
    with ExitStack() as cleanup:
        run = _as_a_vector(store, job, task, tally, rngs[0], cleanup)
        run = run or _one_by_one(store, job, task, tally, rngs, cleanup)
        rng = np.random.default_rng(task.seed.spawn(1)[0])
        while True:
            try:
                return run(rng)
            except BufferFull as error:
                if task.quota is not None or not _is_ours(error):
                    raise
                time.sleep(0.05)  # the learner may yet clear it


def _as_a_vector(
    store: Store,
    job: Job,
    task: Task,
    tally: WorkerTally,
    rng: np.random.Generator,
    cleanup: ExitStack,
) -> Run | None:
    """For a `vector_policy`, or for the default one where the environment has a native version."""
    schema, count = store.spec.schema, job.num_envs
    # A vector step is all or nothing, so only with a quota can it take the last slots of a buffer
    # that rejects.
    may_overshoot = task.quota is None and store.spec.options.on_full == "reject"
    if not job.vector_policy and (job.policy or count == 1 or may_overshoot):
        return None
    infos: BatchedInfos | SeparateEnvs = BatchedInfos(count)
    if envs := job.source.make_native(count, schema):
        cleanup.callback(envs.close)
        mode = AutoresetMode(envs.metadata["autoreset_mode"])
    elif job.vector_policy:
        envs = infos = SeparateEnvs(_make_envs(job, store.spec, cleanup), schema)
        mode = AutoresetMode.NEXT_STEP
    else:
        return None

    if job.vector_policy:
        for space in (envs.action_space, envs.single_action_space):  # for a policy that samples
            space.seed(_seed(rng))
        decide = deciding_by(job.vector_policy(envs, task.index, rng), schema, envs)
    elif any(map(has_mask, envs.reset(seed=0))):  # masks are honoured one environment at a time
        return None
    else:
        decide = deciding_uniformly(
            _uniform_policy(envs.single_action_space, job, schema, rng), count
        )
    writer = VectorWriter(store, count, mode, limited=task.is_limited)
    steps = VectorSteps(envs, mode, infos, decide, writer, job, task, tally, schema)

    def run(rng: np.random.Generator) -> None:
        if may_overshoot and 0 < (room := store.rows_to_add(store.spec.capacity)) < count:
            steps.run(_seed(rng), tally.transitions + room)
        steps.run(_seed(rng), task.quota)

    return run


def _one_by_one(
    store: Store,
    job: Job,
    task: Task,
    tally: WorkerTally,
    rngs: list[np.random.Generator],
    cleanup: ExitStack,
) -> Run:
    spec, schema, actors = store.spec, store.spec.schema, []
    # A Collector's rows are wanted at once, and one at a time by a rate limit.
    stage = BlockStage(spec) if task.quota is not None and BlockStage.suits(spec) else None
    envs = zip(_make_envs(job, spec, cleanup), rngs, strict=True)
    for index, (env, rng) in enumerate(envs, task.index * job.num_envs):
        env.action_space.seed(_seed(rng))  # for a policy that samples from it
        act = (
            job.policy(env, index, rng)
            if job.policy
            else _uniform_policy(env.action_space, job, schema, rng).act
        )
        writer = (
            BlockWriter(
                store, tally, stage, job.policy is not None and spec.options.priority is not None
            )
            if stage
            else DirectWriter(store, tally, task.is_limited)
        )
        actors.append(Actor(env, index, act, writer, job))

    def run(rng: np.random.Generator) -> None:
        left = None if task.quota is None else task.quota - tally.transitions
        turn = BLOCK_ROWS if stage or len(actors) == 1 else 1
        take_turns(actors, [_seed(rng) for _ in actors], left, turn)

    return run


def _make_envs(job: Job, spec: Spec, cleanup: ExitStack) -> Iterator[Env]:
    made, schema = set(), spec.schema
    for _ in range(job.num_envs):
        try:
            env = job.source.make()
        except ValueError as refusal:
            if not _is_ours(refusal):
                raise
            raise Unsuitable from refusal
        cleanup.callback(env.close)
        if is_batch(env):
            raise Unsuitable from TypeError(
                "env must be one environment; use num_envs for more, or step these yourself, "
                "with buffer.vector_writer(envs)"
            )
        if id(env.unwrapped) in made:
            raise Unsuitable from ValueError(
                "the factory returned one environment twice; pass the environment itself, "
                "which is then copied, or make a new one in each call"
            )
        made.add(id(env.unwrapped))
        try:
            error = mismatch(with_text(spaces_of(env), schema), schema)
        except SchemaError as unstorable:
            error = unstorable
        if error:
            raise Unsuitable from error
        if error := unscaled(spaces_of(env), spec.metadata):
            raise Unsuitable from error
        yield env


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**30))  # native environments add to it, within an int32


def _uniform_policy(
    space: Any, job: Job, schema: Schema, rng: np.random.Generator
) -> UniformPolicy:
    extras = tuple(name for name in schema.extras if name not in job.from_info)
    if error := unsupported(space, schema, extras):
        raise Unsuitable from error
    return UniformPolicy(space, schema.fields["action"], extras, rng)
