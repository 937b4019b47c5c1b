"""The end of a buffer file: who last used it, and whether they closed it.

Locks mean nothing after a reboot. And unless the file was closed, only the kernel that cached its
pages knows them all, because they reach the disk in any order.

A copy of an open file has that fault too, and one that is put back has the same inode. So each
opening has a random mark, which the host also keeps apart from the file's bytes until it is closed.
And a slow copy may find the file closed by the time that it reaches this page. So each closing
writes one random seal at both ends of the file, and that copy has two different ones.

The end of a file whose pool grows moves. So it has only the seal there, which each opening breaks,
and the rest follows its header.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from platform import node
from typing import Any, Literal

from ..._errors import FormatError
from ..._os import files, host
from ..._spec.encoding import decoding
from ..header import ALIGNMENT, GROWS, padding, read_flags

VERSION = 1
SECTOR = 512  # a disk writes this much whole, or not at all
SEAL_SIZE = 8

State = Literal["opening", "open", "closed"]


@dataclass(frozen=True)
class LastUse:
    state: State
    host: str  # for messages
    boot: str
    inode: int  # a copy has another
    platform: dict[str, Any]
    mark: str = ""  # none where the file system cannot keep one, or from an earlier release

    @classmethod
    def here(cls, fd: int, state: State) -> LastUse:
        machine = ascii(node())[1:-1][:64]
        return cls(state, machine, host.boot_id(), os.fstat(fd).st_ino, host.lock_scope())

    @classmethod
    def read(cls, fd: int, name: str) -> LastUse:
        with decoding(f"the end of {name!r}"):
            content = json.loads(files.read_at(fd, SECTOR, _place(fd)))
            if (version := content.pop("version")) != VERSION:
                raise FormatError(
                    f"{name!r} is a buffer file of version {version!r}, and this shmreplay reads "
                    f"up to version {VERSION}; upgrade shmreplay"
                )
            return cls(**content | {"platform": dict(content["platform"])})

    def write(self, fd: int) -> None:
        content = {key: value for key, value in asdict(self).items() if key != "mark" or value}
        text = json.dumps({"version": VERSION, **content}).encode()
        files.write_at(fd, text.ljust(SECTOR), _place(fd))

    @classmethod
    def write_open(cls, fd: int) -> None:
        try:
            host.set_mark(fd, mark := os.urandom(8).hex())
        except OSError:
            mark = ""
        replace(cls.here(fd, "open"), mark=mark).write(fd)

    @classmethod
    def write_closed(cls, fd: int) -> None:
        cls.here(fd, "closed").write(fd)
        cls.drop_mark(fd)

    @staticmethod
    def drop_mark(fd: int) -> None:
        with suppress(OSError):
            host.set_mark(fd, None)

    def is_original(self, fd: int) -> bool:
        """Whether this kernel has seen every change to the file since it was opened."""
        is_same_file = (self.boot, self.inode) == (host.boot_id(), os.fstat(fd).st_ino)
        return is_same_file and (not self.mark or host.has_mark(fd, self.mark))

    def is_open_here(self, fd: int) -> bool:
        """Whether its locks are ones that this process can share."""
        return (self.state, self.platform) == ("open", host.lock_scope()) and self.is_original(fd)

    @classmethod
    def check_whole(cls, fd: int, name: str) -> None:
        refused = None
        # Without a lock, a user may close or open it between a look at it and one at its mark.
        while (last := cls.read(fd, name)) != refused:
            if _is_sealed(fd) if last.state == "closed" else last.is_original(fd):
                return
            refused = last
        cause = (
            f"was last used in another boot, on {last.host!r}, and was not closed, so its pages "
            "may have reached the disk out of order"
            if last.state != "closed" and last.boot != host.boot_id()
            else "is a copy of a file that was not closed, so its pages may disagree"
        )
        raise FormatError(
            f"{name!r} {cause}; if nobody still uses it, ReplayBuffer.attach(path=..., force=True) "
            "repairs and opens it, though rows that were written last may be wrong"
        )

    def is_elsewhere(self) -> bool:
        return self.state == "open" and self.boot != host.boot_id()


def _place(fd: int) -> int:
    grows = (read_flags(fd) or 0) & GROWS
    return padding(fd).stop if grows else os.fstat(fd).st_size - ALIGNMENT


def break_seal(fd: int) -> None:
    offset, size = _seal_places(fd)[1]
    files.write_at(fd, os.urandom(size), offset)


def seal(fd: int) -> None:
    """It must reach the disk before the word that the file is closed."""
    new = os.urandom(SEAL_SIZE)
    for offset, size in _seal_places(fd):
        files.write_at(fd, new[:size], offset)


def _is_sealed(fd: int) -> bool:
    first, last = (files.read_at(fd, size, offset) for offset, size in _seal_places(fd))
    return first == last


def _seal_places(fd: int) -> list[tuple[int, int]]:
    """Earlier releases leave zeros there. A header that nearly fills its page shortens the seal."""
    room = padding(fd)[:SEAL_SIZE]
    return [(room.start, len(room)), (os.fstat(fd).st_size - ALIGNMENT + SECTOR, len(room))]
