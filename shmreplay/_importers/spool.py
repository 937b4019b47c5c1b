"""Short episodes, kept from the survey in a temporary file. To open one costs more than to read."""

from __future__ import annotations

import math
import tempfile
from contextlib import ExitStack, suppress
from typing import IO, Any

import numpy as np

from .._containers.chunks import held
from .._util.tree import map_leaves, walk
from .reel import Reel

SHORT_BYTES = 2**17
MAX_BYTES = 2**30


class Spool(ExitStack):
    """It has only those whose arrays are as the first one's. Any other is opened again."""

    def __init__(self) -> None:
        super().__init__()
        self._file: IO[bytes] | None = None
        self._first: Reel | None = None
        self._forms: list[tuple[Any, ...]] = []
        self._places: dict[int, tuple[int, int]] = {}  # the start and stop of each one's bytes
        self._size = 0

    def keep(self, number: int, reel: Reel) -> None:
        leaves = dict(walk(reel.arrays))
        size = sum(array.nbytes for array in leaves.values())
        if size > min(SHORT_BYTES, MAX_BYTES - self._size):
            return
        forms = [(at, x.shape[0] - reel.rows, x.shape[1:], x.dtype) for at, x in leaves.items()]
        if not self._first:
            self._first, self._forms = reel, forms
        if forms != self._forms:
            return
        data = b"".join(array.read(0, array.shape[0]).tobytes() for array in leaves.values())
        start, self._size = self._size, MAX_BYTES  # which it stays if there is no room
        with suppress(OSError):
            self._file = self._file or self.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            if self._file.write(data) == len(data) == size:
                self._size = start + size
                self._places[number] = start, self._size

    def kept(self, number: int, label: str, rows: int) -> Reel | None:
        if not (self._file and self._first and number in self._places):
            return None
        start, stop = self._places[number]
        self._file.seek(start)
        data, at, arrays = self._file.read(stop - start), 0, []
        for _, more, each, dtype in self._forms:
            shape = (rows + more, *each)
            arrays.append(np.frombuffer(data, dtype, math.prod(shape), at).reshape(shape))
            at += arrays[-1].nbytes
        leaves = (held(label, array) for array in arrays)
        tree = map_leaves(lambda _: next(leaves), self._first.arrays)
        return self._first._replace(label=label, arrays=tree, rows=rows)
