"""An episode's columns and cameras, as an `Archive` in which dots nest."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._containers import parquet
from ...._containers.archive import listed, parsing
from ...._containers.chunks import Computed, Rows
from ...._errors import FormatError
from ...._util.tree import Path, Tree, map_leaves, walk
from .cameras import PictureCamera, VideoCamera, missing_file
from .meta import Meta
from .places import Place, find_places

OBSERVATIONS = ("observation", "observations", "obs")


class Episodes:
    """It keeps one data file open, and one video for each camera, for the next episode."""

    def __init__(self, meta: Meta, size: tuple[int, int] | None) -> None:
        self._meta, self._size, self.places = meta, size, find_places(meta)
        self._file: parquet.File | None = None
        self._pictures: dict[str, PictureCamera] = {}
        self._listed = sorted(self.places.keys() & meta.episodes.keys() or self.places)
        self.numbers: Collection[int] = self.places if meta.picks else self._listed
        self.videos: dict[str, VideoCamera] = {}
        self.cameras, self.absent = dict.fromkeys(meta.cameras), dict[str, None]()
        filmed = {name for name in meta.cameras if any(meta.video.existing(name))}
        declared = {name for name in filmed if meta.cameras[name].get("dtype") == "video"}
        # The others may have pictures, from which a video may never have been encoded.
        lacking = self._without_pictures([name for name in meta.cameras if name not in declared])
        for name in meta.cameras:
            if name in declared or (name in lacking and name in filmed):
                self.videos[name] = VideoCamera(meta, name, size, self.places)
            elif name in lacking:
                self.absent[name] = self.cameras.pop(name)

    def readable(self) -> Iterator[Episode]:
        for number in self._listed:
            with suppress(FormatError):  # which is raised again if that episode is wanted
                if (episode := self.open(number)).names:
                    yield episode

    def _without_pictures(self, names: list[str]) -> set[str]:
        meta = self._meta
        lacking = {x for x in names if not any(meta.image.existing(x))}
        lacking = {x for x in lacking if not any(meta.tiff.existing(x))}
        for episode in self.readable() if lacking else ():
            lacking -= episode.with_pictures(lacking)
            if all(meta.cameras[name].get("dtype") == "video" for name in lacking):
                break  # the first episode tells
        return lacking

    def remarks(self, wants_cameras: bool) -> list[str]:
        """On what is left out, although the caller did not choose so."""
        meta, remarks = self._meta, []
        if wants_cameras and self.absent:
            remarks.append(
                f"these cameras of {meta.label} have no files, so they are left out: "
                f"{listed([*self.absent])}; fetch them, or remove them from meta/info.json"
            )
        if wants_cameras and meta.unlisted_cameras:
            remarks.append(
                f"{meta.source} does not list the cameras {listed(meta.unlisted_cameras)}, so "
                'their videos are left out; add each to its "features", with the dtype "video"'
            )
        if not meta.picks:
            if strays := sorted(self.places.keys() - self._listed):
                remarks.append(
                    f"meta/ in {meta.label} does not list the episodes {listed(strays)}, so they "
                    "are left out; to load them, name them in episodes="
                )
            remarks += [f"a file that meta/ does not list is left out: {x}" for x in meta.unread]
        return remarks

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

    def open(self, number: int) -> Episode:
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
        return Episode(self, self._file, number, label)


class Episode:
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
        self._loose = [x for x in self._columns if x == "state" or self.is_camera(x)]
        if self._loose and roots.keys().isdisjoint(OBSERVATIONS):
            roots["observation"] = None
        self.names = list(dict.fromkeys(self._columns) | roots)
        self._indices = self._whole("frame_index")
        if self._indices is not None and (self._indices[1:] < self._indices[:-1]).any():
            raise FormatError(
                f"the rows of {self.label} are not in the order of their frame_index; sort them"
            )

    def _whole(self, name: str) -> NDArray[Any] | None:
        if not (self._steps and self._file.holds_numbers(name)):
            return None
        return self._stored(name, 0, self._steps)

    def _stored(self, name: str, start: int, stop: int) -> NDArray[Any]:
        label, first = f"{name!r} in {self.label}", self._place.start
        with parsing(label):
            return parquet.as_numpy(
                self._file.column(name).take(first + start, first + stop), label
            )

    def _times(self) -> NDArray[Any]:
        times = self._whole("timestamp")
        return (
            np.full(self._steps, np.nan)
            if times is None
            else times.reshape(self._steps).astype(float)
        )

    def is_camera(self, name: str) -> bool:
        file = self._file
        if name in self._owner.videos or name not in file.types:
            return True
        return file.holds_pictures(name) or (
            name in self._owner.cameras and not file.holds_numbers(name)
        )

    def _can_load(self, name: str) -> bool:
        return self.is_camera(name) or self._file.holds_numbers(name) or self._file.holds_text(name)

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
        return map_leaves(self._rows, wanted(found, like))

    def numeric_columns(self, name: str, like: Tree) -> Iterator[tuple[Path, str]]:
        """Those that `open` reads, each with its place in the result."""
        columns = walk(wanted(self._find(name), like))
        return ((path, column) for path, column in columns if not self.is_camera(column))

    def other_than(self, used: Collection[str]) -> list[str]:
        taken = {column for name in used for _, column in walk(self._find(name))}
        return [name for name in self._columns if name not in taken]

    def _rows(self, name: str) -> Rows:
        if name in self._owner.videos:
            return self._owner.videos[name].rows(self._number, self._steps, self._times)
        if self.is_camera(name):
            cells = partial(self._cells, name)
            return self._owner.pictures(name).rows(self._number, self._steps, self._place, cells)
        if name in self._left_out:
            raise FormatError(
                f"{name!r} in {self.label} holds {self._file.types[name]}, and only numbers, text "
                "and pictures are loaded"
            )
        return self._numbers(name)

    def with_pictures(self, cameras: set[str]) -> set[str]:
        """Those of them whose column has any picture, or leads to one."""
        return set(filter(self._has_pictures, cameras.intersection(self._file.types)))

    def _has_pictures(self, name: str) -> bool:
        if not self.is_camera(name):
            return True
        camera = self._owner.pictures(name)
        with parsing(label := f"{name!r} in {self.label}"):
            for row in range(self._steps):
                source = camera.source(self._place, *self._cells(name, row, row + 1)[0], label)
                if isinstance(source, bytes) or source.exists():
                    return True
        return False

    def _cells(self, name: str, start: int, stop: int) -> list[tuple[int, Any]]:
        cells, first = [None] * (stop - start), self._place.start
        if name in self._file.types:
            cells = self._file.column(name).take(first + start, first + stop).to_pylist()
        indices = range(start, stop) if self._indices is None else self._indices.flat[start:stop]
        return list(zip(map(int, indices), cells, strict=True))

    def _numbers(self, name: str) -> Rows:
        label, longest = f"{name!r} in {self.label}", 0
        if self._file.holds_text(name):
            with parsing(label):
                longest = self._file.longest_text(name)
        row = self._stored(name, 0, 1)
        # A list of one is LeRobot's way to describe a scalar, and some writers store it so.
        is_scalar = row.shape == (1, 1) and not name.startswith((*OBSERVATIONS, "action", "state"))
        shape = () if is_scalar else row.shape[1:]
        dtype = np.dtype(("U", longest)) if longest else row.dtype

        def read(start: int, stop: int) -> NDArray[Any]:
            values = self._stored(name, start, stop) if start < stop else row[:0]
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


def wanted(tree: Tree, like: Tree) -> Tree:
    if not (isinstance(tree, dict) and isinstance(like, dict)):
        return tree
    return {key: wanted(x, like[key]) for key, x in tree.items() if key in like} or tree
