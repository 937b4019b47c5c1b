"""What `.npz`, HDF5 and Zarr have in common: arrays by name, none of which is trusted."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from .. import _core
from .._errors import FormatError, ShmReplayError
from .._spec.field import MAX_DEPTH
from .._util.tree import Tree
from .chunks import Rows

MAX_EXPANSION = 1032  # the most bytes that one can unpack to: deflate spends two bits on 258
MAX_NAMES_SHOWN = 12
LFS_POINTER = b"version https://git-lfs"

Node = Any  # a container's own handle on a group or an array
G = TypeVar("G", bound="Group")


class Archive(Protocol):
    label: str

    @property
    def names(self) -> list[str]:
        """Those at its top."""

    def open(self, name: str, like: Tree = None) -> Tree:
        """`Rows`, or for a group a dict of them, without keys that a tree `like` lacks."""

    def other_than(self, used: Collection[str]) -> list[str]: ...


class Group(ABC):
    """An `Archive` with groups and attributes: a whole file, or a group in one."""

    def __init__(self, node: Node, label: str) -> None:
        self._node, self.label = node, label

    @cached_property
    def names(self) -> list[str]:
        with parsing(self.label):
            return self._keys(self._node)

    def is_group(self, name: str) -> bool:
        with suppress(FormatError), parsing(self.label):
            return self._is_group(self._find(name))
        return False

    def group(self: G, path: str, called: str = "") -> G:
        with parsing(label := f"{called or repr(path)} in {self.label}"):
            if not self._is_group(node := self._find(path)):
                raise FormatError(f"{label} is one array, but should be a group of them")
        return self._group(node, label)

    def attribute(self, name: str) -> bool | int | float | str | None:
        """`None` unless it is there, and is one number or text."""
        with parsing(f"{name!r} in {self.label}"):
            value = self._attribute(name)
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, (np.ndarray, np.generic)) and value.size == 1:
            value = value.item()
        value = as_text(value)
        return value if isinstance(value, (int, float, str)) else None

    def open(self, name: str, like: Tree = None) -> Tree:
        opened = 0

        def tree_at(node: Node, path: str, like: Tree) -> Tree:
            nonlocal opened
            if (opened := opened + 1) > _core.MAX_LEAVES or path.count("/") > MAX_DEPTH:
                raise FormatError(f"the group {name!r} in {self.label} is too large for a field")
            if not self._is_group(node):
                return self._array(node, path)
            wanted = {str(k): x for k, x in like.items()} if isinstance(like, dict) else {}
            keys, tree = self._keys(node), {}
            for key in [key for key in keys if key in wanted] or keys:
                inner = f"{path}/{key}" if path else key
                tree[key] = tree_at(self._step(node, key, inner), inner, wanted.get(key))
            return tree

        with parsing(f"{name!r} in {self.label}"):
            return tree_at(self._find(name), plain_path(name), like)

    def other_than(self, used: Collection[str]) -> list[str]:
        paths = set(map(plain_path, used))
        groups = {x[:at] for x in paths if "/" in x for at in range(len(x)) if x[at] == "/"}

        def within(name: str) -> list[str]:
            if name in paths or name not in groups:
                return [] if name in paths else [name]
            return [x for key in self._keys(self._find(name)) for x in within(f"{name}/{key}")]

        with parsing(self.label):
            return [other for name in self.names for other in within(name)]

    def _find(self, path: str) -> Node:
        node = self._node
        for key in filter(None, plain_path(path).split("/")):
            node = self._step(node, key, path)
        return node

    def _step(self, node: Node, key: str, path: str) -> Node:
        if not self._is_group(node) or (child := self._child(node, key, path)) is None:
            raise self._absent(path)
        return child

    def _absent(self, path: str) -> FormatError:
        return FormatError(f"{self.label} has no array {path!r}; it has {listed(self.names)}")

    @abstractmethod
    def _is_group(self, node: Node) -> bool: ...

    @abstractmethod
    def _keys(self, group: Node) -> list[str]: ...

    @abstractmethod
    def _child(self, group: Node, key: str, path: str) -> Node | None:
        """One step along `path`."""

    @abstractmethod
    def _group(self: G, node: Node, label: str) -> G: ...

    @abstractmethod
    def _array(self, node: Node, path: str) -> Rows: ...

    @abstractmethod
    def _attribute(self, name: str) -> Any: ...


def as_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Parsers and their codecs raise all sorts of things for bad input."""
    try:
        yield
    except (ShmReplayError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise FormatError(
            f"{what} is cut short or damaged ({type(error).__name__}: {error})"
        ) from None


def plain_path(path: str) -> str:
    """In HDF5, "." is the group that it is in, and ".." is a name like any other."""
    if "/" not in path and path != ".":
        return path
    return "/".join(part for part in path.split("/") if part not in ("", "."))


def numbered(archive: Archive, prefix: str) -> dict[int, str]:
    """The names that are this prefix and a number, by their numbers."""
    found: dict[int, str] = {}
    for name in archive.names:
        match = re.fullmatch(f"{prefix}([0-9]{{1,18}})", name)
        if match and (other := found.setdefault(int(match[1]), name)) != name:
            raise FormatError(f"{other!r} and {name!r} in {archive.label} have one number")
    return found


def listed(names: list[Any]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return f"{names[:MAX_NAMES_SHOWN]} and {more:,} more" if more > 0 else str(names)


def not_numbers(label: str, kind: object) -> FormatError:
    return FormatError(
        f"{label} holds {kind}, and only numbers are loaded; leave it out with like="
    )


def refuse_lfs_pointer(path: Path) -> None:
    """For a file that could not be parsed: a clone has these until their contents are fetched."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise lfs_pointer(repr(str(path)))


def lfs_pointer(label: str) -> FormatError:
    return FormatError(f"{label} is a Git LFS pointer, and not the file itself; run `git lfs pull`")
