"""The end of a buffer file: who last used it, and whether they closed it.

Locks mean nothing after a reboot. And unless the file was closed, only the kernel that cached its
pages knows them all, because they reach the disk in any order.
"""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, replace
from platform import node
from typing import Any, Literal

from .._errors import FormatError
from .._os import files, host
from .._spec.encoding import decoding
from .header import ALIGNMENT

VERSION = 1
SECTOR = 512  # a disk writes this much whole, or not at all

State = Literal["opening", "open", "closed"]


@dataclass(frozen=True)
class LastUse:
    state: State
    host: str  # for messages
    boot: str
    inode: int  # a copy has another
    platform: dict[str, Any]

    @classmethod
    def here(cls, fd: int, state: State) -> LastUse:
        machine = ascii(node())[1:-1][:64]
        return cls(state, machine, host.boot_id(), os.fstat(fd).st_ino, host.lock_scope())

    @classmethod
    def read(cls, fd: int, name: str) -> LastUse:
        with decoding(f"the end of {name!r}"):
            content = json.loads(files.read_at(fd, SECTOR, os.fstat(fd).st_size - ALIGNMENT))
            if (version := content.pop("version")) != VERSION:
                raise FormatError(
                    f"{name!r} is a buffer file of version {version!r}, and this shmreplay reads "
                    f"up to version {VERSION}; upgrade shmreplay"
                )
            return cls(**content | {"platform": dict(content["platform"])})

    def write(self, fd: int) -> None:
        text = json.dumps({"version": VERSION, **asdict(self)}).encode()
        files.write_at(fd, text.ljust(SECTOR), os.fstat(fd).st_size - ALIGNMENT)

    def is_open_here(self, fd: int) -> bool:
        """Whether its locks are ones that this process can share."""
        return self == replace(self.here(fd, "open"), host=self.host)

    def check_whole(self, fd: int, name: str) -> None:
        if self.state == "closed" or (self.boot, self.inode) == (
            host.boot_id(),
            os.fstat(fd).st_ino,
        ):
            return
        cause = (
            f"was last used in another boot, on {self.host!r}, and was not closed, so its pages "
            "may have reached the disk out of order"
            if self.boot != host.boot_id()
            else "is a copy of a file that was not closed, so its pages may disagree"
        )
        raise FormatError(
            f"{name!r} {cause}; if nobody still uses it, ReplayBuffer.attach(path=..., force=True) "
            "repairs and opens it, though rows that were written last may be wrong"
        )

    def is_elsewhere(self) -> bool:
        return self.state == "open" and self.boot != host.boot_id()
