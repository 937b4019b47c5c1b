"""Decoding and scaling videos and pictures. Nothing leads out of the file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.extras import needing
from .._util.interrupts import checkpoint

with needing("robots", "pyarrow av"):
    import av
    from av.video.reformatter import VideoReformatter

Frame = av.VideoFrame
CONTAINERS = "mov,matroska,avi"  # FFmpeg also knows playlists, which name other files and hosts
CODECS = {
    b"\x89PNG": "png",
    b"\xff\xd8": "mjpeg",
    b"II*\0": "tiff",
    b"MM\0*": "tiff",
    b"RIFF": "webp",
    b"BM": "bmp",
}


class Video(ExitStack):
    """Its frames by number. It is fastest to read in order."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._container = self.enter_context(_open(path))
        self._stream = self._container.streams.video[0]
        self._stream.thread_type = "AUTO"
        stamps, keys = [], []
        for packet in self._container.demux(self._stream):
            checkpoint()
            if packet.pts is not None and not packet.is_discard:
                stamps.append(packet.pts)
                keys += [packet.pts] * packet.is_keyframe
        self._stamps, self._keys = np.sort(stamps), np.sort(keys)
        self._times = (self._stamps - self._stamps[:1]) * float(self._stream.time_base)
        self._decoded: Iterator[Frame] = iter(())
        self._next = len(stamps)  # the frame that `_decoded` gives next

    def __len__(self) -> int:
        return len(self._stamps)

    def frame_at(self, seconds: float) -> int:
        """The nearest, or the number of frames for a time after the last one."""
        times = self._times
        end = 2 * times[-1:] - times[-2:-1] if len(times) > 1 else times + 1e-3
        return (
            int(np.abs(np.append(times, end) - seconds).argmin()) if seconds < np.inf else len(self)
        )

    def frames(self, start: int, stop: int) -> Iterator[Frame]:
        stamps, keys = self._stamps, self._keys
        if start < self._next or (
            keys.searchsorted(stamps[start], "right")
            > keys.searchsorted(stamps[self._next], "right")
        ):
            self._seek(start)
        for frame in self._decoded:
            checkpoint()
            if frame.pts is None or frame.pts < stamps[start]:
                continue
            if frame.pts != stamps[start] or frame.is_corrupt:
                break
            self._next = start = start + 1
            yield frame
            if start == stop:
                return
        raise ValueError(f"frame {start:,} cannot be decoded")

    def _seek(self, start: int) -> None:
        """To a key frame earlier than need be, since some frames refer across the nearest one."""
        key = int(self._keys.searchsorted(self._stamps[start], "right")) - 2
        stamp = self._keys[key] if key >= 0 else self._stamps[0]
        self._container.seek(int(stamp), stream=self._stream)
        self._decoded = self._container.decode(self._stream)


def _open(path: Path) -> Any:
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
    return av.open(f"file:{path}", container_options=options, metadata_errors="ignore")


def blank_frame(path: Path) -> Frame:
    """Of a video's size and format, as its header gives them."""
    with _open(path) as container:
        codec = container.streams.video[0].codec_context
        return Frame(codec.width, codec.height, codec.pix_fmt)


def decode_picture(data: bytes) -> Frame:
    codecs = [codec for magic, codec in CODECS.items() if data.startswith(magic)]
    if not codecs:
        raise ValueError("it is not a PNG, JPEG, TIFF, WebP or BMP picture")
    decoder: Any = av.CodecContext.create(codecs[0], "r")
    decoder.thread_count, decoder.options = 1, {"err_detect": "crccheck+explode"}
    try:
        frames: list[Frame] = decoder.decode(av.Packet(data)) or decoder.decode(None)
    except av.InvalidDataError:
        if codecs[0] != "tiff":
            raise
        raise ValueError(
            "if it is a TIFF of floats, which FFmpeg cannot read, leave it out with like="
        ) from None
    return frames[0]


class Converter:
    """Gives (H, W, 3) of uint8, or for a map of depths, (H, W, 1) of the numbers that it holds."""

    def __init__(self, size: tuple[int, int] | None, is_depth: bool = False) -> None:
        self._size, self._is_depth, self._reformatter = size, is_depth, VideoReformatter()

    def __call__(self, frame: Frame) -> NDArray[Any]:
        height, width = self._size or (frame.height, frame.width)
        parts = frame.format.components
        if parts[0].bits <= 8 or frame.format.is_rgb or not (self._is_depth or len(parts) == 1):
            return self._reformatter.reformat(frame, width, height, "rgb24").to_ndarray()
        dtype = np.dtype("f4" if "f32" in frame.format.name else "u2")
        stored = dtype.newbyteorder(">" if frame.format.is_big_endian else "<")
        plane: Any = frame.planes[0]
        depths: NDArray[Any] = np.frombuffer(plane, stored).reshape(frame.height, -1)
        return depths[:, : frame.width, None].astype(dtype)

    def of_array(self, picture: NDArray[np.uint8]) -> NDArray[Any]:
        return self(Frame.from_ndarray(np.ascontiguousarray(picture), "rgb24"))
