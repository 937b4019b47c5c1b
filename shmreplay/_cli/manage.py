"""The commands that save, load and remove buffers."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress

from .. import _segment
from .._buffer import ReplayBuffer
from .._errors import FormatError
from .._header import PERSIST, read_flags
from .text import complain, explain, printable


def our_segments() -> Iterator[tuple[str, int, int]]:
    """The name, an open descriptor and the flags of each segment that this library made."""
    for name in sorted(os.listdir(_segment.FOLDER)):
        with suppress(OSError, ValueError), _segment.opened(name) as fd:
            if (flags := read_flags(fd)) is not None:
                yield name, fd, flags


def run_save(args: Namespace) -> None:
    with ReplayBuffer.attach(args.name) as buffer:
        buffer.save(args.file)
    print(f"Saved {args.name} to {printable(args.file)}.")


def run_load(args: Namespace) -> None:
    with ReplayBuffer.load(args.file, name=args.name, persist=True) as buffer:
        print(f"{args.name} holds {len(buffer):,} rows, until `shmreplay rm {args.name}`.")


def run_rm(args: Namespace) -> int:
    status = 0
    for name in args.names:
        try:
            with _segment.opened(name) as fd:
                if read_flags(fd) is None:
                    raise FormatError(f"{name!r} is not a shmreplay buffer, so it was left alone")
                _segment.remove(name, os.fstat(fd).st_ino)
        except (OSError, FormatError) as error:
            complain(explain(error))
            status = 1
    return status


def run_clean(args: Namespace) -> None:
    removed = False
    for name, fd, _ in our_segments():
        # The flags are read under the lock, because a creator may have just finished.
        if _segment.try_lock(fd, exclusive=True) and not (read_flags(fd) or 0) & PERSIST:
            _segment.remove(name, os.fstat(fd).st_ino)
            print(f"Removed {name}.")
            removed = True
    if not removed:
        print("Nothing to remove.")
