"""Giving what is loaded the fields of another buffer."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._containers.chunks import Rows
from .._errors import FormatError, SchemaError
from .._spec.convert import convert
from .._spec.field import Field, bounded, bounds_of, fields_of, max_length_of, varies
from .._spec.schema import STANDARD, Schema
from .._spec.spec import Spec
from .._util.tree import Path, Tree, dotted, walk
from .restore import SavedBuffer
from .tasks import Renumbering, renumbering
from .truth import FRAME_IDS, leaf_names


@contextmanager
def checking(label: str) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise FormatError(f"{label} cannot be loaded: {error}") from None


def schema_of(spaces: Mapping[str, Any]) -> Schema:
    extras = {name: space for name, space in spaces.items() if name not in STANDARD}
    return Schema(spaces["obs"], spaces["action"], extras, spaces.get("reward"))


def fields_like(like: Any) -> dict[str, Tree]:
    """The option `like` as trees of `Field`s, without those that follow from the others."""
    given = {} if like is None else getattr(like, "fields", like)
    if not isinstance(given, Mapping):
        raise TypeError(
            f"like must be a buffer, or a dict such as its fields, not a {type(like).__name__}"
        )
    for path, field in (leaf for x in given for leaf in walk(fields_of(given[x], (x,)), (x,))):
        if varies(field) and not max_length_of(field):
            raise SchemaError(
                f"in like, {dotted(path)!r} varies in length and has no limit; pass a buffer that "
                "was made with max_length, or its fields"
            )
    fields = schema_of({"obs": given.get("next_obs", Field()), "action": Field(), **given}).fields
    implied = ("next_obs", "terminated", "truncated")
    for name in implied:
        if name in given and fields_of(given[name], (name,)) != fields[name]:
            raise SchemaError(f"in like, {name!r} must be {fields[name]}, or be left out")
    named = {*given, *("obs",) * ("next_obs" in given)}.difference(implied)
    return {name: field for name, field in fields.items() if name in named}


def with_next_obs(like: dict[str, Tree]) -> dict[str, Tree]:
    return like | {"next_obs": like["obs"]} if "obs" in like else like


def parts_like(tree: Tree, like: Tree, path: Path) -> Tree:
    """The leaves of a file's `tree` that `like` has, in its containers."""
    if isinstance(like, Field):
        if isinstance(tree, (Mapping, tuple)):
            parts = [dotted(part) for part, _ in walk(tree, path)]
            raise SchemaError(f"like has {dotted(path)!r} as one array, but the file has {parts}")
        return tree
    if not isinstance(tree, (Mapping, tuple)):
        tree = {}
    found = {str(key): branch for key, branch in _branches(tree)}  # a file's keys are text
    chosen = {}
    for key, branch in _branches(like):
        if str(key) not in found:
            raise SchemaError(f"like has {dotted((*path, key))!r}, which the file lacks")
        chosen[key] = parts_like(found[str(key)], branch, (*path, key))
    return tuple(chosen.values()) if isinstance(like, tuple) else chosen


def check_shapes(fields: Tree, like: Tree, name: str) -> None:
    """Before any memory is taken, whether `add` takes a value of each of the file's shapes."""
    found = walk(parts_like(fields, like, (name,)))
    for (path, wanted), (_, field) in zip(walk(like, (name,)), found, strict=True):
        if not (varies(wanted) or varies(field)):  # where each row has its own
            convert(dotted(path), Field(wanted.shape, bool), np.zeros(field.shape, bool))


def _branches(tree: Tree) -> list[tuple[Any, Tree]]:
    return list(tree.items() if isinstance(tree, Mapping) else enumerate(tree))


class Likeness(NamedTuple):
    spec: Spec
    origins: list[int]  # the position that each of its leaves had
    tasks: Renumbering


def likeness(label: str, old: Spec, like: Mapping[str, Tree], tasks: list[Any]) -> Likeness:
    like = {name: fields for name, fields in like.items() if name in old.schema.fields}
    with checking(label):
        sources = dict(old.schema.positions)
        for name, fields in with_next_obs(like).items():
            check_shapes(old.schema.fields[name], fields, name)
            sources[name] = parts_like(sources[name], fields, (name,))
        schema = schema_of(old.schema.fields | like)
        renumbered = renumbering(schema, old.metadata, tasks)
        new = _changed(old, schema, old.metadata | renumbered.metadata)
    return Likeness(new, [at for _, at in walk(sources)], renumbered)


def saved_like(saved: SavedBuffer, likeness: Likeness) -> SavedBuffer:
    """As if it had been saved with those fields: it keeps its keys, links and priorities.

    It is for a file with no lengths and no discarded rows.
    """
    old, old_names, (new, origins, renumbered) = saved.spec, leaf_names(saved.spec), likeness
    shapes = {part.position: part.field.shape for part in new.pool.parts}
    wanted = [(origins[at], new.schema.leaves[at].field) for at in shapes]
    packed = [(at, old.schema.leaves[at].field) for at, _, _ in old.pool.parts]
    if saved.is_packed and (wanted != packed or shapes.keys() & renumbered.leaves):
        saved = saved.with_plain_frames()

    conversions: dict[str, tuple[str, int, Field]] = {}
    for position, name in enumerate(leaf_names(new)):
        leaf, at = new.schema.leaves[position], origins[position]
        conversions[name] = old_names[at], position, leaf.field
        if position in shapes:
            frame = _frame_of(leaf.field, shapes[position])
            conversions[f"_frames.{name}"] = f"_frames.{old_names[at]}", position, frame

    def open_converted(name: str) -> Rows:
        if name not in conversions:
            return saved.open(name)
        source, position, field = conversions[name]
        edit = partial(renumbered.apply, position)
        return _Converted(saved.open(source), new.schema.leaves[position].name, field, edit)

    known = {*old_names, *(f"_frames.{name}" for name in old_names), FRAME_IDS}
    return dataclasses.replace(
        saved,
        spec=new,
        open=open_converted,
        unused=[name for name in saved.unused if name not in known],
    )


def _changed(old: Spec, schema: Schema, metadata: dict[str, Any]) -> Spec:
    """Keys that are left out are no longer shared frames."""
    if (frames := old.options.frames) and frames.only is not None:
        only = tuple(key for key in frames.only if schema.leaves_named(f"obs.{key}"))
        frames = dataclasses.replace(frames, only=only) if only else None
    options = dataclasses.replace(old.options, frames=frames)
    return dataclasses.replace(old, schema=schema, options=options, metadata=metadata)


def _frame_of(stack: Field, shape: tuple[int, ...]) -> Field:
    if shape == stack.shape:
        return stack
    bounds = bounds_of(stack)
    return bounded(shape, stack.dtype, bounds and (np.min(bounds[0]), np.max(bounds[1])))


class _Converted:
    def __init__(self, rows: Rows, name: str, field: Field, edit: Callable[[Any], Any]) -> None:
        self._rows, self._name, self._field, self._edit = rows, name, field, edit
        self.label, self.shape, self.dtype = rows.label, rows.shape[:1] + field.shape, field.dtype
        self.row_bytes = max(math.prod(field.shape) * field.dtype.itemsize, rows.row_bytes)
        self.nbytes = math.prod(self.shape) * field.dtype.itemsize

    def read(self, start: int, stop: int) -> NDArray[Any]:
        values = self._rows.read(start, stop)
        with checking(self.label):
            return convert(self._name, self._field, self._edit(values), values.shape[:1])
