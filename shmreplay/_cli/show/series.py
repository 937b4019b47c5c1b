"""An array over time, in no more detail than a page can show."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_COLUMNS = 256  # of one array


class Series(NamedTuple):
    """Its steps are in bins of `stride`, so that a spike or a NaN in any one still shows."""

    name: str
    size: int  # the values in a step
    steps: int
    stride: int
    first: NDArray[Any]  # these three are (bins, its first columns), and NaN for what is not finite
    low: NDArray[Any]
    high: NDArray[Any]
    not_finite: NDArray[np.int64]  # likewise, with one more column for any others

    @classmethod
    def of(cls, name: str, steps: int, most_bins: int, chunks: Iterable[NDArray[Any]]) -> Series:
        stride, done, series = math.ceil(steps / most_bins), 0, None
        for chunk in chunks:
            table = chunk.reshape(len(chunk), -1)
            if series is None:
                shape = math.ceil(steps / stride), min(table.shape[1], MAX_COLUMNS)
                first, low, high = np.empty((3, *shape), table.dtype)
                counts = np.zeros((shape[0], min(table.shape[1], MAX_COLUMNS + 1)), np.int64)
                series = cls(name, table.shape[1], steps, stride, first, low, high, counts)
            series._take(table, done)
            done += len(table)
        assert series is not None
        return series

    def _take(self, table: NDArray[Any], start: int) -> None:
        bad, values = ~np.isfinite(table), table[:, :MAX_COLUMNS]
        if bad.any():
            values = np.where(bad[:, :MAX_COLUMNS], np.nan, values)
        bins, edges = np.unique((start + np.arange(len(table))) // self.stride, return_index=True)
        is_new = bins * self.stride >= start
        for array in (self.first, self.low, self.high):
            array[bins[is_new]] = values[edges[is_new]]
        self.low[bins] = np.fmin(self.low[bins], np.fmin.reduceat(values, edges))
        self.high[bins] = np.fmax(self.high[bins], np.fmax.reduceat(values, edges))
        if bad.any():
            counts = np.add.reduceat(bad, edges, dtype=np.int64)
            self.not_finite[bins] += np.add.reduceat(counts, range(self.not_finite.shape[1]), 1)

    @property
    def places(self) -> NDArray[np.int64]:
        """Each bin's first step."""
        return np.arange(0, self.steps, self.stride)

    @property
    def is_fixed(self) -> bool:
        return self.size == 1 and not self.not_finite.any() and self.low.min() == self.high.max()

    def points(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Steps, and values to plot at them."""
        if self.stride == 1:
            return self.places, self.first
        values = np.stack([self.first, self.low, self.high], 1)
        return self.places.repeat(3), values.reshape(-1, values.shape[-1])

    def apart(self) -> list[Series]:
        """So that each value has a scale of its own."""
        arrays = self.first, self.low, self.high, self.not_finite
        names = [f"{self.name}[{i}]" for i in range(self.size)] if self.size > 1 else [self.name]
        return [
            Series(name, 1, self.steps, self.stride, *(x[:, i, None] for x in arrays))
            for i, name in enumerate(names)
        ]
