"""The statistics by which LeRobot normalises, gathered a chunk at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._read.moments import BLOCK, NONE, Floats, Moments, moments_of
from ._columns import Column

QUANTILES = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
NAMES = ("min", "max", "mean", "std", *(f"q{round(100 * q):02d}" for q in QUANTILES))
SAMPLE_VALUES, FEWEST_SAMPLED = 2**19, 1000  # from which a column's quantiles are found
SAMPLED_SIDE = 48  # pixels at least, along each side of a picture

Figures = dict[str, NDArray[Any]]


class ColumnStats:
    """Of a column, for the episode being written and for all. They are by its last axis."""

    def __init__(self, column: Column, rows: int) -> None:
        self._column, self._rows = column, rows
        # LeRobot's tools want a camera's shape of the statistics of anything with such a name.
        is_pooled = column.channels is None and "image" in column.name
        self._width = 1 if is_pooled else column.shape[-1]
        self._shape = (-1, 1, 1) if is_pooled or column.channels is not None else (-1,)
        self._whole = self._new(rows)
        self._held: list[NDArray[Any]] = []

    def _new(self, rows: int) -> _Numbers | _Levels:
        if self._column.channels is not None:
            return _Levels(self._column.is_depth)
        return _Numbers(rows * math.prod(self._column.shape) // self._width, self._width)

    def begin(self, length: int) -> None:
        self._episode, self._length = self._new(length), length

    def add(self, values: NDArray[Any]) -> None:
        """Beside cameras a chunk has few rows, so its numbers wait for more."""
        if self._column.channels is not None:
            self._take(_counts_of(values))
            return
        self._held.append(values.reshape(-1, self._width))
        if len(self._held) * values.size >= BLOCK:
            self._take_held()

    def _take_held(self) -> None:
        if self._held:
            table, self._held = np.concatenate(self._held), []
            self._take(table, moments_of([((), table)], pooled=False)[()])

    def _take(self, *measures: Any) -> None:
        self._episode.add(*measures)
        self._whole.add(*measures)

    def end(self) -> Figures:
        """Those of the episode."""
        self._take_held()
        return self._named(self._episode.figures(), self._length)

    def of_all(self) -> Figures:
        return self._named(self._whole.figures(), self._rows)

    def _named(self, figures: Floats, rows: int) -> Figures:
        """With no finite value they are 0, since JSON has no NaN."""
        shaped = (x.reshape(self._shape) for x in np.nan_to_num(figures))
        return dict(zip(NAMES, shaped, strict=True)) | {"count": np.array([rows])}


class _Numbers:
    """Values that are not finite are skipped. The quantiles of very many rows are a sample's."""

    def __init__(self, rows: int, width: int) -> None:
        most = max(SAMPLE_VALUES // width, FEWEST_SAMPLED)
        self._picks = np.arange(min(rows, most))
        if rows > most:
            self._picks = np.sort(np.random.default_rng(0).integers(rows, size=most))
        self._sample = np.empty((len(self._picks), width))
        self._moments, self._seen = NONE, 0

    def add(self, table: NDArray[Any], moments: Moments) -> None:
        with np.errstate(all="ignore"):
            self._moments = self._moments.joined(moments)
        start, stop = self._picks.searchsorted([self._seen, self._seen + len(table)])
        self._sample[start:stop] = table[self._picks[start:stop] - self._seen]
        self._seen += len(table)

    def figures(self) -> Floats:
        summary = self._moments.summary(self._sample.shape[1:])
        is_finite = np.isfinite(self._sample)
        ordered = np.sort(np.where(is_finite, self._sample, np.nan), 0)  # which puts NaN last
        places = QUANTILES[:, None] * np.maximum(is_finite.sum(0) - 1, 0)
        low, high = (
            np.take_along_axis(ordered, x.astype(int), 0) for x in (places, np.ceil(places))
        )
        quantiles = low * (1 - places % 1) + high * (places % 1)
        return np.vstack([summary.min, summary.max, summary.mean, summary.std, quantiles])


def _counts_of(pictures: NDArray[Any]) -> NDArray[np.int64]:
    """How often each channel has each level, on a grid of pixels."""
    step = max(min(pictures.shape[1:3]) // SAMPLED_SIDE, 1)
    channels = np.moveaxis(pictures[:, step // 2 :: step, step // 2 :: step], 3, 0)
    return np.array([np.bincount(x.ravel(), minlength=256**x.itemsize) for x in channels])


class _Levels:
    """Colours are from 0 to 1, and depths are as stored."""

    def __init__(self, is_depth: bool) -> None:
        self._levels = np.arange(2.0**16) if is_depth else np.arange(256) / 255
        self._counts: Any = 0

    def add(self, counts: NDArray[np.int64]) -> None:
        self._counts += counts

    def figures(self) -> Floats:
        return np.stack([self._of_channel(counts) for counts in self._counts], 1)

    def _of_channel(self, counts: NDArray[np.int64]) -> Floats:
        levels, counts = self._levels[counts > 0], counts[counts > 0]
        mean = np.average(levels, weights=counts)
        std = np.average((levels - mean) ** 2, weights=counts) ** 0.5
        quantiles = levels[counts.cumsum().searchsorted(QUANTILES * counts.sum())]
        return np.array([levels[0], levels[-1], mean, std, *quantiles])
