"""Taking the leaves out of a value, in the order of its fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import SchemaError
from .._util.tree import Path, Tree, dotted, map_leaves, walk
from .field import Field, sequence_at, varies
from .graphs import check_graph, is_graph


def form_of(fields: Tree) -> Tree:
    """`fields`, with a `Group` for each container whose values may come in another form."""
    if not any(varies(field) for _, field in walk(fields)) or isinstance(fields, Field):
        return fields
    if isinstance(fields, dict):
        return Group(fields, {key: form_of(branch) for key, branch in fields.items()})
    return Group(fields, fields) if sequence_at(fields) else tuple(map(form_of, fields))


def flatten(form: Tree, value: Any, path: Path, axes: int, leaves: list[Any]) -> None:
    """`axes` is the number of leading ones."""
    if isinstance(form, Field):
        leaves.append(value)
    elif isinstance(form, dict):
        if not isinstance(value, Mapping) or value.keys() != form.keys():
            got = f"keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
            raise SchemaError(f"{dotted(path)!r} expects a dict of {list(form)}, but got {got}")
        for key, branch in form.items():
            flatten(branch, value[key], (*path, key), axes, leaves)
    elif isinstance(form, tuple):
        # With a leading axis, a list may well be one of rows, which would be read transposed.
        is_sequence = isinstance(value, tuple if axes else (tuple, list))
        if not is_sequence or len(value) != len(form):
            got = f"{len(value)} values" if is_sequence else type(value).__name__
            raise SchemaError(f"{dotted(path)!r} expects a tuple of {len(form)}, but got {got}")
        for i, branch in enumerate(form):
            flatten(branch, value[i], (*path, i), axes, leaves)
    else:
        form.flatten(value, path, axes, leaves)


class Group:
    """Fields that may come as a list, with a tree for each row or each element of a `Sequence`.

    Among tuples, a value cannot show which is the list, so there the space decides.
    """

    def __init__(self, fields: Tree, parts: Tree) -> None:
        self._fields, self._parts = fields, parts
        self._leaves = list(walk(fields))
        self._is_graph, self._sequence = is_graph(fields), sequence_at(fields)
        self._lists_elements = (
            not self._sequence.stack
            if self._sequence
            else not self._is_graph and all(varies(field) for _, field in self._leaves)
        )

    def flatten(self, value: Any, path: Path, axes: int, leaves: list[Any]) -> None:
        if hasattr(value, "edge_links"):
            value = self._graph_as_dict(value)
        is_listed = isinstance(value, (tuple, list)) or _holds_rows(value)
        if is_listed and (axes or self._lists_elements) and not self._has_columns(value, axes):
            self._flatten_each(value, path, axes, leaves)
            return
        if self._sequence and type(value) is list:
            raise SchemaError(f"{dotted(path)!r} is stacked, so it expects a tuple, not a list")
        first = len(leaves)
        flatten(self._parts, value, path, axes, leaves)
        if self._is_graph:
            check_graph(path, self._leaves, leaves[first:], axes)

    def _flatten_each(self, values: Any, path: Path, axes: int, leaves: list[Any]) -> None:
        each: list[Any] = []
        for value in values:
            flatten(self if axes else self._fields, value, path, max(axes - 1, 0), each)
        count = len(self._leaves)
        leaves += (each[at::count] for at in range(count))

    def _has_columns(self, value: Any, axes: int) -> bool:
        """Whether it is a tuple of what `convert` gives for many rows."""
        if not (axes and self._sequence and isinstance(value, tuple)):
            return False
        return [at for at, x in walk(value) if _holds_rows(x)] == [at for at, _ in self._leaves]

    def _graph_as_dict(self, graph: Any) -> dict[str, Any]:
        """Gymnasium's `GraphInstance`, which has `None` for no edges."""
        parts = {key: part for key, part in graph._asdict().items() if part is not None}
        if self._is_graph:
            for key in self._fields.keys() - parts.keys() - {"nodes"}:
                parts[key] = map_leaves(lambda _: (), self._fields[key])
        return parts


def _holds_rows(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0


def row_of(fields: Tree, values: Any, i: int) -> Tree:
    """One of the values of a vector environment, unchecked. The others may hold anything."""
    if isinstance(values, Mapping):
        return {key: row_of(branch_of(fields, key), x, i) for key, x in values.items()}
    if isinstance(values, tuple) and isinstance(fields, tuple) and not sequence_at(fields):
        return tuple(row_of(branch_of(fields, at), x, i) for at, x in enumerate(values))
    return None if values is None else values[i]


def branch_of(fields: Tree, key: Any) -> Tree:
    """`None` if there is no such branch."""
    branches = dict(enumerate(fields)) if isinstance(fields, tuple) else fields
    return branches.get(key) if isinstance(branches, dict) else None
