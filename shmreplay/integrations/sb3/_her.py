"""Hindsight experience replay for Stable-Baselines3."""

from __future__ import annotations

from typing import Any

import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.her import GoalSelectionStrategy, HerReplayBuffer
from stable_baselines3.her.goal_selection_strategy import KEY_TO_GOAL_STRATEGY

from ..._batch import TransitionBatch
from ..._read.goals import relabel
from ..._read.options import Future
from ..._util.checks import whole
from ._buffer import SharedReplayBuffer
from ._model import calling_model

_FUTURES: dict[GoalSelectionStrategy, Future] = {
    GoalSelectionStrategy.FUTURE: "uniform",
    GoalSelectionStrategy.FINAL: "final",
    GoalSelectionStrategy.EPISODE: "episode",
}


# A model gives its environment only to a `HerReplayBuffer`, whose `set_env` is all that is used.
class SharedHerReplayBuffer(SharedReplayBuffer, HerReplayBuffer):
    """Pass as `replay_buffer_class` in place of `HerReplayBuffer`.

    `replay_buffer_kwargs` may have its `n_sampled_goal` and `goal_selection_strategy`, and the
    options of `SharedReplayBuffer`. Unlike `HerReplayBuffer`, it also draws from episodes that are
    unfinished or partly overwritten, with goals from the steps that are stored.

    Raises `ValueError` for `copy_info_dict`, for `n_steps` above 1, and for observations that
    lack an `achieved_goal` and a `desired_goal` of one shape.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        env: VecEnv,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_sampled_goal: int = 4,
        goal_selection_strategy: GoalSelectionStrategy | str = "future",
        copy_info_dict: bool = False,
        *,
        n_steps: int = 1,
        **options: Any,
    ) -> None:
        if copy_info_dict:
            raise ValueError(
                "copy_info_dict cannot be used here, as infos are not stored; put what "
                "compute_reward needs in achieved_goal, or use HerReplayBuffer"
            )
        _check_one_step(n_steps, getattr(calling_model("_setup_model"), "n_steps", 1))
        _check_goals(observation_space)
        self.env, self.copy_info_dict = env, False
        self.goal_selection_strategy = _as_strategy(goal_selection_strategy)
        self.n_sampled_goal = n_sampled_goal
        self.her_ratio = 1 - 1 / (whole("n_sampled_goal", n_sampled_goal, 0) + 1)
        super().__init__(
            buffer_size,
            observation_space,
            action_space,
            device,
            n_envs,
            optimize_memory_usage,
            handle_timeout_termination,
            **options,
        )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"env": None}  # until load_replay_buffer calls set_env

    def _take_returns_of(self, model: OffPolicyAlgorithm) -> None:
        super()._take_returns_of(model)
        _check_one_step(self.n_steps)

    def truncate_last_trajectory(self) -> None:
        """Cut the episodes in progress, so that no later step is their goal."""
        self._start_writing(self.n_envs)

    def _draw(self, batch_size: int, env: VecNormalize | None, **how: Any) -> TransitionBatch:
        """The last `int(batch_size * her_ratio)` rows have new goals."""
        batch: TransitionBatch = self.buffer.sample(
            batch_size,
            future=_FUTURES[self.goal_selection_strategy],
            future_fields=("next_obs.achieved_goal",),
            **how,
        )
        batch = relabel(batch, self._compute_reward, self.her_ratio)
        batch.reward = self._normalize_reward(batch.reward, env)
        return batch

    def _compute_reward(self, achieved: NDArray[Any], desired: NDArray[Any], infos: Any) -> Any:
        if self.env is None:
            raise RuntimeError("an unpickled buffer needs set_env(env) to compute rewards")
        # Stable-Baselines3 gives a Discrete goal an axis of 1.
        goals = (goal.reshape(-1, *self.obs_shape["achieved_goal"]) for goal in (achieved, desired))
        return self.env.env_method("compute_reward", *goals, list(infos), indices=[0])[0]


def _as_strategy(given: GoalSelectionStrategy | str) -> GoalSelectionStrategy:
    strategy = KEY_TO_GOAL_STRATEGY.get(given.lower()) if isinstance(given, str) else given
    if not isinstance(strategy, GoalSelectionStrategy):
        raise ValueError(
            f"goal_selection_strategy must be one of {list(KEY_TO_GOAL_STRATEGY)}, or a "
            f"GoalSelectionStrategy, not {given!r}"
        )
    return strategy


def _check_one_step(*n_steps: int) -> None:
    if any(count != 1 for count in n_steps):
        raise ValueError(
            "a new goal gives a new reward to one step only; leave out n_steps, or use "
            "SharedReplayBuffer, which keeps the goals"
        )


def _check_goals(space: spaces.Space[Any]) -> None:
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    achieved, desired = parts.get("achieved_goal"), parts.get("desired_goal")
    if achieved is None or desired is None or achieved.shape != desired.shape:
        raise ValueError(
            "hindsight needs Dict observations with an achieved_goal and a desired_goal of one "
            f"shape, not {space}; without goals, use SharedReplayBuffer"
        )
