"""What the commands print. Names and paths are users' text, and must not steer a terminal."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from .._errors import FormatError, OutOfSharedMemory, SchemaError
from .._os import processes

# Messages about files suggest options of `load`.
SPELLINGS: dict[str, Any] = {
    r' fields=(\{"\w+": "[^"]+"(?:, "\w+": "[^"]+")*\})': lambda found: " ".join(
        [" --fields", *(processes.quote("=".join(x)) for x in json.loads(found[1]).items())]
    ),
    r' ends="(\w+)"': r" --ends \1",
    r" obs_after_action=False": " --no-obs-after-action",
    r" obs_after_action(=True)?": " --obs-after-action",
    r" max_episode_steps=": " --max-episode-steps ",
    r"leave out max_episode_steps": "leave out --max-episode-steps",
    r"(leave out|a smaller) image_size": r"\1 --image-size",
    r" image_size=\(H, W\)": " --image-size HxW",
    r" with (episodes|path)=": r" with --\1",
    r" frames=SharedFrames\(jpeg=90\)": " --frames jpeg",
    r' max_length=N, or max_length=\{"(.*)": N\}': r" --max-length N, or --max-length \1=N",
    r"^max_length ": "--max-length ",
    r" with like=": " in Python, with like=",
}


class UsageError(Exception):
    """A mistake in the command itself."""


def printable(text: object) -> str:
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def complain(message: str) -> None:
    print(f"shmreplay: {printable(message)}", file=sys.stderr)


def say_kept(name: str, size: int) -> None:
    print(printable(f"{name} holds {size:,} rows, until `shmreplay rm {processes.quote(name)}`."))


def explain(error: object) -> str:
    """An exception or a warning as one line."""
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    text = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split())  # Gymnasium adds colours
    is_ours = isinstance(error, (FormatError, OutOfSharedMemory, SchemaError, Warning))
    for python, command_line in SPELLINGS.items() if is_ours else ():
        text = re.sub(python, command_line, text)
    return text


def in_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )
