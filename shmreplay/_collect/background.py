"""A helper thread that Ctrl-C cannot leave half started or half stopped."""

from __future__ import annotations

import threading
from collections.abc import Callable

from .._util.interrupts import deferred

POLL_SECONDS = 0.05  # between looks at the workers


class Background:
    """A thread that runs until its event is set. Stopping it twice, or unstarted, is harmless."""

    def __init__(self) -> None:
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, run: Callable[[threading.Event], None]) -> None:
        # Made only now, as an unstarted thread would keep `run`'s owner alive in a cycle.
        with deferred():
            self._thread = threading.Thread(target=run, args=(self._stopping,), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        with deferred():
            self._stopping.set()
            if self._thread and self._thread.is_alive():
                self._thread.join()
