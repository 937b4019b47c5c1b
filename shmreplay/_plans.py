"""A read's options, as the core understands them. Plans are cached, so they can be fussy."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import _core as core
from ._batch import TransitionBatch, batch_of
from ._checks import one_of, real, whole
from ._errors import SchemaError
from ._returns import Links
from ._spec import Spec
from ._tree import Tree, map_leaves, walk

MAX_STEPS = 2**24  # in one n-step return, frame stack or window

Names = tuple[str, ...]


class Query(NamedTuple):
    """Mirrors Query in core/read.h."""

    method: int
    by: int = core.BY_STEP
    padding: int = core.PAD_ZERO
    window: bool = False
    stacked: bool = False
    following: bool = False
    behind: int = 0
    span: int = 1
    stride: int = 1
    gamma: float = 1.0


class Plan:
    """A query, and the arrays that it fills."""

    def __init__(self, spec: Spec, query: Query, **derived: int) -> None:
        self.spec, self.query = spec, query
        self.outputs: tuple[tuple[int, int, str], ...] = ()  # source, leaf, name
        self._blank = dict.fromkeys(spec.schema.fields)
        self._places: dict[str, Tree] = {}  # where each field's arrays are among the outputs
        self._nested = False
        self.joins_steps = query.span != 1 or query.behind > 0 or query.following
        priority = spec.options.priority
        self.beta = priority.beta if priority and query.method == core.STRATIFIED else None
        self.needs = _needs(query)
        for name, source in derived.items():
            self.add_derived(name, source)

    def _add(self, source: int, leaf: int, name: str) -> int:
        self.outputs += ((source, leaf, name),)
        return len(self.outputs) - 1

    def add_derived(self, name: str, source: int) -> None:
        self._places[name] = self._add(source, 0, name)

    def add_stored(self, field: str, track: int, prefix: str = "") -> None:
        name, positions = prefix + field, self.spec.schema.positions[field]
        self._places[name] = map_leaves(lambda leaf: self._add(track, leaf, name), positions)
        self._nested |= not isinstance(positions, int)

    def assemble(self, arrays: Sequence[NDArray[Any]]) -> TransitionBatch:
        fields = self._blank.copy()
        if self._nested:
            fields.update(map_leaves(arrays.__getitem__, self._places))
        else:
            fields.update(zip(self._places, arrays))  # noqa: B905 (strict= is slow)
        return batch_of(fields)

    def note_links(self, batch: TransitionBatch, arrays: Sequence[NDArray[Any]]) -> None:
        if self.query.window and self.query.span:
            batch._links = (Links(batch.key),)
        elif self.outputs[-1][0] == core.OUT_TO_NEXT:
            batch._links = (Links(batch.key.copy(), arrays[-1]),)
        else:
            batch._links = ()

    def disassemble(self, out: TransitionBatch) -> tuple[Any, ...]:
        if not isinstance(out, TransitionBatch):
            raise TypeError(f"out must be an earlier batch, not a {type(out).__name__}")
        fields = out.asdict()
        if not self._nested and fields.keys() == self._places.keys():
            return tuple(map(fields.get, self._places))
        arrays, places = dict(walk(fields)), dict(walk(self._places))
        if arrays.keys() != places.keys():
            raise ValueError(
                f"out must have exactly the fields {list(self._places)}, nested as the buffer's "
                f"are, but it has {list(fields)}; pass a batch from a call with the same options"
            )
        return tuple(map(arrays.get, places))


def _needs(query: Query) -> str:
    """What a draw lacks if no row suits it, and what to change."""
    if query.by == core.BY_COMPLETE_EPISODE:
        return "a complete episode, one that ended with a flag and still has its first step"
    if query.padding == core.PAD_NEVER:
        return f'{query.span:,} stored steps of one episode; lower length, or pass pad="zero"'
    if query.stride > 1:
        return f"a step whose number is a multiple of {query.stride:,}; lower stride"
    if query.stacked and query.behind:
        return f"rows whose {query.behind:,} earlier frames are still stored; lower n_frames"
    return "a row in each member's resample; lower ensemble_size"


def as_names(option: str, names: Iterable[str] | None) -> Names | None:
    if isinstance(names, str):
        return (names,)
    if names is not None and not isinstance(names, Iterable):
        raise TypeError(f"{option} must be field names, not {names!r}")
    return None if names is None else tuple(names)


def _chosen(option: str, names: Names | None, choices: Iterable[str]) -> list[str]:
    choices = list(choices)
    for name in names or ():
        if name not in choices:
            raise SchemaError(f"{option} cannot have {name!r}; choose from {choices}")
    return [name for name in choices if names is None or name in names]


def _stored_fields(spec: Spec, fields: Names | None) -> list[str]:
    chosen = _chosen("fields", fields, [*spec.schema.fields, "key", "weight"])
    return [name for name in chosen if name in spec.schema.fields]


def sampling_method(spec: Spec, method: str | None, replace: bool = True) -> int:
    default = core.STRATIFIED if spec.options.priority else core.UNIFORM
    choices = {None: default, "uniform": core.UNIFORM, "stratified": core.STRATIFIED}
    chosen = one_of("method", method, choices)
    if not replace and chosen != core.UNIFORM:
        raise ValueError('replace=False is for uniform draws; pass method="uniform" with it')
    return chosen if replace else core.DISTINCT


def plan_transitions(
    spec: Spec,
    method: int,
    n_step: int = 1,
    gamma: float | None = None,
    n_frames: int | None = None,
    padding: str = "repeat",
    fields: Names | None = None,
    next_fields: Names | None = (),
) -> Plan:
    # The cache must see plain values: a tensor is the same key after it has been changed in place.
    return _plan_transitions(
        spec,
        method,
        whole("n_step", n_step, 1, MAX_STEPS),
        None if gamma is None else real("gamma", gamma, 0, 1),
        None if n_frames is None else whole("n_frames", n_frames, 1, MAX_STEPS),
        padding if type(padding) is str else str(padding),
        fields,
        next_fields,
    )


@lru_cache(maxsize=256)
def _plan_transitions(
    spec: Spec,
    method: int,
    span: int,
    gamma: float | None,
    n_frames: int | None,
    padding: str,
    fields: Names | None,
    next_fields: Names | None,
) -> Plan:
    if span > 1 and gamma is None:
        raise ValueError("n_step > 1 needs gamma, to discount the rewards that it sums")
    pad = one_of("padding", padding, {"repeat": core.PAD_REPEAT, "zero": core.PAD_ZERO})
    if n_frames is None and padding != "repeat":
        raise ValueError("padding is for frame stacks; pass n_frames with it")
    following = _chosen("next_fields", next_fields or (), ("action", *spec.schema.extras))
    query = Query(
        method,
        padding=pad,
        stacked=n_frames is not None,
        following=bool(following),
        behind=0 if n_frames is None else n_frames - 1,
        span=min(span, spec.capacity),
        gamma=1.0 if gamma is None else gamma,
    )
    last = core.FROM_LAST if span > 1 else core.FROM_START
    tracks = {"next_obs": last, "terminated": last, "truncated": last}
    if query.stacked:
        tracks.update(obs=core.FROM_OBS, next_obs=core.FROM_NEXT_OBS)

    plan = Plan(spec, query, key=core.OUT_KEY, weight=core.OUT_WEIGHT)
    for name in _stored_fields(spec, fields):
        if name == "reward" and span > 1:
            plan.add_derived(name, core.OUT_RETURN)
        else:
            plan.add_stored(name, tracks.get(name, core.FROM_START))
    if gamma is not None:
        plan.add_derived("discount", core.OUT_DISCOUNT)
        plan.add_derived("n_steps", core.OUT_STEPS)
    for name in following:
        plan.add_stored(name, core.FROM_FOLLOWING, prefix="next_")
    if following:
        plan.add_derived("has_next", core.OUT_HAS_NEXT)
    if method in (core.GIVEN, core.NEWEST):
        plan._add(core.OUT_TO_NEXT, 0, "")
    return plan


def plan_in_place(gathered: Plan) -> Plan:
    """The plan for `copy=False` that draws as `gathered` does."""
    spec, query = gathered.spec, gathered.query
    if spec.options.frames:
        raise ValueError("copy=False cannot be used with SharedFrames, whose rows must be rebuilt")
    if query.stacked or query.following or any(name == "discount" for *_, name in gathered.outputs):
        raise ValueError(
            "copy=False cannot be used with n_step, gamma, n_frames or next_fields, "
            "which build new values"
        )
    return _plan_places(spec, query.method)


@lru_cache(maxsize=64)
def _plan_places(spec: Spec, method: int) -> Plan:
    key, weight, index, edits = core.OUT_KEY, core.OUT_WEIGHT, core.OUT_SLOT, core.OUT_EDITS
    return Plan(spec, Query(method), key=key, weight=weight, index=index, edits=edits)


@lru_cache(maxsize=64)
def plan_with_probability(plan: Plan) -> Plan:
    """The same read, with the probability of each draw as `_probability`."""
    extended = copy.copy(plan)
    extended._places = plan._places.copy()
    extended.add_derived("_probability", core.OUT_PROBABILITY)
    return extended


def window_query(
    spec: Spec,
    length: int | None,
    pad: str | None,
    by: str,
    stride: int,
    burn_in: int,
    method: str | None,
) -> Query:
    paddings = {"zero": core.PAD_ZERO, "absorbing": core.PAD_ABSORBING, None: core.PAD_NEVER}
    query = Query(
        core.UNIFORM,
        by=one_of("by", by, {"step": core.BY_STEP, "episode": core.BY_EPISODE}),
        padding=one_of("pad", pad, paddings),
        window=True,
        behind=whole("burn_in", burn_in, 0, MAX_STEPS),
        span=0 if length is None else whole("length", length, 1, MAX_STEPS),
        stride=whole("stride", stride),
    )
    if length is None and pad is None:
        raise ValueError("length=None pads windows to the longest, so pad cannot be None")
    chosen = sampling_method(spec, method)
    if pad is not None and by == "step" and stride == 1:
        return query._replace(method=chosen)
    if method == "stratified":
        raise ValueError(
            'method="stratified" needs every step to be able to start a window: use padding, '
            'by="step" and stride=1, or draw uniformly'
        )
    return query


@lru_cache(maxsize=256)
def plan_windows(spec: Spec, query: Query, fields: Names | None = None) -> Plan:
    plan = Plan(spec, query, start_key=core.OUT_START_KEY, weight=core.OUT_WEIGHT)
    if not query.span:  # only find the windows and their lengths
        plan.add_derived("n_steps", core.OUT_STEPS)
        return plan
    tracks: dict[str, int] = {}
    if query.padding == core.PAD_ABSORBING:
        tracks = dict.fromkeys(("action", "next_obs", "terminated", "truncated"), core.FROM_LAST)
        tracks["obs"] = core.FROM_OBS
    for name in _stored_fields(spec, fields):
        plan.add_stored(name, tracks.get(name, core.FROM_START))
    plan.add_derived("key", core.OUT_KEY)
    plan.add_derived("mask", core.OUT_MASK)
    return plan


def plan_with_episodes(spec: Spec, method: int, fields: Names | None) -> Plan:
    """Plain rows, with the first key of each one's episode as `_episode`; -1 if it has none."""
    plan = _plan_transitions.__wrapped__(spec, method, 1, None, None, "repeat", fields, ())
    *plan_outputs, links = plan.outputs
    plan.outputs = tuple(plan_outputs)
    plan.add_derived("_episode", core.OUT_EPISODE)
    plan.outputs += (links,)
    return plan
