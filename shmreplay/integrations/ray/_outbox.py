"""A far writer's stream, which checks each write at once and keeps its rows until they are sent."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._collect.stage import Stage
from ..._errors import BufferClosed, RateLimited
from ..._spec.options import Options, Proportional
from ..._spec.spec import Spec
from ..._util.checks import real
from ..._util.interrupts import deferred
from ..._util.warn import warn
from ._shipments import Receipt, Rows, as_given, twins_of

MAX_UNSENT_BYTES = 2**28
SHIPMENT_BYTES = 2**23
RUN_BYTES, RUN_ROWS = 2**22, 4096


class Outbox:
    """It has the methods of a `_core.Stream` for its writer, and others for the thread that sends.

    Every write goes through a stream of its own to a private buffer. So the errors, and the
    observation that `step` starts from, are exactly a local writer's.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = _of_stage(spec)
        self._stage, self._twins = Stage(self._spec), twins_of(spec.schema)
        self._stream = _core.Stream(self._stage.store.core)
        self._lock = threading.RLock()  # a writer is collected as garbage at any time
        self._changed = threading.Condition(self._lock)
        self._unsent, self._unsent_bytes = deque[Rows](), 0
        self._room = 0  # rows that the run on the stage can take, with nothing else to look at
        self._lacks_priorities, self._is_cut = True, False
        self._warnings: list[str] = []
        self._refusal: tuple[Exception, int] | None = None
        self._failure: Exception | None = None
        self._is_finished = self._is_abandoned = False
        self._last_progress = 0.0
        self._dealt_with = 0  # rows of the shipment that is on its way

    def add(self, priority: Any, timeout: float | None, *leaves: Any) -> None:
        with self._lock:
            if not self._room or (priority is None) != self._lacks_priorities:
                self._start_run(priority, timeout)
            self._room -= 1
            self._stream.add(priority, timeout, *leaves)

    def step(self, priority: Any, timeout: float | None, *leaves: Any) -> None:
        with self._lock:
            if not self._room or (priority is None) != self._lacks_priorities:
                self._start_run(priority, timeout)
            self._room -= 1
            self._stream.step(priority, timeout, *leaves)

    def extend(
        self, count: int, consecutive: bool, fresh: bool, priority: Any, timeout: Any, *values: Any
    ) -> None:
        """There may be more rows than the stage holds, so it only checks them."""
        spec, lead = self._spec, (count,)
        truncated = spec.schema.positions["truncated"]
        leaves = tuple(
            np.zeros(lead, bool) if at == truncated and x is False else spec.convert(at, x, lead)
            for at, x in enumerate(values)
        )
        with self._lock:
            self._wait_for_room(timeout)
            with deferred():
                self._end_run()
                self._stream.extend(
                    count, consecutive, fresh, priority, timeout, *map(as_given, leaves)
                )
                self._stage.taken += count
                if priority is not None:
                    priority = spec.schema.convert(len(leaves), priority, lead)
                if count:
                    self._put(Rows(count, leaves, priority, self._is_cut or fresh, consecutive))

    def reset(self, obs: tuple[Any, ...], mask: None) -> None:
        """The writer has cut its episode first."""
        with self._lock:
            self._check_open()
            self._stream.reset(obs, mask)

    def cut(self) -> None:
        with self._lock:
            self._end_run()
            self._is_cut = True
            self._stream.cut()

    def flush(self, timeout: float | None) -> None:
        with self._lock:
            self._end_run()
            self._wait(lambda: not self._unsent, timeout, "they are still on their way")

    def drain(self, patience: float) -> None:
        """Wait for as long as rows keep arriving, and then give up the rest."""
        with self._lock:
            try:
                self._end_run()
                self._last_progress = time.monotonic()
                while (
                    self._unsent and (left := self._last_progress + patience - time.monotonic()) > 0
                ):
                    self._changed.wait(left)
            finally:
                self._abandon()

    def finish(self) -> None:
        """No more rows will come, and nobody will ask what became of these."""
        with self._lock:
            self._is_finished, self._room = True, 0
            self._changed.notify_all()

    def disown(self) -> None:
        """In a fork, which has no thread to send rows. Those that are here are the parent's."""
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._warnings, self._refusal, self._failure = [], None, None
        self._stage.taken = self._stage.store.core.head()
        self._clear()
        self.finish()

    def _start_run(self, priority: Any, timeout: float | None) -> None:
        self._end_run()
        self._wait_for_room(timeout)
        self._room, self._lacks_priorities = self._spec.capacity, priority is None
        self._changed.notify_all()

    def _end_run(self) -> None:
        self._room, stage = 0, self._stage
        if (head := stage.store.core.head()) > (first := stage.taken):
            with deferred():
                priorities: NDArray[Any] | None = None
                if not self._lacks_priorities:
                    priorities = stage.store.core.priorities(np.arange(first, head)).astype(float)
                self._put(Rows(head - first, stage.take(), priorities, self._is_cut, is_run=True))

    def _put(self, rows: Rows) -> None:
        rows.fold(self._twins)
        self._unsent.append(rows)
        self._unsent_bytes, self._is_cut = self._unsent_bytes + rows.nbytes, False
        self._changed.notify_all()

    def _wait_for_room(self, timeout: float | None) -> None:
        self._check_open()
        outcome = "this call's were not taken"
        self._wait(lambda: self._unsent_bytes < MAX_UNSENT_BYTES, timeout, outcome)

    def _wait(self, is_over: Callable[[], bool], timeout: float | None, outcome: str) -> None:
        started, has_warned = time.monotonic(), False
        self._tell()
        while not is_over():
            waited = time.monotonic() - started
            cause = (
                f"{self._count_unsent():,} earlier rows, which are held up by the network, or by "
                "their shard's rate limit, queue or pause"
            )
            if timeout is not None and waited >= real("timeout", timeout, 0, math.inf):
                raise RateLimited(f"the timeout passed in waiting for {cause}; {outcome}")
            if waited > _core.SILENT_SECONDS and not has_warned and timeout is None:
                has_warned = True
                warn(f"this writer is still waiting for {cause}")
            self._changed.wait(1 if timeout is None else min(timeout - waited, 1))
            self._tell()

    def _tell(self) -> None:
        """Pass on to the caller what has happened in the background."""
        while self._warnings:
            warn(self._warnings.pop(0))
        if refusal := self._refusal:
            self._refusal = None
            raise _refused(*refusal)
        if failure := self._failure:
            self._failure = None
            self.finish()
            raise failure

    def _check_open(self) -> None:
        if self._is_finished:
            raise BufferClosed("this writer is closed; get another from buffer.writer()")

    def _count_unsent(self) -> int:
        return sum(rows.count for rows in self._unsent) - self._dealt_with

    def _abandon(self) -> None:
        self._end_run()
        count, self._is_abandoned = self._count_unsent(), True
        self._clear()
        self.finish()
        if count:
            self._warnings.append(f"this writer was closed with {count:,} rows not yet stored")
        self._warn_of_all()

    def _clear(self) -> None:
        self._unsent.clear()
        self._unsent_bytes = self._dealt_with = 0

    def _warn_of_all(self) -> None:
        """Where there is no call left to raise."""
        errors = self._refusal and _refused(*self._refusal), self._failure
        self._warnings += [str(error) for error in errors if error]
        self._refusal = self._failure = None
        self._tell()

    # The rest is for the thread that sends.

    @property
    def is_abandoned(self) -> bool:
        return self._is_abandoned

    def wait_for_rows(self) -> bool:
        """False once there will be no more."""
        with self._lock:
            # While a run is open, a row may be added to it without a word.
            self._changed.wait_for(lambda: self._has_rows() or self._room or self._is_finished)
            return self._has_rows() or not self._is_finished

    def _has_rows(self) -> bool:
        return bool(self._unsent) or self._stage.store.core.head() > self._stage.taken

    def shipment(self) -> list[Rows]:
        """The oldest rows, which stay here until they are `settled`."""
        with self._lock:
            if self._unsent_bytes < SHIPMENT_BYTES:
                self._end_run()
            shipment, size = [], 0
            for rows in self._unsent:
                shipment.append(rows)
                if (size := size + rows.nbytes) >= SHIPMENT_BYTES:
                    break
            return shipment

    def progressed(self, dealt_with: int) -> None:
        with self._lock:
            if dealt_with != self._dealt_with and not self._is_abandoned:
                self._dealt_with, self._last_progress = dealt_with, time.monotonic()

    def settled(self, shipment: list[Rows], receipt: Receipt | None = None) -> None:
        with self._lock:
            for _ in shipment if not self._is_abandoned else ():
                self._unsent_bytes -= self._unsent.popleft().nbytes
            self._dealt_with, self._last_progress = 0, time.monotonic()
            if receipt and receipt.error:
                error, count = self._refusal or (receipt.error, 0)
                self._refusal, self._room = (error, count + receipt.refused), 0
            for message in receipt.warnings if receipt else ():
                self.report(message)
            self._changed.notify_all()

    def report(self, message: str) -> None:
        with self._lock:
            self._warnings.append(message)
            self._room = 0

    def fail(self, kind: type[Exception], cause: str) -> None:
        with self._lock:
            self._end_run()
            if not self._is_abandoned:
                self._failure = kind(f"{cause}, so {self._count_unsent():,} rows were not stored")
            self._clear()
            self._changed.notify_all()

    def sender_ended(self) -> None:
        with self._lock:
            if self._is_finished and not self._is_abandoned:
                self._warn_of_all()


def _refused(error: Exception, count: int) -> Exception:
    return type(error)(f"the shard refused {count:,} rows of earlier calls: {error}")


def _of_stage(spec: Spec) -> Spec:
    """With only the options that decide what a write accepts, and the bytes that it stores."""
    frames = spec.options.frames if spec.pool.cameras else None
    options = Options(
        priority=spec.options.priority and Proportional(),
        frames=frames and replace(frames, memory=None, spare=None),
    )
    rows = min(max(RUN_BYTES // spec.schema.row_bytes, 1), RUN_ROWS)
    return Spec(rows, spec.schema, options, 0)
