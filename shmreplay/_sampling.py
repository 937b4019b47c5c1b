"""The methods of `ReplayBuffer` that read transitions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from typing import Any, Literal, overload

from numpy.typing import ArrayLike

from . import _core
from ._batch import TransitionBatch
from ._checks import as_keys, check_reachable, real, whole
from ._plans import Names, Plan, as_names, plan_in_place, plan_transitions, sampling_method
from ._store import Store
from ._views import BatchView

Method = Literal["uniform", "stratified"]
Padding = Literal["repeat", "zero"]


class Sampling:
    _store: Store
    _has_joined_steps = False

    @overload
    def sample(
        self, batch_size: int, *, copy: Literal[True] = True, **options: Any
    ) -> TransitionBatch: ...
    @overload
    def sample(self, batch_size: int, *, copy: Literal[False], **options: Any) -> BatchView: ...
    def sample(  # type: ignore[misc]
        self,
        batch_size: int,
        *,
        method: Method | None = None,
        beta: float | None = None,
        replace: bool = True,
        n_step: int = 1,
        gamma: float | None = None,
        n_frames: int | None = None,
        padding: Padding = "repeat",
        fields: Iterable[str] | None = None,
        next_fields: Iterable[str] = (),
        min_size: int = 1,
        timeout: float | None = None,
        out: TransitionBatch | None = None,
        copy: bool = True,
    ) -> TransitionBatch | BatchView:
        """Draw a batch whose fields, `key` and `weight` are `(B, ...)`, in random order.

        Args:
            method: "uniform", or "stratified": one draw from each of B equally likely strata, by
                priority or else by age. The default is stratified if there are priorities.
            beta: The exponent of the importance weights, for a draw by priority.
            replace: False gives distinct rows. For uniform draws only.
            n_step, gamma: A row spans `n_steps` steps: `n_step`, or fewer at its episode's end.
                `reward` is their discounted sum, `next_obs` and the flags are the last one's, and
                `discount` is `gamma ** n_steps`, or 0 if that step terminated.
            n_frames, padding: Make `obs` and `next_obs` `(B, n_frames, ...)`, oldest first.
                Before an episode's start, its first frame repeats, or there are zeros.
            fields: Gather only these. The others are `None`.
            next_fields: For "action" or an extra, add `next_<name>`: its value at the step taken
                from `next_obs`, or zero where `has_next` is false.
            min_size, timeout: Wait up to `timeout` seconds for `min_size` rows, and for the rate
                limit. `None` does not wait for rows, and waits without end for the limit.
            out: An earlier batch from the same options, to fill and return.
            copy: False copies no rows, and gives a `BatchView`.

        Raises:
            NotEnoughData, RateLimited: The wait ended first.
            ValueError: The options cannot be combined.
        """
        spec = self._store.spec
        shape = (whole("batch_size", batch_size),)
        fields, next_fields = _names(fields, next_fields)
        chosen = sampling_method(spec, method, replace)
        plan = plan_transitions(spec, chosen, n_step, gamma, n_frames, padding, fields, next_fields)
        if not replace:
            min_size = max(whole("min_size", min_size, 0, _core.MAX_KEY), *shape)
        if copy:
            return self._read(plan, shape, beta, min_size, timeout, out)
        return BatchView(
            self, self._read(_in_place(plan, out), shape, beta, min_size, timeout), fields
        )

    @overload
    def sample_bootstrap(
        self, batch_size: int, ensemble_size: int, *, copy: Literal[True] = True, **options: Any
    ) -> TransitionBatch: ...
    @overload
    def sample_bootstrap(
        self, batch_size: int, ensemble_size: int, *, copy: Literal[False], **options: Any
    ) -> BatchView: ...
    def sample_bootstrap(  # type: ignore[misc]
        self,
        batch_size: int,
        ensemble_size: int,
        *,
        n_step: int = 1,
        gamma: float | None = None,
        n_frames: int | None = None,
        padding: Padding = "repeat",
        fields: Iterable[str] | None = None,
        next_fields: Iterable[str] = (),
        min_size: int = 1,
        timeout: float | None = None,
        out: TransitionBatch | None = None,
        copy: bool = True,
    ) -> TransitionBatch | BatchView:
        """Draw a batch for each member of an ensemble, as `(ensemble_size, batch_size, ...)`.

        Each member holds each row a fixed Poisson(1) number of times (at most 8), the same in
        every call and process, and draws from that resample. Priorities are ignored. Options and
        errors are those of `sample`; a member whose resample is empty is `NotEnoughData`.
        """
        shape = (whole("ensemble_size", ensemble_size), whole("batch_size", batch_size))
        fields, next_fields = _names(fields, next_fields)
        plan = plan_transitions(
            self._store.spec,
            _core.BOOTSTRAP,
            n_step,
            gamma,
            n_frames,
            padding,
            fields,
            next_fields,
        )
        if copy:
            return self._read(plan, shape, None, min_size, timeout, out)
        return BatchView(
            self, self._read(_in_place(plan, out), shape, None, min_size, timeout), fields
        )

    def get(
        self,
        keys: ArrayLike,
        *,
        n_step: int = 1,
        gamma: float | None = None,
        n_frames: int | None = None,
        padding: Padding = "repeat",
        fields: Iterable[str] | None = None,
        next_fields: Iterable[str] = (),
        out: TransitionBatch | None = None,
    ) -> TransitionBatch:
        """Copy these rows, as `(*keys.shape, ...)`. The options are those of `sample`.

        Raises `StaleKeyError` if a row, or an earlier frame that it needs, is gone.
        """
        names = _names(fields, next_fields)
        plan = plan_transitions(
            self._store.spec, _core.GIVEN, n_step, gamma, n_frames, padding, *names
        )
        return self._read(plan, as_keys(keys, self._store.largest_key), out=out)

    def _read(
        self,
        plan: Plan,
        shape_or_keys: Any,
        beta: float | None = None,
        min_size: int = 1,
        timeout: float | None = None,
        out: TransitionBatch | None = None,
    ) -> TransitionBatch:
        if beta is None:
            beta = plan.beta or 0.0
        elif plan.beta is None:
            raise ValueError(f"beta weights a draw by priority, but {_why_uniform(plan)}")
        else:
            beta = real("beta", beta)
        min_size = whole("min_size", min_size, 0, _core.MAX_KEY) or 1
        if timeout == math.inf:
            check_reachable(min_size, plan.spec.capacity)
        if plan.joins_steps and not self._has_joined_steps:
            self._warn_if_unrelated()
        given = None if out is None else plan.disassemble(out)
        arrays = self._store.core.read(
            plan.query, plan.outputs, plan.needs, shape_or_keys, beta, min_size, timeout, given
        )
        batch = plan.assemble(arrays) if out is None else out
        plan.note_links(batch, arrays)
        return batch

    def _warn_if_unrelated(self) -> None:
        status = self._store.status()
        self._has_joined_steps = status.size > 0
        if 2 * status.unrelated > status.size:
            warnings.warn(
                "most rows came from extend() and are unrelated, so n-step returns, frame stacks "
                "and windows hold one step each; use extend(consecutive=True) for one "
                "environment's steps, or vector_writer for several environments",
                stacklevel=4,
            )


def _why_uniform(plan: Plan) -> str:
    if plan.spec.options.priority is None:
        return "this buffer has no priorities; create it with Rank() or Proportional()"
    if plan.query.by != _core.BY_STEP:
        return 'by="episode" draws uniformly; pass by="step", or leave out beta'
    if plan.query.padding == _core.PAD_NEVER:
        return 'pad=None draws uniformly; pass pad="zero", or leave out beta'
    if plan.query.stride > 1:
        return "a stride draws uniformly; leave out stride, or beta"
    return 'method="uniform" is not one; leave out method, or beta'


def _names(fields: Iterable[str] | None, next_fields: Iterable[str]) -> tuple[Names | None, Names]:
    if fields is None and type(next_fields) is tuple:
        return None, next_fields
    return as_names("fields", fields), as_names("next_fields", next_fields) or ()


def _in_place(plan: Plan, out: TransitionBatch | None) -> Plan:
    if out is not None:
        raise ValueError("copy=False copies nothing into out; use batch_view.gather(out)")
    return plan_in_place(plan)
