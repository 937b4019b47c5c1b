"""Finding the data files in a folder."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from .._containers.archive import listed
from .._containers.files import refuse_by_name
from .._errors import FormatError
from .names import OTHER_LAYOUTS

NPZ, HDF5 = (".npz",), (".h5", ".hdf5")
CHUNK_NAMES = "DreamerV3's chunks must keep their names, TIME-ID-SUCCESSOR-LENGTH.npz"


class Folder(NamedTuple):
    label: str
    files: dict[str, Path]  # by its own name, or that of the folder that it has to itself
    others: list[str]  # that might have been data

    @property
    def nbytes(self) -> int:
        return sum(map(os.path.getsize, self.files.values()))


def is_lerobots(root: Path) -> bool:
    return os.path.lexists(root / "meta/info.json") and (
        (root / "data").is_dir() or not any(root.glob("*.[nN][pP][zZ]"))
    )


def listing(root: Path) -> Folder:
    """Of `.npz` files, HDF5 files and numbered folders, those that look most like the data."""
    label, entries = repr(str(root)), _entries(root)
    kinds = [{x.name: [x] for x in _data_in(entries, suffixes)} for suffixes in (NPZ, HDF5)]
    folders = {x.name: _data_in(_entries(x), NPZ + HDF5) for x in entries if _is_numbered(x)}
    kinds.append({name: files for name, files in folders.items() if files})
    chosen = max(kinds, key=lambda kind: (sum(map(_has_number, kind)), bool(kind)))
    if not chosen:
        refuse_by_name(label, [x.name for x in entries])
        raise FormatError(
            f"{label} is a folder with no .npz files or HDF5, among "
            f"{listed([x.name for x in entries])}; name one file, the folder that has a file for "
            "each episode or chunk, or the one that has LeRobot's meta/info.json, or load a Minari "
            f"data set by its id; {OTHER_LAYOUTS}"
        )
    if crowded := [files for files in chosen.values() if len(files) > 1]:
        raise FormatError(
            f"{str(crowded[0][0].parent)!r} has {listed([x.name for x in crowded[0]])}, but an "
            f"episode's folder must have one data file; name that folder, or {OTHER_LAYOUTS}"
        )
    others = [name for kind in (*kinds, folders if chosen is kinds[2] else {}) for name in kind]
    files = {name: chosen[name][0] for name in sorted(chosen, key=_in_numeric_order)}
    return Folder(label, files, [name for name in dict.fromkeys(others) if name not in chosen])


def _entries(folder: Path) -> list[Path]:
    return [x for x in sorted(folder.iterdir(), key=str) if not x.name.startswith(".")]


def _data_in(entries: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return [x for x in entries if x.suffix.lower() in suffixes and not x.is_dir()]


def _has_number(name: str) -> bool:
    return bool(re.search("[0-9]", Path(name).stem))


def _is_numbered(path: Path) -> bool:
    return _has_number(path.name) and path.is_dir()


def _in_numeric_order(name: str) -> list[str | int]:
    return [int(x) if at % 2 else x for at, x in enumerate(re.split("([0-9]+)", name))]
