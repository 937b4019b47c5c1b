"""`SharedWeights`: a network's arrays as one run of bytes, and back."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import SchemaError
from .._spec.schema import MAX_ROW_BYTES
from .._util.arrays import library_of, to_tensor
from .._util.checks import as_array
from .._util.public import public
from .._util.tree import Path, Tree, dotted
from .nodes import Node, branches_of, put_together, take_apart
from .versions import Versions

ALIGNMENT = 64
MAX_BYTES = MAX_ROW_BYTES - ALIGNMENT


@dataclass(frozen=True)
class _Slice:
    """Where one array lies in a row."""

    start: int
    stop: int
    shape: tuple[int, ...]
    dtype: Any  # NumPy's, or torch's for a tensor

    def view(self, row: NDArray[np.uint8]) -> Any:
        if isinstance(self.dtype, np.dtype):
            return np.ndarray(self.shape, self.dtype, row, self.start)
        import torch

        if self.start == self.stop:
            return torch.empty(self.shape, dtype=self.dtype)
        return torch.from_numpy(row[self.start : self.stop]).view(self.dtype).view(self.shape)

    def write(self, row: NDArray[np.uint8], path: Path, value: Any) -> None:
        given, view = _as_numbers(path, value), self.view(row)
        if tuple(given.shape) != self.shape or not _suits(given.dtype, self.dtype):
            raise SchemaError(
                f"{_name(path)} expects {self.dtype} of shape {self.shape}, but got {given.dtype} "
                f"of shape {tuple(given.shape)}; nothing was published"
            )
        is_array = isinstance(given, np.ndarray)
        with np.errstate(all="ignore"):
            if isinstance(view, np.ndarray):
                view[...] = given if is_array else _values(given)
            else:
                view.copy_(to_tensor(_values(given), "cpu") if is_array else given)
            if _dtype_name(given.dtype) != _dtype_name(self.dtype):
                self._check_kept(path, given, view)

    def _check_kept(self, path: Path, given: Any, stored: Any) -> None:
        """A float may be rounded. One that overflowed, or an integer that wrapped, is refused."""
        before, after = _values(given), _values(stored)
        if before.dtype.kind in "biu":
            lost = before != after
        else:  # past its largest, a dtype gives infinity, NaN or that largest
            lost = np.isfinite(before) & ~(abs(after - before) <= 1 + abs(before) / 4)
        if lost.any():
            raise SchemaError(
                f"{_name(path)} is {self.dtype}, which cannot hold {before[lost][0]}; give the "
                "example a wider dtype; nothing was published"
            )


@public
class SharedWeights:
    """A network's weights in shared memory. A fetch is never a mix of versions, whoever is killed.

    `example` is version 0: arrays or tensors, nested in any mappings, lists and tuples, of up to
    1 GiB in all. It takes three times that in shared memory. Like a buffer it goes to other
    processes as a small handle, and the creating handle removes its name when it is closed.
    """

    def __init__(self, example: Tree) -> None:
        self._size = 0
        self._parts = take_apart(self._reserve, example)
        if not 0 < self._size <= MAX_BYTES:
            raise SchemaError(f"weights take from 1 to {MAX_BYTES:,} bytes, not {self._size:,}")
        self._versions = Versions(self._size)
        self.publish(example)

    def _reserve(self, path: Path, value: Any) -> _Slice:
        array, start = _as_numbers(path, value), self._size
        stop = start + math.prod(array.shape) * array.dtype.itemsize
        self._size = -(-stop // ALIGNMENT) * ALIGNMENT
        return _Slice(start, stop, tuple(array.shape), array.dtype)

    def publish(self, weights: Tree) -> int:
        """Make these the newest version, and return its number.

        Raises `SchemaError`, and publishes nothing, unless they are shaped as the example, and
        their values fit in its dtypes.
        """
        row = np.zeros(self._size, np.uint8)
        _write(row, self._parts, weights)
        return self._versions.add(row)

    def fetch(self) -> tuple[int, Tree]:
        """The newest version's number, and a copy of it: NumPy arrays, or tensors on the CPU."""
        version, row = self._versions.newest()
        return version, put_together(lambda part: part.view(row), self._parts)

    @property
    def version(self) -> int:
        """The newest version's number. Look at it to skip a fetch that would bring nothing new."""
        return self._versions.number()

    @property
    def name(self) -> str:
        """What `shmreplay ls` lists it as."""
        return self._versions.buffer.name

    def close(self) -> None:
        """As `ReplayBuffer.close`."""
        self._versions.close()

    def unlink(self) -> None:
        """As `ReplayBuffer.unlink`."""
        self._versions.buffer.unlink()

    def __enter__(self) -> SharedWeights:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _name(path: Path) -> str:
    return repr(dotted(path)) if path else "the weights"


def _dtype_name(dtype: Any) -> str:
    """The same for NumPy and torch. A structured dtype's is "void", whatever its fields' are."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def _is_float(dtype: Any) -> bool:
    return "float" in _dtype_name(dtype)


def _suits(given: Any, dtype: Any) -> bool:
    loses_a_part = "complex" in _dtype_name(given) and "complex" not in _dtype_name(dtype)
    return _is_float(given) == _is_float(dtype) and not loses_a_part


def _values(array: Any) -> NDArray[Any]:
    """As a NumPy array. The small floats that NumPy lacks become float32."""
    if _dtype_name(array.dtype).startswith(("bfloat", "float8", "float6_", "float4")):
        return as_array(
            array.astype(np.float32) if isinstance(array, np.ndarray) else array.float()
        )
    return as_array(array)


def _as_numbers(path: Path, value: Any) -> Any:
    if library_of(value).__name__ == "torch":
        return value.detach()
    array = np.asarray(value if hasattr(value, "shape") or np.isscalar(value) else None)
    if array.dtype.kind not in "biu" and not _is_float(array.dtype):
        raise SchemaError(
            f"{_name(path)} must be an array or a tensor of real numbers, or a dict, list or tuple "
            f"of them, not a {type(value).__name__}; for a torch module, pass its state_dict()"
        )
    return array


def _write(row: NDArray[np.uint8], parts: Tree, weights: Tree, path: Path = ()) -> None:
    if isinstance(parts, Node):
        expected, given = parts.branches, branches_of(weights) or {}
        if odd := expected.keys() ^ given.keys():
            key = min(odd, key=str)
            problem = "is missing" if key in expected else "is not in the example"
            raise SchemaError(f"{_name((*path, key))} {problem}; nothing was published")
        for key, part in expected.items():
            _write(row, part, given[key], (*path, key))
    elif parts is not None:
        parts.write(row, path, weights)
    elif weights is not None:
        raise SchemaError(f"{_name(path)} is not in the example; nothing was published")
