"""Stepping a vector environment, with one call to the policy for all of its environments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from .._errors import SchemaError
from .._spec.field import Field, varies
from .._spec.schema import Schema
from .._util.checks import as_array
from .._util.tree import map_leaves, walk
from .._write.vector import VectorWriter, stop_streams
from .infos import BatchedInfos, SeparateEnvs
from .job import Job, Task, WorkerTally
from .policy import Act, copied, with_info
from .samples import as_samples
from .uniform import UniformPolicy

# From (obs, info, first, reward) to the actions to store, the same to send, and the extras.
Decide = Callable[[Any, Any, Any, Any], tuple[Any, Any, dict[str, Any]]]


def deciding_uniformly(policy: UniformPolicy, count: int) -> Decide:
    extras = {name: np.stack([value] * count) for name, value in policy.extras.items()}

    def decide(*_: Any) -> tuple[Any, Any, dict[str, Any]]:
        actions = policy.draw(count)
        return actions, copied(actions), extras

    return decide


def deciding_by(act: Callable[..., Any], schema: Schema, envs: VectorEnv[Any, Any, Any]) -> Decide:
    count, is_varying = envs.num_envs, schema.varies("action")

    def decide(*seen: Any) -> tuple[Any, Any, dict[str, Any]]:
        actions, extras = act(*seen), {}
        if isinstance(actions, Act):
            actions, extras = actions.action, copied(actions.extras)
        # Checked first, since an environment's complaint would not name the field.
        stored = schema.copy_field("action", actions, (count,))
        if is_varying:
            return stored, as_samples(envs.single_action_space, stored), extras
        sent = map_leaves(lambda kept, x: as_array(x).reshape(kept.shape).copy(), stored, actions)
        return stored, sent, extras

    return decide


def _joined(field: Field, *rows: Any) -> Any:
    return np.fromiter(rows, object, len(rows)) if varies(field) else np.stack(rows)


@dataclass
class VectorSteps:
    envs: VectorEnv[Any, Any, Any]
    mode: AutoresetMode
    infos: BatchedInfos | SeparateEnvs
    decide: Decide
    writer: VectorWriter
    job: Job
    task: Task
    tally: WorkerTally
    schema: Schema

    def run(self, seed: int, quota: int | None) -> None:
        count, tally, reward_shape = (
            self.envs.num_envs,
            self.tally,
            self.schema.fields["reward"].shape,
        )
        self._returns, self._lengths = np.zeros(count), np.zeros(count, np.int64)
        self._columns = {
            name: self._varying_column if self.schema.varies(name) else self.infos.column
            for name in self.job.from_info
        }
        storing, first = np.ones(count, bool), np.ones(count, bool)
        obs, info = self.envs.reset(seed=seed)
        reward: Any = np.zeros((count, *reward_shape))
        self.writer.reset(obs)
        while quota is None or tally.transitions < quota:
            rows = int(np.count_nonzero(storing))
            if quota is not None and rows > quota - tally.transitions:
                rows = quota - tally.transitions
                first_left_out = int(np.flatnonzero(storing)[rows])
                stop_streams(self.writer, first_left_out)
                storing[first_left_out:] = False
            actions, sent, extras = self.decide(obs, info, first, reward)
            obs, reward, terminated, truncated, info = result = self.envs.step(sent)
            ended = np.logical_or(as_array(terminated), as_array(truncated)) & storing
            if self.job.action_from_info:
                actions = self._taken(actions, info, storing, ended)
            if self.job.from_info:
                extras = with_info(extras, self._from_info(info, storing, ended))
            tally.transitions += rows
            try:
                self.writer.step(actions, *result, **extras)
            except BaseException:
                tally.transitions -= rows
                raise
            reward = as_array(reward).astype(float).reshape(count, *reward_shape)
            earned = reward.reshape(count, -1).sum(1) if reward_shape else reward
            self._returns += earned * storing
            self._lengths += storing
            if len(finished := np.flatnonzero(ended)):
                self._finish(finished, terminated, info)
            if self.mode == AutoresetMode.NEXT_STEP:  # the step after an end only resets
                first, storing = ~storing, ~ended
            else:
                first = ended
            reward[first] = 0

    def _taken(self, actions: Any, info: Any, storing: Any, ended: Any) -> Any:
        """The policy's actions, but for those that an environment says it replaced."""
        taken = self.schema.copy_field("action", actions, storing.shape)
        fields = self.schema.fields["action"]
        for i in np.flatnonzero(storing).tolist():
            if (action := self.infos.value(info, "action", fields, i, ended[i])) is not None:
                row = self.schema.copy_field("action", action)
                for (_, array), (_, value) in zip(walk(taken), walk(row), strict=True):
                    array[i] = value
        return taken

    def _from_info(self, info: Any, storing: Any, ended: Any) -> dict[str, Any]:
        if not storing.any():  # every environment was reset, so any valid values will do
            return self._last_columns
        self._last_columns: dict[str, Any] = {
            name: column(info, name, storing, ended) for name, column in self._columns.items()
        }
        return self._last_columns

    def _varying_column(self, info: Any, name: str, storing: Any, ended: Any) -> Any:
        fields, rows = self.schema.fields[name], []
        # An environment that stores nothing borrows another's value, only to fill its place.
        for i in np.where(storing, np.arange(len(storing)), storing.argmax()).tolist():
            if (value := self.infos.value(info, name, fields, i, ended[i])) is None:
                raise SchemaError(f"from_info has {name!r}, but environment {i} gave none")
            rows.append(self.schema.copy_field(name, value))
        return map_leaves(_joined, fields, *rows)

    def _finish(self, envs: Any, terminated: Any, info: Any) -> None:
        returns = self._returns[envs]
        self.tally.total_return += float(returns.sum())
        self.tally.episodes += len(envs)
        if self.job.reports:
            infos = [self.infos.row(info, i) for i in envs.tolist()] if info else [{}] * len(envs)
            numbers = envs + self.task.index * self.envs.num_envs
            self.job.reports.send(
                numbers, returns, self._lengths[envs], as_array(terminated)[envs], infos
            )
        self._returns[envs] = self._lengths[envs] = 0
