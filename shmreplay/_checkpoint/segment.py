"""Reading a segment of any layout as a file, without its lock and without changing it."""

from __future__ import annotations

import os
from typing import BinaryIO, Literal

import numpy as np

from .. import _core
from .._containers.chunks import in_step
from .._errors import FormatError
from .._os import host
from .._os.base import Memory
from .._spec.encoding import decoding
from .._store.arrays import Arrays
from .._store.file.file_system import using
from .._store.file.last_use import LastUse
from .._store.growth import check_length
from .._store.header import read_header
from .._store.progress import Progress
from .._util.checks import whole
from .restore import SavedBuffer, with_default_pool
from .truth import RingRows, frame_arrays, row_arrays


def read(file: BinaryIO, path: str) -> SavedBuffer:
    header, label = read_header(file.fileno(), path), repr(path)
    spec = header.spec
    if header.in_file:
        check_length(file.fileno(), header, path)
        LastUse.check_whole(file.fileno(), path)

    def mapped(mode: Literal["r", "c"]) -> Arrays:
        memory: Memory | None
        if os.fstat(file.fileno()).st_size > header.size:
            with using(path, "map a file into memory"):
                memory = np.memmap(file, mode=mode)
        elif (memory := host.memory_apart(file.fileno(), header.nbytes)) is None:
            raise FormatError(f"{label} is only the header of a buffer that is gone")
        elif mode == "c":
            memory = memory.copy()
        return Arrays(memory[header.size :], spec, header.places)

    with decoding(label):
        live = own = mapped("r")
        cursor = waiting = dropped = 0
        if spec.options.queue:  # before the head, which the cursor must not be past
            cursor, waiting, dropped = map(live.number, ("cursor", "waiting", "dropped"))
        tail, edits, origin, head = map(live.number, ("tail", "edits", "origin", "head"))
        first = whole("the tail", tail - origin, 0, tail) % spec.capacity
        if tail <= (unfinished := live.number("journal_key")) < head:
            own = mapped("c")  # which keeps our changes to ourselves
            own.replay_journal((unfinished - origin) % spec.capacity)
        elif header.grows:  # as it may have, before the head was read
            own = mapped("r")
        arrays = {
            name: RingRows(label, x, first, head - tail) for name, x in row_arrays(own).items()
        }
        arrays |= {name: RingRows(label, x, 0, len(x)) for name, x in frame_arrays(own).items()}

        def count_discarded() -> int:
            chunks = in_step([arrays["_episode"]])
            return sum(int(np.count_nonzero(x == _core.DISCARDED)) for _, (x,) in chunks)

        discarded = count_discarded()

        def verify() -> None:
            if (tail, edits, discarded) != (
                *map(live.number, ("tail", "edits")),
                count_discarded(),
            ):
                raise FormatError(
                    f"rows of {label} changed while it was read; stop its writers first, or "
                    "attach to it and save it"
                )

        verify()
        if header.version < 3:
            spec = with_default_pool(spec)
        progress = Progress(
            head, live.number("episodes"), cursor=cursor, not_taken=waiting + dropped
        )
        return SavedBuffer(
            label,
            kind=f"layout {header.version}",
            format_version=None,
            spec=spec,
            span=head - tail,
            progress=progress,
            open=arrays.__getitem__,
            discarded=discarded,
            is_packed=spec.pool.is_packed,
            is_seekable=True,
            verify=verify,
        )
