"""What a buffer must know of its model."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from ..._envs.fit import RESCALING, SCALED_ACTIONS
from ..._spec.metadata import as_metadata

LARGEST_SCALED = 1.01  # with room for rounding


def calling_model(method: str) -> OffPolicyAlgorithm | None:
    """A model tells a custom buffer nothing of its own settings, so find the one in this method."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == method:
            model = frame.f_locals.get("self")
            return model if isinstance(model, OffPolicyAlgorithm) else None
        frame = frame.f_back
    return None


def with_scale(metadata: Any, model: OffPolicyAlgorithm | None) -> dict[str, Any]:
    """So that every handle knows that a model scales actions, as CleanRL's scripts do not."""
    is_scaled = model is not None and isinstance(model.action_space, spaces.Box)
    return ({SCALED_ACTIONS: True} if is_scaled else {}) | as_metadata(metadata)


def check_scale(actions: NDArray[Any], metadata: Mapping[str, Any]) -> None:
    """For rows that came by `add` or `extend`, from no environment that could be checked."""
    largest = np.abs(actions).max(initial=0)
    if largest > LARGEST_SCALED and metadata.get(SCALED_ACTIONS, True) and calling_model("train"):
        raise ValueError(
            f"the model reads actions as scaled to [-1, 1], but a row has one of size {largest:g}; "
            f"store model.policy.scale_action(action), or act in {RESCALING}"
        )
