"""Our own file format, which docs/checkpoints.md describes."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from .. import _core
from .._errors import FormatError
from .._spec.encoding import MAX_JSON_BYTES, decode_spec, decoding, encode_spec
from .._store import Store
from .._util.interrupts import allowed, deferred
from . import npz
from .atomic import replacing
from .chunks import in_step
from .restore import SavedBuffer
from .truth import (
    FRAME_IDS,
    METADATA,
    PRIORITY,
    VERSION,
    RingRows,
    frame_arrays,
    renumbering,
    row_arrays,
)

FORMAT_VERSION = 2


def save(store: Store, path: str | os.PathLike[str], compress: bool, timeout: float | None) -> None:
    # Ctrl-C comes at a checkpoint, except that it ends the wait for the pause at once.
    with deferred(), replacing(path) as file:  # noqa: SIM117
        with allowed(), _core.Pause(store.core, timeout), deferred():
            _write(store, file, compress)


def _write(store: Store, file: BinaryIO, compress: bool) -> None:
    spec, counts, arrays = store.spec, store.counts(), store.arrays()
    first = (counts.tail - counts.origin) % spec.capacity
    rows = {name: RingRows(name, x, first, counts.size) for name, x in row_arrays(arrays).items()}
    pools = [RingRows(name, x, 0, len(x)) for name, x in frame_arrays(arrays).items()]
    used = np.zeros(spec.pool_size, bool)
    for _, (ids,) in in_step([rows[FRAME_IDS]]) if pools else ():
        used[ids] = True
    n_frames, numbers = int(np.count_nonzero(used)), renumbering(used)
    total = sum(x.nbytes for x in rows.values()) + n_frames * sum(x.row_bytes for x in pools)
    metadata = {"spec": encode_spec(spec), "next_key": counts.head, "episodes": counts.episodes}

    with npz.writing(file, compress, total) as archive:
        archive.write_whole(VERSION, np.array(FORMAT_VERSION, np.int64))
        archive.write_whole(METADATA, np.array(json.dumps(metadata).encode()))
        for name, array in rows.items():
            chunks = (numbers[x] if name == FRAME_IDS else x for _, (x,) in in_step([array]))
            archive.write(name, array.shape, array.dtype, chunks)
        for pool in pools:
            chunks = (x[used[start : start + len(x)]] for start, (x,) in in_step([pool]))
            archive.write(pool.label, (n_frames, *pool.shape[1:]), pool.dtype, chunks)


def _read_arrays(archive: npz.Reader, version: int) -> SavedBuffer:
    with decoding(f"the metadata of {archive.label}"):
        metadata = json.loads(archive.open(METADATA).read_scalar(MAX_JSON_BYTES))
        return SavedBuffer(
            archive.label,
            kind=f"format {version}",
            format_version=version,
            spec=decode_spec(metadata["spec"]),
            count=archive.open("key").shape[0],
            next_key=metadata["next_key"],
            episodes=metadata["episodes"],
            open=archive.open,
            unused=sorted(set(archive.names) - {VERSION, METADATA, PRIORITY}),
        )


# Format 1 has the same arrays. None of its links crosses episodes, so each is a stream.
_READERS: dict[object, Callable[[npz.Reader, int], SavedBuffer]] = {
    1: _read_arrays,
    2: _read_arrays,
}


def read(archive: npz.Reader) -> SavedBuffer:
    version = archive.open(VERSION).read_scalar(8)
    if version not in _READERS:
        raise FormatError(
            f"{archive.label} has format version {version!r}, and this shmreplay reads up to "
            f"version {FORMAT_VERSION}; upgrade shmreplay"
        )
    return _READERS[version](archive, version)
