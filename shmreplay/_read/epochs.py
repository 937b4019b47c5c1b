"""Epochs over a batch or a dataset."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .._batch import TransitionBatch
from .._util.checks import whole
from .._util.public import public
from .dataset import Dataset


@public
class TransitionIterator:
    """Epochs of `(B, ...)` batches that give every row of `data` once.

    The last batch may be short. Shuffling draws a new order for each epoch, the first too. `rng`
    is a NumPy Generator or a seed. The iterator can be run again, or nested in itself.
    """

    def __init__(
        self,
        data: TransitionBatch | Dataset,
        batch_size: int,
        shuffle_each_epoch: bool = False,
        rng: np.random.Generator | int | None = None,
    ) -> None:
        if not isinstance(data, (TransitionBatch, Dataset)):
            raise TypeError(
                f"data must be a TransitionBatch, or a buffer's dataset() or snapshot(), "
                f"not a {type(data).__name__}"
            )
        self.num_stored = len(data)
        self.batch_size = whole("batch_size", batch_size, 1, 2**62)
        self._data, self._shuffle = data, shuffle_each_epoch
        self._rng = np.random.default_rng(rng)

    def __len__(self) -> int:
        return -(-self.num_stored // self.batch_size)

    def __iter__(self) -> Iterator[TransitionBatch]:
        order, size = self._epoch_order(), self.batch_size
        return (self._data[order[..., i : i + size]] for i in range(0, self.num_stored, size))

    def _epoch_order(self) -> NDArray[np.int64]:
        order = np.arange(self.num_stored)
        return self._rng.permutation(order) if self._shuffle else order


@public
class BootstrapIterator(TransitionIterator):
    """Epochs of `(E, B, ...)` batches, in which each member goes through its own rows.

    `member_indices`, `(E, n)`, is fixed once: each member's own permutation of the rows, or n
    draws with replacement if `permute_indices` is false. Otherwise as `TransitionIterator`.
    """

    def __init__(
        self,
        data: TransitionBatch | Dataset,
        batch_size: int,
        ensemble_size: int,
        shuffle_each_epoch: bool = False,
        permute_indices: bool = True,
        rng: np.random.Generator | int | None = None,
    ) -> None:
        super().__init__(data, batch_size, shuffle_each_epoch, rng)
        self.ensemble_size = whole("ensemble_size", ensemble_size, 1, 2**16)
        shape = (self.ensemble_size, self.num_stored)
        self.member_indices: NDArray[np.int64] = (
            self._rng.permuted(np.broadcast_to(np.arange(self.num_stored), shape), axis=1)
            if permute_indices
            else self._rng.integers(self.num_stored or 1, size=shape)
        )
        self._bootstrap = True

    def toggle_bootstrap(self) -> None:
        """Switch later epochs to plain `(B, ...)` batches of every row, or back."""
        self._bootstrap = not self._bootstrap

    def _epoch_order(self) -> NDArray[np.int64]:
        order = super()._epoch_order()
        return self.member_indices[:, order] if self._bootstrap else order
