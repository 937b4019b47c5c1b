"""Epochs over a batch or a dataset."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import numpy as np
from numpy.typing import NDArray

from .._batch import TransitionBatch
from .._errors import StaleKeyError
from .._util.checks import whole
from .._util.public import public
from .dataset import Dataset
from .source import reader_of
from .subset import SubsetReader


@public
class TransitionIterator:
    """Epochs of `(B, ...)` batches that give every row of `data` once.

    The last batch may be short, and so may one whose rows are discarded during the epoch.
    Shuffling draws a new order for each epoch, the first too. `rng` is a NumPy Generator or a
    seed. The iterator can be run again, or nested in itself.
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
        self.batch_size = whole("batch_size", batch_size, 1, 2**62)
        self._data, self._shuffle = data, shuffle_each_epoch
        self._rng = np.random.default_rng(rng)

    @property
    def num_stored(self) -> int:
        """The rows of an epoch that starts now."""
        return len(self._data)

    def __len__(self) -> int:
        return -(-self.num_stored // self.batch_size)

    def __iter__(self) -> Iterator[TransitionBatch]:
        if isinstance(data := self._data, Dataset):
            return cast(SubsetReader, reader_of(data)).epoch(self._batches)
        return (data[positions] for positions in self._batches(len(data)))

    def _batches(self, count: int) -> Iterator[NDArray[np.int64]]:
        order, size = np.arange(count), self.batch_size
        order = self._rng.permutation(order) if self._shuffle else order
        return (order[i : i + size] for i in range(0, count, size))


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

    def _batches(self, count: int) -> Iterator[NDArray[np.int64]]:
        batches = super()._batches(count)
        return map(self._of_members, batches) if self._bootstrap else batches

    def _of_members(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.num_stored < self.member_indices.shape[1]:
            raise StaleKeyError(
                "some of the members' rows have been discarded; make a new BootstrapIterator"
            )
        return self.member_indices[:, places]
