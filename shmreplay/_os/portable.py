"""What macOS and Windows have in common.

Their shared memory cannot be listed, read as a file or locked. So a segment's file is only a card
with its header, and the segment is in a `SharedMemory` whose name follows from the card's inode.
Their file systems do not use an inode twice. Each boot has its own folder, so old names go.
"""

from __future__ import annotations

import mmap
import os
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .base import Host, Memory

RESERVE_CHUNK = 2**22


class _Mapped:
    """An array's base. With the mapping itself for one, a read-only view could be made writable."""

    def __init__(self, mapping: mmap.mmap) -> None:
        self.mapping = mapping
        self.__array_interface__ = np.frombuffer(mapping, np.uint8).__array_interface__


class Portable(Host):
    roll: int | None = None  # see csrc/os/roll.h
    folder_mode = 0o700

    @abstractmethod
    def users_folder(self) -> Path: ...

    @abstractmethod
    def open_memory(self, name: str, size: int, *, create: bool) -> mmap.mmap:
        """All of it. Raises `FileNotFoundError`, or if it is too small, `ValueError`."""

    def entering_folder(self) -> AbstractContextManager[None]:
        """To explain a refusal."""
        return nullcontext()

    @cached_property
    def folder(self) -> Path:
        import shutil

        boots = self.users_folder()
        with self.entering_folder():
            boots.mkdir(self.folder_mode, parents=True, exist_ok=True)
            (names := boots / self.boot_id() / "names").mkdir(parents=True, exist_ok=True)
            for boot in boots.iterdir():
                # The Microsoft Store's Python sees other Pythons' folders among its own.
                is_ours = boot.resolve().parent == names.resolve().parent.parent
                if is_ours and boot != names.parent and (boot / "names").is_dir():
                    shutil.rmtree(boot, ignore_errors=True)
        return names

    def lock_scope(self) -> dict[str, Any]:
        if self.roll is None:
            # It is never closed, even if two threads get here: that would drop the signature.
            roll = os.open(path := self.folder.with_name("roll"), os.O_RDWR | os.O_CREAT, 0o600)
            if not _core.enroll(roll):
                raise OSError(f"{str(path)!r} cannot be locked; its disk must be a local one")
            self.roll = roll
        return {"libc": _core.MUTEX_KIND, "roll": os.fstat(self.roll).st_ino}

    def create_draft(self, name: str, size: int) -> None:
        (self.folder / name).touch(0o600, exist_ok=False)

    def create_memory(self, fd: int, size: int, most: int, persist: bool) -> Memory:
        name = self.memory_name(os.fstat(fd).st_ino)
        return _with_card(self.open_memory(name, size, create=True), fd)

    def memory_name(self, inode: int) -> str:
        """macOS allows 31 characters. The folder tells apart inodes of different disks."""
        import hashlib

        digest = hashlib.blake2b(os.fsencode(f"{self.folder} {inode}"), digest_size=8)
        return f"shmreplay.{digest.hexdigest()}"

    def memory_apart(self, fd: int, size: int) -> Memory | None:
        name = self.memory_name(os.fstat(fd).st_ino)
        try:
            return _with_card(self.open_memory(name, size, create=False), fd)
        except (FileNotFoundError, ValueError):
            return None

    def map(self, fd: int, size: int, most: int = 0) -> Memory:
        return np.asarray(_Mapped(mmap.mmap(fd, size)))  # it keeps a descriptor

    def reserve(self, fd: int, start: int, size: int) -> None:
        """By writing: zeros past the end, and elsewhere what is there, in case it is a hole."""
        with open(fd, "r+b", closefd=False) as file:
            for offset, length in _chunks(start, size):
                file.seek(offset)
                content = file.read(length).ljust(length, b"\0")
                file.seek(offset)
                file.write(content)

    def sync(self, fd: int, memory: Memory | None = None) -> None:
        if memory is not None and isinstance(memory.base, _Mapped):
            memory.base.mapping.flush()
        os.fsync(fd)

    def set_mark(self, fd: int, mark: str | None) -> None:
        if mark:
            self._mark_file(fd).write_bytes(mark.encode())
        else:
            self._mark_file(fd).unlink(missing_ok=True)

    def has_mark(self, fd: int, mark: str) -> bool:
        try:
            return self._mark_file(fd).read_bytes() == mark.encode()
        except FileNotFoundError:
            return False

    def _mark_file(self, fd: int) -> Path:
        info = os.fstat(fd)
        disk = info.st_dev % 2**32  # on Windows, Python before 3.12 gives only this part
        return self.folder.with_name(f"open-{disk}-{info.st_ino}")


def _chunks(start: int, size: int) -> Iterator[tuple[int, int]]:
    for done in range(0, size, RESERVE_CHUNK):
        yield start + done, min(RESERVE_CHUNK, size - done)


def _with_card(mapping: mmap.mmap, card: int) -> Memory:
    weakref.finalize(mapping, os.close, os.dup(card)).atexit = False
    return np.asarray(_Mapped(mapping))
