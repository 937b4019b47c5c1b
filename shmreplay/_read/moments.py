"""Ranges, means and spreads, gathered a chunk at a time in float64."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.checks import is_text
from .._util.public import public
from .._util.tree import Path

BLOCK = 2**16  # values at a time, so that their float64 copy stays in the cache

Floats = NDArray[np.float64]


@public
@dataclass(frozen=True, eq=False)
class Summary:
    """One array's statistics over the rows, by attribute or by name. `std` is the population's.

    Each is float64, in the field's shape, and NaN where no value is finite. `not_finite` counts
    the values that were NaN or infinite, and were skipped.
    """

    min: Floats
    max: Floats
    mean: Floats
    std: Floats
    not_finite: int

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


class Moments(NamedTuple):
    """Of each column. Sums of squares about the mean do not cancel, as those about 0 would."""

    size: Any  # of finite values: one number for all columns, or an array
    low: Any
    high: Any
    mean: Any
    squares: Any
    not_finite: int

    def joined(self, other: Moments) -> Moments:
        """As Chan, Golub and LeVeque do."""
        size, gap = self.size + other.size, other.mean - self.mean
        shift = gap * (other.size / np.maximum(size, 1))
        return Moments(
            size,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + shift,
            self.squares + other.squares + shift * self.size * gap,
            self.not_finite + other.not_finite,
        )

    def summary(self, shape: tuple[int, ...]) -> Summary:
        std = np.sqrt(self.squares / np.maximum(self.size, 1))
        figures = (np.where(self.size, x, np.nan) for x in (self.low, self.high, self.mean, std))
        low, high, mean, std = (np.full(shape, x.reshape(shape) if x.ndim else x) for x in figures)
        return Summary(low, high, mean, std, self.not_finite)


NONE = Moments(0, np.inf, -np.inf, 0.0, 0.0, 0)
MomentsByPath = dict[Path, Moments]


def moments_of(chunks: Iterable[tuple[Path, NDArray[Any]]], pooled: bool) -> MomentsByPath:
    """Of each array but text. `pooled` takes all of an array's values as one column."""

    def parts() -> Iterator[MomentsByPath]:
        for path, values in chunks:
            if values.size and not is_text(values.dtype):
                table = values.reshape(-1, 1) if pooled else values.reshape(len(values), -1)
                yield from ({path: moments} for moments in _by_blocks(table))

    return combined(parts())


def combined(parts: Iterable[MomentsByPath]) -> MomentsByPath:
    whole: MomentsByPath = {}
    with np.errstate(over="ignore", invalid="ignore"):  # squares of float64 may be infinite
        for part in parts:
            whole |= {
                path: whole[path].joined(x) if path in whole else x for path, x in part.items()
            }
    return whole


def _by_blocks(table: NDArray[Any]) -> Iterator[Moments]:
    """A wide table is not divided, since a join costs as much as several of its rows."""
    step = max(BLOCK // table.shape[1], 64)
    return (_moments_of(table[start : start + step]) for start in range(0, len(table), step))


def _moments_of(table: NDArray[Any]) -> Moments:
    rows, columns = table.shape
    values = table.astype(np.float64, order="F" if rows > columns else "C")  # for long inner loops
    # Narrow types compare faster, except for float16, or if their layout makes the loops short.
    compared = values if 1 < columns < rows or table.dtype == np.float16 else table
    low, high = (x.astype(np.float64) for x in (compared.min(0), compared.max(0)))
    size: Any = rows
    skipped = None
    if table.dtype.kind == "f" and not (np.isfinite(low).all() and np.isfinite(high).all()):
        size = (finite := np.isfinite(values)).sum(0)
        low = values.min(0, initial=np.inf, where=finite)
        high = values.max(0, initial=-np.inf, where=finite)
        values[skipped := ~finite] = 0
    mean = values.sum(0) / np.maximum(size, 1)
    if table.itemsize == 8:  # or rounding would give a constant some spread
        mean = np.where(low == high, low, mean)
    values -= mean
    if skipped is not None:
        values[skipped] = 0
    squares = np.einsum("ij,ij->j", values, values)
    return Moments(size, low, high, mean, squares, 0 if skipped is None else int(skipped.sum()))
