"""What a user or a loader says about a buffer as a whole."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import Any

import numpy as np

MAX_BYTES = 2**20
MAX_DEPTH = 64

Place = tuple[str | int, ...]


def as_metadata(given: Any) -> dict[str, Any]:
    """A checked copy, as JSON gives it back: so the creator sees what every other handle does."""
    if not isinstance(given, (Mapping, type(None))):
        raise TypeError(f"metadata must be a dict, not a {type(given).__name__}")
    text = json.dumps(_Copier().plain(given or {}, ()), ensure_ascii=False, separators=(",", ":"))
    if (size := len(text.encode(errors="surrogatepass"))) > MAX_BYTES:
        raise _too_large(f"not {size:,}")
    metadata: dict[str, Any] = json.loads(text)
    return metadata


def what_fits(found: Mapping[str, Any], label: str) -> tuple[dict[str, Any], list[str]]:
    """What can be kept of a recording's, and a remark on each key that cannot."""
    kept: dict[str, Any] = {}
    remarks = []
    for key, value in found.items():
        try:
            kept = as_metadata(kept | {key: value})
        except (TypeError, ValueError) as error:
            remarks.append(f"{key!r} of {label} was left out, because {error}")
    return kept, remarks


class _Copier:
    """It counts the least that each value's JSON takes before it expands that value."""

    def __init__(self) -> None:
        self._size = 0

    def plain(self, value: Any, path: Place) -> Any:
        if len(path) > MAX_DEPTH:
            raise ValueError(
                f"{_name(path[:1])} is nested more than {MAX_DEPTH} deep, or holds itself"
            )
        if isinstance(value, np.ndarray):
            self._check(math.prod(takewhile(bool, value.shape)), path)
            if value.ndim and value.itemsize > 8:  # a few texts may be large, or mostly padding
                return self._list(value, path)
        if isinstance(value, (np.generic, np.ndarray)):
            value = value.tolist()
        if isinstance(value, Mapping):
            self._count(len(value), path)
            return {self._key(k, path): self.plain(x, (*path, k)) for k, x in value.items()}
        if isinstance(value, (list, tuple)):
            return self._list(value, path)
        if isinstance(value, str):
            self._count(len(value), path)
        elif isinstance(value, int):
            self._count(1 + value.bit_length() // 4, path)
        elif isinstance(value, float):
            if not math.isfinite(value):
                raise ValueError(
                    f"{_name(path)} is {value}, which JSON lacks; use None or a string"
                )
        elif value is not None:
            raise TypeError(
                f"{_name(path)} is a {type(value).__name__}, which JSON lacks; use strings, "
                "numbers, bools and None, in lists and dicts"
            )
        return value

    def _list(self, parts: Collection[Any], path: Place) -> list[Any]:
        self._count(len(parts), path)
        return [self.plain(part, (*path, i)) for i, part in enumerate(parts)]

    def _key(self, key: Any, path: Place) -> str:
        if not isinstance(key, str):
            raise TypeError(
                f"{_name(path)} has the key {key!r}, and JSON's keys are strings; use a string, "
                "or a list in place of the dict"
            )
        self._count(len(key), path)
        return key

    def _count(self, size: int, path: Place) -> None:
        self._check(size, path)
        self._size += size

    def _check(self, size: int, path: Place) -> None:
        if self._size + size > MAX_BYTES:
            raise _too_large(f"and {_name(path[:1])} takes it past that")


def _too_large(finding: str) -> ValueError:
    return ValueError(
        f"metadata holds at most {MAX_BYTES:,} bytes of JSON (1 MiB), {finding}; keep what "
        "differs from row to row in extras, and anything else that is large in a file"
    )


def _name(path: Place) -> str:
    return "metadata" + "".join(f"[{key!r}]" for key in path)
