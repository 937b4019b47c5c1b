"""`Field`, and turning spaces into trees of them."""

import copy
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .._errors import SchemaError
from .._util.checks import is_text, whole
from .._util.tree import Path, Tree, dotted, map_leaves, map_paths, walk

MAX_DEPTH = 32


class InSequence(NamedTuple):
    """A leaf's place in a `Sequence` of `Tuple`s, to tell that from a `Tuple` of sequences."""

    depth: int
    stack: bool


@dataclass(frozen=True, init=False)
class Field:
    """The shape and dtype of one value in a row.

    `dtype` is bool, an integer, a float of up to 64 bits, or text of a fixed width: "U64" for 64
    characters, or "S64" for 64 bytes. Anything else is a `SchemaError`. A first axis of `None`
    is any length, up to the buffer's `max_length`.
    """

    shape: tuple[Any, ...]  # integers, but for a first `None`
    dtype: np.dtype[Any]
    _bounds: tuple[Any, Any] | None = field(default=None, compare=False, repr=False)
    _max_length: int | None = field(default=None, compare=False, repr=False)
    _in_sequence: InSequence | None = field(default=None, compare=False, repr=False)

    def __init__(
        self, shape: int | Sequence[int | None] | None = (), dtype: DTypeLike = "float32"
    ) -> None:
        sizes = shape if isinstance(shape, Sequence) else (shape,)
        if len(sizes) > _core.MAX_DIMS:
            raise SchemaError(f"a field has at most {_core.MAX_DIMS} axes, not {len(sizes)}")
        native = np.dtype(dtype).newbyteorder("=")
        if not (
            native.itemsize if is_text(native) else native.kind in "biuf" and native.itemsize <= 8
        ):
            raise SchemaError(
                "a field holds bools, integers or floats up to 64 bits, or text of a given width, "
                f'such as "U64", not {native}'
            )
        first: tuple[Any, ...] = (None,) if sizes and sizes[0] is None else ()
        if any(n is None for n in sizes[1:]):
            raise SchemaError(f"only a field's first axis may vary, but this is {tuple(sizes)}")
        rest = tuple(whole("a field's size", n, len(first)) for n in sizes[len(first) :])
        object.__setattr__(self, "shape", first + rest)
        object.__setattr__(self, "dtype", np.dtype(dtype_name(native)))

    def __repr__(self) -> str:
        return f"Field({self.shape}, {dtype_name(self.dtype)!r})"


def width_of(text: np.dtype[Any]) -> int:
    """In characters, or in bytes."""
    return text.itemsize // (4 if text.kind == "U" else 1)


def dtype_name(dtype: np.dtype[Any]) -> str:
    """As `np.dtype` takes it."""
    return f"{dtype.kind}{width_of(dtype)}" if is_text(dtype) else dtype.name


def bounds_of(field: Field) -> tuple[Any, Any] | None:
    """The least and greatest values of a discrete space: two integers, or two nested lists."""
    return field._bounds


def varies(field: Field) -> bool:
    return field.shape[:1] == (None,)


def max_length_of(field: Field) -> int | None:
    return field._max_length


def limited(field: Field, max_length: int | None) -> Field:
    result = copy.copy(field)
    object.__setattr__(result, "_max_length", max_length)
    return result


def place_of(field: Field) -> InSequence | None:
    return field._in_sequence


def placed(field: Field, place: InSequence) -> Field:
    result = copy.copy(field)
    object.__setattr__(result, "_in_sequence", place)
    return result


def sequence_at(fields: Tree) -> InSequence | None:
    """Its last leaf's place, if this is the whole of a `Sequence` of `Tuple`s."""
    place = None
    for path, leaf in walk(fields) if isinstance(fields, tuple) else ():
        if not (place := leaf._in_sequence) or place.depth != len(path):
            return None
    return place


def element_of(field: Field) -> Field:
    """Of one that varies. Any other is its own."""
    return bounded(field.shape[1:], field.dtype, field._bounds) if varies(field) else field


def most_bytes(field: Field) -> int:
    length = (field._max_length or 0) if varies(field) else 1
    return length * math.prod(element_of(field).shape) * field.dtype.itemsize


def zeros(field: Field, count: int) -> Any:
    """So many rows' values. Those that vary in length have none."""
    return np.zeros((count, *(size or 0 for size in field.shape)), field.dtype)


def bounded(shape: Sequence[int | None], dtype: DTypeLike, bounds: Sequence[Any] | None) -> Field:
    result = Field(shape, dtype)
    if bounds is not None:
        low, high = (np.array(limit, result.dtype) for limit in bounds)
        if result.dtype.kind not in "iu" or not {low.shape, high.shape} <= {
            (),
            result.shape[varies(result) :],
        }:
            raise SchemaError(f"{result} cannot have the bounds of a discrete space")
        limits = (x.item(0) if x.size and x.min() == x.max() else x.tolist() for x in (low, high))
        object.__setattr__(result, "_bounds", tuple(limits))
    return result


def fields_of(space: Any, path: Path) -> Tree:
    """A space as a tree of `Field`s."""
    if len(path) > MAX_DEPTH:
        raise SchemaError(f"{path[0]!r} is nested more than {MAX_DEPTH} deep")
    if isinstance(space, Field):
        return space
    # Whoever has a Gymnasium space has imported Gymnasium, and nobody else should wait for it.
    if (spaces := sys.modules.get("gymnasium.spaces")) is not None:
        if isinstance(space, spaces.Box):
            return Field(space.shape, space.dtype)
        if isinstance(space, spaces.Discrete):
            return bounded((), space.dtype, (space.start, int(space.start) + int(space.n) - 1))
        if isinstance(space, spaces.MultiDiscrete):
            return bounded(space.shape, space.dtype, (space.start, space.start + (space.nvec - 1)))
        if isinstance(space, spaces.MultiBinary):
            return bounded(space.shape, space.dtype, (0, 1))
        if isinstance(space, spaces.Text):
            return Field((), f"U{space.max_length}")
        if isinstance(space, spaces.Sequence):
            tree = _sequence_of(space.feature_space, path)
            if not isinstance(tree, tuple):
                return tree
            return map_paths(lambda at, x: placed(x, InSequence(len(at), bool(space.stack))), tree)
        if isinstance(space, spaces.Graph):
            parts = {"nodes": space.node_space, "edges": space.edge_space}
            graph = {k: _sequence_of(x, (*path, k)) for k, x in parts.items() if x is not None}
            return graph | {"edge_links": Field((None, 2), "int32")}
        if isinstance(space, (spaces.Dict, spaces.Tuple)):
            space = space.spaces
    if isinstance(space, (Mapping, tuple)) and not space:
        raise SchemaError(f"{dotted(path)!r} is empty; give it at least one field")
    if isinstance(space, tuple):
        return tuple(fields_of(part, (*path, i)) for i, part in enumerate(space))
    if isinstance(space, Mapping):
        if odd := [key for key in space if not isinstance(key, str) and type(key) is not int]:
            raise SchemaError(f"{dotted(path)!r} has the key {odd[0]!r}; use strings or integers")
        return {key: fields_of(part, (*path, key)) for key, part in space.items()}
    raise SchemaError(f"{dotted(path)!r} {_why_not_stored(space)}")


def _sequence_of(space: Any, path: Path) -> Tree:
    def longer(element: Field) -> Field:
        if varies(element):
            raise SchemaError(f"{dotted(path)!r} varies in length within each element; pad those")
        return bounded((None, *element.shape), element.dtype, bounds_of(element))

    return map_leaves(longer, fields_of(space, path))


def _why_not_stored(space: Any) -> str:
    if any(kind.__module__.startswith("gym.") for kind in type(space).__mro__):
        return (
            f"is a {type(space).__name__} of the old `gym` library; use gymnasium.spaces, or wrap "
            "the environment in Shimmy's GymV21CompatibilityV0 or GymV26CompatibilityV0"
        )
    if hasattr(getattr(space, "__self__", None), "possible_agents"):
        return (
            "is a method of a PettingZoo environment, which has a space for each agent; make the "
            "buffer from env.observation_space(agent) and env.action_space(agent), and step the "
            "environment yourself, with a buffer.writer() for each agent"
        )
    return (
        f"is a {type(space).__name__}, which cannot be stored; use a Box, Discrete, "
        "MultiDiscrete, MultiBinary, Text, Sequence, Graph or Field, or a dict or tuple of them"
    )
