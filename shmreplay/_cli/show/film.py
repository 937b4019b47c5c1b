"""An episode's pictures, side by side, as MP4 or GIF."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, BinaryIO

import av
import av.filter
import numpy as np
from numpy.typing import NDArray

from ..._containers.chunks import bar_if_slow
from .episode import Episode

DEFAULT_RATE, SLOWEST = 30, 0.1
FASTEST = {"mp4": 1000, "gif": 50}  # frames a second; browsers slow down a faster GIF
LEAST_HEIGHT = 240  # a player would blur a smaller film in enlarging it
LONGEST_SIDE = 4096  # that most players can decode
HELD_BYTES = 2**25  # of an episode's pictures in memory; more go to a temporary file


def draw(episode: Episode, file: BinaryIO, kind: str) -> None:
    fps = episode.reader.spec.metadata.get("fps")
    fps = fps if isinstance(fps, (int, float)) and fps >= SLOWEST else DEFAULT_RATE
    rate = Fraction(min(fps, FASTEST[kind])).limit_denominator(1001)
    with (
        _Outlet(file) as outlet,
        av.open(outlet, "w", format=kind) as film,
        bar_if_slow("show", len(episode.keys) + 1, " frames") as bar,
    ):
        stream: Any = None
        for number, picture in enumerate(_pictures(episode)):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = number, 1 / rate
            if stream is None:
                stream = film.add_stream("gif" if kind == "gif" else "h264", rate)
                stream.width, stream.height = frame.width, frame.height
                stream.pix_fmt = "pal8" if kind == "gif" else "yuv420p"
                palettes = _palettes(frame) if kind == "gif" else None
            if palettes:
                palettes.vpush(frame)
                frame = palettes.vpull()
            film.mux(stream.encode(frame))
            outlet.check()
            bar.update()
        film.mux(stream.encode())


class _Outlet:
    """A file that keeps its error for later, since PyAV would print it and raise another."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.tell = file, file.tell
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        self._attempt(self._file.write, data)
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._attempt(self._file.seek, offset, whence)  # which flushes
        return self.tell()

    def _attempt(self, call: Callable[..., int], *arguments: Any) -> None:
        try:
            call(*arguments)
        except OSError as error:
            self._error = self._error or error

    def check(self) -> None:
        if self._error:
            raise self._error

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        self.check()


def _palettes(frame: av.VideoFrame) -> av.filter.Graph:
    """Gives each frame its own 256 colours. The encoder's fixed ones have hardly any greys."""
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
    )
    both, choose = graph.add("split"), graph.add("palettegen", "stats_mode=single")
    apply = graph.add("paletteuse", "new=1:dither=none")
    source.link_to(both)
    both.link_to(apply, 0, 0)
    both.link_to(choose, 1, 0)
    choose.link_to(apply, 0, 1)
    apply.link_to(graph.add("buffersink"))
    graph.configure()
    return graph


def _pictures(episode: Episode) -> Iterator[NDArray[np.uint8]]:
    """All are copied first, since writers may overwrite them sooner than they can be encoded."""
    cameras, chunks = episode.cameras(), 0
    with tempfile.SpooledTemporaryFile(HELD_BYTES) as held:
        for arrays in episode.values([camera.leaf for camera in cameras]):
            chunks += 1
            for camera, values in zip(cameras, arrays, strict=True):
                np.save(held, camera.take(values))
        held.seek(0)
        for _ in range(chunks):
            for views in zip(*(np.load(held) for _ in cameras), strict=True):
                yield _side_by_side(
                    [x.as_rgb(view) for x, view in zip(cameras, views, strict=True)]
                )


def _side_by_side(pictures: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """At one height. H.264 halves the colours' resolution, so it needs even sides."""
    tallest = max(map(len, pictures))
    height = tallest * -(-LEAST_HEIGHT // tallest)
    while True:
        places = list(_places(pictures, height))
        sides = places[-1][0] + height, max(left + width for _, left, width in places)
        if max(sides) <= LONGEST_SIDE:
            break
        height = height * 15 // 16
    whole = np.zeros((*sides, 3), np.uint8)
    for picture, (top, left, width) in zip(pictures, places, strict=True):
        rows, columns, _ = picture.shape
        tall = picture.take(np.arange(height) * rows // height, 0)
        whole[top : top + height, left : left + width] = tall.take(
            np.arange(width) * columns // width, 1
        )
    return np.pad(whole, [(0, sides[0] % 2), (0, sides[1] % 2), (0, 0)], "edge")


def _places(pictures: list[NDArray[np.uint8]], height: int) -> Iterator[tuple[int, int, int]]:
    """Each one's top, left and width. They wrap, as words do."""
    top = left = 0
    for picture in pictures:
        width = round(picture.shape[1] * height / len(picture))
        if left and left + width > LONGEST_SIDE:
            top, left = top + height, 0
        yield top, left, width
        left += width
