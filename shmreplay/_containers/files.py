"""Opening a file as the container that it is, whatever its extension."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .._errors import FormatError
from .._os import files
from . import npz
from .archive import Group, refuse_lfs_pointer
from .zarr_files import METADATA

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
RLDS = "is RLDS, which only TensorFlow reads"
PICKLED = "is pickled, and pickles are never loaded"
REFUSED = {r".*\.tfrecords?(-[0-9]+-of-[0-9]+)?": RLDS, r".*\.(pkl|pickle|pth?)(\.gz)?": PICKLED}


@contextmanager
def opened(path: Path) -> Iterator[Group]:
    """An `.npz`, HDF5, or Zarr, which may be a folder."""
    label = repr(str(path))
    if not path.is_dir():
        with open(path, "rb", opener=files.open_fd) as file:
            if (magic := file.read(2) or b"") != b"PK":
                _check_is_hdf5(file, magic, path)
                from . import hdf5

                with hdf5.opened(path, label) as group:
                    yield group
                return
            with npz.Reader(file, label) as archive:
                if not any(x.endswith(METADATA) for x in archive.members):  # or it is zipped Zarr
                    refuse_by_name(label, [x for x in archive.members if "data.pkl" in x])
                    yield archive
                    return
    from . import zarr

    with zarr.opened(path, label) as root:
        yield root


def size_of(path: Path) -> int:
    if not path.is_dir():
        return path.stat().st_size
    return sum(x.stat().st_size for x in path.rglob("*") if x.is_file())


def refuse_by_name(label: str, names: Iterable[str]) -> None:
    """Formats that people will try, by the names of their files."""
    for name in names:
        for pattern, reason in REFUSED.items():
            if re.fullmatch(pattern, name, re.IGNORECASE):
                raise _refusal(label, reason)


def _refusal(label: str, reason: str) -> FormatError:
    return FormatError(
        f"{label} {reason}; read it yourself, and store each episode with add_episode"
    )


def _check_is_hdf5(file: BinaryIO, magic: bytes, path: Path) -> None:
    """Its signature may follow a block of the user's, whose size is a power of two."""
    label, size = repr(str(path)), os.fstat(file.fileno()).st_size
    places = [0, *(2**power for power in range(9, size.bit_length()))] if size else []
    if any(files.read_at(file.fileno(), len(HDF5_MAGIC), at) == HDF5_MAGIC for at in places):
        return
    if size:
        refuse_lfs_pointer(path)
    if re.fullmatch(b"\x80[\x02-\x05]", magic):
        raise _refusal(label, PICKLED)
    refuse_by_name(label, [path.name])
    raise FormatError(f"{label} is not an .npz file, such as numpy.savez writes, HDF5 or Zarr")
