"""Pickling what may hold a user's code, or a handle on shared memory."""

from __future__ import annotations

import io
import pickle
from typing import Any

from ray import cloudpickle

from ..._errors import BufferNotFound
from ..._store import Store


class _Pickler(cloudpickle.Pickler):
    """A policy's `SharedWeights` go as a handle, as they do to any worker."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Store:
            return value.as_handle()
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


def pack(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)  # type: ignore[no-untyped-call]
    return file.getvalue()


def unpack(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except BufferNotFound as error:
        raise BufferNotFound(
            "this node was sent a ReplayBuffer or SharedWeights that is closed, or is another "
            "machine's; for weights that reach every node, use buffer.weights(example)"
        ) from error
