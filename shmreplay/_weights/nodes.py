"""The containers that a network's weights come in: taking them apart, and making them again."""

from __future__ import annotations

import copy
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from .._util.tree import Path, Tree

Branches = dict[Any, Any]
Maker = Callable[[Branches], Any]


@dataclass(frozen=True)
class Node:
    """A container of the example: its branches, and how to make another like it."""

    branches: Branches
    make: Maker

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            pickle.dumps(self.make)
        except (pickle.PicklingError, AttributeError, TypeError):  # a local class, or a lambda
            return _unpickle, (self.branches, cloudpickle.dumps(self.make))
        return Node, (self.branches, self.make)


def _unpickle(branches: Branches, make: bytes) -> Node:
    return Node(branches, pickle.loads(make))


def branches_of(tree: Tree) -> Branches | None:
    """By key or by position; `None` for a leaf."""
    if isinstance(tree, Mapping):
        return dict(tree.items())
    return dict(enumerate(tree)) if isinstance(tree, (list, tuple)) else None


def take_apart(function: Callable[[Path, Any], Any], tree: Tree, path: Path = ()) -> Tree:
    """With a `Node` for each container, and `function(path, leaf)` for each leaf but `None`."""
    if (branches := branches_of(tree)) is None:
        return None if tree is None else function(path, tree)
    parts = {key: take_apart(function, branch, (*path, key)) for key, branch in branches.items()}
    return Node(parts, _maker_of(tree, branches))


def put_together(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """The reverse of `take_apart`, with `function(leaf)` for each leaf."""
    if isinstance(tree, Node):
        return tree.make({key: put_together(function, x) for key, x in tree.branches.items()})
    return None if tree is None else function(tree)


def _maker_of(tree: Tree, branches: Branches) -> Maker:
    """Constructors follow no one convention, so take the first that gives the example back."""
    with suppress(Exception):
        for make in _candidates(tree):
            with suppress(Exception):
                made = make(dict(branches))
                if type(made) is type(tree) and _outline(made) == _outline(tree):
                    return make
    if isinstance(tree, Mapping):
        return dict
    return partial(_from_list, list if isinstance(tree, list) else tuple)


def _outline(tree: Tree) -> Any:
    """Its keys at every depth. A constructor may take all the branches for its only one."""
    branches = branches_of(tree)
    return branches and [(key, _outline(branch)) for key, branch in branches.items()]


def _candidates(tree: Tree) -> Iterator[Maker]:
    kind = type(tree)
    if not isinstance(tree, Mapping):
        ways = (_from_arguments,) if hasattr(tree, "_fields") else (_from_list, _from_arguments)
        yield from (partial(way, kind) for way in ways)
        return
    if isinstance(tree, defaultdict):
        yield partial(type(tree), tree.default_factory)
    yield kind
    yield partial(_from_keywords, kind)
    if isinstance(tree, dict):  # the copy of another mapping might share its items with the example
        blank = copy.copy(tree)
        if blank is not tree:
            blank.clear()
            yield partial(_from_blank, blank)


def _from_list(kind: type, branches: Branches) -> Any:
    return kind(list(branches.values()))


def _from_arguments(kind: type, branches: Branches) -> Any:
    return kind(*branches.values())


def _from_keywords(kind: type, branches: Branches) -> Any:
    return kind(**branches)


def _from_blank(blank: Branches, branches: Branches) -> Branches:
    filled = copy.copy(blank)
    filled.update(branches)
    return filled
