"""A read as the core understands it: a query, and the arrays that it fills.

csrc/ops/query.h has a query's options, and csrc/ops/sources.c the sources of outputs. Plans are
cached, so building one may be slow.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .._batch import Origin, TransitionBatch, batch_of, set_origin
from .._returns import Links
from .._spec.spec import Spec
from .._util.checks import as_names, one_of, real, whole
from .._util.tree import Tree, map_leaves, walk

MAX_STEPS = 2**24  # in one n-step return, frame stack or window

Names = tuple[str, ...]
Frames = dict[int, int]  # how many to stack, for each leaf that is stacked
Stacks = int | tuple[tuple[str, int], ...] | None  # `n_frames`, in a form that can be cached
Notes = dict[str, NDArray[Any]]  # outputs that are for the library, and not part of the batch


class Plan:
    def __init__(self, spec: Spec, needs: str = "", **query: Any) -> None:
        """`needs` says what a draw lacks if no row suits it, and what to change."""
        self.spec, self.needs = spec, needs
        self.query = {name: value for name, value in query.items() if value is not None}
        self.joins_steps = False
        self.builds_values = False  # that are stored nowhere, so that no view could show them
        self.least_rows = 1  # that a buffer must hold for any of them to suit
        self.fields: Names | None = None  # as the caller chose them
        self.fillers: dict[str, Tree] = {}  # for the padding of some extras
        if query.get("newest", 0) and query["method"] == "STRATIFIED" and spec.options.priority:
            raise ValueError('newest is not for a draw by priority; pass method="uniform" with it')
        priority = spec.options.priority if query["method"] == "STRATIFIED" else None
        self.beta = priority.beta if priority else None  # None unless it draws by priority
        self.why_uniform = 'method="uniform" is not one; leave out method, or beta'
        self.warning: str | None = None  # for the first draw that has one
        self.per_window = Origin().per_window
        self.at_starts: Callable[[int], Plan] | None = None  # if it only finds windows, by length
        self._outputs: list[tuple[str, str, int, int, bool]] = []  # see csrc/binding/plan.c
        self._places: dict[str, Tree] = {}  # where each field's arrays are among the outputs
        self._notes: Names = ()  # the sources of the last outputs
        self._blank = dict.fromkeys(spec.schema.fields)
        self._is_flat = True

    def _place(self, name: str, leaves: Tree, source: str, frames: Frames, of_future: bool) -> None:
        if name in self._places:
            raise ValueError(
                f"this call adds {name!r} to its batch, and an extra has that name too; "
                "leave the extra out with fields=..."
            )

        def add(leaf: int) -> int:
            self._outputs.append((name, source, leaf, frames.get(leaf, 0), of_future))
            return len(self._outputs) - 1

        self._places[name] = map_leaves(add, leaves)
        self._is_flat &= isinstance(leaves, int)

    def derive(self, *sources: str, prefix: str = "") -> None:
        """Add fields that the core computes, named as their sources."""
        for source in sources:
            self._place(prefix + source, 0, source, {}, prefix == "future_")

    def gather(
        self, fields: dict[str, Tree], source: str, frames: Frames, prefix: str = "", **sources: str
    ) -> None:
        """Add stored fields, given by their leaves. `sources` has those that take another one."""
        for name, leaves in fields.items():
            self._place(
                prefix + name, leaves, sources.get(name, source), frames, prefix == "future_"
            )

    def has(self, name: str) -> bool:
        return name in self._places

    def noting(self, *sources: str) -> Plan:
        other = copy.copy(self)
        other._notes += sources
        vars(other).pop("compiled", None)
        return other

    @cached_property
    def compiled(self) -> _core.Plan:
        notes = [(source, source, 0, 0, False) for source in self._notes]
        return _core.Plan(self._outputs + notes, self.needs, **self.query)

    def check_beta(self, beta: float | None) -> float:
        if beta is None:
            return self.beta or 0.0
        if self.beta is not None:
            return real("beta", beta)
        cause = self.why_uniform
        if self.spec.options.priority is None:
            cause = "this buffer has no priorities; create it with Rank() or Proportional()"
        raise ValueError(f"beta weights a draw by priority, but {cause}")

    def check_min_size(self, min_size: int, shape: tuple[int, ...]) -> int:
        least = shape[0] if self.query["method"] == "DISTINCT" else 1
        if least > 1 and least > self.query.get("newest", least):
            raise ValueError(f"replace=False needs {least:,} rows, so newest must be at least that")
        return max(whole("min_size", min_size, 0, _core.MAX_KEY), least)

    def arrays_of(self, out: TransitionBatch) -> tuple[Any, ...]:
        if not isinstance(out, TransitionBatch):
            raise TypeError(f"out must be an earlier batch, not a {type(out).__name__}")
        fields = out.asdict()
        if self._is_flat and fields.keys() == self._places.keys():
            return tuple(map(fields.get, self._places))
        arrays, places = dict(walk(fields)), dict(walk(self._places))
        if arrays.keys() != places.keys():
            raise ValueError(
                f"out must have exactly the fields {list(self._places)}, nested as the buffer's "
                f"are, but it has {list(fields)}; pass a batch from a call with the same options"
            )
        return tuple(map(arrays.get, places))

    def assemble(
        self, arrays: Sequence[NDArray[Any]], out: TransitionBatch | None
    ) -> tuple[TransitionBatch, Notes]:
        if (batch := out) is None:
            fields = self._blank.copy()
            if self._is_flat:
                fields.update(zip(self._places, arrays))  # noqa: B905 (notes are left over)
            else:
                fields.update(map_leaves(arrays.__getitem__, self._places))
            batch = batch_of(fields)
        notes: Notes = {}
        if self._notes:
            notes.update(zip(self._notes, arrays[-len(self._notes) :], strict=True))
        if notes or out is not None or "mask" in self._places:
            set_origin(batch, self.origin(batch, notes))
        return batch, notes

    def origin(self, batch: TransitionBatch, notes: Notes) -> Origin:
        if "to_next" in notes:
            return Origin((Links(batch.key.copy(), notes["to_next"]),), self.per_window)
        return Origin((Links(batch.key),) if "mask" in self._places else (), self.per_window)


def with_names_fixed(options: Mapping[str, Any]) -> dict[str, Any]:
    """For options that are used more than once, which an iterator of names would not last."""
    return {k: as_names(k, v) if k.endswith("fields") else v for k, v in options.items()}


def select_fields(spec: Spec, fields: Names | None) -> dict[str, Tree]:
    stored = fields and tuple(name for name in fields if name not in ("key", "weight"))
    return spec.schema.select("fields", stored, spec.schema.fields)


def as_stacks(n_frames: int | Mapping[str, int] | None) -> Stacks:
    if n_frames is None:
        return None
    if not isinstance(n_frames, Mapping):
        return whole("n_frames", n_frames, 1, MAX_STEPS)
    return tuple((key, whole("n_frames", n, 1, MAX_STEPS)) for key, n in n_frames.items())


def frames_by_leaf(spec: Spec, stacks: Stacks, padding: str) -> tuple[Frames, dict[str, Any]]:
    """Also gives the query's options for them."""
    repeats = one_of("padding", padding, {"repeat": True, "zero": False})
    if not stacks and not repeats:
        raise ValueError("padding is for frame stacks; pass n_frames with it")
    schema, frames = spec.schema, {}
    if isinstance(stacks, int):
        frames = dict.fromkeys(schema.leaves_of("obs") + schema.leaves_of("next_obs"), stacks)
    for key, count in stacks if isinstance(stacks, tuple) else ():
        for leaf in schema.observed("n_frames", key):
            if frames.setdefault(leaf, count) != count:
                raise ValueError(f"n_frames has two counts for {schema.leaves[leaf].name!r}")
    return frames, {"history": max(frames.values(), default=1) - 1, "repeat_first_frame": repeats}


def as_newest(newest: int | None) -> int | None:
    return None if newest is None else whole("newest", newest, 1, _core.MAX_KEY)


def priority_need(spec: Spec, method: str) -> tuple[str, str] | None:
    priority = spec.options.priority
    if method != "STRATIFIED" or not priority or priority.stride == 1:
        return None
    return (
        f"a priority, as steps at a multiple of {priority.stride:,} have",
        'pass method="uniform"',
    )


def describe_needs(history: int, newest: int | None, *needs: tuple[str, str] | None) -> str:
    """From each thing that a start must have, and the way to ask for less."""
    frames = (f"its {history:,} earlier frames still stored", "lower n_frames") if history else None
    recent = (f"a place among the newest {newest:,}", "raise newest") if newest else None
    present = [need for need in (*needs, frames, recent) if need]
    wanted, fixes = (" and ".join(x for x, _ in present), ", or ".join(x for _, x in present))
    return f"a start with {wanted}; {fixes}"


def sampling_method(spec: Spec, method: str | None) -> str:
    default = "STRATIFIED" if spec.options.priority else "UNIFORM"
    return one_of(
        "method", method, {None: default, "uniform": "UNIFORM", "stratified": "STRATIFIED"}
    )
