"""The newest version of some bytes, in a buffer of two rows."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .._buffer import ReplayBuffer, store_of
from .._spec.field import Field
from .._util.warn import warn

NOTHING = np.zeros(0, np.uint8)

Row = NDArray[np.uint8]


class Versions:
    """A row's action is a version, and its key is that version's number."""

    def __init__(self, size: int) -> None:
        self._buffer = ReplayBuffer(2, Field(0, np.uint8), Field(size, np.uint8))

    @property
    def buffer(self) -> ReplayBuffer:
        return self._buffer

    def add(self, row: Row) -> int:
        return self._buffer.add(NOTHING, row, NOTHING, 0.0, True)

    def newest(self) -> tuple[int, Row]:
        newest = self._buffer.sample(1, newest=1, fields=("action",))
        return newest.key.item(), newest.action[0]

    def number(self) -> int:
        return store_of(self._buffer).counts().head - 1

    def close(self) -> None:
        self._buffer.close()


class CopiedVersions(Versions):
    """Another machine's. Some may be skipped, so a row's obs is its number."""

    _is_stale = False

    def __init__(self, size: int) -> None:
        self._buffer = ReplayBuffer(2, Field((), np.int64), Field(size, np.uint8))

    def copy(self, number: int, row: Row) -> None:
        self._buffer.add(number, row, number, 0.0, True)

    def add(self, row: Row) -> int:
        raise RuntimeError(
            "this process has only its node's copy of the weights; publish from a Ray task or "
            "actor, or on the node that made them"
        )

    def newest(self) -> tuple[int, Row]:
        newest = self._buffer.sample(1, newest=1, fields=("obs", "action"))
        self._check_kept_up()
        return newest.obs.item(), newest.action[0]

    def number(self) -> int:
        newest = self._buffer.sample(1, newest=1, fields=("obs",))
        self._check_kept_up()
        return int(newest.obs[0])

    def _check_kept_up(self) -> None:
        if not self._is_stale and not store_of(self._buffer).home.is_named():
            self._is_stale = True
            warn(
                "this node's copy of the weights gets no more versions, since they were closed or "
                "the Ray actor that kept it has died"
            )
