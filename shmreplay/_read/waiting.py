"""The rules of waiting for a draw, whatever it is drawn from.

With a `timeout`, a draw waits that long for rows and for the rate limit. Without one, it does not
wait for rows, and waits without end for the limit.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar

from .. import _core
from .._errors import NotEnoughData, RateLimited
from .._store import Store
from .options import Terms
from .plan import Plan

SHORTEST_NAP, LONGEST_NAP = 50e-6, 10e-3
REASONS = (NotEnoughData, RateLimited)


class Watch:
    """How one thread follows and ends another's waits. Signals reach only the main one."""

    def __init__(self) -> None:
        self.giving_up = threading.Event()
        self.limited_by: list[Store] = []  # whose rate limit it last waited for
        self.undoing: list[Callable[[], None]] = []  # each gives back what a take gave it


watching: ContextVar[Watch | None] = ContextVar("watching", default=None)


def check_hope(plan: Plan, count: int, terms: Terms, capacity: int) -> None:
    """Refuse a draw of `count` items that no wait could satisfy."""
    distinct = 1 if plan.asked.replace else count
    if distinct > (plan.asked.newest or distinct):
        raise ValueError(f"replace=False needs {count:,} rows, so newest must be at least that")
    needed = max(
        terms.min_size, plan.least_rows, distinct, plan.takes and count * plan.asked.length
    )
    if terms.timeout == math.inf and needed > capacity:
        raise ValueError(
            f"this call would wait forever: it needs {needed:,} rows, and the capacity is "
            f"{capacity:,}"
        ) from None


def explain(reason: Exception, plan: Plan, terms: Terms) -> str | None:
    """What a long wait is for, unless it is only for rows, as it is at the start of any run."""
    if isinstance(reason, RateLimited):
        return "this draw is still waiting for the rate limit; check that writers are running"
    if plan.takes and terms.timeout == math.inf:
        return "this take is still waiting for the queue; check that writers are running"
    return None


class Wait:
    """The naps between a draw's attempts."""

    def __init__(self, timeout: float | None, stores: list[Store]) -> None:
        self._timeout, self._stores = timeout, stores
        self._started, self._spent = time.monotonic(), 0.0

    @property
    def is_long(self) -> bool:
        return time.monotonic() - self._started > _core.SILENT_SECONDS

    def nap(self, reason: Exception) -> bool:
        """False once the draw should give up."""
        waited, watch = time.monotonic() - self._started, watching.get()
        if watch and isinstance(reason, RateLimited):
            watch.limited_by = self._stores
        default = math.inf if isinstance(reason, RateLimited) else 0
        left = (default if self._timeout is None else self._timeout) - waited
        # Naps grow with the wait, so a short wait ends promptly and a long one costs nothing.
        nap = min(max(waited / 8, SHORTEST_NAP), LONGEST_NAP)
        if self._spent and isinstance(reason, NotEnoughData):
            # A search that fails may have scanned every row. Leave writers most of the time.
            nap = max(nap, 9 * (time.thread_time() - self._spent))
        if left <= 0 or (watch.giving_up.wait if watch else time.sleep)(min(nap, left)):
            return False
        self._spent = time.thread_time()
        return True
