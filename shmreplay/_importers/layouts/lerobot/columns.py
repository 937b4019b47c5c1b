"""An episode's columns and cameras, as an `Archive` in which dots nest."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._containers import parquet
from ...._containers.archive import listed, parsing
from ...._containers.chunks import Computed, Rows
from ...._errors import FormatError
from ...._util.tree import Tree, map_leaves, walk
from .cameras import Cells, PictureCamera, VideoCamera, missing_file
from .meta import Meta
from .places import Place, find_places

OBSERVATIONS = ("observation", "observations", "obs")


class Episodes:
    """It keeps one data file open, and one video for each camera, for the next episode."""

    def __init__(self, meta: Meta, size: tuple[int, int] | None) -> None:
        self._meta, self._size, self.places = meta, size, find_places(meta)
        self._file: parquet.File | None = None
        self._pictures: dict[str, PictureCamera] = {}
        declared = [name for name, x in meta.cameras.items() if x["dtype"] == "video"]
        videos = {name: VideoCamera(meta, name, size, self.places) for name in declared}
        self.videos = {name: camera for name, camera in videos.items() if camera.has_files()}
        self.cameras, self.absent = list(meta.cameras), list[str]()
        # A video may never have been encoded from its pictures. The first episode tells.
        self.absent = [
            name
            for name in self.cameras
            if name not in self.videos
            and not self._has_pictures(name, islice(self.places, 1 if name in videos else None))
        ]

    def _has_pictures(self, name: str, numbers: Iterable[int]) -> bool:
        for number in numbers:
            episode = None
            with suppress(FormatError):  # which is raised again if that episode is wanted
                episode = self.open(number)
            if episode and episode.has_pictures(name):
                return True
        return False

    def pictures(self, name: str) -> PictureCamera:
        if name not in self._pictures:
            self._pictures[name] = PictureCamera(self._meta, name, self._size)
        return self._pictures[name]

    def nbytes(self) -> int:
        """Of its Parquet files and videos."""
        paths = {place.path for place in self.places.values()}
        paths.update(*(camera.starts for camera in self.videos.values()))
        return sum(path.stat().st_size for path in paths if path.is_file())

    def close(self) -> None:
        for each in filter(None, (self._file, *self.videos.values())):
            each.close()

    def open(self, number: int) -> _Episode:
        place = self.places[number]
        label = f"episode {number} in {str(place.path)!r}"
        if not place.path.is_file():
            raise missing_file(place.path, number)
        if not self._file or self._file.path != place.path:
            earlier, self._file = self._file, parquet.File(place.path, label)
            if earlier:
                earlier.close()
        if place.file_rows not in (None, self._file.rows):
            raise FormatError(f"{label} is not where meta/episodes says")
        return _Episode(self, self._file, number, label)


class _Episode:
    def __init__(self, owner: Episodes, file: parquet.File, number: int, label: str) -> None:
        self._owner, self._file, self._number, self.label = owner, file, number, label
        self._place: Place = owner.places[number]
        self._steps = (
            file.rows if self._place.stop is None else self._place.stop
        ) - self._place.start
        every = dict.fromkeys([*file.types, *owner.cameras] if self._steps else ())
        self._columns = [x for x in every if x not in owner.absent and not x.startswith("__index")]
        self._left_out = {name for name in self._columns if not self._can_load(name)}
        roots = dict.fromkeys(name.partition(".")[0] for name in self._columns)
        # As openpi has them: `image`, `wrist_image` and `state`.
        self._loose = [x for x in self._columns if x == "state" or self._is_camera(x)]
        if self._loose and roots.keys().isdisjoint(OBSERVATIONS):
            roots["observation"] = None
        self.names = list(dict.fromkeys(self._columns) | roots)
        self._check_order()

    def _check_order(self) -> None:
        if "frame_index" in self._columns and self._file.holds_numbers("frame_index"):
            indices = self._numbers("", "frame_index").read(0, self._steps)
            if (indices[1:] < indices[:-1]).any():
                raise FormatError(
                    f"the rows of {self.label} are not in the order of their frame_index; sort them"
                )

    def _is_camera(self, name: str) -> bool:
        file = self._file
        if name in self._owner.videos or name not in file.types:
            return True
        return file.holds_pictures(name) or (
            name in self._owner.cameras and not file.holds_numbers(name)
        )

    def _can_load(self, name: str) -> bool:
        return (
            self._is_camera(name) or self._file.holds_numbers(name) or self._file.holds_text(name)
        )

    def _find(self, name: str) -> Tree:
        """A column's name, or a tree of those that start with this one."""
        if name in self._columns:
            return name
        parts = {x[len(name) + 1 :]: x for x in self._columns if x.startswith(f"{name}.")}
        if name == "observation" and not parts:
            parts = {x: x for x in self._loose}
        return _nested({key: x for key, x in parts.items() if x not in self._left_out})

    def open(self, name: str, like: Tree = None) -> Tree:
        if not (found := self._find(name)):
            raise FormatError(f"{self.label} has no column {name!r}; it has {listed(self.names)}")
        return map_leaves(lambda column: self._rows(name, column), _wanted(found, like))

    def other_than(self, used: Collection[str]) -> list[str]:
        taken = {column for name in used for _, column in walk(self._find(name))}
        return [name for name in self._columns if name not in taken]

    def _rows(self, reader: str, name: str) -> Rows:
        if name in self._owner.videos:
            return self._owner.videos[name].rows(self._number, self._steps)
        if self._is_camera(name):
            cells = self._cells(reader, name)
            return self._owner.pictures(name).rows(self._number, self._steps, self._place, cells)
        if name in self._left_out:
            raise FormatError(
                f"{name!r} in {self.label} holds {self._file.types[name]}, and only numbers, text "
                "and pictures are loaded"
            )
        return self._numbers(reader, name)

    def has_pictures(self, name: str) -> bool:
        if not self._is_camera(name):
            return True
        camera, cells = self._owner.pictures(name), self._cells("", name)
        with parsing(label := f"{name!r} in {self.label}"):
            for row in range(self._steps):
                source = camera.source(self._place, row, cells(row, row + 1)[0], label)
                if isinstance(source, bytes) or source.exists():
                    return True
        return False

    def _cells(self, reader: str, name: str) -> Cells:
        if name not in self._file.types:
            return lambda start, stop: [None] * (stop - start)
        column, first = self._file.column(name, reader), self._place.start
        return lambda start, stop: column.take(first + start, first + stop).to_pylist()

    def _numbers(self, reader: str, name: str) -> Rows:
        label, first = f"{name!r} in {self.label}", self._place.start
        column = self._file.column(name, reader)

        def stored(start: int, stop: int) -> NDArray[Any]:
            with parsing(label):
                return parquet.as_numpy(column.take(first + start, first + stop), label)

        row = stored(0, 1)
        # A list of one is LeRobot's way to describe a scalar, and some writers store it so.
        is_scalar = row.shape == (1, 1) and not name.startswith((*OBSERVATIONS, "action", "state"))
        shape, dtype = () if is_scalar else row.shape[1:], row.dtype
        if dtype.kind == "U":
            with parsing(label):
                dtype = np.dtype(("U", self._file.longest_text(name)))

        def read(start: int, stop: int) -> NDArray[Any]:
            values = stored(start, stop) if start < stop else row[:0]
            if values.shape[1:] != row.shape[1:]:
                raise FormatError(
                    f"{label} has lists of unequal lengths, such as {row.shape[1:]} and "
                    f"{values.shape[1:]}"
                )
            return values.reshape(stop - start, *shape).astype(dtype, copy=False)

        return Computed(label, (self._steps, *shape), dtype, read)


def _nested(columns: dict[str, str]) -> dict[str, Tree]:
    """`state.x` stays one key if `state` is a column too."""
    tree: dict[str, Tree] = {}
    groups: dict[str, dict[str, str]] = {}
    for key, column in columns.items():
        head, _, rest = key.partition(".")
        if rest and head not in columns:
            tree[head] = groups.setdefault(head, {})
            groups[head][rest] = column
        else:
            tree[key] = column
    return tree | {head: _nested(group) for head, group in groups.items()}


def _wanted(tree: Tree, like: Tree) -> Tree:
    if not (isinstance(tree, dict) and isinstance(like, dict)):
        return tree
    return {key: _wanted(x, like[key]) for key, x in tree.items() if key in like} or tree
