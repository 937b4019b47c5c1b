"""Importance weights and TD errors, for `train()` methods that take none and report none.

This is a trick. A batch's `rewards` is a subclass of `Tensor`, so that PyTorch shows us every
operation on it. We make each result one too, and so the TD target is one. Where that meets a value
that needs gradients, in a loss function or a subtraction, that value is a critic's, and there the
rows are weighted and their errors are noted. What comes out is a plain tensor. So is a statistic
of the rewards, such as their mean, which belongs to no row and may outlive its batch.

Nothing else changes: the actor's and the temperature's losses never touch the rewards.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_LOSSES = {
    functional.mse_loss,
    functional.smooth_l1_loss,
    functional.huber_loss,
    functional.l1_loss,
}
_SUBTRACTIONS = {Tensor.sub, Tensor.__sub__, Tensor.__rsub__, torch.sub, torch.subtract}


class Rows:
    """One batch. `report` is given the errors so far, each time that a critic meets its target."""

    def __init__(
        self,
        number: int,
        weights: Tensor,
        note_use: Callable[[], None],
        report: Callable[[Tensor], None],
    ) -> None:
        self.number, self._weights = number, weights
        self.note_use, self._report = note_use, report
        self._errors: Tensor | None = None

    @property
    def has_met_loss(self) -> bool:
        return self._errors is not None

    def fit_in(self, value: Any) -> bool:
        """Whether this may have something for each row."""
        return isinstance(value, Tensor) and value.ndim > 0 and value.numel() >= len(self._weights)

    def suit(self, one: Any, other: Any) -> bool:
        """Whether these are a row's values and their targets, in either order."""
        return (
            isinstance(one, Tensor)
            and isinstance(other, Tensor)
            and (one.requires_grad or other.requires_grad)
            and one.ndim == other.ndim
            and one.shape[:1] == other.shape[:1] == self._weights.shape
            and torch.is_grad_enabled()
        )

    def weigh(self, values: Tensor) -> Tensor:
        """In their own dtype, which under `autocast` is narrower than the weights'."""
        return (values * self._weights.view(-1, *[1] * (values.ndim - 1))).to(values.dtype)

    def weigh_gradient(self, values: Tensor) -> Tensor:
        """The same as weighting a loss that sums over rows. A view, as it may have other uses."""
        if values.requires_grad:
            (values := values.view_as(values)).register_hook(self.weigh)  # type: ignore[no-untyped-call]
        return values

    def note_errors(self, one: Tensor, other: Tensor) -> None:
        one, other = one.detach().float(), other.detach().float()
        # Quantiles are compared in pairs, on the last two axes.
        if one.ndim > 2 and one.shape != other.shape:
            one, other = one.mean((-2, -1)), other.mean((-2, -1))
        errors = (one - other).abs_().reshape(len(one), -1).amax(1)
        self._errors = errors if self._errors is None else torch.maximum(self._errors, errors)
        self._report(self._errors)


class Target(Tensor):
    """The rewards, or what has been computed from them."""

    plain: Tensor
    rows: Rows

    @classmethod
    def of(cls, plain: Any, rows: Rows) -> Any:
        if type(plain) in (tuple, list):
            return type(plain)(cls.of(each, rows) for each in plain)
        if not rows.fit_in(plain):
            return plain
        target = plain.as_subclass(cls)
        target.plain, target.rows = plain, rows
        return target

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        batches: set[Rows] = set()
        args = _plain(args, batches)
        options = {name: _plain(value, batches) for name, value in (kwargs or {}).items()}
        for batch in batches:
            batch.note_use()
        if (rows := _in_use(batches)) is None:
            return function(*args, **options)
        if function in _LOSSES and rows.suit(*args[:2]):
            rows.note_errors(*args[:2])
            losses = rows.weigh(function(*args, **options | {"reduction": "none"}))
            reduction = options.get("reduction", "mean")
            return losses if reduction == "none" else getattr(losses, reduction)()
        if function in _SUBTRACTIONS and len(args) == 2 and rows.suit(*args):
            rows.note_errors(*args)
            return function(*map(rows.weigh_gradient, args), **options)
        return cls.of(function(*args, **options), rows)


def _in_use(batches: set[Rows]) -> Rows | None:
    """One that has met its loss gives way, since it lives on only in what was kept of it."""
    if not (waiting := [rows for rows in batches if not rows.has_met_loss]):
        return max(batches, key=lambda rows: rows.number, default=None)
    return waiting[0] if len(waiting) == 1 else None  # rows of several have no one weight


def _plain(value: Any, batches: set[Rows]) -> Any:
    if isinstance(value, Target):
        batches.add(value.rows)
        return value.plain
    if type(value) in (tuple, list):
        return type(value)([_plain(each, batches) for each in value])
    return value
