"""Reading HDF5 files, a run of rows at a time. Nothing leads out of the file.

It uses h5py's low-level API, with which opening a small array takes a third of the time.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import FormatError
from .._util.extras import needing
from .._util.interrupts import checkpoint
from . import archive
from .archive import MAX_EXPANSION, Node, as_text, not_numbers, parsing, plain_path
from .blocks import ReadAhead

with needing("hdf5", "h5py"):
    import h5py
    from h5py import h5a, h5d, h5f, h5g, h5l, h5o, h5p, h5s, h5t

SMALL_BYTES = 2**15  # which take less time to read than an array takes to open
MAX_BLOCK_BYTES = 2**25  # that one array reads ahead
MAX_LINKS = 16  # on the way to one array


@contextmanager
def opened(path: str | os.PathLike[str], label: str) -> Iterator[Group]:
    with parsing(label):
        try:
            file = h5f.open(os.fsencode(path), h5f.ACC_RDONLY, _without_chunk_cache())
        except OSError as error:
            _explain_lock(error, label)
            raise
    with h5py.File(file):  # which closes all that is open in it
        with parsing(label):
            root = h5g.open(file, b"/")
        yield Group(root, root, label, os.path.getsize(path))


@cache
def _without_chunk_cache() -> Any:
    """It would fill up with chunks that have been read. `ReadAhead` holds only the current ones."""
    options = h5p.create(h5p.FILE_ACCESS)
    elements, slots, _, preemption = options.get_cache()
    options.set_cache(elements, slots, 0, preemption)
    return options


class Group(archive.Group):
    def __init__(self, root: Node, node: Node, label: str, size: int) -> None:
        super().__init__(node, label)
        self._root, self._size = root, size
        self._first_names: dict[Node, str] = {}  # so that an array with two names has one label

    def small(self, name: str) -> list[Any]:
        """The numbers or texts of an array that is no field."""
        with parsing(label := f"{name!r} in {self.label}"):
            if self._is_group(node := self._find(name)):
                raise FormatError(f"{label} is a group, but should be one array")
            dataset = h5py.Dataset(node)
            Checked(node, label, self._size)
            if dataset.nbytes > MAX_BLOCK_BYTES:
                raise ValueError(f"it claims {dataset.nbytes:,} bytes")
            return list(map(as_text, np.ravel(dataset[()]).tolist()))

    def check_all(self) -> None:
        """For a file that another library is about to read, whole arrays at a time."""
        with parsing(self.label):
            names: list[bytes] = []
            self._root.links.visit(names.append)
            for name in map(_decoded, names):
                checkpoint()
                if isinstance(node := self._find(name), h5d.DatasetID):
                    Checked(node, f"{name!r} in {self.label}", self._size)

    def _is_group(self, node: Node) -> bool:
        return isinstance(node, h5g.GroupID)

    def _keys(self, group: Node) -> list[str]:
        if not self._is_group(group):
            return []
        is_ordered = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
        names: list[bytes] = []
        order = h5py.h5.INDEX_CRT_ORDER if is_ordered else h5py.h5.INDEX_NAME
        group.links.iterate(names.append, idx_type=order)
        return list(map(_decoded, names))

    def _child(self, group: Node, key: str, path: str) -> Node | None:
        """One link at a time, since HDF5 would follow them to anywhere."""
        node, ahead, links_left = group, [key], MAX_LINKS
        while ahead:
            name = ahead.pop(0).encode(errors="surrogateescape")
            if not self._is_group(node) or not (links := node.links).exists(name):
                return None
            kind = links.get_info(name).type
            if kind == h5l.TYPE_HARD:
                node = h5o.open(node, name)
            elif kind != h5l.TYPE_SOFT:
                raise _elsewhere(f"{path!r} in {self.label}")
            elif (links_left := links_left - 1) < 0:
                return None
            else:
                target = _decoded(links.get_val(name))
                node = self._root if target.startswith("/") else node
                ahead[:0] = filter(None, plain_path(target).split("/"))
        return node

    def _group(self, node: Node, label: str) -> Group:
        return Group(self._root, node, label, self._size)

    def _array(self, node: Node, path: str) -> ReadAhead:
        label = f"{self._first_names.setdefault(node, path)!r} in {self.label}"
        return Checked(node, label, self._size).rows()

    def _attribute(self, name: str) -> Any:
        if not h5a.exists(self._node, key := name.encode(errors="surrogateescape")):
            return None
        attribute = h5a.open(self._node, key)
        if attribute.get_space().get_simple_extent_npoints() != 1:
            return None
        try:
            dtype, in_memory = _types(attribute.get_type().encode())
        except TypeError:  # NumPy has nothing like it
            return None
        attribute.read(value := np.zeros(1, dtype), in_memory)
        return value


class Checked:
    """A dataset that is known to be all there, in this file."""

    def __init__(self, node: Node, label: str, file_size: int) -> None:
        self._node, self._label = node, label
        self._extent: tuple[int, ...] | None = node.shape
        dtype, self._in_memory = _types(node.get_type().encode())
        self._shape = self._extent or ()
        while dtype.subdtype and self._extent is not None:  # an array dtype gives further axes
            self._shape, dtype = self._shape + dtype.shape, dtype.base
        self._dtype, options = dtype, node.get_create_plist()
        if (layout := options.get_layout()) == h5d.VIRTUAL or options.get_external_count():
            raise _elsewhere(label)
        self._chunks = options.get_chunk() if layout == h5d.CHUNKED else None
        # HDF5 reads what was never written as zeros, and a column of flags may rely on that.
        is_whole = self._is_written() or (
            math.prod(self._shape[1:]) == 1 and math.prod(self._shape) <= MAX_EXPANSION * file_size
        )
        for position in range(options.get_nfilters()):
            code, _, _, name = options.get_filter(position)
            if not h5py.h5z.filter_avail(code) and not (is_whole and self._skipped(position)):
                raise FormatError(
                    f"{label} is compressed with {name.decode() or code!r}, which h5py lacks; "
                    "pip install hdf5plugin, and import it first"
                )
        if not is_whole:
            raise FormatError(
                f"{label} is cut short or damaged: it claims shape {self._extent}, but not all "
                "of that was written"
            )

    def _is_written(self) -> bool:
        if self._extent is None or not (size := math.prod(self._extent)):
            return True
        if self._chunks is None:
            return bool(self._node.get_storage_size() >= size)
        sizes = zip(self._extent, self._chunks, strict=True)
        return bool(self._node.get_num_chunks() >= math.prod(-(-n // step) for n, step in sizes))

    def _skipped(self, position: int) -> bool:
        """Whether every chunk skipped a filter, as it does an optional one its writer lacked."""
        return not self._node.chunk_iter(lambda x: not x.filter_mask >> position & 1 or None)

    def rows(self) -> ReadAhead:
        shape, dtype = self._shape, self._dtype
        if dtype.hasobject and len(shape) == 1 and h5py.check_vlen_dtype(dtype) == np.uint8:
            return ReadAhead(self._label, shape, dtype, self._read, 1)  # for `jpeg.decoded`
        if dtype.kind not in "biuf":
            raise not_numbers(self._label, dtype)
        row_bytes = math.prod(shape[1:]) * dtype.itemsize or 1
        step = self._chunks[0] if self._chunks else 1
        step = min(step * (SMALL_BYTES // (step * row_bytes) or 1), MAX_BLOCK_BYTES // row_bytes)
        if shape and not self._extent:  # one value of an array dtype, which cannot be sliced
            step = shape[0]
        return ReadAhead(self._label, shape, dtype, self._read, step or 1)

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        rows = np.zeros((stop - start, *self._shape[1:]), self._dtype)
        source = target = h5s.ALL
        with parsing(self._label):
            if self._extent and stop - start < self._extent[0]:
                source, others = self._node.get_space(), self._extent[1:]
                source.select_hyperslab((start, *[0] * len(others)), (stop - start, *others))
                target = h5s.create_simple((stop - start, *others))
            self._node.read(target, source, rows, self._in_memory)
        return rows


@lru_cache(256)
def _types(stored: bytes) -> tuple[np.dtype[Any], Any]:
    """A type's dtype, and HDF5's type for that. They take longer to make than a small read."""
    dtype = h5t.decode(stored).dtype
    return dtype, h5t.py_create(dtype)


def _decoded(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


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
