"""Finding the data files in a folder."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from .._containers.archive import listed
from .._containers.files import opened, refuse_by_name, size_of
from .._errors import FormatError
from .hints import Hints
from .names import OTHER_LAYOUTS, USUAL

NPZ, HDF5, ZARR = (".npz",), (".h5", ".hdf5"), (".zarr", ".zarr.zip")
CHUNK_NAMES = "DreamerV3's chunks must keep their names, TIME-ID-SUCCESSOR-LENGTH.npz"
LIKE_AN_EPISODE = re.compile(
    r"(?<![a-z])(?:episode|ep|traj|trajectory|demo|rollout)[-_ ]?([0-9]{1,18})", re.IGNORECASE
)


class Folder(NamedTuple):
    label: str
    files: dict[str, Path]  # by its own name, or that of the folder that it has to itself
    others: list[str]  # that might have been data

    @property
    def nbytes(self) -> int:
        return sum(map(size_of, self.files.values()))


def is_lerobots(root: Path) -> bool:
    return os.path.lexists(root / "meta/info.json") and (
        (root / "data").is_dir() or not any(root.glob("*.[nN][pP][zZ]"))
    )


def listing(root: Path, hints: Hints) -> Folder:
    """Of `.npz`, HDF5, Zarr and numbered folders, the kind that looks most like the data."""
    label, entries = repr(str(root)), _entries(root)
    kinds = [{x.name: [x] for x in _data_in(entries, suffixes)} for suffixes in (NPZ, HDF5, ZARR)]
    folders = {x.name: _data_in(_entries(x), NPZ + HDF5) for x in entries if _is_numbered(x)}
    kinds.append({name: files for name, files in folders.items() if files})
    chosen = max(kinds, key=lambda kind: (sum(map(_has_number, kind)), bool(kind)))
    if not chosen:
        refuse_by_name(label, [x.name for x in entries])
        raise FormatError(
            f"{label} is a folder with no .npz files, HDF5 or Zarr, among "
            f"{listed([x.name for x in entries])}; name one file, the folder that has a file for "
            "each episode or chunk, or the one that has LeRobot's meta/info.json, or load a Minari "
            f"recording by its id; {OTHER_LAYOUTS}"
        )
    if crowded := [files for files in chosen.values() if len(files) > 1]:
        raise FormatError(
            f"{str(crowded[0][0].parent)!r} has {listed([x.name for x in crowded[0]])}, but an "
            f"episode's folder must have one data file; name that folder, or {OTHER_LAYOUTS}"
        )
    files = {name: chosen[name][0] for name in sorted(chosen, key=_in_numeric_order)}
    if any(map(_has_number, files)):
        actions = {*USUAL["action"], hints.fields.get("action", "").partition("/")[0]}
        files = {name: x for name, x in files.items() if _has_number(name) or _has(actions, x)}
    others = [name for kind in (*kinds, folders if chosen is kinds[-1] else {}) for name in kind]
    if chosen is kinds[2] and (root / "videos").is_dir():  # a real robot's, beside its Zarr
        others.append("videos")
    return Folder(label, files, [name for name in dict.fromkeys(others) if name not in files])


def numbers_of(folder: Folder, hints: Hints) -> list[int]:
    """For `episodes`: those in its files' names or, where they have none, their places."""
    names = [_without_suffix(name) for name in folder.files]
    runs = [re.findall("[0-9]+", name) for name in names]
    common = [len(set(column)) == 1 for column in zip(*runs, strict=False)]  # as a date may be
    owners: dict[int, list[str]] = defaultdict(list)
    for file, name, digits in zip(folder.files, names, runs, strict=True):
        if len(digits) > 1:
            digits = [x for x, is_common in zip_longest(digits, common) if not is_common]
        if len(digits := LIKE_AN_EPISODE.findall(name)[:1] or digits) == 1 and len(digits[0]) < 19:
            owners[int(digits[0])].append(file)
    if len(owners) == len(names):
        return list(owners)
    if hints.episodes is not None and 2 * sum(map(len, owners.values())) > len(names):
        sound = {files[0] for files in owners.values() if len(files) == 1}
        raise FormatError(
            f"episodes= takes the numbers in the names of {folder.label}, but these have none of "
            f"their own: {listed([x for x in folder.files if x not in sound])}; rename or move them"
        )
    return list(range(len(names)))


def _has(actions: set[str], path: Path) -> bool:
    """Unlike the statistics that people keep beside their episodes. Damage is reported later."""
    if path.is_file():
        with suppress(FormatError), opened(path) as file:
            return not actions.isdisjoint(file.names)
    return True


def _entries(folder: Path) -> list[Path]:
    return [x for x in sorted(folder.iterdir(), key=str) if not x.name.startswith(".")]


def _data_in(entries: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    named = [x for x in entries if x.name.lower().endswith(suffixes)]
    return named if suffixes is ZARR else [x for x in named if not x.is_dir()]


def _without_suffix(name: str) -> str:
    """Whose 5 is no episode's number. A folder's name keeps all of its dots."""
    return Path(name).stem if name.lower().endswith(HDF5) else name


def _has_number(name: str) -> bool:
    return bool(re.search("[0-9]", _without_suffix(name)))


def _is_numbered(path: Path) -> bool:
    return _has_number(path.name) and path.is_dir()


def _in_numeric_order(name: str) -> list[str | int]:
    return [int(x) if at % 2 else x for at, x in enumerate(re.split("([0-9]+)", name))]
