"""Fields of varying length: their limits, and their values as the bytes that the core keeps."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import SchemaError
from .._util.checks import whole
from .._util.tree import Path, Tree, dotted, map_paths, walk
from .field import Field, limited, max_length_of, varies

MAX_LENGTH = 2**30
ALIGNMENT = 64

Lengths = NDArray[np.int64]


def with_limits(fields: dict[str, Tree], max_length: Any) -> dict[str, Tree]:
    """`max_length` is one number, or one for each dotted name, which may be a group's."""
    varying = [path for path, field in walk(fields) if varies(field)]
    if isinstance(max_length, Mapping):
        known = {name for path in varying for name in _names_of(path)}
        if odd := [name for name in max_length if name not in known]:
            raise SchemaError(
                f"max_length has {odd[0]!r}, which is no field of varying length; those are "
                f"{[*map(dotted, varying)]}"
            )
    elif max_length is not None and not varying:
        raise SchemaError(
            "max_length is for fields of varying length, such as Field((None, 8)), and there are "
            "none; leave it out"
        )

    def limit(path: Path, field: Field) -> Field:
        if not varies(field):
            return field
        given = max_length
        if isinstance(max_length, Mapping):
            given = next((max_length[x] for x in _names_of(path) if x in max_length), None)
        if given is None and max_length_of(field) is None:
            raise SchemaError(
                f"{dotted(path)!r} varies in length, so it needs a limit; pass max_length=N, or "
                f'max_length={{"{dotted(path)}": N}}'
            )
        return field if given is None else limited(field, whole("max_length", given, 1, MAX_LENGTH))

    result: dict[str, Tree] = map_paths(limit, fields)
    return result


def _names_of(path: Path) -> list[str]:
    """Its own first, and then its groups'."""
    return [dotted(path[:depth]) for depth in range(len(path), 0, -1)]


def as_bytes(values: NDArray[Any], lead: tuple[int, ...]) -> NDArray[np.object_]:
    """For what `convert` gave."""
    if not lead:
        return np.array(values.tobytes(), object)
    return np.array([row.tobytes() for row in values.flat], object).reshape(lead)


def from_bytes(field: Field, value: bytes) -> NDArray[Any]:
    return np.frombuffer(value, field.dtype).reshape(-1, *field.shape[1:])


def padded(columns: list[tuple[Field, NDArray[Any]]]) -> list[tuple[NDArray[Any], Lengths]]:
    """Each field's values with zeros after them, and their lengths.

    They share one allocation. An allocator keeps that for the next batch, but gives several back
    to the system, and their page faults then take most of a read's time.
    """
    measures = [_measured(*column) for column in columns]
    sizes = [lengths.size * width * each for lengths, width, each in measures]
    starts = [0, *accumulate(size + -size % ALIGNMENT for size in sizes)]
    block, result = np.empty(starts[-1], np.uint8), []
    for (field, values), (lengths, width, each), at in zip(columns, measures, starts, strict=False):
        np.ndarray(values.shape, f"S{width * each}", block, at)[...] = values
        shape = (*values.shape, width, *field.shape[1:])
        result.append((np.ndarray(shape, field.dtype, block, at), lengths))
    return result


def _measured(field: Field, values: NDArray[Any]) -> tuple[Lengths, int, int]:
    """Their lengths, the length to pad them to, and the bytes of an element."""
    each = math.prod(field.shape[1:]) * field.dtype.itemsize
    lengths = np.fromiter(map(len, values.flat), np.int64, values.size) // each
    longest = int(lengths.max(initial=1))
    # A power of two, so that a compiled function meets few shapes.
    width = min(1 << (longest - 1).bit_length(), max_length_of(field) or 0)
    return lengths.reshape(values.shape), width, each


def unpadded(array: NDArray[Any], lengths: Lengths) -> NDArray[np.object_]:
    rows = zip(array, lengths.tolist(), strict=True)
    return np.fromiter((row[:length] for row, length in rows), object, len(array))
