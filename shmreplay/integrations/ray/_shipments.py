"""What passes between a far writer and its shard."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._spec.jpeg import Encoded
from ..._spec.schema import Schema


@dataclass
class Rows:
    """One write, or a run of writes of a row each. Its leaves are checked and encoded already."""

    count: int
    leaves: tuple[NDArray[Any], ...]
    priorities: NDArray[Any] | None
    is_after_cut: bool
    is_consecutive: bool = True
    is_run: bool = False

    @property
    def nbytes(self) -> int:
        """With a little for what holds them."""
        sizes = (sum(map(len, x)) if x.dtype == object else x.nbytes for x in self.leaves)
        return sum(sizes) + 128 * len(self.leaves)

    def fold(self, twins: dict[int, int]) -> None:
        """Of each leaf of obs that only repeats its twin in next_obs, keep the first row alone."""
        leaves = list(self.leaves)
        for at, twin in twins.items():
            if self.count > 1 and _are_equal(leaves[at][1:], leaves[twin][:-1]):
                leaves[at] = leaves[at][:1].copy()
        self.leaves = tuple(leaves)

    def unfold(self, twins: dict[int, int]) -> None:
        leaves = list(self.leaves)
        for at, twin in twins.items():
            if len(leaves[at]) < self.count:
                both = np.concatenate([leaves[at], leaves[twin]])
                leaves[at], leaves[twin] = both[:-1], both[1:]
        self.leaves = tuple(leaves)

    def one_by_one(self) -> Iterator[Rows]:
        for at in range(self.count):
            yield Rows(
                1,
                tuple(leaf[at : at + 1].copy() for leaf in self.leaves),
                None if self.priorities is None else self.priorities[at : at + 1].copy(),
                self.is_after_cut and not at,
            )


@dataclass
class Receipt:
    """What has become of one shipment so far."""

    number: int
    left: int  # rows
    refused: int = 0
    error: Exception | None = None  # for the first of those
    warnings: list[str] = field(default_factory=list)
    is_shard_gone: bool = False


def twins_of(schema: Schema) -> dict[int, int]:
    return dict(zip(schema.leaves_of("obs"), schema.leaves_of("next_obs"), strict=True))


def _are_equal(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """In their bytes, since -0.0 must not become 0.0."""
    if a.dtype != object:
        a, b = a.ravel().view(np.uint8), b.ravel().view(np.uint8)
    return np.array_equal(a, b)


def as_given(leaf: NDArray[Any]) -> NDArray[Any]:
    """So that a write takes the bytes of a JPEG, or of a value of varying length, as they are."""
    return leaf.view(Encoded) if leaf.dtype == object else leaf
