"""A model's prioritized draws: `beta`'s place, and writing the errors back."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..._batch import TransitionBatch
from ..._buffer import ReplayBuffer
from ..._util.checks import real
from ._model import calling_model
from ._weighting import Rows, Target

PATIENCE = 10  # updates that have used rewards, none of which has met a loss

Beta = float | Callable[[int], float] | None


class Trial:
    """Whether an algorithm learns from our batches by a loss that we cannot find.

    To draw is no evidence, since a callback may only look, and pretraining may use no rewards.
    So it counts the steps of optimizers that follow a use of rewards, until one batch meets a loss.
    """

    def __init__(self) -> None:
        self._updates, self._has_used_rewards = 0, False
        self._hook = register_optimizer_step_post_hook(self._note_step)

    def note_use(self) -> None:
        self._has_used_rewards = True

    def _note_step(self, *_: Any) -> None:
        if not calling_model("collect_rollouts"):  # where a callback may train a network of its own
            self._updates += self._has_used_rewards
        self._has_used_rewards = False

    def succeed(self) -> None:
        self._hook.remove()
        self._updates = 0

    def check(self) -> None:
        if self._updates >= PATIENCE:
            self._hook.remove()
            raise ValueError(
                f"in {PATIENCE} updates no batch has met a loss that can be weighted, so this "
                "algorithm is not supported with priorities. Compare the critics with a target "
                "made from `rewards` by mse_loss, smooth_l1_loss or a subtraction, or leave out "
                "priority"
            )


class Priorities:
    def __init__(self, beta: Beta, drawn: int = 0) -> None:
        self._beta = beta if beta is None or callable(beta) else real("beta", beta)
        self._drawn = drawn

    @cached_property
    def _trial(self) -> Trial:
        return Trial()

    def state(self) -> tuple[bytes, int]:
        """`beta` may be a lambda, which plain pickling refuses."""
        return cloudpickle.dumps(self._beta), self._drawn

    @classmethod
    def restored(cls, beta: bytes, drawn: int) -> Priorities:
        return cls(cloudpickle.loads(beta), drawn)

    def options(self) -> dict[str, Any]:
        """Of the next draw."""
        self._trial.check()
        beta = self._beta(self._drawn) if callable(self._beta) else self._beta
        return {"method": "stratified", "beta": beta}

    def weighted(self, samples: Any, batch: TransitionBatch, buffer: ReplayBuffer) -> Any:
        """The same samples, whose rewards carry the batch's weights to the loss."""
        self._drawn += 1
        keys = batch.key  # so that the rest of the batch can go

        def report(errors: torch.Tensor) -> None:
            self._trial.succeed()
            buffer.update_priorities(keys, errors)

        weights = torch.as_tensor(batch.weight, device=samples.rewards.device)
        rows = Rows(self._drawn, weights, self._trial.note_use, report)
        return samples._replace(rewards=Target.of(samples.rewards, rows))
