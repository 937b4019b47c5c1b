"""Adapters draw in another thread or process, which the caller's own pause would hold back."""

from __future__ import annotations

from .._buffer import ReplayBuffer
from .._errors import BufferClosed


def is_in_own_pause(buffer: ReplayBuffer | None) -> bool:
    """Whether this thread is inside `buffer.paused()`."""
    try:
        if buffer is not None:
            buffer._store.refuse_own_pause()
    except BufferClosed:
        pass
    except RuntimeError:
        return True
    return False
