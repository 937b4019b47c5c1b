"""Our own file format, which docs/formats.md describes."""

from __future__ import annotations

import json
import os
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._containers import npz
from .._containers.chunks import Rows, in_step, rows_per_chunk
from .._errors import FormatError
from .._spec.encoding import MAX_JSON_BYTES, decode_spec, decoding, encode_spec
from .._store import Counts, Store
from .._util.interrupts import allowed, deferred
from .atomic import check_target, replacing
from .npz_writer import Writer, writing
from .restore import QueuePlace, SavedBuffer, with_default_pool
from .truth import (
    FRAME_IDS,
    METADATA,
    PAGES,
    PRIORITY,
    UNROLL,
    VERSION,
    RingRows,
    frame_arrays,
    renumber,
    row_arrays,
)

FORMAT_VERSION = 4
# Those under which people, and other programs, would take a checkpoint for something else.
OTHER_SUFFIXES = (
    *(".h5", ".hdf", ".hdf5", ".zarr", ".nc", ".mat", ".npy", ".tfrecord", ".tfrecords"),
    *(".parquet", ".arrow", ".feather", ".csv", ".tsv", ".json", ".jsonl", ".txt", ".mcap"),
    *(".pkl", ".pickle", ".joblib", ".pt", ".pth", ".safetensors", ".msgpack"),
    *(".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".mp4", ".gif", ".png"),
)


def check_path(path: str | os.PathLike[str]) -> str:
    """The file that a save to `path` would replace."""
    stem, suffix = os.path.splitext(given := os.fsdecode(path))
    if suffix.lower() in OTHER_SUFFIXES:
        raise ValueError(
            f"{given!r} names another format, and a checkpoint is an .npz file; save it as "
            f"{stem + '.npz'!r}, or export the rows with shmreplay.integrations.minari.save or "
            "lerobot.save (on the command line, to minari:ID or lerobot:FOLDER)"
        )
    return check_target(path)


def save(store: Store, path: str | os.PathLike[str], compress: bool, timeout: float | None) -> None:
    spool_folder = os.path.dirname(check_path(path))
    pin = _core.Pin(store.core, timeout, True)
    # Ctrl-C comes at a checkpoint, except that it ends the wait for a pause at once.
    with deferred(), replacing(path) as file, allowed(), pin as counts, deferred():
        _write(store, Counts(*counts), pin, file, compress, spool_folder)


def _write(
    store: Store, counts: Counts, pin: _core.Pin, file: BinaryIO, compress: bool, spool_folder: str
) -> None:
    """Oldest rows first, so that the pin soon leaves those that writers need to evict."""
    spec, arrays = store.spec, store.arrays()
    first = (counts.tail - counts.origin) % spec.capacity
    rows = {name: RingRows(name, x, first, counts.size) for name, x in row_arrays(arrays).items()}
    frames = _Frames(store, rows.get(FRAME_IDS))
    metadata = {"spec": encode_spec(spec), "next_key": counts.head, "episodes": counts.episodes}
    if spec.options.queue:
        metadata["queue"] = {"cursor": counts.cursor, "not_taken": counts.queued + counts.dropped}
    whole = {
        VERSION: np.array(FORMAT_VERSION, np.int64),
        METADATA: np.array(json.dumps(metadata).encode()),
    }
    forms = {name: (x.shape, x.dtype) for name, x in whole.items()}
    forms |= {name: (x.shape, x.dtype) for name, x in rows.items()}
    forms |= {name: ((frames.count, *x.shape[1:]), x.dtype) for name, x in frames.pools.items()}

    # Beside compressed frames, the rest of a row is no longer small.
    deflated = [name for name in forms if compress or (spec.pool.is_packed and name != PAGES)]
    frame_bytes = frames.count * frames.bytes_each // max(counts.size, 1)
    step = rows_per_chunk(sum(x.row_bytes for x in rows.values()) + frame_bytes)
    with writing(file, forms, deflated, spool_folder) as archive:
        for name, array in whole.items():
            archive.append(name, array)
        for start in range(0, counts.size, step):
            stop = min(start + step, counts.size)
            for name, column in rows.items():
                chunk = column.read(start, stop)
                if name == PRIORITY:  # no pin keeps these still between the checksum and the write
                    chunk = chunk.copy()
                archive.append(name, frames.write(chunk, archive) if name == FRAME_IDS else chunk)
            pin.move_to(counts.tail + stop)


class _Frames:
    """The pages that some rows use, numbered in the order of their first use."""

    UNSEEN = np.iinfo(np.uint32).max

    def __init__(self, store: Store, ids: Rows | None) -> None:
        self.pools, self._core, pool = frame_arrays(store.arrays()), store.core, store.spec.pool
        pages = max(map(len, self.pools.values()), default=0)
        self.bytes_each, self._bits = sum(x[0].nbytes for x in self.pools.values()), pool.id_bits
        self._numbers, self._written = np.zeros(pages, np.uint32), 0
        self._last_ids = np.zeros(pages * pool.is_packed, np.uint32)
        self._has_lengths = pool.has_lengths
        self._no_frames = np.zeros((0, pool.frame_size), np.uint8)
        for _, (chunk,) in in_step([ids]) if ids else ():
            self._numbers[chunk >> self._bits] = self.UNSEEN
            if pool.is_packed:
                np.maximum.at(self._last_ids, chunk.ravel() >> self._bits, chunk.ravel())
        self.count = int(np.count_nonzero(self._numbers))

    def write(self, ids: NDArray[np.uint32], archive: Writer) -> NDArray[np.uint32]:
        """Append those of these frames' pages that are new, and return the ids in the file."""
        pages = ids >> self._bits
        new = np.unique(pages[self._numbers[pages] == self.UNSEEN])
        self._numbers[new] = np.arange(self._written, self._written + len(new))
        self._written += len(new)
        for start in range(0, len(new), step := rows_per_chunk(self.bytes_each)):
            some = new[start : start + step]
            for name, pool in self.pools.items():
                archive.append(name, self._trimmed(some) if name == PAGES else pool[some])
        return renumber(ids, self._numbers, self._bits)

    def _trimmed(self, pages: NDArray[np.uint32]) -> NDArray[np.uint8]:
        """Past the last entry that the rows name are a writer's newer frames, or evicted ones."""
        if self._has_lengths:
            ends = self._core.entry_ends(self.pools[PAGES], self._last_ids[pages].astype(np.int64))
            copies = self.pools[PAGES][pages]
            for copy, end in zip(copies, ends.tolist(), strict=True):
                copy[end:] = 0
            return copies
        entries = self._last_ids[pages] % 2**self._bits + 1
        return np.concatenate(
            [
                self._core.pack(self._no_frames, self.pools[PAGES][page : page + 1], count)[0]
                for page, count in zip(pages.tolist(), entries.tolist(), strict=True)
            ]
        )


def read(archive: npz.Reader) -> SavedBuffer:
    """Earlier formats have the same arrays, or fewer. No link of format 1 crosses episodes."""
    version = archive.member(VERSION).read_scalar(8)
    if version not in range(1, FORMAT_VERSION + 1):
        raise FormatError(
            f"{archive.label} has format version {version!r}, and this shmreplay reads up to "
            f"version {FORMAT_VERSION}; upgrade shmreplay"
        )
    with decoding(f"the metadata of {archive.label}"):
        metadata = json.loads(archive.member(METADATA).read_scalar(MAX_JSON_BYTES))
        spec = decode_spec(metadata["spec"])
        return SavedBuffer(
            archive.label,
            kind=f"format {version}",
            format_version=version,
            spec=spec if version >= 4 else with_default_pool(spec),
            count=archive.member("key").shape[0],
            next_key=metadata["next_key"],
            episodes=metadata["episodes"],
            open=archive.member,
            is_packed=spec.pool.is_packed,
            queue=QueuePlace(**metadata["queue"]) if spec.options.queue else QueuePlace(),
            unused=sorted(set(archive.members) - {VERSION, METADATA, PRIORITY, UNROLL}),
        )
