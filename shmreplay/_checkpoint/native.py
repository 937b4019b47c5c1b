"""Our own file format, which docs/reference/formats.md describes."""

from __future__ import annotations

import json
import os
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._containers import npz
from .._containers.chunks import Rows, rows_per_chunk
from .._errors import FormatError
from .._spec.encoding import MAX_JSON_BYTES, decode_spec, decoding, encode_spec
from .._spec.spec import Spec
from .._store import Store, entropy
from .._store.copying import Pinned, pinned
from .._store.progress import Draws, Progress
from .._util.interrupts import deferred
from .atomic import check_target, replacing
from .frames import Frames
from .npz_writer import writing
from .restore import SavedBuffer, with_default_pool
from .truth import (
    EPISODE_ORDER,
    FRAME_IDS,
    LINKS,
    METADATA,
    PAGES,
    PRIORITY,
    RANKS,
    UNROLL,
    VERSION,
    RingRows,
    row_arrays,
)

FORMAT_VERSION = 4
TOTALS = ("episodes", "sampled", "stale_updates", "recoveries")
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


def save(
    store: Store,
    path: str | os.PathLike[str],
    compress: bool,
    timeout: float | None,
    handle: dict[str, Any],
) -> None:
    spool_folder = os.path.dirname(check_path(path))
    with deferred(), replacing(path) as file:
        write = partial(_write, handle, file, compress, spool_folder)
        pinned(store, write, timeout, to_resume=True)


def _about(pin: Pinned, handle: dict[str, Any]) -> dict[str, NDArray[Any]]:
    """The arrays that are not of rows or frames."""
    progress, arrays = pin.progress, {}
    about = {"spec": encode_spec(pin.store.spec), "discarded": pin.counts.discarded}
    about |= {name: getattr(progress, name) for name in ("next_key", *TOTALS)} | {"handle": handle}
    if pin.store.spec.options.queue:
        about["queue"] = {"cursor": progress.cursor, "not_taken": progress.not_taken}
    if progress.draws:
        draws = about["draws"] = progress.draws._asdict()
        arrays = {RANKS: draws.pop("ranks"), EPISODE_ORDER: draws.pop("episodes")}
    text = np.array(json.dumps(about).encode())
    return {VERSION: np.array(FORMAT_VERSION, np.int64), METADATA: text} | arrays


def _write(
    handle: dict[str, Any], file: BinaryIO, compress: bool, spool_folder: str, pin: Pinned
) -> None:
    spec, counts, span = pin.store.spec, pin.counts, pin.counts.head - pin.counts.tail
    slots = row_arrays(pin.store.arrays())
    slots |= {PRIORITY: pin.slots["priority"]} if PRIORITY in slots else {}
    rows = {name: RingRows(name, x, pin.first_slot, span) for name, x in slots.items()}
    frames, whole = Frames(pin.store, rows), _about(pin, handle)
    forms = {name: (x.shape, x.dtype) for name, x in whole.items()}
    forms |= {name: (x.shape, x.dtype) for name, x in rows.items()}
    forms |= {name: ((frames.count, *x.shape[1:]), x.dtype) for name, x in frames.pools.items()}

    # Beside compressed frames, the rest of a row is no longer small.
    deflated = [name for name in forms if compress or (spec.pool.is_packed and name != PAGES)]
    frame_bytes = frames.count * frames.bytes_each // max(span, 1)
    step = rows_per_chunk(sum(x.row_bytes for x in rows.values()) + frame_bytes)
    with writing(file, forms, deflated, spool_folder) as archive:
        for name, array in whole.items():
            archive.append(name, array)
        for start in range(0, span, step):
            stop = min(start + step, span)
            is_stored = rows["_episode"].read(start, stop) != _core.DISCARDED
            for name, column in rows.items():
                chunk = column.read(start, stop)
                if name == FRAME_IDS:
                    chunk = frames.write(chunk, is_stored, archive)
                # No pin keeps priorities still between the checksum and the write.
                elif name == PRIORITY or (counts.discarded and name not in LINKS):
                    chunk = chunk.copy()
                    chunk[~is_stored] = np.zeros((), chunk.dtype)
                archive.append(name, chunk)
            pin.move_to(counts.tail + stop)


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
        totals = {name: metadata[name] for name in TOTALS if name in metadata}
        progress = Progress(metadata["next_key"], **totals, handle=metadata.get("handle", {}))
        if spec.options.queue:
            queue = metadata["queue"]
            progress.cursor, progress.not_taken = queue["cursor"], queue["not_taken"]
        if draws := metadata.get("draws"):
            ranks, episodes = (_slots(archive.member(x), spec) for x in (RANKS, EPISODE_ORDER))
            progress.draws = Draws(**draws, ranks=ranks, episodes=episodes)
            entropy(progress.draws.seed)  # only to refuse a bad seed
        known = {VERSION, METADATA, PRIORITY, UNROLL, RANKS, EPISODE_ORDER}
        return SavedBuffer(
            archive.label,
            kind=f"format {version}",
            format_version=version,
            spec=spec if version >= 4 else with_default_pool(spec),
            span=archive.member("key").shape[0],
            progress=progress,
            open=archive.member,
            discarded=metadata.get("discarded", 0),
            is_packed=spec.pool.is_packed,
            unused=sorted(set(archive.members) - known),
        )


def _slots(rows: Rows, spec: Spec) -> NDArray[np.uint32]:
    if len(rows.shape) != 1 or rows.shape[0] > spec.capacity or rows.dtype.kind != "u":
        raise FormatError(f"{rows.label} is not a list of slots")
    return rows.read(0, rows.shape[0]).astype(np.uint32)
