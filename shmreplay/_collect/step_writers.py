"""Where one environment's steps go: straight into the buffer, or first into a private block."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._spec.convert import convert
from .._spec.options import Options
from .._spec.schema import PRIORITY
from .._spec.spec import Spec
from .._store import Store
from .._write import Writer
from .job import WorkerTally
from .stage import Stage

BLOCK_ROWS = 256
BLOCK_SECONDS = 0.02
MAX_PRIORITY = float(np.finfo(np.float32).max)
LARGEST_ROW = 4096  # bytes; above this, copying a row twice more costs more than the lock


class DirectWriter:
    """Stores each step at once."""

    room, seconds = BLOCK_ROWS, math.inf

    def __init__(self, store: Store, tally: WorkerTally, limited: bool) -> None:
        self._writer, self._tally = Writer(store, limited=limited), tally
        self.reset = self._writer.reset

    def step(self, *step: Any, **extras: Any) -> None:
        self._tally.transitions += 1
        try:
            self._writer.step(*step, **extras)
        except BaseException:
            self._tally.transitions -= 1
            raise

    def end_episode(self, total_reward: float) -> None:
        self._tally.total_return += total_reward
        self._tally.episodes += 1

    def commit(self) -> None:
        pass


class BlockStage(Stage):
    """Holds one block, for each environment in turn."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(Spec(BLOCK_ROWS, spec.schema, Options(), 0))

    @staticmethod
    def suits(spec: Spec) -> bool:
        """A block is all or nothing, so it could miss the last slots of a buffer that rejects. It
        would also hold back a queue's finished unrolls. And values that have a length cost far
        more to prepare than the lock does."""
        if spec.schema.varying or spec.pool.cameras:
            return False
        size = sum(math.prod(f.shape) * f.dtype.itemsize for *_, f in spec.schema.leaves)
        return size <= LARGEST_ROW and spec.options.on_full != "reject" and not spec.options.queue

    @property
    def room(self) -> int:
        """Blocks start small, so that a kill loses at most an eighth of a worker's steps."""
        return min(max(self.taken // 8, 1), BLOCK_ROWS)


class BlockWriter:
    """Stores steps at `commit`, so that the buffer's lock is taken once for all of them."""

    seconds = BLOCK_SECONDS

    def __init__(
        self, store: Store, tally: WorkerTally, stage: BlockStage, may_give_priorities: bool
    ) -> None:
        self._stream, self._tally, self._stage = (
            _core.Stream(store.core, limited=False),
            tally,
            stage,
        )
        self._writer = Writer(stage.store)
        self._returns: list[float] = []
        self._priorities: list[float] = []
        self.reset, self.end_episode = self._writer.reset, self._returns.append
        self.step: Callable[..., Any] = (
            self._step_with_priority if may_give_priorities else self._writer.step
        )

    @property
    def room(self) -> int:
        return self._stage.room

    def _step_with_priority(self, *step: Any, priority: Any = None, **extras: Any) -> None:
        given = [] if priority is None else [float(convert("priority", PRIORITY, priority))]
        # A block's rows all have one, or none has. One that will be refused takes no earlier along.
        if bool(given) != bool(self._priorities) or (given and not abs(given[0]) <= MAX_PRIORITY):
            self.commit()
        self._priorities += given  # first, so that Ctrl-C cannot leave a row without its own
        self._writer.step(*step, **extras)

    def commit(self) -> None:
        leaves, tally = self._stage.take(), self._tally
        count = len(leaves[0])
        priorities, self._priorities = self._priorities[:count] or None, []
        if not count:
            return
        tally.transitions += count
        try:
            self._stream.extend(count, True, False, priorities, None, *leaves)
        except BaseException:
            tally.transitions -= count
            raise
        tally.total_return += sum(self._returns)
        tally.episodes += len(self._returns)
        self._returns.clear()
