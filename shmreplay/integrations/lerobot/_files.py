"""Writing the numbered Parquet files and videos, each of which holds whole episodes."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from ._columns import Column

FILES_A_CHUNK, TABLE_MB, VIDEO_MB = 1000, 100, 200  # as LeRobot has them
GROUP_BYTES = 2**22  # of a row group, which is held until it is written
ARRAY_BYTES = 128  # that one takes beside its values
# LeRobot seeks to each frame that it trains on, so it too makes every second one a key frame.
CODEC, OPTIONS = "libx264", {"g": "2", "crf": "20", "preset": "veryfast"}

Cells = dict[str, Any]  # some rows of each column: an array, or a list of what Arrow takes


class _Files(ExitStack):
    """Closing it finishes the file that is open."""

    def __init__(self, root: Path, template: str, megabytes: int, **names: str) -> None:
        super().__init__()
        self._root, self._template, self._names = root, template, names
        self._limit, self._number, self._size = megabytes * 2**20, 0, 0

    def _numbers(self) -> dict[str, int]:
        chunk, file = divmod(self._number, FILES_A_CHUNK)
        return {"chunk_index": chunk, "file_index": file}

    def begin(self) -> dict[str, Any]:
        """Where the next episode goes: in a new file, if this one is full."""
        if self._size >= self._limit:
            self.close()
            self._number, self._size = self._number + 1, 0
        return self._numbers()

    def _new_path(self) -> str:
        path = self._root / self._template.format(**self._names, **self._numbers())
        path.parent.mkdir(parents=True, exist_ok=True)
        return str(path)


class Tables(_Files):
    def __init__(self, root: Path, template: str, features: Iterable[Column] = ()) -> None:
        super().__init__(root, template, TABLE_MB)
        self._marks = {x.name: _marks_of(x) for x in features}
        self._held: list[Cells] = []
        self._held_bytes = 0
        self._writer: Any = None

    def add(self, values: Cells) -> None:
        if not self._held and self._writer is None:
            self.push(self._finish)
        self._held.append(values)
        self._held_bytes += sum(map(_bytes_in, values.values()))
        if self._held_bytes >= GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        arrays = {name: _as_arrow([x[name] for x in held]) for name in held[0]}
        fields = [pa.field(k, x.type, metadata=self._marks.get(k)) for k, x in arrays.items()]
        table = pa.table(arrays, pa.schema(fields))
        if self._writer is None:
            self._file = pa.OSFile(self._new_path(), "wb")
            self._writer = pq.ParquetWriter(self._file, table.schema)
        self._writer.write_table(table)
        self._size = self._file.tell()

    def _finish(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if self._held and not error:
                self._flush()
        finally:
            writer, self._writer = self._writer, None
            if writer is not None:
                with self._file:
                    writer.close()


def _marks_of(column: Column) -> dict[str, str] | None:
    """By which `datasets` knows an array of several axes, as in LeRobot's own files."""
    if column.channels is not None or len(column.shape) == 1:
        return None
    kind = f"datasets.features.features.Array{len(column.shape)}DExtensionType"
    form = json.dumps([column.shape, column.field.dtype.name])
    return {"ARROW:extension:name": kind, "ARROW:extension:metadata": form}


def _bytes_in(cells: Any) -> int:
    if isinstance(cells, np.ndarray):
        return ARRAY_BYTES + cells.nbytes
    return sum(ARRAY_BYTES + len(x["bytes"] if isinstance(x, dict) else x) for x in cells)


def _as_arrow(parts: list[Any]) -> Any:
    """As Hugging Face's `datasets` stores them, where only a vector's lists have a fixed size."""
    if isinstance(parts[0], list):
        return pa.array(chain.from_iterable(parts))
    array = np.concatenate(parts)
    # From NumPy, Arrow would end a text at its first NUL.
    values = pa.array(array.tolist() if array.dtype.kind == "U" else array.ravel())
    if array.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values, array.shape[1])
    for size in reversed(array.shape[1:]):
        values = pa.ListArray.from_arrays(
            np.arange(0, len(values) + 1, size, dtype=np.int32), values
        )
    return values


class Videos(_Files):
    """Of one camera."""

    def __init__(
        self, root: Path, template: str, name: str, shape: tuple[int, ...], rate: Fraction
    ) -> None:
        super().__init__(root, template, VIDEO_MB, video_key=name)
        self._height, self._width, self._rate = shape[0], shape[1], rate
        # The usual format halves the resolution of colours, so it needs even sides.
        self._format = "yuv444p" if self._height % 2 or self._width % 2 else "yuv420p"
        self._reformatter, self._frames = VideoReformatter(), 0

    def info(self, fps: float) -> dict[str, Any]:
        info: dict[str, Any] = {
            "height": self._height,
            "width": self._width,
            "channels": 3,
            "fps": fps,
        }
        info |= {"codec": "h264", "pix_fmt": self._format}
        info |= {name: int(x) if x.isdigit() else x for name, x in OPTIONS.items()}
        info = {f"video.{name}": x for name, x in info.items()}
        return info | {"has_audio": False, "is_depth_map": False}

    def begin(self) -> dict[str, Any]:
        numbers = super().begin()
        self._first = self._frames
        return numbers | {"from_timestamp": self.seconds()}

    def seconds(self) -> float:
        return float(self._frames / self._rate)

    def add(self, values: NDArray[np.uint8]) -> None:
        if not self._frames:
            self._open()
        for picture in values:
            frame = av.VideoFrame.from_numpy_buffer(picture, "rgb24")
            frame = self._reformatter.reformat(frame, format=self._format)
            frame.pts, frame.time_base = self._frames, 1 / self._rate
            if self._frames == self._first:  # so that no episode needs another's frames
                frame.pict_type = PictureType.I
            self._frames += 1
            self._encode(frame)

    def _open(self) -> None:
        options = {"movflags": "faststart"}
        self._file = self.enter_context(av.open(f"file:{self._new_path()}", "w", "mp4", options))
        stream: Any = self._file.add_stream(CODEC, self._rate, dict(OPTIONS))
        stream.height, stream.width, stream.pix_fmt = self._height, self._width, self._format
        self._stream = stream
        self.push(self._finish)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        packets = self._stream.encode(frame)
        self._size += sum(packet.size for packet in packets)
        self._file.mux(packets)

    def _finish(self, error: type[BaseException] | None, *_: object) -> None:
        self._frames = 0
        if not error:
            self._encode(None)


def as_png(picture: NDArray[Any]) -> bytes:
    """(H, W, 3) of uint8, or (H, W, 1) of uint16."""
    if picture.shape[2] == 1:
        frame = av.VideoFrame.from_ndarray(picture[..., 0], "gray16be")
    else:
        frame = av.VideoFrame.from_ndarray(picture, "rgb24")
    encoder: Any = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = frame.height, frame.width, frame.format.name
    encoder.thread_count, encoder.options = 1, {"compression_level": "1", "pred": "up"}
    return b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None)))
