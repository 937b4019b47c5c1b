"""A read as the core understands it: a query, and the arrays that it fills.

csrc/ops/query.h has a query's options, and csrc/ops/sources.c the sources of outputs. Plans are
cached, so building one may be slow.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .._batch import TransitionBatch, batch_of, note_links
from .._errors import SchemaError
from .._returns import Links
from .._spec.spec import Spec
from .._util.checks import one_of, real, whole
from .._util.tree import Tree, map_leaves, walk

MAX_STEPS = 2**24  # in one n-step return, frame stack or window

Names = tuple[str, ...]
Notes = dict[str, NDArray[Any]]  # outputs that are for the library, and not part of the batch


class Plan:
    def __init__(self, spec: Spec, needs: str = "", **query: Any) -> None:
        """`needs` says what a draw lacks if no row suits it, and what to change."""
        self.spec, self.needs, self.query = spec, needs, query
        self.joins_steps = False
        self.builds_values = False  # that are stored nowhere, so that no view could show them
        self.least_rows = 1  # that a buffer must hold for any of them to suit
        self.fields: Names | None = None  # as the caller chose them
        self.fillers: dict[str, Tree] = {}  # for the padding of some extras
        priority = spec.options.priority if query["method"] == "STRATIFIED" else None
        self.beta = priority.beta if priority else None  # None unless it draws by priority
        self.why_uniform = 'method="uniform" is not one; leave out method, or beta'
        self._outputs: list[tuple[str, str, int]] = []  # name, source, leaf
        self._places: dict[str, Tree] = {}  # where each field's arrays are among the outputs
        self._notes: Names = ()  # the sources of the last outputs
        self._blank = dict.fromkeys(spec.schema.fields)
        self._is_flat = True

    def _add(self, name: str, source: str, leaf: int = 0) -> int:
        self._outputs.append((name, source, leaf))
        return len(self._outputs) - 1

    def derive(self, *names: str, source: str | None = None) -> None:
        """Add fields that the core computes, by default from the sources of the same names."""
        for name in names:
            self._places[name] = self._add(name, source or name)

    def gather(self, field: str, track: str, prefix: str = "") -> None:
        """Add a stored field, from the rows of a track."""
        name, leaves = prefix + field, self.spec.schema.positions[field]
        self._places[name] = map_leaves(lambda leaf: self._add(name, track, leaf), leaves)
        self._is_flat &= isinstance(leaves, int)

    def noting(self, *sources: str) -> Plan:
        other = copy.copy(self)
        other._notes += sources
        vars(other).pop("compiled", None)
        return other

    @cached_property
    def compiled(self) -> _core.Plan:
        notes = [(source, source, 0) for source in self._notes]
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
        if "mask" in self._places:
            note_links(batch, Links(batch.key))
        elif "to_next" in notes:
            note_links(batch, Links(batch.key.copy(), notes["to_next"]))
        elif out is not None:
            note_links(batch)
        return batch, notes


def as_names(option: str, names: Iterable[str] | None) -> Names | None:
    if isinstance(names, str):
        return (names,)
    if names is not None and not isinstance(names, Iterable):
        raise TypeError(f"{option} must be field names, not {names!r}")
    return None if names is None else tuple(names)


def with_names_fixed(options: Mapping[str, Any]) -> dict[str, Any]:
    """For options that are used more than once, which an iterator of names would not last."""
    return {k: as_names(k, v) if k.endswith("fields") else v for k, v in options.items()}


def chosen(option: str, names: Names | None, choices: Iterable[str]) -> list[str]:
    choices = list(choices)
    for name in names or ():
        if name not in choices:
            raise SchemaError(f"{option} cannot have {name!r}; choose from {choices}")
    return [name for name in choices if names is None or name in names]


def stored_fields(spec: Spec, fields: Names | None) -> list[str]:
    names = chosen("fields", fields, [*spec.schema.fields, "key", "weight"])
    return [name for name in names if name in spec.schema.fields]


def sampling_method(spec: Spec, method: str | None) -> str:
    default = "STRATIFIED" if spec.options.priority else "UNIFORM"
    return one_of(
        "method", method, {None: default, "uniform": "UNIFORM", "stratified": "STRATIFIED"}
    )
