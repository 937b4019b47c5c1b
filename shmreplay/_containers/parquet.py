"""Reading Parquet files, a run of one column's rows at a time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import FormatError
from .._util.extras import needing
from .._util.interrupts import checkpoint
from .archive import parsing, refuse_lfs_pointer
from .chunks import rows_per_chunk

with needing("robots", "pyarrow av"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

MAX_BATCH_ROWS = 4096
FEW_ROWS = 64  # a group of no more is read without measuring a row
MAX_TEXT = 2**16  # characters; every row takes room for the longest
MAX_REWINDS = 4  # more than a load's passes over a file need
READ_BYTES = 2**18  # without this, a column of a whole row group is read at once


class File:
    def __init__(self, path: Path, label: str) -> None:
        self.path = path
        self._columns: dict[str, Column] = {}
        self._longest: dict[str, int] = {}
        self._widest = 0  # a row's bytes; pyarrow has one size of batch for all of a file's readers
        try:
            with parsing(label):
                self._open()
        except FormatError:
            refuse_lfs_pointer(path)
            raise

    def _open(self) -> None:
        opened = partial(
            pq.ParquetFile,
            pa.OSFile(str(self.path)),
            buffer_size=READ_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        file = opened()
        self.types = {field.name: field.type for field in file.schema_arrow}
        self._elements = {name: _element(kind) for name, kind in self.types.items()}
        if texts := set(filter(self.holds_text, self.types)):  # so that no repeat is expanded
            leaves = [i for i, path in enumerate(file.reader.column_paths) if path[0] in texts]
            file = opened(read_dictionary=leaves)
        # Never ask a group for its columns: where their record is damaged, pyarrow aborts.
        self._file, self._groups = file, [*map(file.metadata.row_group, range(file.num_row_groups))]
        self._starts = [0, *accumulate(group.num_rows for group in self._groups)]
        self.rows: int = self._starts[-1]
        if self.rows != file.metadata.num_rows:
            raise ValueError("its counts of rows disagree")

    def close(self) -> None:
        self._columns.clear()
        self._file.close(force=True)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = Column(self, name)
        return self._columns[name]

    def longest_text(self, name: str) -> int:
        if name not in self._longest:
            self._longest[name] = max((_longest(x) for _, x in self.batches(name)), default=1)
        if (longest := self._longest[name]) > MAX_TEXT:
            raise FormatError(
                f"{name!r} in {str(self.path)!r} has a text of {longest:,} characters, and a row "
                f"holds at most {MAX_TEXT:,}; shorten it, or leave that column out with like="
            )
        return longest

    def group_of(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def batches(self, name: str, start: int = 0) -> Iterator[tuple[int, Any]]:
        """Arrow's arrays, each with its first row's number, from the row group that has `start`."""
        for number in range(self.group_of(start), len(self._groups)):
            first = self._starts[number]
            for batch in self._decoded(name, number):
                checkpoint()
                yield first, batch.column(name)
                first += len(batch)

    def _decoded(self, name: str, number: int) -> Any:
        if self.holds_text(name):  # each batch would have a copy of all the texts before it
            return self._file.read_row_group(number, [name], use_threads=False).to_batches()
        read = partial(
            self._file.iter_batches, row_groups=[number], columns=[name], use_threads=False
        )
        group = self._groups[number]
        self._widest = max(self._widest, group.total_byte_size // max(group.num_rows, 1))
        if group.num_rows > FEW_ROWS and self.types[name] != self._elements[name]:
            self._widest = max(self._widest, next(read(1)).nbytes)  # lists may pack very well
        return read(min(rows_per_chunk(self._widest), MAX_BATCH_ROWS))

    def values(self, name: str) -> list[Any]:
        return [value for _, batch in self.batches(name) for value in _as_list(batch)]

    def holds_text(self, name: str) -> bool:
        return _is_text(self._elements[name])

    def holds_numbers(self, name: str) -> bool:
        kind = self._elements.get(name, pa.null())
        return bool(
            pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
        )

    def holds_pictures(self, name: str) -> bool:
        """As Hugging Face stores them."""
        kind = self.types[name]
        return bool(pa.types.is_struct(kind)) and "bytes" in [part.name for part in kind]


class Column:
    """It holds one batch while it is read in order.

    To go back is to decode a row group again, so a column that often does keeps all its batches.
    """

    def __init__(self, file: File, name: str) -> None:
        self._file, self._name, self._rewinds = file, name, 0
        self._held: list[tuple[int, Any]] = [(0, ())]
        self._batches = file.batches(name)

    def take(self, start: int, stop: int) -> Any:
        parts = []
        while start < stop:
            first, batch = self._batch_with(start)
            parts.append(batch.slice(start - first, stop - start))
            start += len(parts[-1])
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def _batch_with(self, row: int) -> tuple[int, Any]:
        held, group = self._held, self._file.group_of
        self._rewinds += (goes_back := row < held[0][0])
        if goes_back and self._rewinds > MAX_REWINDS:
            held[:] = self._file.batches(self._name)
        elif goes_back or group(row) > group(held[-1][0] + len(held[-1][1])):
            self._batches = self._file.batches(self._name, row)
            held[:] = [next(self._batches)]
        while row >= held[-1][0] + len(held[-1][1]):
            held[:] = [next(self._batches)]
        return held[bisect_right(held, row, key=itemgetter(0)) - 1]


def _as_list(values: Any) -> list[Any]:
    """A text that is repeated is held once."""
    if not pa.types.is_dictionary(values.type):
        return list(values.to_pylist())
    words = dict(enumerate(values.dictionary.to_pylist()))
    return [*map(words.get, values.indices.to_pylist())]


def as_numpy(values: Any, label: str) -> NDArray[Any]:
    """Lists become axes. A float that is missing is NaN, which pandas saves so, and text is ""."""
    shape = [len(values)]
    while True:
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        elif pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        elif _is_text(values.type):
            return np.array(values.fill_null("").to_pylist(), str).reshape(shape)
        elif values.null_count and not pa.types.is_floating(values.type):
            raise FormatError(f"{label} has a row with no value")
        elif _is_list(values.type):
            if len(lengths := pc.unique(values.value_lengths()).to_pylist()) > 1:
                raise FormatError(f"{label} has lists of unequal lengths, such as {lengths[:2]}")
            shape.append(lengths[0] if lengths else 0)
            values = values.flatten()
        else:
            numbers: NDArray[Any] = values.to_numpy(zero_copy_only=False)
            return numbers.reshape(shape)


def _longest(texts: Any) -> int:
    """Without expanding them."""
    if isinstance(texts, pa.ExtensionArray):
        return _longest(texts.storage)
    if _is_list(texts.type):
        return _longest(texts.flatten())
    if pa.types.is_dictionary(texts.type):
        return _longest(texts.dictionary.take(texts.indices.unique()))
    return pc.max(pc.utf8_length(texts)).as_py() or 1


def _element(kind: Any) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        return _element(kind.storage_type)
    return _element(kind.value_type) if _is_list(kind) or pa.types.is_dictionary(kind) else kind


def _is_list(kind: Any) -> bool:
    return isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())
