"""ALOHA's and ACT's episodes. With the attribute `compress`, a camera's rows are JPEG bytes."""

from __future__ import annotations

from ..._containers.archive import Group, plain_path
from ..._util.tree import Tree

LENGTHS = "compress_len"  # of each picture's bytes, which its own end shows too


def is_its(file: Group) -> bool:
    return file.attribute("sim") is not None and {"observations", "action"} <= {*file.names}


class Episode:
    """An `Archive` whose cameras are decoded."""

    def __init__(self, file: Group) -> None:
        self._file, self.label, self.names = file, file.label, file.names
        self.other_than, self.attribute = file.other_than, file.attribute

    def open(self, name: str, like: Tree = None) -> Tree:
        return _decoded(self._file.open(name, like), plain_path(name).split("/"))


def _decoded(arrays: Tree, path: list[str]) -> Tree:
    if isinstance(arrays, dict):
        return {key: _decoded(branch, [*path, key]) for key, branch in arrays.items()}
    if "images" not in path or arrays.dtype != "uint8" or len(arrays.shape) != 2:
        return arrays
    from ..._containers import jpeg

    return jpeg.decoded(arrays)
