"""Plans for windows: runs of consecutive steps."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import SchemaError
from .._spec.convert import convert
from .._spec.field import Field
from .._spec.schema import Schema
from .._spec.spec import Spec
from .._util.checks import one_of, whole
from .._util.tree import Tree, map_leaves
from .plan import MAX_STEPS, Names, Plan, as_names, sampling_method, stored_fields

_PADDINGS = {"zero": "PAD_ZERO", "absorbing": "PAD_ABSORBING", None: "PAD_NEVER"}


def plan_windows(
    spec: Spec,
    length: int | None,
    pad: str | None = "zero",
    pad_values: Mapping[str, Any] | None = None,
    by: str = "step",
    stride: int = 1,
    burn_in: int = 0,
    method: str | None = None,
    fields: Iterable[str] | None = None,
) -> Plan:
    """With no `length`, the plan only finds the windows. `plan_at` then copies them."""
    unit = one_of("by", by, {"step": "BY_STEP", "episode": "BY_EPISODE"})
    padding = one_of("pad", pad, _PADDINGS)
    burn_in, stride = whole("burn_in", burn_in, 0, MAX_STEPS), whole("stride", stride)
    if length is not None:
        length = whole("length", length, 1, MAX_STEPS)
    elif pad is None:
        raise ValueError("length=None pads windows to the longest, so pad cannot be None")
    chosen = sampling_method(spec, method)
    if pad is None or by != "step" or stride > 1:
        if method == "stratified":
            raise ValueError(
                'method="stratified" needs every step to be able to start a window: use padding, '
                'by="step" and stride=1, or draw uniformly'
            )
        chosen = "UNIFORM"
    fields = as_names("fields", fields)
    plan = _plan_windows(spec, chosen, unit, padding, burn_in, length, stride, fields)
    if pad_values is None:
        return plan
    plan = copy.copy(plan)
    plan.fillers = _fillers(spec.schema, pad_values, fields)
    if plan.fillers and pad is None and not burn_in:
        raise ValueError("pad=None with no burn_in leaves nothing for pad_values to fill")
    return plan


def plan_complete_episodes(spec: Spec, fields: Iterable[str] | None) -> Plan:
    names = as_names("fields", fields)
    return _plan_windows(spec, "UNIFORM", "BY_COMPLETE_EPISODE", "PAD_ZERO", 0, None, 1, names)


def plan_at(found: Plan, length: int) -> Plan:
    """The plan that copies windows like those of `found`, from given starts."""
    padding, burn_in = found.query["padding"], found.query["behind"]
    return _plan_windows(found.spec, "GIVEN", "BY_STEP", padding, burn_in, length, 1, found.fields)


@lru_cache(maxsize=256)
def _plan_windows(
    spec: Spec,
    method: str,
    by: str,
    padding: str,
    burn_in: int,
    length: int | None,
    stride: int,
    fields: Names | None,
) -> Plan:
    needs = f"a step whose number is a multiple of {stride:,}; lower stride"
    if by == "BY_COMPLETE_EPISODE":
        needs = "a complete episode, one that ended with a flag and still has its first step"
    elif padding == "PAD_NEVER":
        needs = f'{length:,} stored steps of one episode; lower length, or pass pad="zero"'
    plan = Plan(
        spec,
        needs,
        method=method,
        by=by,
        padding=padding,
        window=True,
        measuring=length is None,
        behind=burn_in,
        span=length or 1,
        stride=stride,
    )
    plan.fields, plan.joins_steps = fields, length != 1 or burn_in > 0
    if by != "BY_STEP":
        plan.why_uniform = 'by="episode" draws uniformly; pass by="step", or leave out beta'
    elif padding == "PAD_NEVER":
        plan.why_uniform = 'pad=None draws uniformly; pass pad="zero", or leave out beta'
    elif stride > 1:
        plan.why_uniform = "a stride draws uniformly; leave out stride, or beta"
    if padding == "PAD_NEVER":
        plan.least_rows = length or 1

    names = stored_fields(spec, fields)
    plan.derive("start_key", "weight")
    if length is None:
        return plan.noting("n_steps")
    tracks: dict[str, str] = {}
    if padding == "PAD_ABSORBING":
        tracks = dict.fromkeys(("action", "next_obs", "terminated", "truncated"), "absorbed_row")
        tracks["obs"] = "absorbed_obs"
    for name in names:
        plan.gather(name, tracks.get(name, "each_row"))
    plan.derive("key", "mask")
    return plan


def _fillers(
    schema: Schema, pad_values: Mapping[str, Any], fields: Names | None
) -> dict[str, Tree]:
    if not isinstance(pad_values, Mapping):
        raise TypeError(f"pad_values must map extras to values, not be {pad_values!r}")
    choices = [name for name in schema.extras if fields is None or name in fields]
    if unknown := [name for name in pad_values if name not in choices]:
        raise SchemaError(f"pad_values is for the gathered extras {choices}, not {unknown[0]!r}")
    return {name: _filler(schema, name, value) for name, value in pad_values.items()}


def _filler(schema: Schema, name: str, value: Any) -> Tree:
    """One number pads a whole extra. It may lie outside a discrete space, as -1 often does."""
    is_number = not isinstance(value, (Mapping, tuple, list)) and np.ndim(value) == 0
    leaves = itertools.repeat(value) if is_number else iter(schema.flatten_field(name, value))

    def check(field: Field) -> NDArray[Any]:
        leaf = next(leaves)
        return convert(name, Field(field.shape if np.ndim(leaf) else (), field.dtype), leaf)

    return map_leaves(check, schema.fields[name])
