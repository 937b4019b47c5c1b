"""Reading JSON and JSON Lines, however an editor saved them."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from .._errors import FormatError
from .archive import parsing

MAX_BYTES = 2**30
_VALUE = re.compile(r"[^\s\ufeff]")


def read_json(path: Path) -> list[dict[str, Any]]:
    """Every object that it has, one after another or in a list."""
    label = repr(str(path))
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise FormatError(f"{label} must be a file of at most {MAX_BYTES:,} bytes")
    data, decoder, objects, end = path.read_bytes(), json.JSONDecoder(), [], 0
    with parsing(label):
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeError as error:
            raise FormatError(f"{label} is not Unicode ({error}); save it as UTF-8") from None
        while start := _VALUE.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            objects += value if isinstance(value, list) else [value]
        if not all(isinstance(each, dict) for each in objects):
            raise ValueError("it must have only objects")
    return objects
