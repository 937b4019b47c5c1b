"""Taking the leaves out of a value, in the order of its fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._errors import SchemaError
from .._util.tree import Path, Tree, dotted, walk
from .field import Field, varies


def flatten(fields: Tree, value: Any, path: Path, batched: bool, leaves: list[Any]) -> None:
    if isinstance(fields, Field):
        leaves.append(value)
    elif isinstance(value, (tuple, list)) and _is_listed(fields, value):
        _flatten_each(fields, value, path, leaves)
    elif isinstance(fields, dict):
        if hasattr(value, "edge_links"):  # Gymnasium's GraphInstance, with None for no edges
            given = value._asdict().items()
            value = {k: () if x is None else x for k, x in given if x is not None or k in fields}
        if not isinstance(value, Mapping) or value.keys() != fields.keys():
            got = f"keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
            raise SchemaError(f"{dotted(path)!r} expects a dict of {list(fields)}, but got {got}")
        for key, branch in fields.items():
            flatten(branch, value[key], (*path, key), batched, leaves)
    else:
        # With a leading axis, a list may well be one of rows, which would be read transposed.
        is_sequence = isinstance(value, tuple if batched else (tuple, list))
        if not is_sequence or len(value) != len(fields):
            got = f"{len(value)} values" if is_sequence else type(value).__name__
            raise SchemaError(f"{dotted(path)!r} expects a tuple of {len(fields)}, but got {got}")
        for i, branch in enumerate(fields):
            flatten(branch, value[i], (*path, i), batched, leaves)


def _is_listed(fields: Tree, value: tuple[Any, ...] | list[Any]) -> bool:
    """Whether it has a tree for each element of a `Sequence`, or for each of several rows."""
    if hasattr(value, "edge_links") or not all(varies(field) for _, field in walk(fields)):
        return False
    if isinstance(fields, dict) or len(value) != len(fields):
        return all(isinstance(item, (Mapping, tuple)) for item in value)
    return all(isinstance(item, tuple) and len(item) == len(fields) for item in value)


def _flatten_each(fields: Tree, values: Any, path: Path, leaves: list[Any]) -> None:
    each: list[list[Any]] = [[] for _ in values]
    for value, own in zip(values, each, strict=True):
        flatten(fields, value, path, False, own)
    leaves += ([own[at] for own in each] for at, _ in enumerate(walk(fields)))
