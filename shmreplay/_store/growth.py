"""Reserving more pages for a pool of frames that grows.

The whole pool is mapped from the start, so other processes need do nothing. Reserving what is
reserved already changes nothing, so it needs no lock, and a death in it does no harm.
"""

from __future__ import annotations

import os
import weakref
from contextlib import suppress

from .._errors import OutOfSharedMemory
from .._os import files, host
from .._os.base import HUGE_PAGE
from .._spec.pool import Pool
from .header import Header, cut_short
from .home import Home, Memory
from .room import NO_ROOM

SHARE = 32  # a step is one part in this of the segment, within these bounds:
LEAST_STEP, MOST_STEP = 2**16, 2**26
MOST_PAGES_A_STEP = 2**14  # which join the free list under the lock
SPARE_PAGES_A_FRAME = 8  # of a stack, for what a write may need beyond its own


class Descriptor:
    """It stays open for as long as any call has it, whichever thread closes the handle."""

    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)
        weakref.finalize(self, os.close, self.fd).atexit = False


def descriptor_for_growth(fd: int, header: Header) -> Descriptor | None:
    return Descriptor(fd) if header.grows and host.can_grow(header.in_file) else None


def pages_if_it_cannot_grow(pool: Pool, expected: int) -> int:
    return min(max(pool.usual_pages, expected) + SPARE_PAGES_A_FRAME * pool.stack, pool.pages)


class Growth:
    """The core calls it, so it must not hold the store, which holds the core."""

    header: Header

    def __init__(self, home: Home) -> None:
        self._home = home

    def grow(self, body: Memory, pages: int, wanted: int) -> int:
        """From `pages` to at least `wanted`. Returns how many are then reserved."""
        size = pages * self.header.spec.pool.page_size
        refusal = (
            f"the pool of frames cannot grow past {size:,} bytes, so nothing was stored; with "
            f"SharedFrames(memory={size:_}), the oldest rows would leave early instead. To grow"
        )
        try:
            most = self._most_pages(body, wanted)
            with suppress(OutOfSharedMemory, OSError):
                ample = min(self._next_length(pages, wanted), self.header.length_with(most))
                return min(self._reserve(body, pages, ample), most)
            return min(self._reserve(body, pages, self.header.length_with(wanted)), most)
        except OutOfSharedMemory as error:
            raise OutOfSharedMemory(f"{refusal}, {error}") from None
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            raise OSError(error.errno, f"{refusal}, {error.strerror}", error.filename) from None

    def _most_pages(self, body: Memory, wanted: int) -> int:
        header = self.header
        is_whole = len(body) == header.body_size
        most = header.pages_within(header.most_bytes if is_whole else header.size + len(body))
        if not host.can_grow(header.in_file):
            raise OutOfSharedMemory("it needs a larger memory at creation, on this system")
        if wanted > header.spec.pool.pages:
            raise OutOfSharedMemory(
                "it would need more pages than ids can name; lower the capacity"
            )
        if wanted > most:
            raise OutOfSharedMemory("it needs more than this process could map (see ulimit -v)")
        return most

    def _next_length(self, pages: int, wanted: int) -> int:
        header = self.header
        step = min(max(header.length_with(pages) // SHARE, LEAST_STEP), MOST_STEP)
        more = min(step // header.spec.pool.page_size, MOST_PAGES_A_STEP)
        length = header.length_with(max(wanted, pages + more))
        return length if header.in_file or 4 * step < HUGE_PAGE else length + -length % HUGE_PAGE

    def _reserve(self, body: Memory, pages: int, length: int) -> int:
        self._home.reserve(self.header.parts(length, pages), body, self.header.size)
        return self.header.pages_within(length)


def check_length(fd: int, header: Header, name: str) -> None:
    """To touch a page past the end of a file is a SIGBUS."""
    if header.grows:
        count = files.read_at(fd, 8, header.size + header.places["pages"][0])
        if header.length_with(int.from_bytes(count, "little")) > os.fstat(fd).st_size:
            raise cut_short(name)
