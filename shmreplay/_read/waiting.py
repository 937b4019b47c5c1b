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
from typing import TypeVar

from .._errors import NotEnoughData, RateLimited
from .._util.checks import real

T = TypeVar("T")

SHORTEST_NAP, LONGEST_NAP = 50e-6, 10e-3

# Python handles signals only in the main thread. Another can set an event here, to end its waits.
giving_up: ContextVar[threading.Event | None] = ContextVar("giving_up", default=None)


def check_timeout(timeout: float | None, rows_needed: int, capacity: int) -> float | None:
    if timeout is None:
        return None
    timeout = real("timeout", timeout, 0, math.inf)
    if timeout == math.inf and rows_needed > capacity:
        raise ValueError(
            f"this call would wait forever: it needs {rows_needed:,} rows, and the capacity is "
            f"{capacity:,}"
        )
    return timeout


def patiently(attempt: Callable[[], T], timeout: float | None) -> T:
    """Repeat an attempt that raises `NotEnoughData` or `RateLimited`, as the rules say."""
    started = spent = None
    while True:
        try:
            return attempt()
        except (NotEnoughData, RateLimited) as error:
            now, event = time.monotonic(), giving_up.get()
            started = started or now
            default = math.inf if isinstance(error, RateLimited) else 0
            left = (default if timeout is None else timeout) - (now - started)
            # Naps grow with the wait, so a short wait ends promptly and a long one costs nothing.
            nap = min(max((now - started) / 8, SHORTEST_NAP), LONGEST_NAP)
            if spent and isinstance(error, NotEnoughData):
                # A search that fails may have scanned every row. Leave writers most of the time.
                nap = max(nap, 9 * (time.thread_time() - spent))
            if left <= 0 or (event.wait if event else time.sleep)(min(nap, left)):
                raise
            spent = time.thread_time()
