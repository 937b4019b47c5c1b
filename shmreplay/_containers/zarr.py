"""Reading Zarr 2 and 3. Groups are read here, so that the library sees only vetted arrays."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._errors import FormatError
from . import archive
from .archive import Node, parsing
from .chunks import Rows
from .zarr_array import Array
from .zarr_files import File, Folder, has_metadata, listing


@contextmanager
def opened(path: str | os.PathLike[str], label: str) -> Iterator[Group]:
    with listing(Path(path), label) as (top, size):
        if not has_metadata(top):
            raise FormatError(f"{label} is not Zarr: it has no '.zgroup' or 'zarr.json'")
        if _array_metadata(top, label) is not None:
            raise FormatError(f"{label} is one array, but should be a group of them")
        yield Group(top, label, size)


class Group(archive.Group):
    def __init__(self, node: Folder, label: str, size: int) -> None:
        super().__init__(node, label)
        self._size = size

    def _is_group(self, node: Node) -> bool:
        if not has_metadata(node):  # some writers leave that of a group out
            return any(has_metadata(node[key]) for key in self._keys(node))
        return _array_metadata(node, self.label) is None

    def _keys(self, group: Node) -> list[str]:
        return sorted(key for key, entry in group.items() if not isinstance(entry, File))

    def _child(self, group: Node, key: str, path: str) -> Node | None:
        if (node := group.get(key)) is None or isinstance(node, File):
            return None
        _array_metadata(node, f"{path!r} in {self.label}")  # so that damage is named by its path
        return node

    def _group(self, node: Node, label: str) -> Group:
        return Group(node, label, self._size)

    def _array(self, node: Node, path: str) -> Rows:
        label = f"{path!r} in {self.label}"
        if (metadata := _array_metadata(node, label)) is None:
            raise FormatError(
                f"{label} has no '.zarray' or 'zarr.json'; if it was copied in part, copy it again"
            )
        with parsing(label):
            return Array(node, metadata, label).rows(self._size)

    def _attribute(self, name: str) -> Any:
        if "zarr.json" in self._node:
            return _json(self._node, "zarr.json", self.label).get("attributes", {}).get(name)
        return _json(self._node, ".zattrs", self.label).get(name)


def _array_metadata(folder: Folder, label: str) -> dict[str, Any] | None:
    """The array's own. Consolidated metadata is only a copy, and is never read."""
    if "zarr.json" in folder:
        metadata = _json(folder, "zarr.json", label)
        return metadata if metadata.get("node_type") == "array" else None
    return _json(folder, ".zarray", label) if ".zarray" in folder else None


def _json(folder: Folder, name: str, label: str) -> dict[str, Any]:
    file = folder.get(name)
    return file.json(f"{name!r} of {label}") if isinstance(file, File) else {}
