"""Reading an array that is packed in chunks, so that each is unpacked once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class ReadAhead:
    """`Rows` that are fetched in whole blocks of `step` rows. It holds on to its last fetch."""

    def __init__(
        self,
        label: str,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        fetch: Callable[[int, int], NDArray[Any]],
        step: int,
    ) -> None:
        self.label, self.shape, self.dtype = label, shape, dtype
        self.row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._fetch, self._step = fetch, step
        self._first = 0
        self._block = self._no_rows = np.empty((0, *shape[1:]), dtype)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        held = self._block[start - self._first :] if start >= self._first else self._no_rows
        if len(held) >= stop - start:
            return held[: stop - start]
        held, self._block, step = held.copy(), self._no_rows, self._step
        start += len(held)
        self._first = start - start % step
        rows = self.shape[0] if self.shape else 1  # a scalar is read as one row
        self._block = self._fetch(self._first, min(stop + -stop % step, rows))
        rest = self._block[start - self._first : stop - self._first]
        return np.concatenate([held, rest], dtype=self.dtype) if len(held) else rest
