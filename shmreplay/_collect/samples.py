"""Checked actions of varying length, in the form that a vector environment takes."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

from gymnasium import spaces

from .._util.tree import Tree, map_leaves, walk


def as_samples(space: Any, columns: Tree) -> Tree:
    """A copy, with a sample for each environment in place of a `Sequence`'s or `Graph`'s arrays."""
    if isinstance(space, spaces.Dict):
        return {key: as_samples(part, columns[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(as_samples, space, columns))
    if not isinstance(space, (spaces.Sequence, spaces.Graph)):
        return columns.copy()
    return tuple(_sample(space, map_leaves(lambda x: x.copy(), row)) for row in _unstacked(columns))


def _sample(space: spaces.Sequence | spaces.Graph, arrays: Tree) -> Any:
    if isinstance(space, spaces.Sequence):
        return arrays if space.stack else _unstacked(arrays)
    if not len(arrays["edge_links"]):
        return spaces.GraphInstance(arrays["nodes"], None, None)
    return spaces.GraphInstance(arrays["nodes"], arrays.get("edges"), arrays["edge_links"])


def _unstacked(arrays: Tree) -> tuple[Tree, ...]:
    count = max(len(array) for _, array in walk(arrays))
    return tuple(map_leaves(itemgetter(i), arrays) for i in range(count))
