"""What the layouts that are a folder of `.npz` files have in common."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .._containers import npz
from .._containers.archive import Archive, listed
from .._errors import FormatError
from .hints import Hints
from .names import OTHER_LAYOUTS, Names, lacking, match_names, taken

CHUNK_NAMES = "DreamerV3's chunks must keep their names, TIME-ID-SUCCESSOR-LENGTH.npz"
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


@contextmanager
def opened(path: Path) -> Iterator[npz.Reader]:
    label = repr(str(path))
    if not path.is_file():
        raise FormatError(f"{label} is not a regular file; move it out of the folder")
    with open(path, "rb") as file, npz.Reader(file, label) as archive:
        yield archive


def match(archive: Archive, known: Mapping[str, tuple[str, ...]], hints: Hints) -> Names:
    """Dreamer saves each key of an observation as an array, and `like` may ask for several."""
    if implied := [name for name in ("next_obs", "truncated") if name in hints.fields]:
        raise FormatError(
            f"in {archive.label}, {implied[0]} follows from the rest; leave it out of fields"
        )
    names, obs = match_names(archive, known, hints.fields), hints.like.get("obs")
    if isinstance(obs, dict) and "obs" not in hints.fields:
        names |= {"obs": keys} if (keys := {x: x for x in obs if x in archive.names}) else {}
    if missing := [name for name in ("obs", "action", "reward") if name not in names]:
        if isinstance(archive, npz.Reader):
            archive.refuse_pickled_dict()
        raise lacking(archive, missing, taken(names))
    return names
