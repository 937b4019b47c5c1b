"""Putting off Ctrl-C until a moment that is safe.

Python raises `KeyboardInterrupt` almost anywhere. zipfile, thread pools and `SharedMemory` do not
survive that, and a finalizer swallows it. So a long call runs under `deferred()`, and its loops
call `checkpoint()`.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class deferred:
    """Within the block, SIGINT's handler runs only at a `checkpoint()`, or at the end."""

    def __init__(self) -> None:
        self.handler, self.is_pending, self.is_allowed = _handler(), False, False
        self._pid = os.getpid()

    def __enter__(self) -> None:
        if self.handler:
            signal.signal(signal.SIGINT, self)

    def __exit__(self, *exception: object) -> None:
        if self.handler:
            signal.signal(signal.SIGINT, self.handler)
            self.deliver()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.is_pending = True
        if self.is_allowed or self._pid != os.getpid():  # another thread's fork never leaves
            self.deliver(frame)

    def deliver(self, frame: FrameType | None = None) -> None:
        if self.is_pending:
            self.is_pending = False
            self.handler(signal.SIGINT, frame)


def checkpoint() -> None:
    if isinstance(handler := _handler(), deferred):
        handler.deliver()


@contextmanager
def allowed() -> Iterator[None]:
    """Suspend `deferred()`, for a wait that has no checkpoints."""
    if not isinstance(handler := _handler(), deferred):
        yield
        return
    try:
        handler.is_allowed = True
        handler.deliver()
        yield
    finally:
        handler.is_allowed = False


@contextmanager
def insisting() -> Iterator[None]:
    """After Ctrl-C, the block ends in `KeyboardInterrupt`, whatever became of the first one.

    A finalizer drops it, and a library may report it as an error of its own.
    """
    if _handler() is not signal.default_int_handler:
        yield
        return
    report, was_pressed = sys.unraisablehook, False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal was_pressed
        was_pressed = True
        raise KeyboardInterrupt

    try:
        sys.unraisablehook = lambda x: None if x.exc_type is KeyboardInterrupt else report(x)
        signal.signal(signal.SIGINT, interrupt)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = report
        if was_pressed:
            raise KeyboardInterrupt


def _handler() -> Any:
    """The Python function that SIGINT would run in this thread, or `None`."""
    handler = signal.getsignal(signal.SIGINT)
    is_main = threading.get_ident() == threading.main_thread().ident
    return handler if is_main and callable(handler) else None
