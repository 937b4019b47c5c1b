"""What an export writes: the rows of one moment, in episodes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from .. import _core
from .._batch import TransitionBatch
from .._buffer import ReplayBuffer, store_of
from .._errors import NotEnoughData, StaleKeyError
from .._read.base import Keys
from .._read.dataset import Dataset
from .._read.options import Request, rows_with
from .._read.reader import Reader
from .._read.source import reader_of
from .._read.subset import overwritten
from .._store import Counts
from .._util.interrupts import allowed, checkpoint, deferred


class Moment:
    """An episode is a run of steps with none missing. An unrelated row is alone in one."""

    def __init__(self, reader: Reader, keys: Keys, pin: _core.Pin) -> None:
        self.reader, self._pin = reader, pin
        self.keys, self._edges = _by_episode(reader, keys)
        self.lengths = np.diff(self._edges)

    def episodes(self) -> Iterator[Keys]:
        """In the order of their oldest rows. Writers may have those before the last one given."""
        for start, stop in pairwise(self._edges):
            checkpoint()
            self._pin.move_to(int(self.keys[start]))
            self._waiting = self.keys[stop : stop + 1].tolist()  # the oldest row of all the others
            yield self.keys[start:stop]

    def chunks_of(self, request: Request, episode: Keys) -> Iterator[TransitionBatch]:
        """Of the last one given, so that writers need not wait for the whole of it."""
        for rows in self.reader.chunks_of(request, episode):
            checkpoint()
            self._pin.move_to(min([int(rows.key[-1]), *self._waiting]))
            yield rows


@contextmanager
def moment_of(source: ReplayBuffer | Dataset) -> Iterator[Moment]:
    """Its rows do not change within the block, where Ctrl-C is deferred."""
    subset: Any = reader_of(source) if isinstance(source, Dataset) else None
    reader = Reader(store_of(source)) if isinstance(source, ReplayBuffer) else subset.whole
    with allowed(), (pin := _core.Pin(reader.core, None, False)) as counts, deferred():
        keys = np.unique(subset.keys) if subset else reader.store.keys(Counts(*counts))
        if not len(keys):
            kind = "dataset" if subset else "buffer"
            raise NotEnoughData(f"the {kind} is empty, so there is nothing to save")
        try:
            moment = Moment(reader, keys, pin)
        except StaleKeyError:
            raise overwritten() from None
        yield moment


def _by_episode(reader: Reader, keys: Keys) -> tuple[Keys, Keys]:
    """The keys with each episode's together, and the edges between those."""
    chunks = list(reader.chunks_of(rows_with((), "episode", "step"), keys))
    starts, steps = (np.concatenate([x[name] for x in chunks]) for name in ("_episode", "_step"))
    starts = np.where(starts < 0, keys, starts)
    order = np.argsort(starts, kind="stable")
    keys = keys[order]
    is_first = np.append(True, (np.diff(starts[order]) != 0) | (np.diff(steps[order]) != 1))
    oldest = keys[is_first][is_first.cumsum() - 1]
    order = np.argsort(oldest, kind="stable")
    return keys[order], np.flatnonzero(np.diff(oldest[order], prepend=-1, append=-1))
