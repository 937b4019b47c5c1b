"""The start of a segment: a fixed prefix, then JSON that says how to read the rest."""

from __future__ import annotations

import json
import os
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import _core
from ._errors import FormatError
from ._spec import Spec, decoding

MAGIC = b"SHMREPLY"
# Magic, flags, layout version, the JSON's length and its CRC-32. `shmreplay clean` relies on the
# first two in segments of every version.
PREFIX = struct.Struct("<8sIIII")
READY, PERSIST = 1, 2
ALIGNMENT = 4096
MAX_JSON_BYTES = 2**26


@dataclass
class Header:
    spec: Spec
    identity: str  # tells apart buffers that have had the same name
    persist: bool

    def __post_init__(self) -> None:
        self.text = json.dumps(
            {"spec": self.spec.encode(), "identity": self.identity, "platform": _platform()}
        ).encode()
        self.size = _padded_size(len(self.text))

    def write(self, fd: int, *, ready: bool) -> None:
        """Written twice: first to mark the segment as ours, and last to open it to others."""
        flags = READY | (PERSIST if self.persist else 0) if ready else 0
        length, checksum = len(self.text), zlib.crc32(self.text)
        os.pwrite(fd, self.text, PREFIX.size)
        os.pwrite(fd, PREFIX.pack(MAGIC, flags, _core.LAYOUT_VERSION, length, checksum), 0)


def read_flags(fd: int) -> int | None:
    """`None` for a file that is not one of ours."""
    prefix = os.pread(fd, PREFIX.size, 0)
    return PREFIX.unpack(prefix)[1] if len(prefix) == PREFIX.size and prefix[:8] == MAGIC else None


def read_header(fd: int, name: str) -> Header:
    if read_flags(fd) is None:
        raise FormatError(f"{name!r} is not a shmreplay buffer")
    _, flags, version, length, checksum = PREFIX.unpack(os.pread(fd, PREFIX.size, 0))
    if version != _core.LAYOUT_VERSION:
        raise FormatError(
            f"{name!r} has layout {version}, and this shmreplay reads layout "
            f"{_core.LAYOUT_VERSION}; save it with the version that made it, and load the file"
        )
    if flags & ~PERSIST != READY:
        raise FormatError(f"{name!r} was never finished; remove it with `shmreplay rm {name}`")
    text = os.pread(fd, min(length, MAX_JSON_BYTES), PREFIX.size)
    if len(text) != length or zlib.crc32(text) != checksum:
        raise FormatError(f"the header of {name!r} is cut short or damaged")
    with decoding(f"the header of {name!r}"):
        content = json.loads(text)
        _check_platform(name, content["platform"])
        header = Header(Spec.decode(content["spec"]), content["identity"], bool(flags & PERSIST))
    header.size = _padded_size(length)
    return header


def _padded_size(json_length: int) -> int:
    return -(-(PREFIX.size + json_length) // ALIGNMENT) * ALIGNMENT


def _platform() -> dict[str, Any]:
    namespace = None
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return {"libc": _core.C_LIBRARY, "pid_namespace": namespace}


def _check_platform(name: str, theirs: dict[str, Any]) -> None:
    """A robust mutex is laid out by the C library, and knows its owner by thread id."""
    ours = _platform()
    if theirs["libc"] != ours["libc"]:
        raise FormatError(
            f"{name!r} was made with {theirs['libc']!r}, and this process uses {ours['libc']!r}; "
            "use the same C library in both"
        )
    if theirs["pid_namespace"] != ours["pid_namespace"]:
        raise FormatError(
            f"{name!r} was made in another PID namespace, where its lock cannot be shared; "
            "run both in one (Docker: --pid=host or --pid=container:NAME)"
        )
