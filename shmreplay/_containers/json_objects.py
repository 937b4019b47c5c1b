"""Reading JSON and JSON Lines, however an editor saved them."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from .._errors import FormatError
from .archive import parsing, refuse_lfs_pointer

MAX_BYTES = 2**30
_VALUE = re.compile(r"[^\s\ufeff]")


class _Values(json.JSONDecoder):
    """For `json.loads`, which turns the bytes into text, and would allow only one value."""

    def decode(self, text: str, *_: Any) -> list[Any]:
        values, end = [], 0
        while start := _VALUE.search(text, end):
            value, end = self.raw_decode(text, start.start())
            values += value if isinstance(value, list) else [value]
        return values


def read_json(path: Path) -> list[dict[str, Any]]:
    """Every object that it has, one after another or in a list."""
    label = repr(str(path))
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise FormatError(f"{label} must be a file of at most {MAX_BYTES:,} bytes")
    refuse_lfs_pointer(path)
    with parsing(label):
        try:
            objects: list[Any] = json.loads(path.read_bytes(), cls=_Values)
        except UnicodeError as error:
            raise FormatError(f"{label} is not Unicode ({error}); save it as UTF-8") from None
        except json.JSONDecodeError as error:
            raise FormatError(f"{label} is cut short, or is not plain JSON: {error}") from None
        if not all(isinstance(each, dict) for each in objects):
            raise ValueError("it must have only objects")
    return objects
