"""What the layouts that are a folder of `.npz` files have in common."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from .._containers import npz
from .._containers.archive import listed
from .._containers.chunks import bar_if_slow
from .._errors import FormatError
from .._spec.field import Field
from .._util.interrupts import checkpoint
from .._util.tree import Tree
from .columns import common_length, lacking, match_names, open_fields, spaces_for
from .data_set import OTHER_LAYOUTS, Hints

CHUNK_NAMES = "DreamerV3's chunks must keep their names, TIME-ID-SUCCESSOR-LENGTH.npz"
REASONS = ("terminated", "discount")
HDF5_SUFFIXES = (".h5", ".hdf5")


def is_lerobots(path: str) -> bool:
    root = Path(path)
    return os.path.lexists(root / "meta/info.json") and (
        (root / "data").is_dir() or not any(root.glob("*.[nN][pP][zZ]"))
    )


def _entries(path: str) -> list[Path]:
    return [x for x in sorted(Path(path).iterdir(), key=str) if not x.name.startswith(".")]


def lone_hdf5(path: str) -> str | None:
    """A folder's HDF5 file, if nothing beside it could be more data."""
    entries = _entries(path) if os.path.isdir(path) else []
    data = [x for x in entries if x.is_dir() or x.suffix.lower() in (*HDF5_SUFFIXES, ".npz")]
    is_lone = len(data) == 1 and data[0].is_file() and data[0].suffix.lower() in HDF5_SUFFIXES
    return str(data[0]) if is_lone else None


def files_in(path: str) -> list[Path]:
    entries = _entries(path)
    files = [file for file in entries if file.suffix.lower() == ".npz" and not file.is_dir()]
    if not files:
        raise FormatError(
            f"{path!r} is a folder with no .npz files, among {listed([x.name for x in entries])}; "
            "name one file, the folder that has a file for each episode or chunk, or the one that "
            f"has LeRobot's meta/info.json, or load a Minari data set by its id; {OTHER_LAYOUTS}"
        )
    return files


class File(NamedTuple):
    """An open file, whose arrays have a row for each observation."""

    archive: npz.Reader
    names: dict[str, str]  # the file's, by ours
    arrays: dict[str, Tree]  # by our names
    length: int
    unused: list[str]


class Folder:
    """Opens files whose arrays have these `known` names, and sees that they are all alike."""

    def __init__(self, label: str, known: Mapping[str, tuple[str, ...]], hints: Hints) -> None:
        if implied := [name for name in ("next_obs", "truncated") if name in hints.fields]:
            raise FormatError(
                f"in {label}, {implied[0]} follows from the rest; leave it out of fields"
            )
        self._known, self._hints = known, hints
        self.spaces: dict[str, Tree] = {}
        self.unused: dict[str, None] = {}

    def survey(self, paths: list[Path]) -> Iterator[File]:
        """Each file in turn, before any is loaded, so that a bad one is found at once."""
        with bar_if_slow("check", len(paths), " files") as bar:
            for path in paths:
                with self.opened(path) as file:
                    spaces = spaces_for({k: x for k, x in file.arrays.items() if k not in REASONS})
                    self.spaces = self.spaces or spaces
                    if spaces != self.spaces:
                        raise FormatError(
                            f"{file.archive.label} has {spaces}, but {str(paths[0])!r} has "
                            f"{self.spaces}; move one of them out of the folder"
                        )
                    self.unused |= dict.fromkeys(file.unused)
                    yield file
                bar.update()

    @contextmanager
    def opened(self, path: Path) -> Iterator[File]:
        label, hints = repr(str(path)), self._hints
        checkpoint()
        if not path.is_file():
            raise FormatError(f"{label} is not a regular file; move it out of the folder")
        with open(path, "rb") as file, npz.Reader(file, label) as archive:
            names, keys = match_names(archive, self._known, hints.fields), self._keys(archive)
            if keys:
                names.pop("obs", None)
            needed = ("action", "reward") if keys else ("obs", "action", "reward")
            if missing := [name for name in needed if name not in names]:
                archive.refuse_pickled_dict()
                if set(archive.names).isdisjoint(self._known["obs"] + self._known["action"]):
                    raise FormatError(
                        f"{label} is not an episode as DrQ-v2 or Dreamer saves one, with "
                        f"'observation', 'action' and 'reward'; {OTHER_LAYOUTS}"
                    )
                raise lacking(archive, missing, names.values())
            names |= {name: name for name in hints.extras_among(archive.names)}
            arrays = open_fields(archive, names, hints)
            by_name = {names[ours]: array for ours, array in arrays.items()}
            if keys:
                arrays["obs"] = {key: archive.open(key) for key in keys}
                by_name |= arrays["obs"]
            length = common_length(archive, by_name)
            yield File(archive, names, arrays, length, archive.other_than(by_name))

    def _keys(self, archive: npz.Reader) -> list[str]:
        """Dreamer saves each key of an observation as an array, and `like` may ask for several."""
        obs = self._hints.like.get("obs", Field())
        if "obs" in self._hints.fields or not isinstance(obs, dict):
            return []
        return [key for key in obs if key in archive.names]
