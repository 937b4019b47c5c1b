"""Messages as bytes. Ray passes those as they are, but is slow over other values."""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np
from ray import cloudpickle

from ..._errors import BufferNotFound
from ..._store import Store


class _Pickler(cloudpickle.Pickler):
    """A policy's `SharedWeights` go as a handle, as they do to any worker."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Store:
            return value.as_handle()
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


def _reduce_array(array: Any) -> Any:
    """NumPy's own way takes several times as long for a small array."""
    if array.dtype.kind in "biuf" and array.size and array.flags.carray:
        return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(array))
    return array.__reduce__()


_REDUCERS: dict[type, Any] = {np.ndarray: _reduce_array}


def pack_data(value: Any) -> bytes:
    """Faster than `pack`, for what holds no code of the user's."""
    pickler = pickle.Pickler(file := io.BytesIO(), protocol=5)
    pickler.dispatch_table = _REDUCERS
    pickler.dump(value)
    return file.getvalue()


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
