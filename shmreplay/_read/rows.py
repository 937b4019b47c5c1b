"""Plans for rows: single steps, n-step returns and frame stacks."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from .._spec.spec import Spec
from .._util.checks import one_of, real, whole
from .plan import MAX_STEPS, Names, Plan, as_names, chosen, sampling_method, stored_fields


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
    n_frames: int | None = None,
    padding: str = "repeat",
    fields: Iterable[str] | None = None,
    next_fields: Iterable[str] = (),
) -> Plan:
    # The cache must see plain values: a tensor is the same key after it has been changed in place.
    return _plan_rows(
        spec,
        method,
        whole("n_step", n_step, 1, MAX_STEPS),
        None if gamma is None else real("gamma", gamma, 0, 1),
        None if n_frames is None else whole("n_frames", n_frames, 1, MAX_STEPS),
        str(padding),
        None if fields is None else as_names("fields", fields),
        next_fields if type(next_fields) is tuple else as_names("next_fields", next_fields),
    )


@lru_cache(maxsize=256)
def _plan_rows(
    spec: Spec,
    method: str,
    n_step: int,
    gamma: float | None,
    n_frames: int | None,
    padding: str,
    fields: Names | None,
    next_fields: Names | None,
) -> Plan:
    if n_step > 1 and gamma is None:
        raise ValueError("n_step > 1 needs gamma, to discount the rewards that it sums")
    pad = one_of("padding", padding, {"repeat": "PAD_REPEAT", "zero": "PAD_ZERO"})
    if n_frames is None and padding != "repeat":
        raise ValueError("padding is for frame stacks; pass n_frames with it")
    following = chosen("next_fields", next_fields or (), ("action", *spec.schema.extras))
    behind = (n_frames or 1) - 1
    plan = Plan(
        spec,
        f"rows whose {behind:,} earlier frames are still stored; lower n_frames"
        if behind
        else "a row in each member's resample; lower ensemble_size",
        method=method,
        padding=pad,
        stacked=n_frames is not None,
        following=bool(following),
        behind=behind,
        span=min(n_step, spec.capacity),
        gamma=1.0 if gamma is None else gamma,
    )
    plan.fields, plan.joins_steps = fields, n_step > 1 or behind > 0 or bool(following)

    tracks = (
        dict.fromkeys(("next_obs", "terminated", "truncated"), "last_row") if n_step > 1 else {}
    )
    if n_frames is not None:
        tracks.update(obs="obs_stack", next_obs="next_obs_stack")
    plan.derive("key", "weight")
    for name in stored_fields(spec, fields):
        if name == "reward" and n_step > 1:
            plan.derive(name, source="summed_reward")
        else:
            plan.gather(name, tracks.get(name, "each_row"))
    if gamma is not None:
        plan.derive("discount", "n_steps")
    for name in following:
        plan.gather(name, "following_row", prefix="next_")
    if following:
        plan.derive("has_next")
    plan.builds_values = n_frames is not None or gamma is not None or bool(following)
    return plan.noting("to_next") if method in ("GIVEN", "NEWEST") else plan


@lru_cache(maxsize=64)
def plan_in_place(gathered: Plan) -> Plan:
    """The plan for `copy=False` that draws as `gathered` does."""
    if gathered.spec.options.frames:
        raise ValueError("copy=False cannot be used with SharedFrames, whose rows must be rebuilt")
    if gathered.builds_values:
        raise ValueError(
            "copy=False cannot be used with n_step, gamma, n_frames or next_fields, "
            "which build new values"
        )
    plan = Plan(gathered.spec, gathered.needs, **gathered.query)
    plan.derive("key", "weight")
    return plan.noting("slot", "edits")
