"""What `.npz` and HDF5 files have in common: arrays by name, none of which is trusted."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from .._errors import FormatError, ShmReplayError
from .._util.tree import Tree

MAX_EXPANSION = 1032  # the most bytes that one can unpack to: deflate spends two bits on 258
MAX_NAMES_SHOWN = 12
LFS_POINTER = b"version https://git-lfs"


class Archive(Protocol):
    label: str

    @property
    def names(self) -> list[str]:
        """Those at its top."""

    def open(self, name: str, like: Tree = None) -> Tree:
        """`Rows`, or for a group a dict of them, without keys that a tree `like` lacks."""

    def other_than(self, used: Collection[str]) -> list[str]: ...


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Parsers and their codecs raise all sorts of things for bad input."""
    try:
        yield
    except (ShmReplayError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise FormatError(
            f"{what} is cut short or damaged ({type(error).__name__}: {error})"
        ) from None


def plain_path(path: str) -> str:
    """In HDF5, "." is the group that it is in, and ".." is a name like any other."""
    return "/".join(part for part in path.split("/") if part not in ("", "."))


def numbered(archive: Archive, prefix: str) -> dict[int, str]:
    """The names that are this prefix and a number, by their numbers."""
    found: dict[int, str] = {}
    for name in archive.names:
        match = re.fullmatch(f"{prefix}([0-9]{{1,18}})", name)
        if match and (other := found.setdefault(int(match[1]), name)) != name:
            raise FormatError(f"{other!r} and {name!r} in {archive.label} have one number")
    return found


def listed(names: list[Any]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return f"{names[:MAX_NAMES_SHOWN]} and {more:,} more" if more > 0 else str(names)


def refuse_lfs_pointer(path: Path) -> None:
    """For a file that could not be parsed: a clone has these until their contents are fetched."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise FormatError(
                f"{str(path)!r} is a Git LFS pointer, and not the file itself; run `git lfs pull`"
            )
