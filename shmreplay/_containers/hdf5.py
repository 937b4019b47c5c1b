"""Reading HDF5 files, a run of rows at a time. Nothing leads out of the file."""

from __future__ import annotations

import math
import os
import posixpath
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import FormatError
from .._spec.field import MAX_DEPTH
from .._util.extras import needing
from .._util.interrupts import checkpoint
from .._util.tree import Tree
from .archive import MAX_EXPANSION, listed, parsing, plain_path

with needing("hdf5", "h5py"):
    import h5py

MAX_BLOCK_BYTES = 2**25  # that one array reads ahead


@contextmanager
def opened(path: str | os.PathLike[str], label: str) -> Iterator[Group]:
    with parsing(label):
        try:
            file = h5py.File(path, "r", rdcc_nbytes=0)
        except OSError as error:
            _explain_lock(error, label)
            raise
    with file:
        yield Group(file, file, label, os.path.getsize(path))


class Group:
    """An `Archive`: a whole file, or a group in one."""

    def __init__(self, file: Any, node: Any, label: str, size: int) -> None:
        self._file, self._node, self.label, self._size = file, node, label, size
        self._first_names: dict[Any, str] = {}  # so that an array with two names has one label

    @cached_property
    def names(self) -> list[str]:
        with parsing(self.label):
            return list(map(str, self._node))

    def is_group(self, name: str) -> bool:
        with suppress(FormatError), parsing(self.label):
            return isinstance(self._find(name), h5py.Group)
        return False

    def group(self, path: str, called: str = "") -> Group:
        with parsing(label := f"{called or repr(path)} in {self.label}"):
            if not isinstance(node := self._find(path), h5py.Group):
                raise FormatError(f"{label} is one array, but should be a group of them")
        return Group(self._file, node, label, self._size)

    def small(self, name: str) -> list[Any]:
        """The numbers or texts of an array that is no field."""
        with parsing(label := f"{name!r} in {self.label}"):
            self._check(node := self._find(name), label)
            if node.nbytes > MAX_BLOCK_BYTES:
                raise ValueError(f"it claims {node.nbytes:,} bytes")
            return list(map(_as_text, np.ravel(node[()]).tolist()))

    def note(self, name: str) -> str:
        """An attribute that is text, or ""."""
        with parsing(f"{name!r} in {self.label}"):
            return text if isinstance(text := _as_text(self._node.attrs.get(name)), str) else ""

    def open(self, name: str, like: Tree = None) -> Tree:
        opened = 0

        def tree_at(path: str, like: Tree) -> Tree:
            nonlocal opened
            if (opened := opened + 1) > _core.MAX_LEAVES or path.count("/") > MAX_DEPTH:
                raise FormatError(f"the group {name!r} in {self.label} is too large for a field")
            node = self._find(path)
            if isinstance(node, h5py.Group):
                wanted = {str(k): x for k, x in like.items()} if isinstance(like, dict) else {}
                keys = [key for key in node if key in wanted] or node
                return {key: tree_at(f"{path}/{key}", wanted.get(key)) for key in keys}
            label = f"{self._first_names.setdefault(node, path)!r} in {self.label}"
            self._check(node, label)
            return Array(node, label)

        with parsing(f"{name!r} in {self.label}"):
            return tree_at(plain_path(name), like)

    def other_than(self, used: Collection[str]) -> list[str]:
        paths = set(map(plain_path, used))
        groups = {path[:at] for path in paths for at, x in enumerate(path) if x == "/"}

        def within(name: str) -> list[str]:
            if name in paths or name not in groups:
                return [] if name in paths else [name]
            return [other for key in self._find(name) for other in within(f"{name}/{key}")]

        with parsing(self.label):
            return [other for name in self.names for other in within(name)]

    def check_all(self) -> None:
        """For a file that another library is about to read, whole arrays at a time."""
        with parsing(self.label):
            names: list[str] = []
            self._file.visit_links(names.append)
            for name in names:
                checkpoint()
                if isinstance(node := self._find(name), h5py.Dataset):
                    self._check(node, f"{name!r} in {self.label}")

    def _find(self, path: str, links_left: int = 16, start: Any = None) -> Any:
        """One part at a time, since h5py would follow a link to anywhere."""
        node = self._node if start is None else start
        for part in filter(None, plain_path(path).split("/")):
            link = node.get(part, getlink=True) if isinstance(node, h5py.Group) else None
            if isinstance(link, h5py.HardLink):
                node = node[part]
            elif isinstance(link, h5py.SoftLink) and links_left:
                node = self._find(posixpath.join(node.name, link.path), links_left - 1, self._file)
            elif isinstance(link, h5py.ExternalLink):
                raise _elsewhere(f"{path!r} in {self.label}")
            else:
                raise FormatError(
                    f"{self.label} has no array {path!r}; it has {listed(self.names)}"
                )
        return node

    def _check(self, dataset: Any, label: str) -> None:
        if dataset.is_virtual or dataset.external:
            raise _elsewhere(label)
        # HDF5 reads what was never written as zeros, and a column of flags may rely on that.
        is_column = math.prod(_unfolded(dataset)[0][1:]) == 1
        is_whole = (
            not dataset.size
            or _is_written(dataset)
            or (is_column and dataset.size <= MAX_EXPANSION * self._size)
        )
        options = dataset.id.get_create_plist()
        for position in range(options.get_nfilters()):
            code, _, _, name = options.get_filter(position)
            if not h5py.h5z.filter_avail(code) and not (is_whole and _skipped(dataset, position)):
                raise FormatError(
                    f"{label} is compressed with {name.decode() or code!r}, which h5py lacks; "
                    "pip install hdf5plugin, and import it first"
                )
        if not is_whole:
            raise FormatError(
                f"{label} is cut short or damaged: it claims shape {dataset.shape}, but not all "
                "of that was written"
            )


def _as_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _explain_lock(error: OSError, label: str) -> None:
    """HDF5 tells these causes apart only in its messages."""
    if isinstance(error, BlockingIOError) or "GetLastError() = 33" in str(error):
        raise FormatError(
            f"{label} is open for writing in another process; load it once that has closed it"
        ) from None
    if "locking flag" in str(error):
        raise FormatError(
            f"{label} is open in this process with other locking options; close it first"
        ) from None
    if "already open for write" in str(error):
        raise FormatError(
            f"{label} is open for writing in another process, or was never closed; load it once "
            "that has closed it, or if the writer died, after `h5clear -s`"
        ) from None


def _elsewhere(label: str) -> FormatError:
    return FormatError(f"{label} leads to another file, which is never followed; copy it in")


def _unfolded(dataset: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Its shape and dtype as it is read: an array dtype gives further axes."""
    shape, dtype = dataset.shape or (), dataset.dtype
    while dtype.subdtype:
        shape, dtype = shape + dtype.shape, dtype.base
    return shape, dtype


def _skipped(dataset: Any, position: int) -> bool:
    """Whether every chunk skipped a filter, as it does an optional one that its writer lacked."""
    return not dataset.id.chunk_iter(lambda chunk: not chunk.filter_mask >> position & 1 or None)


def _is_written(dataset: Any) -> bool:
    if dataset.chunks is None:
        return bool(dataset.id.get_storage_size() >= dataset.size)
    sizes = zip(dataset.shape, dataset.chunks, strict=True)
    return bool(dataset.id.get_num_chunks() >= math.prod(-(-size // step) for size, step in sizes))


class Array:
    """It reads whole chunks ahead, so that each is unpacked once."""

    def __init__(self, dataset: Any, label: str) -> None:
        self._dataset, self.label = dataset, label
        self.shape, self.dtype = _unfolded(dataset)
        if self.dtype.kind not in "biuf":
            raise FormatError(f"{label} holds {self.dtype}, and only numbers are loaded")
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        most = MAX_BLOCK_BYTES // max(self.row_bytes, 1) or 1
        self._step = min(dataset.chunks[0], most) if dataset.chunks else 1
        self._first, self._block = 0, self._no_rows()
        if self.shape and not dataset.shape:  # one value of an array dtype, which cannot be sliced
            with parsing(label):
                self._block = dataset[()]

    def _no_rows(self) -> NDArray[Any]:
        return np.empty((0, *self.shape[1:]), self.dtype)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        held = self._block[start - self._first :] if start >= self._first else self._no_rows()
        if len(held) >= stop - start:
            return held[: stop - start]
        held, self._block, self._first = held.copy(), self._no_rows(), start + len(held)
        with parsing(self.label):
            self._block = self._dataset[self._first : -(-stop // self._step) * self._step]
        rest = self._block[: stop - self._first]
        return np.concatenate([held, rest]) if len(held) else rest
