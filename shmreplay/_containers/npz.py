"""Reading `.npz` archives, a run of rows at a time. Nothing is trusted, and nothing unpickled."""

from __future__ import annotations

import io
import itertools
import math
import os
import tempfile
import warnings
import zipfile
from collections.abc import Collection
from contextlib import ExitStack
from functools import lru_cache
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .._errors import FormatError
from .._spec.field import MAX_DEPTH
from .._util.interrupts import checkpoint
from . import archive
from .archive import MAX_EXPANSION, Node, parsing, plain_path
from .chunks import rows_per_chunk

MAX_HEADER_BYTES = 10_000  # NumPy's own limit, which it applies only after reading a header
EXPANSIONS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: MAX_EXPANSION}
FOR_PICKLES = "unpickle it yourself, and save its arrays with numpy.savez(path, **arrays)"
FOR_CPPRB = (
    "read it with cpprb's load_transitions, save it with numpy.savez(path, "
    '**buffer.get_all_transitions()), and load that with fields={"action": "act", "reward": "rew"}'
)

Header = tuple[tuple[int, ...], bool, np.dtype[Any]]  # shape, whether it is by columns, and dtype


class Group(archive.Group):
    """Members whose names start alike, up to a slash."""

    def __init__(self, file: Reader, node: Node, label: str) -> None:
        super().__init__(node, label)
        self._file = file

    def other_than(self, used: Collection[str]) -> list[str]:
        """Members, and not their groups, as `numpy.load` lists them."""

        def members(node: Node, path: str) -> list[str]:
            if not self._is_group(node):
                return [path] * (path not in used)
            return [name for key in node for name in members(node[key], f"{path}/{key}")]

        return [name for x in super().other_than(used) for name in members(self._find(x), x)]

    def _is_group(self, node: Node) -> bool:
        return isinstance(node, dict)

    def _keys(self, group: Node) -> list[str]:
        return list(group) if self._is_group(group) else []

    def _find(self, path: str) -> Node:
        return self._node[path] if path in self._node else super()._find(path)

    def _child(self, group: Node, key: str, path: str) -> Node | None:
        return group.get(key)

    def _group(self, node: Node, label: str) -> Group:
        return Group(self._file, node, label)

    def _array(self, node: Node, path: str) -> Array:
        return self._file.member(_name_of(node))

    def _attribute(self, name: str) -> None:
        return None


class Reader(Group, ExitStack):
    def __init__(self, file: BinaryIO, label: str) -> None:
        ExitStack.__init__(self)
        self._size = os.fstat(file.fileno()).st_size
        with parsing(label):
            self._archive = self.enter_context(zipfile.ZipFile(file))
        self._members = {_name_of(x): x for x in self._archive.infolist() if not _is_folder(x)}
        self.members = list(self._members)  # their whole names, of which `names` has the starts
        super().__init__(self, _nested(self._members), label)

    def member(self, name: str) -> Array:
        """By its whole name, whatever text that is."""
        if name not in self._members:
            raise self._absent(name)
        info, label = self._members[name], f"{name!r} in {self.label}"
        # Memory is reserved by what an array claims, so first see that the file could hold it.
        packed = max(min(info.compress_size, self._size - info.header_offset), 1)
        if info.file_size > packed * EXPANSIONS.get(info.compress_type, math.inf):
            raise FormatError(
                f"{label} is cut short or damaged: it claims {info.file_size:,} bytes, but has at "
                f"most {packed:,} in the file"
            )
        return Array(self, self._archive, info, label)

    def refuse_pickled_dict(self) -> None:
        """For a file that lacks arrays: `numpy.savez` stores a dict of them as one object."""
        for name, info in itertools.islice(self._members.items(), 100):
            try:
                with parsing(self.label), self._archive.open(info) as member:
                    shape, _, dtype = _read_header(member)
            except FormatError:
                continue
            if dtype.hasobject and not shape:
                is_cpprb = {"data", "safe", "version"} <= self._members.keys()
                raise FormatError(
                    f"{self.label} is pickled, in {name!r}, and pickles are never loaded. If you "
                    f"trust it, {FOR_CPPRB if is_cpprb else FOR_PICKLES}"
                )


def _name_of(info: zipfile.ZipInfo) -> str:
    return info.orig_filename.removesuffix(".npy")


def _is_folder(info: zipfile.ZipInfo) -> bool:
    return info.orig_filename.endswith("/")


def _nested(members: dict[str, zipfile.ZipInfo]) -> dict[str, Node]:
    """A name stays whole, at the top, if it is no plain path or leads through another member."""
    top: dict[str, Node] = {}
    for name, info in members.items():
        *groups, last = name.split("/")
        paths = itertools.accumulate(groups, "{}/{}".format)
        if len(groups) > MAX_DEPTH or plain_path(name) != name or members.keys() & paths:
            groups, last = [], name
        node = top
        for key in groups:
            node = node.setdefault(key, {})
        node[last] = info
    return top


def _read_header(member: IO[bytes]) -> Header:
    is_first_version = npy.read_magic(member) == (1, 0)
    prefix = member.read(2 if is_first_version else 4)
    if (length := int.from_bytes(prefix, "little")) > MAX_HEADER_BYTES:
        raise ValueError(f"its header claims to be {length:,} bytes long")
    return _parsed(prefix + member.read(length), is_first_version)


@lru_cache(1024)
def _parsed(header: bytes, is_first_version: bool) -> Header:
    """This takes longer than reading a short episode, and a folder's headers mostly repeat."""
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about headers from Python 2
        return read(io.BytesIO(header))


class Array:
    """One array of an archive, to be read in order. Its checksum is verified at its end."""

    def __init__(
        self, owner: ExitStack, file: zipfile.ZipFile, info: zipfile.ZipInfo, label: str
    ) -> None:
        self._owner, self.label = owner, label
        with parsing(label):
            self._member = owner.enter_context(file.open(info))
            self.shape, fortran_order, self.dtype = _read_header(self._member)
            self._header_size = self._member.tell()
        held = info.file_size - self._header_size
        if self.dtype.hasobject:
            raise FormatError(
                f"{label} holds pickled objects, which are never loaded; save numbers"
            )
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        if self.nbytes != held or any(size < 0 for size in self.shape):
            raise FormatError(
                f"{label} is cut short or damaged: its header claims shape {self.shape}, or "
                f"{self.nbytes:,} bytes, but it holds {held:,}"
            )
        self._by_columns = fortran_order and len(self.shape) > 1 and self.nbytes > 0
        self._spool: IO[bytes] | None = None
        self._position = 0

    def _bytes(self, count: int) -> bytes:
        checkpoint()
        with parsing(self.label):
            data = self._member.read(count)
        if len(data) != count:
            raise FormatError(f"{self.label} is cut short")
        return data

    def read_scalar(self, max_bytes: int) -> Any:
        if self.shape or not 0 < self.nbytes <= max_bytes or self.dtype.kind not in "iuS":
            raise FormatError(f"{self.label} is damaged: it should be one small value")
        return np.frombuffer(self._bytes(self.nbytes), self.dtype).item()

    def _seek(self, row: int) -> None:
        """By reading up to it, since a jump would turn off the checksum."""
        if row < self._position:
            with parsing(self.label):
                self._member.seek(0)
                self._member.read(self._header_size)
            self._position = 0
        while self._position < row:
            self.read(self._position, min(self._position + rows_per_chunk(self.row_bytes), row))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        if not self._by_columns:
            self._seek(start)
            data, self._position = self._bytes((stop - start) * self.row_bytes), stop
            return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])
        if self._spool is None:  # a row is spread over the whole array, so unpack that to disk
            self._spool = self._owner.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for done in range(0, self.nbytes, size := rows_per_chunk(1)):
                self._spool.write(self._bytes(min(size, self.nbytes - done)))
            self._spool.flush()
        whole = np.memmap(self._spool, self.dtype, "r", shape=self.shape, order="F")
        return np.array(whole[start:stop], order="C")
