"""A camera's frames for each episode: from a video, or from pictures in Parquet or in files."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._containers import video
from ...._containers.archive import parsing
from ...._containers.chunks import Computed, Rows
from ...._errors import FormatError
from ...._util.interrupts import checkpoint
from ...pictures import nearest
from .meta import FILE, Meta, number_in, value_in
from .paths import inside
from .places import Place

Frames = Callable[[int, int], Iterator[video.Frame]]
Cells = Callable[[int, int], list[Any]]  # of a column


class Camera:
    """Its first frame sets the shape of all."""

    def __init__(self, meta: Meta, name: str, size: tuple[int, int] | None) -> None:
        self._meta, self._name, self._size = meta, name, size
        self._converter = video.Converter(size, name in meta.depths)
        self._first: NDArray[Any] | None = None

    def _convert(self, frame: video.Frame) -> NDArray[Any]:
        picture = self._converter(frame)
        return nearest(picture, self._size) if self._size else picture

    def _rows(self, label: str, steps: int, frames: Frames, first: Callable[[], Any]) -> Rows:
        if self._first is None:
            with parsing(label):
                self._first = self._convert(first())
        shape, dtype = self._first.shape, self._first.dtype

        def read(start: int, stop: int) -> NDArray[Any]:
            pictures = np.empty((stop - start, *shape), dtype)
            with parsing(label):
                for row, frame in enumerate(frames(start, stop) if start < stop else ()):
                    if (picture := self._convert(frame)).shape != shape or picture.dtype != dtype:
                        raise FormatError(
                            f"{label} has a frame of {picture.dtype} {picture.shape}, but its "
                            f"first is {dtype} {shape}; image_size gives them all one size"
                        )
                    pictures[row] = picture
            return pictures

        return Computed(label, (steps, *shape), dtype, read)


class VideoCamera(Camera):
    def __init__(
        self, meta: Meta, name: str, size: tuple[int, int] | None, places: dict[int, Place]
    ) -> None:
        super().__init__(meta, name, size)
        self._video: video.Video | None = None
        self._clips: dict[int, tuple[Path, float]] = {}  # each episode's file and time in it
        self.starts: dict[Path, list[float]] = {}
        for number, place in places.items():
            with parsing(f"what {meta.label} says of {name!r} in episode {number}"):
                if place.stop != place.start and (clip := self._locate(number, place)):
                    self._clips[number] = clip
                    self.starts.setdefault(clip[0], []).append(clip[1])
        for starts in self.starts.values():
            starts.sort()

    def _locate(self, number: int, place: Place) -> tuple[Path, float] | None:
        template, record = self._meta.video, self._meta.episodes.get(number, {})
        if "episode_index" in template.names:
            return template.path(place.numbers, self._name), 0.0
        if record.get(start := f"videos/{self._name}/from_timestamp") is None:
            return None
        numbers = {name: number_in(record, f"videos/{self._name}/{name}") for name in FILE}
        if not -1 < (seconds := float(value_in(record, start))) < math.inf:
            raise ValueError(f"it starts at {seconds} seconds")
        return template.path(place.numbers | numbers, self._name), seconds

    def has_files(self) -> bool:
        """A video that no episode claims counts too, so that its camera is not lost quietly."""
        first = self._meta.video.path(dict.fromkeys(self._meta.video.names, 0), self._name)
        return any(path.exists() for path in (first, *self.starts))

    def close(self) -> None:
        if self._video is not None:
            self._video.close()

    def rows(self, number: int, steps: int) -> Rows:
        if number not in self._clips:
            raise FormatError(
                f"meta/episodes in {self._meta.label} does not say where the video of "
                f"{self._name!r} in episode {number} is"
            )
        path, seconds = self._clips[number]
        label, starts = f"episode {number} in {str(path)!r}", self.starts[path]
        if not path.is_file():
            raise missing_file(path, number)
        if starts[: (after := bisect_right(starts, seconds))][-2:] == [seconds] * 2:
            raise FormatError(f"{label} starts at {seconds:g} seconds, as another episode does")
        end, offsets = [*starts[after : after + 1], math.inf][0], list[int]()

        def frames(start: int, stop: int) -> Iterator[video.Frame]:
            if self._video is None or self._video.path != path:
                self.close()
                self._video = video.Video(path)
            offsets[:] = first, last = offsets or [*map(self._video.frame_at, (seconds, end))]
            if last - first < steps:
                raise FormatError(f"{label} has {last - first:,} frames for its {steps:,} rows")
            return self._video.frames(first + start, first + stop)

        return self._rows(label, steps, frames, lambda: video.blank_frame(path))


class PictureCamera(Camera):
    """A cell of its column has a picture's bytes or its path. Without, it is the usual path."""

    def _usual(self, place: Place, row: int) -> Path:
        path = self._meta.image.path(place.numbers | {"frame_index": row}, self._name)
        is_tiff = self._name in self._meta.depths and not path.exists()
        return path.with_suffix(".tiff") if is_tiff else path

    def source(self, place: Place, row: int, cell: Any, label: str) -> bytes | Path:
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return cell
        if not cell:
            return self._usual(place, row)
        path = inside(self._meta.root, cell, label)
        is_bare = len(PureWindowsPath(cell).parts) == 1 and not path.exists()
        return self._usual(place, row).with_name(path.name) if is_bare else path

    def rows(self, number: int, steps: int, place: Place, cells: Cells) -> Rows:
        label = f"{self._name!r} in episode {number} in {str(place.path)!r}"

        def frames(start: int, stop: int) -> Iterator[video.Frame]:
            for row, cell in enumerate(cells(start, stop), start):
                checkpoint()
                what, data = f"row {row:,} of {label}", self.source(place, row, cell, label)
                if isinstance(data, Path):
                    if not data.is_file():
                        raise missing_file(data, number)
                    what, data = f"{str(data)!r}, of episode {number},", data.read_bytes()
                with parsing(what):
                    frame = video.decode_picture(data)
                yield frame

        return self._rows(label, steps, frames, lambda: next(frames(0, 1)))


def missing_file(path: Path, number: int) -> FormatError:
    return FormatError(
        f"{str(path)!r}, of episode {number}, is missing; fetch it, or leave that episode out with "
        "episodes="
    )
