"""The files of a Zarr recording, in a folder or a zip. This needs no library.

They are listed once, and names are only ever looked up in that list, so none leads elsewhere.
"""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from .._errors import FormatError
from .._util.interrupts import checkpoint
from .archive import LFS_POINTER, lfs_pointer, parsing, refuse_lfs_pointer

METADATA = ("zarr.json", ".zarray", ".zgroup")  # of format 3, and of format 2
MAX_POINTER_BYTES = 1024
MAX_JSON_BYTES = 2**26

Folder = dict[str, Any]  # of files and folders


class File:
    def __init__(self, size: int, open: Callable[[], IO[bytes]]) -> None:
        self.size, self._open = size, open
        self._json: dict[str, Any] | None = None

    def json(self, label: str) -> dict[str, Any]:
        if self._json is None:
            with parsing(label):
                if self.size > MAX_JSON_BYTES:
                    raise ValueError(f"it claims {self.size:,} bytes")
                self._json = {**json.loads(self.read(label))}
        return self._json

    def read(self, label: str, part: slice = slice(None)) -> bytes:
        start, stop, _ = part.indices(self.size)
        with parsing(label), self._open() as file:
            if self.size > MAX_POINTER_BYTES:
                file.seek(start)
                return file.read(stop - start)
            if (data := file.read()).startswith(LFS_POINTER):
                raise lfs_pointer(label)
            return data[part]


def is_zarr(path: str | os.PathLike[str]) -> bool:
    if os.path.isdir(path):
        return any(os.path.lexists(os.path.join(path, name)) for name in METADATA)
    if os.path.isfile(path):
        with suppress(FormatError), parsing(""), zipfile.ZipFile(path) as file:
            return has_metadata(_in_zip(file))
    return False


def has_metadata(folder: Folder) -> bool:
    return any(isinstance(folder.get(name), File) for name in METADATA)


@contextmanager
def listing(path: Path, label: str) -> Iterator[tuple[Folder, int]]:
    """Its files, and the bytes that they take."""
    if path.is_dir():
        top = _in_folder(path, _homes(path.resolve()))
        yield top, sum(file.size for _, file in files_in(top))
        return
    with path.open("rb") as raw:
        refuse_lfs_pointer(path)
        with parsing(label):
            top = _in_zip(file := zipfile.ZipFile(raw))
        with file:
            yield top, path.stat().st_size


def files_in(folder: Folder, prefix: str = "") -> Iterator[tuple[str, File]]:
    for name, entry in folder.items():
        if isinstance(entry, File):
            yield prefix + name, entry
        else:
            yield from files_in(entry, f"{prefix}{name}/")


def _is_litter(name: str) -> bool:
    return name == "__MACOSX" or (name.startswith(".") and name not in (*METADATA, ".zattrs"))


def _in_zip(file: zipfile.ZipFile) -> Folder:
    top: Folder = {}
    for info in file.infolist():  # Zarr rewrites a file by adding it again, so the last one counts
        *folders, name = parts = [
            x for x in info.filename.replace("\\", "/").split("/") if x != "."
        ]
        if all(parts) and not any(map(_is_litter, parts)):
            folder = top
            for key in folders:
                folder = folder.setdefault(key, {})
            folder[name] = File(info.file_size, partial(file.open, info))
    while not has_metadata(top) and len(inner := [x for x in top.values() if type(x) is dict]) == 1:
        top = inner[0]
    return top


def _homes(root: Path) -> list[Path]:
    """Where a link may lead. In Hugging Face's cache, every file of a snapshot is one."""
    return [root, *(x.with_name("blobs") for x in (root, *root.parents) if x.name == "snapshots")]


def _in_folder(path: str | Path, homes: list[Path]) -> Folder:
    checkpoint()
    folder: Folder = {}
    with os.scandir(path) as entries:
        for entry in entries:
            if _is_litter(entry.name):
                continue
            if entry.is_symlink():
                _check_link(entry.path, homes)
            if entry.is_dir():
                folder[entry.name] = _in_folder(entry.path, homes)
            elif entry.is_file():
                folder[entry.name] = File(entry.stat().st_size, partial(_open, entry.path))
            else:
                raise FormatError(f"{entry.path!r} is not a regular file; move it out")
    return folder


def _open(path: str) -> IO[bytes]:
    return open(path, "rb")


def _check_link(path: str, homes: list[Path]) -> None:
    target = Path(os.path.realpath(path))
    if not (any(map(target.is_relative_to, homes)) and target.is_file()):
        raise FormatError(
            f"{path!r} is a link, which is followed only to a file of the recording; copy in what "
            "it leads to"
        )
