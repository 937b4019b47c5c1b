"""A camera's frames for each episode: from a video, or from pictures in Parquet or in files."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._containers import video
from ...._containers.archive import parsing, refuse_lfs_pointer
from ...._containers.chunks import Computed, Rows
from ...._errors import FormatError
from ...._util.interrupts import checkpoint
from ...pictures import nearest
from .meta import FILE, Meta, number_in, value_in
from .paths import inside
from .places import Place

Frames = Callable[[int, int], Iterator[video.Frame]]
Cells = Callable[[int, int], list[tuple[int, Any]]]  # of a column, each with its frame_index
Times = Callable[[], NDArray[Any]]  # an episode's timestamps, or NaN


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
        self._clips: dict[int, tuple[Path, float, float]] = {}  # each episode's file, from and to
        self.starts: dict[Path, list[float]] = {}
        for number, place in places.items():
            with parsing(f"what {meta.label} says of {name!r} in episode {number}"):
                if place.stop != place.start and (clip := self._locate(number, place)):
                    self._clips[number] = clip
                    self.starts.setdefault(clip[0], []).append(clip[1])
        for starts in self.starts.values():
            starts.sort()

    def _locate(self, number: int, place: Place) -> tuple[Path, float, float] | None:
        template, record = self._meta.video, self._meta.episodes.get(number, {})
        if "episode_index" in template.names:
            return template.path(place.numbers, self._name), 0.0, math.inf
        start, end = (f"videos/{self._name}/{x}_timestamp" for x in ("from", "to"))
        if record.get(start) is None:
            return None
        numbers = {name: number_in(record, f"videos/{self._name}/{name}") for name in FILE}
        if not -1 < (seconds := float(value_in(record, start))) < math.inf:
            raise ValueError(f"it starts at {seconds} seconds")
        until = math.inf if record.get(end) is None else float(value_in(record, end))
        return template.path(place.numbers | numbers, self._name), seconds, until

    def close(self) -> None:
        if self._video is not None:
            self._video.close()

    def rows(self, number: int, steps: int, times: Times) -> Rows:
        if number not in self._clips:
            raise FormatError(
                f"meta/episodes in {self._meta.label} does not say where the video of "
                f"{self._name!r} in episode {number} is"
                + "".join(f"; {error}" for error in self._meta.unread[:1])
            )
        path, seconds, until = self._clips[number]
        label, starts = f"episode {number} in {str(path)!r}", self.starts[path]
        if not path.is_file():
            raise missing_file(path, number)
        if (after := bisect_right(starts, seconds)) > 1 and starts[after - 2] == seconds:
            raise FormatError(f"{label} starts at {seconds:g} seconds, as another episode does")
        following = starts[after] if after < len(starts) else math.inf

        @cache
        def numbers() -> NDArray[np.intp]:
            film = self._opened(path)
            first, *ends = np.minimum(film.nearest([seconds, until, following]), len(film))
            end = min(ends) if min(ends) - first >= steps else ends[1]
            if end - first < steps:
                raise FormatError(f"{label} has {end - first:,} frames for its {steps:,} rows")
            if end - first == steps:  # and real timestamps drift
                return np.arange(first, end)
            found = film.nearest(seconds + (stamps := times()))
            if not _rise(stamps) or found[-1] > end:
                raise FormatError(
                    f"{label} has {end - first:,} frames for its {steps:,} rows, which need a "
                    "rising 'timestamp' within that video to tell which are theirs; they have "
                    f"{stamps[0]:g} to {stamps[-1]:g} seconds"
                )
            return found.clip(max=int(end) - 1)

        def frames(start: int, stop: int) -> Iterator[video.Frame]:
            return map(self._opened(path).frame, numbers()[start:stop])

        return self._rows(label, steps, frames, lambda: video.blank_frame(path))

    def _opened(self, path: Path) -> video.Video:
        if self._video is None or self._video.path != path:
            self.close()
            self._video = video.Video(path)
        return self._video


def _rise(times: NDArray[Any]) -> bool:
    """Some may be equal, as when a row is repeated, but not all."""
    return bool((np.diff(times, prepend=0) >= 0).all() and (len(times) == 1 or np.ptp(times)))


class PictureCamera(Camera):
    """A cell of its column has a picture's bytes or its path. Without, it is the usual path."""

    def _usual(self, place: Place, index: int) -> Path:
        path = self._meta.image.path(place.numbers | {"frame_index": index}, self._name)
        return path if path.exists() or not (tiff := path.with_suffix(".tiff")).exists() else tiff

    def source(self, place: Place, index: int, cell: Any, label: str) -> bytes | Path:
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return cell
        if not cell:
            return self._usual(place, index)
        path = inside(self._meta.root, cell, label)
        is_bare = len(PureWindowsPath(cell).parts) == 1 and not path.exists()
        return self._usual(place, index).with_name(path.name) if is_bare else path

    def rows(self, number: int, steps: int, place: Place, cells: Cells) -> Rows:
        label = f"{self._name!r} in episode {number} in {str(place.path)!r}"

        def frames(start: int, stop: int) -> Iterator[video.Frame]:
            for row, cell in enumerate(cells(start, stop), start):
                checkpoint()
                what, data = f"row {row:,} of {label}", self.source(place, *cell, label)
                if isinstance(data, Path):
                    if not data.is_file():
                        raise missing_file(data, number)
                    refuse_lfs_pointer(data)
                    what, data = f"{str(data)!r}, of episode {number},", data.read_bytes()
                yield video.decode_picture(data, what)

        return self._rows(label, steps, frames, lambda: next(frames(0, 1)))


def missing_file(path: Path, number: int) -> FormatError:
    return FormatError(
        f"{str(path)!r}, of episode {number}, is missing; fetch it, or leave that episode out with "
        "episodes="
    )
