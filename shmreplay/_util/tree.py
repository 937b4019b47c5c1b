"""Nested dicts and tuples. Anything else is a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

Tree = Any
Path = tuple[str | int, ...]


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to the matching leaves of some trees. `None` stays `None`."""
    if isinstance(tree, Mapping):
        return {
            key: map_leaves(function, branch, *(other[key] for other in others))
            for key, branch in tree.items()
        }
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, *group) for group in zip(tree, *others, strict=True))
    return None if tree is None else function(tree, *others)


def walk(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every leaf that is not `None`, with its path."""
    if isinstance(tree, (Mapping, tuple)):
        for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from walk(branch, (*path, key))
    elif tree is not None:
        yield path, tree


def prune(tree: Tree, keep: Callable[[Any], bool]) -> Tree:
    """With only some leaves, or `None` without any. A tuple keeps `None` in each gap."""
    if isinstance(tree, Mapping):
        pruned = {key: prune(branch, keep) for key, branch in tree.items()}
        return {key: branch for key, branch in pruned.items() if branch is not None} or None
    if isinstance(tree, tuple):
        branches = tuple(prune(branch, keep) for branch in tree)
        return branches if any(branch is not None for branch in branches) else None
    return tree if keep(tree) else None


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def map_paths(function: Callable[[Path, Any], Any], tree: Tree) -> Tree:
    """As `map_leaves`, with each leaf's path too."""
    leaves = (function(path, leaf) for path, leaf in walk(tree))
    return map_leaves(lambda _: next(leaves), tree)
