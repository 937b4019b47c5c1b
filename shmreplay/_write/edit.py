"""Writing back to rows that are already stored."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import SchemaError
from .._spec.schema import Schema
from .._store import Store
from .._util.tree import Tree, walk


def update(
    store: Store, keys: NDArray[np.int64], fields: dict[str, Any], timeout: float | None
) -> int:
    schema = store.spec.schema
    values: list[Any] = [None] * len(schema.leaves)
    for name, tree in checked_fields(schema, fields, keys.shape).items():
        for position, (_, array) in zip(schema.leaves_of(name), walk(tree), strict=True):
            values[position] = array.reshape(keys.size, *array.shape[keys.ndim :])
    return store.core.update(keys, tuple(values), timeout)


def checked_fields(
    schema: Schema, fields: dict[str, Any], lead: tuple[int, ...]
) -> dict[str, Tree]:
    editable = ("reward", *schema.extras)
    if not fields or fields.keys() - editable:
        raise SchemaError(f"update takes some of {list(editable)}, but got {list(fields)}")
    return {name: schema.copy_field(name, value, lead) for name, value in fields.items()}
