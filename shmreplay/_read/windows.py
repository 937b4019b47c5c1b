"""Plans for windows: runs of consecutive steps."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import SchemaError
from .._spec.convert import convert
from .._spec.field import Field, varies
from .._spec.schema import Schema
from .._spec.spec import Spec
from .._util.tree import Tree, map_leaves
from .plan import Asked, Plan
from .steps import describe_needs, frames_by_leaf, select_fields

_ABSORBING_SOURCES = {
    "obs": "absorbed_obs",
    **dict.fromkeys(("action", "next_obs", "terminated", "truncated"), "absorbed_row"),
}


def _method(spec: Spec, asked: Asked) -> str:
    if asked.call != "sample_windows":
        return {"get_windows": "GIVEN", "take": "QUEUED", "sample_episodes": "UNIFORM"}[asked.call]
    if asked.method:
        return str(asked.method.upper())
    if spec.options.priority and asked.by == "episode":
        raise ValueError(
            'by="episode" cannot draw by priority, and this buffer has priorities; pass by="step", '
            'or method="uniform" to draw uniformly'
        )
    return "STRATIFIED" if spec.options.priority else "UNIFORM"


def _check(asked: Asked) -> None:
    if asked.by == "episode" and asked.method == "stratified":
        raise ValueError('method="stratified" needs every step to be a candidate; pass by="step"')
    if asked.length is None and asked.pad is None:
        raise ValueError("length=None pads windows to the longest, so pad cannot be None")
    if asked.across_episodes and asked.length is None:
        raise ValueError("length=None runs to an episode's end; give across_episodes a length")
    if asked.across_episodes and asked.by != "step":
        raise ValueError('across_episodes is for by="step"; leave out by="episode"')


def _needs(spec: Spec, asked: Asked, method: str, history: int) -> str:
    if asked.call == "sample_episodes":
        recent = f" among the newest {asked.newest:,} rows" if asked.newest else ""
        return (
            f"a complete episode, one that ended with a flag and still has its first step{recent}"
        )
    fit = stride = None
    if asked.pad is None:
        run = "stream" if asked.across_episodes else "episode"
        fit = (f"{asked.length:,} stored steps of one {run}", 'lower length, or pass pad="zero"')
    if asked.stride > 1:
        stride = (f"a step number that is a multiple of {asked.stride:,}", "lower stride")
    return describe_needs(spec, asked, method, history, fit, stride)


def plan_windows(spec: Spec, asked: Asked) -> Plan:
    """Without a length, the plan only finds windows and measures them."""
    _check(asked)
    method, (frames, stacking) = _method(spec, asked), frames_by_leaf(spec, asked)
    plan = Plan(
        spec,
        asked,
        _needs(spec, asked, method, stacking["history"]),
        method=method,
        by="BY_COMPLETE_EPISODE" if asked.call == "sample_episodes" else f"BY_{asked.by.upper()}",
        stride=asked.stride,
        newest=asked.newest,
        pad=f"PAD_{(asked.pad or 'never').upper()}",
        window=True,
        across=asked.across_episodes,
        measuring=asked.length is None,
        burn_in=asked.burn_in,
        span=asked.length,
        **stacking,
    )
    plan.joins_steps = bool(asked.length != 1 or asked.burn_in or stacking["history"])
    if asked.pad is None:
        plan.least_rows = asked.length

    plan.derive("start_key", "weight")
    fields = select_fields(spec, asked.fields)
    at_start = spec.schema.select("start_fields", asked.start_fields or (), spec.schema.fields)
    if plan.only_measures:
        plan.derive("n_steps", prefix="_")
        return plan
    plan.gather(
        fields, "each_row", frames, **(_ABSORBING_SOURCES if asked.pad == "absorbing" else {})
    )
    plan.derive("key", "mask", *["is_first"] * asked.across_episodes)
    plan.gather(at_start, "first_row", frames, "start_")
    plan.per_window += tuple(f"start_{name}" for name in at_start)
    plan.keeps_links = asked.across_episodes
    return plan


def fillers_for(plan: Plan, pad_values: Mapping[str, Any]) -> dict[str, Tree]:
    schema, asked = plan.spec.schema, plan.asked
    if not isinstance(pad_values, Mapping):
        raise TypeError(f"pad_values must map extras to values, not be {pad_values!r}")
    choices = [name for name in schema.extras if asked.fields is None or name in asked.fields]
    if unknown := [name for name in pad_values if name not in choices]:
        raise SchemaError(f"pad_values is for the gathered extras {choices}, not {unknown[0]!r}")
    if pad_values and (asked.pad is None or plan.takes) and not asked.burn_in:
        whole = "an unroll" if plan.takes else "pad=None"
        raise ValueError(f"{whole} with no burn_in leaves nothing for pad_values to fill")
    return {name: _filler(schema, name, value) for name, value in pad_values.items()}


def _filler(schema: Schema, name: str, value: Any) -> Tree:
    """One number pads a whole extra. It may lie outside a discrete space, as -1 often does."""
    is_number = not isinstance(value, (Mapping, tuple, list)) and np.ndim(value) == 0
    leaves = itertools.repeat(value) if is_number else iter(schema.flatten_field(name, value))

    def check(field: Field) -> NDArray[Any]:
        if varies(field):
            raise SchemaError(
                f"{name!r} varies in length, and has none in padding; leave it out of pad_values"
            )
        leaf = next(leaves)
        return convert(name, Field(field.shape if np.ndim(leaf) else (), field.dtype), leaf)

    return map_leaves(check, schema.fields[name])
