"""Writing an `.npz` archive whose arrays all grow at once.

zipfile writes one member after another, but a save must finish with its oldest rows first. So each
member's bytes go straight to their place, or if they are compressed and that is not yet known, to
a spool. zipfile still writes the headers and the directory.
"""

from __future__ import annotations

import io
import math
import os
import tempfile
import time
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .._containers.chunks import bar_if_slow
from .._os import files, host
from .._util.interrupts import checkpoint
from .._util.progress import Bar

FLUSH_BYTES = 2**25

# Ways to deflate, as a level and a strategy. The quick ones are in order of speed.
STORED, HASTY, THOROUGH = ((level, zlib.Z_DEFAULT_STRATEGY) for level in (0, 1, 6))
QUICK = (STORED, (1, zlib.Z_RLE), HASTY)
SLACK = 1.25  # how much larger a quick way may leave a chunk
TRIAL_BYTES = 2**12  # a shorter chunk says little about the next
CHUNKS_PER_TRIAL = 64

Form = tuple[tuple[int, ...], np.dtype[Any]]  # an array's shape and dtype


def _deflate(data: bytes | memoryview, way: tuple[int, int]) -> bytes:
    """Raw deflate streams that end in a flush can be joined into one, however each was made."""
    stream = zlib.compressobj(way[0], wbits=-zlib.MAX_WBITS, strategy=way[1])
    return stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH)


class _Packer:
    """Deflates an array's chunks in the quickest way that did nearly as well as the thorough one.

    That one is slowest where it gains least, as on floats, but it halves a game's frames again.
    """

    def __init__(self) -> None:
        self._way, self._worst_ratio, self._until_trial = THOROUGH, 1.0, 0

    def pack(self, data: bytes | memoryview) -> bytes:
        if len(data) < TRIAL_BYTES:
            return _deflate(data, THOROUGH)
        self._until_trial -= 1
        if self._until_trial > 0:
            packed = _deflate(data, self._way)
            if self._still_suits(data, packed):
                return packed
        return self._trial(data)

    def _still_suits(self, data: bytes | memoryview, packed: bytes) -> bool:
        if self._way == STORED:  # whose size says nothing of the data
            return SLACK * len(_deflate(data[:TRIAL_BYTES], HASTY)) >= TRIAL_BYTES
        return self._way == THOROUGH or len(packed) <= self._worst_ratio * len(data)

    def _trial(self, data: bytes | memoryview) -> bytes:
        best = _deflate(data, THOROUGH)
        enough = SLACK * len(best)
        self._way = next((way for way in QUICK if len(_deflate(data, way)) <= enough), THOROUGH)
        self._worst_ratio, self._until_trial = enough / len(data), CHUNKS_PER_TRIAL
        return best


class _Member:
    def __init__(self, name: str, form: Form, compress: bool) -> None:
        shape, dtype = form
        npy.write_array_header_1_0(
            header := io.BytesIO(), {"descr": dtype.str, "fortran_order": False, "shape": shape}
        )
        self.npy_header = header.getvalue()
        self.info = zipfile.ZipInfo(f"{name}.npy", max(time.localtime()[:6], (1980, 1, 1, 0, 0, 0)))
        self.info.filename = self.info.orig_filename  # on Windows, a backslash became a slash
        self.info.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        self.info.external_attr, self.info.CRC = 0o600 << 16, 0
        self.info.file_size = len(self.npy_header) + math.prod(shape) * dtype.itemsize
        self.position = 0  # in the file, of its next byte
        self.pieces: list[tuple[int, int]] = []  # the offsets and lengths of its bytes in the spool
        self.packer = _Packer() if compress else None

    def place(self, offset: int, size: int) -> int:
        """Returns where the next member starts."""
        self.info.header_offset, self.info.compress_size = offset, size
        self.position = offset + len(self.info.FileHeader(zip64=True))
        return self.position + size


class Writer:
    def __init__(
        self,
        file: BinaryIO,
        forms: Mapping[str, Form],
        deflated: Collection[str],
        spool: IO[bytes] | None,
        bar: Bar,
    ) -> None:
        self._file, self._spool, self._bar = file, spool, bar
        self._members = {name: _Member(name, x, name in deflated) for name, x in forms.items()}
        self._end = self._unflushed = 0
        if any(name not in deflated for name in forms):
            files.allow_gaps(file.fileno())
        for member in self._members.values():
            if member.packer is None:
                self._end = member.place(self._end, member.info.file_size)
            self._add(member, member.npy_header)

    def append(self, name: str, rows: NDArray[Any]) -> None:
        checkpoint()
        self._add(self._members[name], np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)
        self._bar.update(rows.nbytes)

    def _add(self, member: _Member, data: bytes | memoryview) -> None:
        member.info.CRC = zlib.crc32(data, member.info.CRC)
        if member.packer is None:
            self._put(member, data)
        else:
            self._put_aside(member, member.packer.pack(data))

    def _put_aside(self, member: _Member, packed: bytes) -> None:
        assert self._spool
        member.pieces.append((self._spool.seek(0, os.SEEK_END), self._spool.write(packed)))

    def _put(self, member: _Member, data: bytes | memoryview) -> None:
        self._file.seek(member.position)
        member.position += self._file.write(data)
        self._unflushed += len(data)
        if self._unflushed >= FLUSH_BYTES:  # so that the closing fsync has little left to do
            host.start_writeback(self._file.fileno())
            self._unflushed = 0

    def _unspool(self, member: _Member, spool: IO[bytes]) -> None:
        self._put_aside(member, zlib.compressobj(wbits=-zlib.MAX_WBITS).flush())  # the last block
        self._end = member.place(self._end, sum(length for _, length in member.pieces))
        for offset, length in member.pieces:
            checkpoint()
            spool.seek(offset)
            self._put(member, spool.read(length))

    def finish(self) -> None:
        for member in self._members.values():
            if member.packer and self._spool:
                self._unspool(member, self._spool)
            self._file.seek(member.info.header_offset)
            self._file.write(member.info.FileHeader(zip64=True))
        self._file.seek(self._end)
        with zipfile.ZipFile(self._file, "w") as archive:
            archive.infolist().extend(member.info for member in self._members.values())


@contextmanager
def writing(
    file: BinaryIO, forms: Mapping[str, Form], deflated: Collection[str], spool_folder: str
) -> Iterator[Writer]:
    """Append every row of every array in the block."""
    total = sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms.values())
    spooling = tempfile.TemporaryFile(dir=spool_folder) if deflated else nullcontext()  # noqa: SIM115
    with spooling as spool, bar_if_slow("save", total) as bar:
        yield (writer := Writer(file, forms, deflated, spool, bar))
        writer.finish()
