"""Noticing that a worker waits for JAX's threads, which a fork does not copy.

Forking cannot simply be refused once JAX has run. A worker may never use it, and even reading an
array, or calling a small function that is already compiled, needs no thread.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable

STILL_SECONDS = 2.0
STILL_CPU_SECONDS = 0.1  # in that time; watching the parent uses a little


def has_run() -> bool:
    # Every public way to ask would start it.
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def on_deadlock(action: Callable[[], None]) -> None:
    """Call `action`, in a thread, if the process stands still with work that it gave to JAX."""
    jax = sys.modules["jax"]
    inherited = {id(array): array for array in jax.live_arrays()}  # some may never be ready

    def waits_for_jax() -> bool:
        frame = sys._current_frames()[threading.main_thread().ident or 0]  # noqa: SLF001
        # A compiled function, and NumPy's reading of its result, have no frames of their own.
        return frame.f_globals.get("__name__", "").startswith("jax.") or any(
            id(array) not in inherited and not array.is_ready() for array in jax.live_arrays()
        )

    def watch() -> None:
        while not (_stands_still() and waits_for_jax()):
            pass
        action()

    threading.Thread(target=watch, daemon=True).start()


def _stands_still() -> bool:
    used = time.process_time()
    time.sleep(STILL_SECONDS)
    return time.process_time() - used < STILL_CPU_SECONDS
