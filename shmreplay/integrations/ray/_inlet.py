"""The actor that stores one far writer's rows in a shard.

It has a process of its own, so the shard goes on answering draws while these rows wait for them.
"""

from __future__ import annotations

import time
import warnings
from collections import deque
from dataclasses import replace

from ... import _core
from ..._buffer import ReplayBuffer, store_of
from ..._errors import LockTimeout, RateLimited
from ._shipments import Receipt, Rows, as_given, twins_of

TURN_SECONDS = 1.0  # of waiting, after which it answers, so that silence means an outage


class Inlet:
    def open(self, name: str, lock_timeout: float) -> None:
        self._store = store_of(ReplayBuffer.attach(name, lock_timeout=lock_timeout))
        self._stream, options = _core.Stream(self._store.core), self._store.spec.options
        self._twins = twins_of(self._store.spec.schema)
        # These admit or refuse a write as a whole, so a run must come as the writes that it was.
        self._is_choosy = bool(options.limit or options.queue or options.on_full == "reject")
        self._receipt, self._left = Receipt(0, 0), deque[Rows]()

    def store(self, number: int, shipment: list[Rows]) -> Receipt:
        """Shipments are numbered, and one that comes again only goes on from where it had got."""
        if number > self._receipt.number:
            self._receipt = Receipt(number, sum(rows.count for rows in shipment))
            self._left = deque(shipment)
        deadline = time.monotonic() + TURN_SECONDS
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            while self._left and time.monotonic() < deadline:
                self._store_next()
        self._receipt.warnings += [str(each.message) for each in caught]
        return replace(self._receipt, is_shard_gone=not self._store.home.is_named())

    def _store_next(self) -> None:
        rows, receipt = self._left.popleft(), self._receipt
        rows.unfold(self._twins)
        if rows.is_run and self._is_choosy:
            self._left.extendleft(reversed(list(rows.one_by_one())))
            return
        try:
            if rows.is_after_cut:
                self._stream.cut()
            how = (rows.count, rows.is_consecutive, False, rows.priorities, TURN_SECONDS)
            self._stream.extend(*how, *map(as_given, rows.leaves))
        except (RateLimited, LockTimeout):
            self._left.appendleft(rows)
            return
        except Exception as error:
            receipt.refused, receipt.error = receipt.refused + rows.count, receipt.error or error
            if rows.is_consecutive:
                self._stream.cut()
        receipt.left -= rows.count
