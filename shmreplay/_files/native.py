"""Our own file format, which docs/checkpoints.md describes.

A file holds a buffer's truth. Loading writes that into a new segment, and the routine that repairs
a buffer after a death derives the rest.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._checks import whole
from .._errors import FormatError
from .._field import Field
from .._header import MAX_JSON_BYTES
from .._interrupts import allowed, deferred
from .._spec import Spec, decoding
from .._store import Store
from . import npz
from .atomic import replacing

FORMAT_VERSION = 1
VERSION, METADATA, FRAME_IDS, PRIORITY = "format_version", "_shmreplay", "_frame_ids", "_priority"
LINKS = {"key": "key", "_episode": "episode", "_step": "step", "_prev": "prev"}


def _leaf_names(spec: Spec) -> list[str]:
    """Dotted paths. Where two would be the same, as for "a.b" and "a", "b", the later gains "~"."""
    names: list[str] = []
    for leaf in spec.schema.leaves:
        name = leaf.name.encode(errors="backslashreplace").decode().replace("\0", "\\0")
        while name in names or name == VERSION:
            name += "~"
        names.append(name)
    return names


def _row_arrays(store: Store) -> dict[str, NDArray[Any]]:
    """Every array of the file that has a value for each row, as a view of every slot."""
    spec, links = store.spec, store.links()
    arrays = {
        name: store.column(position)
        for position, name in enumerate(_leaf_names(spec))
        if not (spec.pool_size and spec.schema.leaves[position].path[0] in ("obs", "next_obs"))
    }
    arrays.update({name: links[part] for name, part in LINKS.items()})
    if spec.options.priority:
        arrays[PRIORITY] = store.priorities()
    if spec.pool_size:
        arrays[FRAME_IDS] = store.frame_ids()
    return arrays


def _frame_arrays(store: Store) -> dict[str, NDArray[Any]]:
    names = _leaf_names(store.spec)[: store.spec.schema.n_obs] if store.spec.pool_size else []
    return {f"_frames.{name}": store.frames(position) for position, name in enumerate(names)}


def _row_bytes(array: NDArray[Any]) -> int:
    return math.prod(array.shape[1:]) * array.itemsize


def _oldest_first(array: NDArray[Any], first: int, count: int) -> Iterator[NDArray[Any]]:
    rows = npz.rows_per_chunk(_row_bytes(array))
    for part in (array[first : first + count], array[: max(first + count - len(array), 0)]):
        for start in range(0, len(part), rows):
            yield part[start : start + rows]


def _where(array: NDArray[Any], mask: NDArray[np.bool_]) -> Iterator[NDArray[Any]]:
    rows = npz.rows_per_chunk(_row_bytes(array))
    for start in range(0, len(array), rows):
        yield array[start : start + rows][mask[start : start + rows]]


def _renumbering(kept: NDArray[np.bool_]) -> NDArray[np.uint32]:
    numbers = np.cumsum(kept, dtype=np.uint32)
    numbers -= kept
    return numbers


def save(store: Store, path: str | os.PathLike[str], compress: bool, timeout: float | None) -> None:
    # Ctrl-C comes at a checkpoint, except that it ends the wait for the pause at once.
    with deferred(), replacing(path) as file:  # noqa: SIM117
        with allowed(), _core.Pause(store.core, timeout), deferred():
            _write(store, file, compress)


def _write(store: Store, file: BinaryIO, compress: bool) -> None:
    spec = store.spec
    status, rows, frames = store.status(), _row_arrays(store), _frame_arrays(store)
    count, first = status.size, (status.tail - status.origin) % spec.capacity
    used = np.zeros(spec.pool_size, bool)
    for ids in _oldest_first(rows[FRAME_IDS], first, count) if frames else ():
        used[ids] = True
    n_frames, numbers = int(np.count_nonzero(used)), _renumbering(used)
    total = count * sum(map(_row_bytes, rows.values()))
    total += n_frames * sum(map(_row_bytes, frames.values()))
    metadata = {"spec": spec.encode(), "next_key": status.head, "episodes": status.episodes}

    with npz.writing(file, compress, total) as archive:
        archive.write_whole(VERSION, np.array(FORMAT_VERSION, np.int64))
        archive.write_whole(METADATA, np.array(json.dumps(metadata).encode()))
        for name, array in rows.items():
            chunks = _oldest_first(array, first, count)
            if name == FRAME_IDS:
                chunks = (numbers[ids] for ids in chunks)
            archive.write(name, (count, *array.shape[1:]), array.dtype, chunks)
        for name, array in frames.items():
            archive.write(name, (n_frames, *array.shape[1:]), array.dtype, _where(array, used))


class NativeFile:
    end = "newest"  # what to call the rows that are stored last

    def __init__(self, archive: npz.Reader) -> None:
        self._archive = archive
        version = archive.open(VERSION).read_scalar(8)
        if version != FORMAT_VERSION:
            raise FormatError(
                f"{archive.label} has format version {version!r}, and this shmreplay reads up to "
                f"version {FORMAT_VERSION}; upgrade shmreplay"
            )
        with decoding(f"the metadata of {archive.label}"):
            metadata = json.loads(archive.open(METADATA).read_scalar(MAX_JSON_BYTES))
            self.spec = Spec.decode(metadata["spec"])
            self.count = whole(
                "the number of rows", archive.open("key").shape[0], 0, self.spec.capacity
            )
            self.next_key = whole("next_key", metadata["next_key"], self.count, _core.MAX_KEY // 2)
            self.episodes = whole("episodes", metadata["episodes"], 0, _core.MAX_KEY)
        self._unread = set(archive.names) - {VERSION, METADATA, PRIORITY}

    @property
    def unused(self) -> list[str]:
        return sorted(self._unread)

    def _open(self, name: str, field: Field, count: int | None) -> npz.Array:
        array = self._archive.open(name)
        self._unread.discard(name)
        wanted = (array.shape[:1] or (0,)) if count is None else (count,)
        if array.shape != (*wanted, *field.shape) or array.dtype.newbyteorder("=") != field.dtype:
            raise FormatError(
                f"{array.label} should be {field.dtype} of shape {(*wanted, *field.shape)}, "
                f"but is {array.dtype} of shape {array.shape}"
            )
        return array

    def _open_like(self, name: str, view: NDArray[Any], count: int | None) -> npz.Array:
        return self._open(name, Field(view.shape[1:], view.dtype), count)

    def scalars(self, name: str) -> NDArray[Any]:
        """One of the small arrays, whole."""
        dtypes = {"_episode": "i8", "reward": "f4", PRIORITY: "f4"}
        return self._open(name, Field((), dtypes.get(name, "bool")), self.count).read(self.count)

    def populate(self, store: Store) -> None:
        old, new = self.spec.options, store.spec.options
        targets, pools = _row_arrays(store), _frame_arrays(store)
        if new.priority and not old.priority:
            targets.pop(PRIORITY)[: self.count] = 1
        arrays = [self._open_like(name, view, self.count) for name, view in targets.items()]
        frames: list[npz.Array] = []
        for name, view in pools.items():
            frames.append(self._open_like(name, view, frames[0].shape[0] if frames else None))

        skipped = max(self.count - store.spec.capacity, 0)
        with npz.bar_if_slow("load", sum(array.nbytes for array in arrays + frames)) as bar:
            if frames:
                skipped, kept = self._choose_frames(
                    frames[0].shape[0], skipped, store.spec.pool_size
                )
                numbers = _renumbering(kept)
                for start, chunks in npz.in_step(frames, bar):
                    for pool, chunk in zip(pools.values(), chunks, strict=True):
                        wanted = chunk[kept[start : start + len(chunk)]]
                        pool[int(numbers[start]) :][: len(wanted)] = wanted

            def place(name: str, start: int, chunk: NDArray[Any]) -> None:
                wanted = chunk[max(skipped - start, 0) :]
                wanted = numbers[wanted] if name == FRAME_IDS else wanted
                targets[name][max(start - skipped, 0) :][: len(wanted)] = wanted

            npz.side_by_side(dict(zip(targets, arrays, strict=True)), place, bar)

        store.start(self.next_key - (self.count - skipped), self.next_key, self.episodes)
        if problem := store.core.check():
            raise FormatError(f"{self._archive.label} is damaged: {problem}")

    def _choose_frames(
        self, n_frames: int, skipped: int, room: int
    ) -> tuple[int, NDArray[np.bool_]]:
        """How many of the oldest rows to skip so that the frames of the rest fit, and those."""
        damaged = FormatError(f"{self._archive.label} is damaged: its rows and frames do not match")
        if n_frames > 2 * self.spec.stack * self.count:
            raise damaged
        last_row = np.full(n_frames, -1, np.int32)
        frame_ids = self._open(FRAME_IDS, Field(2 * self.spec.stack, "u4"), self.count)
        for start, (ids,) in npz.in_step([frame_ids]):
            if ids.max() >= n_frames:
                raise damaged
            rows = np.arange(start, start + len(ids), dtype=np.int32)
            np.maximum.at(last_row, ids.ravel(), rows.repeat(ids.shape[1]))
        if n_frames > room:
            skipped = max(skipped, int(np.partition(last_row, -room - 1)[-room - 1]) + 1)
        return skipped, last_row >= skipped
