"""A helper thread that Ctrl-C cannot leave half started or half stopped."""

from __future__ import annotations

import threading
from collections.abc import Callable

from .._interrupts import deferred


class Background:
    """A thread that runs until its event is set. Stopping it twice, or unstarted, is harmless."""

    def __init__(self, run: Callable[[threading.Event], None]) -> None:
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=run, args=(self._stopping,), daemon=True)

    def start(self) -> None:
        with deferred():
            self._thread.start()

    def stop(self) -> None:
        with deferred():
            self._stopping.set()
            if self._thread.is_alive():
                self._thread.join()
