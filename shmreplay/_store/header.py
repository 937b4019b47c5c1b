"""The start of a segment: a fixed prefix, then JSON that says how to read the rest."""

from __future__ import annotations

import json
import os
import struct
import zlib
from typing import Any

from .. import _core
from .._errors import FormatError
from .._os import files, host, processes
from .._spec.encoding import MAX_JSON_BYTES, decode_spec, decoding, encode_spec
from .._spec.spec import Spec
from . import layout1
from .arrays import Places

MAGIC = b"SHMREPLY"
# Magic, flags, layout version, the JSON's length and its CRC-32. `shmreplay clean` relies on the
# first two in segments of every version.
PREFIX = struct.Struct("<8sIIII")
READY, PERSIST, IN_FILE, GROWS = 1, 2, 4, 8
ALIGNMENT = 4096
DIFFERENCES = {
    "libc": "with {theirs!r}, and this process uses {ours!r}; use the same C library in both",
    "pid_namespace": "in another PID namespace, where its lock cannot be shared; run both in one "
    "(Docker: --pid=host or --pid=container:NAME)",
    "roll": "by another user, or before shmreplay's folder was removed, so its lock cannot be "
    "shared; close it there first",
}


class Header:
    def __init__(
        self,
        spec: Spec,
        body_size: int,  # of all that follows it
        places: Places,
        identity: str,  # tells apart buffers that have had the same name
        persist: bool,
        in_file: bool,
        version: int = _core.LAYOUT_VERSION,
        platform: dict[str, Any] | None = None,
    ) -> None:
        self.spec, self.body_size, self.places, self.identity = spec, body_size, places, identity
        self.persist, self.in_file, self.version = persist, in_file, version
        self.platform = host.lock_scope() if platform is None else platform
        content = {"spec": encode_spec(self.spec), "size": self.body_size, "places": self.places}
        content |= {"identity": self.identity, "platform": self.platform}
        self.text = json.dumps(content).encode()
        self.size = self.size_for(len(self.text))
        self.pages = self.spec.pool.pages  # that the segment has room for, as it is made or found

    @property
    def grows(self) -> bool:
        return self.spec.pool.grows

    def size_for(self, text_length: int) -> int:
        """A file that grows has its page of last use here, and not at its end: see last_use.py."""
        return _padded(PREFIX.size + text_length) + ALIGNMENT * (self.in_file and self.grows)

    @property
    def nbytes(self) -> int:
        """The length of the whole segment."""
        return self.length_with(self.pages)

    @property
    def most_bytes(self) -> int:
        return self.length_with(self.spec.pool.pages)

    @property
    def _pool_start(self) -> int:
        """The pool comes last."""
        return self.size + self.body_size - self.spec.pool.pages * self.spec.pool.page_size

    def length_with(self, pages: int) -> int:
        """In a file, a page follows the body: see last_use.py."""
        end = self._pool_start + pages * self.spec.pool.page_size
        return _padded(end) + ALIGNMENT if self.in_file else end

    def pages_within(self, length: int) -> int:
        end = length - length % ALIGNMENT - ALIGNMENT if self.in_file else length
        return min((end - self._pool_start) // self.spec.pool.page_size, self.spec.pool.pages)

    def parts(self, length: int, after: int = 0) -> list[range]:
        """What a segment of this length must reserve, if it has done so for `after` pages.

        In memory, that leaves out the counts and the free list of the pages that are yet to come.
        A file has no holes, since on a full disk even a write beside one can be a SIGBUS.
        """
        new_pages = range(self._pool_start + after * self.spec.pool.page_size, length)
        if self.in_file or not (self.grows and host.can_grow(False)):
            return [new_pages if after else range(length)]
        pages = self.pages_within(length)
        counts, free = (
            range(self.size + at + after * stride, self.size + at + pages * stride)
            for at, stride in (self.places["page_counts"], self.places["free_pages"])
        )
        if after:
            return [counts, free, new_pages]
        return [range(counts.stop), free, range(self.size + self.places["record"][0], length)]

    def reserved_with(self, pages: int) -> int:
        return sum(map(len, self.parts(self.length_with(pages))))

    def write(self, fd: int, *, ready: bool) -> None:
        """Written twice: first to mark the segment as ours, and last to open it to others."""
        flags = READY | PERSIST * self.persist | IN_FILE * self.in_file if ready else 0
        flags |= GROWS * self.grows
        length, checksum = len(self.text), zlib.crc32(self.text)
        files.write_at(fd, self.text, PREFIX.size)
        files.write_at(fd, PREFIX.pack(MAGIC, flags, self.version, length, checksum), 0)


def read_flags(fd: int) -> int | None:
    """`None` for a file that is not one of ours."""
    prefix = files.read_at(fd, PREFIX.size, 0)
    return PREFIX.unpack(prefix)[1] if len(prefix) == PREFIX.size and prefix[:8] == MAGIC else None


def read_header(fd: int, name: str) -> Header:
    """Of this layout, or any earlier one."""
    if read_flags(fd) is None:
        raise FormatError(f"{name!r} is not a shmreplay buffer")
    _, flags, version, length, checksum = PREFIX.unpack(files.read_at(fd, PREFIX.size, 0))
    if not 1 <= version <= _core.LAYOUT_VERSION:
        raise FormatError(
            f"{name!r} has layout {version}, and this shmreplay reads up to layout "
            f"{_core.LAYOUT_VERSION}; upgrade shmreplay"
        )
    if flags & ~(PERSIST | IN_FILE | GROWS) != READY:
        raise FormatError(f"{name!r} was never finished; remove it with `shmreplay rm {name}`")
    text = files.read_at(fd, min(length, MAX_JSON_BYTES), PREFIX.size)
    if len(text) != length or zlib.crc32(text) != checksum:
        raise FormatError(f"the header of {name!r} is cut short or damaged")
    with decoding(f"the header of {name!r}"):
        content = json.loads(text)
        spec = decode_spec(content["spec"])
        size, places = (
            layout1.layout_of(spec) if version == 1 else (content["size"], content["places"])
        )
        about = (content["identity"], bool(flags & PERSIST), bool(flags & IN_FILE), version)
        header = Header(spec, size, places, *about, dict(content["platform"]))
        header.size = header.size_for(length)
        info = os.fstat(fd)
        is_card = info.st_size == header.size and host.memory_name(info.st_ino)
        fits = info.st_size == header.nbytes
        if header.grows:
            header.pages = max(header.pages_within(info.st_size), 1)
            fits = info.st_size >= header.nbytes
        if header.grows != bool(flags & GROWS) or not (fits or (is_card and not header.in_file)):
            raise cut_short(name)
    return header


def cut_short(name: str) -> FormatError:
    return FormatError(f"{name!r} is cut short or damaged: its size does not match its header")


def padding(fd: int) -> range:
    """The offsets between a header's text and the body."""
    end = PREFIX.size + PREFIX.unpack(files.read_at(fd, PREFIX.size, 0))[3]
    return range(end, _padded(end))


def _padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def check_layout(header: Header, name: str, path: str) -> None:
    if header.version < _core.OLDEST_LAYOUT:
        raise FormatError(
            f"{name!r} has layout {header.version}, from an earlier shmreplay, so it cannot be "
            f"attached; copy its rows with ReplayBuffer.load({path!r}), or "
            f"`shmreplay save {processes.quote(path)} FILE`"
        )


def check_platform(users: dict[str, Any], name: str) -> None:
    """Refuse a buffer whose users' locks this process could not share."""
    for key, ours in host.lock_scope().items():
        if users.get(key) != ours:
            difference = DIFFERENCES[key].format(ours=ours, theirs=users.get(key))
            raise FormatError(f"{name!r} was opened {difference}")
