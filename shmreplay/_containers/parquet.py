"""Reading Parquet files, a run of one column's rows at a time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import FormatError
from .._util.extras import needing
from .._util.interrupts import checkpoint
from .archive import parsing
from .chunks import rows_per_chunk

with needing("robots", "pyarrow av"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

MAX_BATCH_ROWS = 4096
READ_BYTES = 2**18  # without this, a column of a whole row group is read at once


class File:
    def __init__(self, path: Path, label: str) -> None:
        self.path = path
        self._columns: dict[tuple[str, str], Column] = {}
        self._longest: dict[str, int] = {}
        with parsing(label):
            self._file = pq.ParquetFile(
                pa.OSFile(str(path)),
                buffer_size=READ_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            self.types = {field.name: field.type for field in self._file.schema_arrow}
            groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
            self._starts = [0, *accumulate(group.num_rows for group in groups)]
        self.rows: int = self._starts[-1]

    def close(self) -> None:
        self._columns.clear()
        self._file.close(force=True)

    def column(self, name: str, reader: str) -> Column:
        """Each reader goes on from where it was."""
        return self._columns.setdefault((name, reader), Column(self, name))

    def longest_text(self, name: str) -> int:
        if name not in self._longest:
            sizes = (
                as_numpy(x, f"{name!r} in {str(self.path)!r}").itemsize // 4
                for _, x in self.batches(name)
            )
            self._longest[name] = max(sizes, default=1)
        return self._longest[name]

    def group_of(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1

    def batches(self, name: str, start: int = 0) -> Iterator[tuple[int, Any]]:
        """Arrow's arrays, each with its first row's number, from the row group that has `start`."""
        for number in range(self.group_of(start), self._file.num_row_groups):
            group, first = self._file.metadata.row_group(number), self._starts[number]
            values = sum(group.column(i).num_values for i in range(group.num_columns))
            row_bytes = max(group.total_byte_size, 8 * values) // max(group.num_rows, 1)
            rows = min(rows_per_chunk(row_bytes), MAX_BATCH_ROWS)
            for batch in self._file.iter_batches(rows, [number], [name], use_threads=False):
                checkpoint()
                yield first, batch.column(name)
                first += len(batch)

    def values(self, name: str) -> list[Any]:
        return [value for _, batch in self.batches(name) for value in batch.to_pylist()]

    def holds_text(self, name: str) -> bool:
        return _is_text(_element(self.types[name]))

    def holds_numbers(self, name: str) -> bool:
        kind = _element(self.types[name])
        return bool(
            pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
        )

    def holds_pictures(self, name: str) -> bool:
        """As Hugging Face stores them."""
        kind = self.types[name]
        return bool(pa.types.is_struct(kind)) and "bytes" in [part.name for part in kind]


class Column:
    """It is fastest to read in order."""

    def __init__(self, file: File, name: str) -> None:
        self._file, self._name = file, name
        self._first, self._batch = 0, pa.array([])
        self._batches = file.batches(name)

    def take(self, start: int, stop: int) -> Any:
        group = self._file.group_of
        if start < self._first or group(start) > group(self._first + len(self._batch)):
            self._batches = self._file.batches(self._name, start)
            self._first, self._batch = next(self._batches)
        parts = []
        while start < stop:
            while start >= self._first + len(self._batch):
                self._first, self._batch = next(self._batches)
            parts.append(self._batch.slice(start - self._first, stop - start))
            start += len(parts[-1])
        return pa.concat_arrays(parts)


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


def _element(kind: Any) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        return _element(kind.storage_type)
    return _element(kind.value_type) if _is_list(kind) or pa.types.is_dictionary(kind) else kind


def _is_list(kind: Any) -> bool:
    return isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())
