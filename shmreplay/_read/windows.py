"""Plans for windows: runs of consecutive steps."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import SchemaError
from .._spec.convert import convert
from .._spec.field import Field
from .._spec.schema import Schema
from .._spec.spec import Spec
from .._util.checks import as_names, one_of, whole
from .._util.tree import Tree, map_leaves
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

_PADS = {"zero": "PAD_ZERO", "absorbing": "PAD_ABSORBING", None: "PAD_NEVER"}
_ABSORBING_SOURCES = {
    "obs": "absorbed_obs",
    **dict.fromkeys(("action", "next_obs", "terminated", "truncated"), "absorbed_row"),
}


class _Windows(NamedTuple):
    """A call's options, checked and in plain values, as the key of the cache."""

    method: str = "UNIFORM"
    is_uniform_by_default: bool = False  # in a buffer that has priorities
    by: str = "BY_STEP"
    stride: int = 1
    newest: int | None = None
    length: int | None = None  # with `None`, the plan only finds windows, and measures them
    pad: str = "PAD_ZERO"
    burn_in: int = 0
    across: bool = False
    stacks: Stacks = None
    padding: str = "repeat"
    fields: Names | None = None
    start_fields: Names | None = ()


def plan_windows(
    spec: Spec,
    length: int | None,
    *,
    method: str | None = None,
    beta: float | None = None,
    by: str = "step",
    stride: int = 1,
    newest: int | None = None,
    pad: str | None = "zero",
    **options: Any,
) -> Plan:
    unit = one_of("by", by, {"step": "BY_STEP", "episode": "BY_EPISODE"})
    stride, chosen, priority = (
        whole("stride", stride),
        sampling_method(spec, method),
        spec.options.priority,
    )
    if by == "episode" and method == "stratified":
        raise ValueError('method="stratified" needs every step to be a candidate; pass by="step"')
    suits_priority = priority and stride == priority.stride and (stride > 1 or pad is not None)
    if method is None and (by == "episode" or (beta is None and not suits_priority)):
        chosen = "UNIFORM"
    is_unasked = priority is not None and method is None and chosen == "UNIFORM"
    return _plan(
        spec, (chosen, is_unasked, unit, stride, as_newest(newest)), length, pad, **options
    )


def plan_given_windows(spec: Spec, length: int | None, **options: Any) -> Plan:
    return _plan(spec, ("GIVEN", False, "BY_STEP", 1, None), length, **options)


def plan_complete_episodes(spec: Spec, fields: Iterable[str] | None) -> Plan:
    return _cached_plan(spec, _Windows(by="BY_COMPLETE_EPISODE", fields=as_names("fields", fields)))


def _plan(
    spec: Spec,
    starts: tuple[str, bool, str, int, int | None],
    length: int | None,
    /,
    pad: str | None = "zero",
    pad_values: Mapping[str, Any] | None = None,
    burn_in: int = 0,
    across_episodes: bool = False,
    n_frames: int | Mapping[str, int] | None = None,
    padding: str = "repeat",
    fields: Iterable[str] | None = None,
    start_fields: Iterable[str] = (),
) -> Plan:
    windows = _Windows(
        *starts,
        None if length is None else whole("length", length, 1, MAX_STEPS),
        one_of("pad", pad, _PADS),
        whole("burn_in", burn_in, 0, MAX_STEPS),
        bool(across_episodes),
        as_stacks(n_frames),
        str(padding),
        as_names("fields", fields),
        as_names("start_fields", start_fields),
    )
    plan = _cached_plan(spec, windows)
    if pad_values is None:
        return plan
    plan = copy.copy(plan)
    plan.fillers = _fillers(spec.schema, pad_values, windows.fields)
    if plan.fillers and pad is None and not windows.burn_in:
        raise ValueError("pad=None with no burn_in leaves nothing for pad_values to fill")
    return plan


def _check(w: _Windows) -> None:
    if w.length is None and w.pad == "PAD_NEVER":
        raise ValueError("length=None pads windows to the longest, so pad cannot be None")
    if w.across and w.length is None:
        raise ValueError("length=None runs to an episode's end; give across_episodes a length")
    if w.across and w.by != "BY_STEP":
        raise ValueError('across_episodes is for by="step"; leave out by="episode"')


def _needs(spec: Spec, w: _Windows, history: int) -> str:
    if w.by == "BY_COMPLETE_EPISODE":
        return "a complete episode, one that ended with a flag and still has its first step"
    fit = stride = None
    if w.pad == "PAD_NEVER":
        run = "stream" if w.across else "episode"
        fit = (f"{w.length:,} stored steps of one {run}", 'lower length, or pass pad="zero"')
    if w.stride > 1:
        stride = (f"a step number that is a multiple of {w.stride:,}", "lower stride")
    return describe_needs(history, w.newest, fit, stride, priority_need(spec, w.method))


@lru_cache(maxsize=256)
def _cached_plan(spec: Spec, w: _Windows) -> Plan:
    _check(w)
    frames, stacking = frames_by_leaf(spec, w.stacks, w.padding)
    plan = Plan(
        spec,
        _needs(spec, w, stacking["history"]),
        method=w.method,
        by=w.by,
        stride=w.stride,
        newest=w.newest,
        pad=w.pad,
        window=True,
        across=w.across,
        measuring=w.length is None,
        burn_in=w.burn_in,
        span=w.length,
        **stacking,
    )
    plan.fields = w.fields
    plan.joins_steps = bool(w.length != 1 or w.burn_in or stacking["history"])
    if w.by != "BY_STEP":
        plan.why_uniform = 'by="episode" draws uniformly; pass by="step", or leave out beta'
    if w.is_uniform_by_default:
        way = "" if w.by != "BY_STEP" else 'method="stratified" to draw by priority, or '
        plan.warning = (
            "this buffer has priorities, but windows with these options are drawn uniformly; "
            f'pass {way}method="uniform" to say that you mean it'
        )
    if w.pad == "PAD_NEVER":
        plan.least_rows = w.length or 1

    plan.derive("start_key", "weight")
    if w.length is None:
        given = w._replace(method="GIVEN", by="BY_STEP", stride=1, newest=None)
        plan.at_starts = lambda length: _cached_plan(spec, given._replace(length=length))
        plan.at_starts(1)  # so that a mistake in the fields shows before the draw
        return plan.noting("n_steps")
    sources = _ABSORBING_SOURCES if w.pad == "PAD_ABSORBING" else {}
    plan.gather(select_fields(spec, w.fields), "each_row", frames, **sources)
    plan.derive("key", "mask", *["is_first"] * w.across)
    at_start = spec.schema.select("start_fields", w.start_fields or (), spec.schema.fields)
    plan.gather(at_start, "first_row", frames, "start_")
    plan.per_window += tuple(f"start_{name}" for name in at_start)
    return plan.noting("to_next") if w.across else plan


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
