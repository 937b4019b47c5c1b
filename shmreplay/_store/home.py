"""Where a segment lives. All else about a buffer is the same wherever that is."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from .._os.base import Memory as Memory
from .header import Header


class Home(Protocol):
    """One handle's relation to one segment."""

    name: str  # what `attach` finds it by
    path: Path | None  # if it is a file of the user's

    def creating(self, header: Header, timeout: float) -> AbstractContextManager[Memory]:
        """Reserve and map a new segment, which others can open once the block has ended."""

    def opening(self, timeout: float) -> AbstractContextManager[tuple[int, Header]]:
        """Find a segment, after waiting for its creator. Gives a descriptor for `join`."""

    def join(self, fd: int, header: Header, timeout: float) -> Memory:
        """Map it, as one of its users. If its locks may be stale, renew them."""

    def reserve(self, parts: list[range], body: Memory, body_start: int) -> None:
        """Take room for more of a segment whose pool grows, or raise."""

    def for_core(self, body: Memory, close: Callable[[], None]) -> Memory:
        """The same bytes. This handle counts as a user for at least as long as they are held.

        `close` is the handle's method, for a process that would end without calling it.
        """

    def give_out_name(self) -> str: ...

    def is_named(self) -> bool:
        """Whether `name` still leads to it."""

    def close(self) -> None: ...

    def unlink(self) -> None: ...
