"""Plans for rows: single steps, n-step returns and frame stacks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from .._spec.spec import Spec
from .._util.checks import as_names, one_of, real, whole
from .plan import (
    MAX_STEPS,
    Names,
    Plan,
    Stacks,
    as_newest,
    as_stacks,
    describe_needs,
    frames_by_leaf,
    priority_need,
    sampling_method,
    select_fields,
)

_FUTURES = {name: f"FUTURE_{name.upper()}" for name in ("uniform", "final", "episode", "geometric")}
_N_STEP_SOURCES = {
    "reward": "summed_reward",
    **dict.fromkeys(("next_obs", "terminated", "truncated"), "last_row"),
}


def row_method(spec: Spec, method: str | None = None, replace: bool = True) -> str:
    name = sampling_method(spec, method)
    if not replace and name != "UNIFORM":
        raise ValueError('replace=False is for uniform draws; pass method="uniform" with it')
    return name if replace else "DISTINCT"


def plan_sample(
    spec: Spec, method: str | None = None, replace: bool = True, **options: Any
) -> Plan:
    return plan_rows(spec, row_method(spec, method, replace), **options)


def plan_bootstrap(spec: Spec, **options: Any) -> Plan:
    return plan_rows(spec, "BOOTSTRAP", **options)


def plan_rows(
    spec: Spec,
    method: str,
    /,
    n_step: int = 1,
    gamma: float | None = None,
    n_frames: int | Mapping[str, int] | None = None,
    padding: str = "repeat",
    fields: Iterable[str] | None = None,
    next_fields: Iterable[str] = (),
    future: str | None = None,
    future_fields: Iterable[str] | None = None,
    newest: int | None = None,
) -> Plan:
    # The cache must see plain values: a tensor is the same key after it has been changed in place.
    return _plan_rows(
        spec,
        method,
        whole("n_step", n_step, 1, MAX_STEPS),
        None if gamma is None else real("gamma", gamma, 0, 1),
        None if n_frames is None else as_stacks(n_frames),
        str(padding),
        None if fields is None else as_names("fields", fields),
        next_fields if type(next_fields) is tuple else as_names("next_fields", next_fields),
        None if future is None else one_of("future", future, _FUTURES),
        None if future_fields is None else as_names("future_fields", future_fields),
        None if newest is None else as_newest(newest),
    )


@lru_cache(maxsize=256)
def _plan_rows(
    spec: Spec,
    method: str,
    n_step: int,
    gamma: float | None,
    stacks: Stacks,
    padding: str,
    fields: Names | None,
    next_fields: Names | None,
    future: str | None,
    future_fields: Names | None,
    newest: int | None,
) -> Plan:
    if n_step > 1 and gamma is None:
        raise ValueError("n_step > 1 needs gamma, to discount the rewards that it sums")
    if future == "FUTURE_GEOMETRIC" and gamma is None:
        raise ValueError('future="geometric" needs gamma, the chance of going each step further')
    if future is None and future_fields is not None:
        raise ValueError('future_fields are those of a future step; pass future="uniform" too')
    schema = spec.schema
    frames, stacking = frames_by_leaf(spec, stacks, padding)
    following = schema.select("next_fields", next_fields or (), ("action", *schema.extras))
    resample = ("a place in each member's resample", "lower ensemble_size")
    distinct = ("no other row of the batch the same", "lower batch_size")
    plan = Plan(
        spec,
        describe_needs(
            stacking["history"],
            newest,
            {"BOOTSTRAP": resample, "DISTINCT": distinct}.get(method),
            priority_need(spec, method),
        ),
        method=method,
        newest=newest,
        span=min(n_step, spec.capacity),
        following=bool(following),
        future=future,
        gamma=gamma,
        **stacking,
    )
    plan.fields = fields
    plan.joins_steps = bool(n_step > 1 or stacking["history"] or following or future)
    plan.builds_values = bool(frames or gamma is not None or following or future)

    plan.derive("key", "weight")
    plan.gather(
        select_fields(spec, fields), "each_row", frames, **(_N_STEP_SOURCES if n_step > 1 else {})
    )
    if gamma is not None:
        plan.derive("discount", "n_steps")
    if following:
        plan.gather(following, "following_row", {}, "next_")
        plan.derive("has_next")
    if future:
        names = ("next_obs",) if future_fields is None else future_fields
        plan.gather(
            schema.select("future_fields", names, schema.fields), "each_row", frames, "future_"
        )
        plan.derive("key", prefix="future_")
        plan.derive("future_steps")
    return plan.noting("to_next") if method == "GIVEN" else plan


@lru_cache(maxsize=64)
def plan_in_place(gathered: Plan) -> Plan:
    """The plan for `copy=False` that draws as `gathered` does."""
    if gathered.spec.options.frames:
        raise ValueError("copy=False cannot be used with SharedFrames, whose rows must be rebuilt")
    if gathered.builds_values:
        raise ValueError(
            "copy=False cannot be used with n_step, gamma, n_frames, next_fields or future, "
            "which build new values"
        )
    plan = Plan(gathered.spec, gathered.needs, **gathered.query)
    plan.derive("key", "weight")
    return plan.noting("slot", "edits")
