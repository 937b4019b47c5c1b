"""Decoding and scaling videos and pictures. Nothing leads out of the file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import FormatError
from .._util.extras import needing
from .._util.interrupts import checkpoint
from .archive import parsing, refuse_lfs_pointer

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
# A TIFF's entry for samples of 32 bits, in each byte order.
WIDE_SAMPLES = (b"\2\1\3\0\1\0\0\0\x20\0", b"\1\2\0\3\0\0\0\1\0\x20")


class Video(ExitStack):
    """Its frames by number. It is fastest to read in order."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._container = self.enter_context(_open(path))
        self._stream = self._container.streams.video[0]
        self._stream.thread_type = "AUTO"
        # AVI does not say when a frame is shown, so its frames are counted from the first.
        self._counts = self._container.format.name == "avi"
        stamps, keys = [], []
        for packet in self._container.demux(self._stream):
            checkpoint()
            stamp = packet.dts if self._counts else packet.pts
            if stamp is not None and not packet.is_discard:
                stamps.append(stamp)
                keys += [stamp] * (packet.is_keyframe and not self._counts)
        self._stamps, self._keys = np.sort(stamps), np.sort([min(stamps, default=0), *keys])
        times = (self._stamps - self._stamps[:1]) * float(self._stream.time_base)
        period = times[-1] - times[-2] if len(times) > 1 else 1e-3
        times = np.append(times, np.add.outer(times[-1:], [period, 2 * period]))
        self._midpoints = (times[:-1] + times[1:]) / 2
        self._stamp: float = math.inf  # of the frame that was decoded last

    def __len__(self) -> int:
        return len(self._stamps)

    def nearest(self, seconds: ArrayLike) -> NDArray[np.intp]:
        """The numbers of the frames at those times, as if two more followed the last."""
        return np.asarray(self._midpoints.searchsorted(seconds))

    def frame(self, number: int) -> Frame:
        stamp = self._stamps[number]
        # A key frame earlier than need be, since some frames refer across the nearest one.
        key = self._keys[max(int(self._keys.searchsorted(stamp, "right")) - 2, 0)]
        if not key <= self._stamp <= stamp:
            self._container.seek(int(key), stream=self._stream)
            self._decoded, self._stamp = self._decode(), -math.inf
        while self._stamp < stamp:
            checkpoint()
            self._stamp, self._frame = next(self._decoded, (math.inf, None))
        if self._stamp != stamp or self._frame is None or self._frame.is_corrupt:
            raise ValueError(f"frame {number:,} cannot be decoded")
        return self._frame

    def _decode(self) -> Iterator[tuple[float, Frame | None]]:
        frames = self._container.decode(self._stream)
        if self._counts:
            return zip(self._stamps, frames, strict=False)
        return ((frame.pts, frame) for frame in frames if frame.pts is not None)


def _open(path: Path) -> Any:
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
    try:
        return av.open(f"file:{path}", container_options=options, metadata_errors="ignore")
    except av.FFmpegError:
        refuse_lfs_pointer(path)
        raise


def blank_frame(path: Path) -> Frame:
    """Of a video's size and format, as its header gives them."""
    with _open(path) as container:
        codec = container.streams.video[0].codec_context
        return Frame(codec.width, codec.height, codec.pix_fmt)


def decode_picture(data: bytes, label: str = "a picture") -> Frame:
    codecs = [codec for magic, codec in CODECS.items() if data.startswith(magic)]
    if not codecs:
        raise FormatError(f"{label} is not a PNG, JPEG, TIFF, WebP or BMP picture")
    with parsing(label):
        decoder: Any = av.CodecContext.create(codecs[0], "r")
        decoder.thread_count = 1
        if codecs != ["tiff"]:  # for which a tag that FFmpeg does not know would be an error
            decoder.options = {"err_detect": "crccheck+explode"}
        try:
            frames: list[Frame] = decoder.decode(av.Packet(data)) or decoder.decode(None)
        except av.FFmpegError:
            if codecs == ["tiff"] and any(entry in data for entry in WIDE_SAMPLES):
                raise FormatError(
                    f"{label} is a TIFF of 32-bit floats or integers, which FFmpeg cannot read; "
                    "save that camera as 16-bit PNG, or leave it out with like="
                ) from None
            raise
        return frames[0]


class Converter:
    """Gives (H, W, 3) of uint8, or for a map of depths, (H, W, 1) of the numbers that it holds."""

    def __init__(self, size: tuple[int, int] | None, is_depth: bool = False) -> None:
        self._size, self._is_depth, self._reformatter = size, is_depth, VideoReformatter()

    def __call__(self, frame: Frame) -> NDArray[Any]:
        parts = frame.format.components
        if parts[0].bits <= 8 or frame.format.is_rgb or not (self._is_depth or len(parts) == 1):
            return self._as_rgb(frame).to_ndarray()
        dtype = np.dtype("f4" if "f32" in frame.format.name else "u2")
        stored = dtype.newbyteorder(">" if frame.format.is_big_endian else "<")
        plane: Any = frame.planes[0]
        depths: NDArray[Any] = np.frombuffer(plane, stored).reshape(frame.height, -1)
        return depths[:, : frame.width, None].astype(dtype)

    def _as_rgb(self, frame: Frame) -> Frame:
        height, width = self._size or (frame.height, frame.width)
        colours: dict[str, Any] = {}
        if len(frame.format.components) >= 3 and not frame.format.is_rgb:
            # Before PyAV 17, a frame's own matrix and range count only if the result's differ.
            colours = {"src_color_range": frame.color_range, "dst_colorspace": "ITU601"}
        try:
            return self._reformatter.reformat(frame, width, height, "rgb24", **colours)
        except av.FFmpegError:
            if not self._size:
                raise
            raise FormatError(
                f"FFmpeg cannot scale a picture of {frame.height} x {frame.width} to "
                f"image_size={self._size}; give a size that is nearer to its own"
            ) from None

    def of_array(self, picture: NDArray[np.uint8]) -> NDArray[Any]:
        return self(Frame.from_ndarray(np.ascontiguousarray(picture), "rgb24"))
