"""One Zarr array: which of its chunks are there, and whether the others can be believed."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import FormatError
from .._util.interrupts import checkpoint
from . import zarr_library
from .archive import MAX_EXPANSION, parsing
from .blocks import ReadAhead
from .zarr_files import Folder, files_in

MIN_BLOCK_BYTES = 2**22  # each call of zarr's costs much, and it unpacks chunks side by side
MAX_BLOCK_BYTES = 2**28  # that one array reads ahead, unless one chunk is larger
MAX_CHUNK_BYTES = 2**32
MAX_GAPS = 2**20
MAX_ZSTD_EXPANSION = 2**15
ALWAYS_BELIEVED_BYTES = 2**26
FEW_ROWS = 8  # so few may be blank by chance, from one edge of a chunk to the other

Place = tuple[int, ...]  # of a chunk, in the grid of them


class Array:
    """A chunk here is a file. It may be a shard, which has smaller ones inside."""

    def __init__(self, folder: Folder, metadata: dict[str, Any], label: str) -> None:
        self._label, self._files = label, dict(files_in(folder))
        self._array = array = zarr_library.opened(metadata, self._fetch, label)
        self._is_blosc = zarr_library.codecs_of(metadata)[-1:] == ["blosc"]
        # zarr 3 always notes the separator, and zarr 2 only if it is given one.
        self._skips_blanks = metadata["zarr_format"] == 3 or "dimension_separator" in metadata
        self._shape: tuple[int, ...] = array.shape
        self._dtype = np.dtype(array.dtype)
        self._chunks: tuple[int, ...] = getattr(array, "shards", None) or array.chunks
        self._grid = [-(-n // step) for n, step in zip(self._shape, self._chunks, strict=True)]
        self._key_of = _key_format(metadata, len(self._shape)).format
        self._stored = sorted(filter(None, map(self._place_of, self._files)))

    def rows(self, data_set_bytes: int) -> ReadAhead:
        if not self._shape:
            return ReadAhead(self._label, (), self._dtype, self._read, 1)
        self._check_claims(data_set_bytes)
        self._check_gaps()
        row_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize or 1
        step, inner = self._chunks[0], self._array.chunks
        most = max(MAX_BLOCK_BYTES, math.prod(inner) * self._dtype.itemsize) // row_bytes or 1
        if step > most:
            step = most - most % inner[0] or most
        step *= MIN_BLOCK_BYTES // (step * row_bytes) or 1
        return ReadAhead(self._label, self._shape, self._dtype, self._read, step)

    def _place_of(self, key: str) -> Place | None:
        place = tuple(map(int, re.findall("[0-9]+", key)))
        is_chunk = len(place) == len(self._grid) and self._key_of(*place) == key
        return place if is_chunk and all(map(int.__lt__, place, self._grid)) else None

    def _fetch(self, key: str, part: slice) -> bytes | None:
        if key not in self._files or key.startswith((".", "zarr.json")):
            return None
        data = self._files[key].read(label := f"the chunk {key!r} of {self._label}", part)
        # Blosc believes the length in its header, and would read past the end.
        if not data or (self._is_blosc and int.from_bytes(data[12:16], "little") != len(data)):
            raise FormatError(f"{label} is cut short or damaged")
        return data

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        try:
            with parsing(self._label):
                return np.ascontiguousarray(self._array[slice(start, stop) if self._shape else ()])
        except FormatError:
            for place in self._stored:  # zarr does not say which it was
                if start // self._chunks[0] <= place[0] <= (stop - 1) // self._chunks[0]:
                    self._chunk(place)
            raise

    def _chunk(self, place: Place) -> NDArray[Any]:
        checkpoint()
        part = (slice(at * n, (at + 1) * n) for at, n in zip(place, self._chunks, strict=True))
        with parsing(f"the chunk {self._key_of(*place)!r} of {self._label}"):
            return np.asarray(self._array[tuple(part)])

    def _check_claims(self, data_set_bytes: int) -> None:
        """Memory is reserved by what an array claims."""
        gaps, itemsize = math.prod(self._grid) - len(self._stored), self._dtype.itemsize
        most = data_set_bytes * (MAX_EXPANSION if gaps else MAX_ZSTD_EXPANSION)
        if (
            math.prod(self._shape) * itemsize > max(most, ALWAYS_BELIEVED_BYTES)
            or math.prod(self._array.chunks) * itemsize > MAX_CHUNK_BYTES
            or gaps > MAX_GAPS
            or min(self._shape + self._chunks) < 0
        ):
            raise FormatError(
                f"{self._label} is cut short or damaged: it claims shape {self._shape} in chunks "
                f"of {self._chunks}, but has {len(self._stored):,} of them, and the whole data "
                f"set has {data_set_bytes:,} bytes"
            )

    def _check_gaps(self) -> None:
        """zarr 3 leaves out a blank chunk, all of the fill value. So does an unfinished copy."""
        if len(self._stored) == math.prod(self._grid):
            return
        is_column = math.prod(self._shape[1:]) == 1
        if not (self._skips_blanks or is_column):
            raise self._unfinished(set(self._stored), np.ndindex(*self._grid))
        lanes = defaultdict(list)  # chunks that follow each other in time
        for place in self._stored:
            lanes[place[1:]].append(place)
        for lane, places in lanes.items():
            if len(places) < self._grid[0] and not self._has_blanks(places, is_column):
                raise self._unfinished(set(places), ((at, *lane) for at in range(self._grid[0])))

    def _has_blanks(self, lane: list[Place], is_column: bool) -> bool:
        """Whether the gaps between these chunks look like blank rows."""
        step, count = self._chunks[0], self._shape[0]
        absent = count - sum(min(step, count - place[0] * step) for place in lane)
        if is_column and (self._dtype.kind != "f" or step < FEW_ROWS):
            return True  # flags, numbers of episodes and sparse rewards
        if step < FEW_ROWS:
            return absent <= max(count / 2, FEW_ROWS)  # a camera's black frames
        # A long run of blank rows would hardly stop just at the edges of chunks.
        return absent < FEW_ROWS or any(map(self._has_blank_row, lane))

    def _has_blank_row(self, place: Place) -> bool:
        chunk, fill = self._chunk(place), self._array.fill_value
        is_fill = np.isnan(chunk) if np.isnan(fill) else chunk == fill
        return bool(is_fill.reshape(len(chunk), -1).all(axis=1).any())

    def _unfinished(self, stored: set[Place], expected: Iterable[Place]) -> FormatError:
        first = next(place for place in expected if place not in stored)
        total = math.prod(self._grid)
        return FormatError(
            f"{self._label} lacks {total - len(self._stored):,} of its {total:,} chunks, such as "
            f"{self._key_of(*first)!r}; if it was copied in part, copy it again. If those rows "
            f"really are all {self._array.fill_value}, save it with write_empty_chunks=True"
        )


def _key_format(metadata: dict[str, Any], axes: int) -> str:
    """Such as "c/{}/{}"."""
    if metadata["zarr_format"] == 2:
        prefix, separator = "", metadata.get("dimension_separator") or "."
    else:
        encoding = metadata["chunk_key_encoding"]
        prefix, usual = ("c", "/") if encoding["name"] == "default" else ("", ".")
        separator = encoding.get("configuration", {}).get("separator", usual)
    return str(separator).join([*prefix, *["{}"] * axes])
