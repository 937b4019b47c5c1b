"""macOS. For its tests it also runs on Linux, which has stand-ins for two of Apple's things."""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import _posixshmem
import mmap
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..base import Memory
from ..portable import Portable
from . import files, shared_memory

if sys.platform == "darwin":

    def _users_folder() -> Path:
        """Not a cache or a temporary folder, which the system clears while they are in use."""
        return Path.home() / "Library/Application Support/shmreplay"

    @cache
    def _boot_id() -> str:
        import ctypes

        text, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
        lookup = ctypes.CDLL(None, use_errno=True).sysctlbyname
        if lookup(b"kern.bootsessionuuid", text, ctypes.byref(size), None, ctypes.c_size_t()):
            raise OSError(ctypes.get_errno(), "kern.bootsessionuuid cannot be read")
        return text.value.decode()

else:
    from .linux import boot_id as _boot_id

    def _users_folder() -> Path:
        return Path(f"/dev/shm/shmreplay@{os.geteuid()}")  # tmpfs, like APFS, never reuses an inode


class MacOS(Portable):
    memory_is_lazy = True

    def users_folder(self) -> Path:
        return _users_folder()

    def boot_id(self) -> str:
        return _boot_id()

    def can_grow(self, in_file: bool) -> bool:
        return not in_file

    def create_memory(self, fd: int, size: int, most: int, persist: bool) -> Memory:
        """Its size is fixed for good, but only what is written takes memory."""
        import psutil

        size = max(size, min(most, psutil.virtual_memory().total))
        return super().create_memory(fd, size, most, persist)

    def open_memory(self, name: str, size: int, *, create: bool) -> mmap.mmap:
        if create:
            shared_memory.create(name, size)
        fd = _posixshmem.shm_open(f"/{name}", os.O_RDWR, mode=0o600)
        try:
            if os.fstat(fd).st_size < size:
                raise ValueError(name)
            return mmap.mmap(fd, os.fstat(fd).st_size)
        finally:
            os.close(fd)

    def sync(self, fd: int, memory: Memory | None = None) -> None:
        super().sync(fd, memory)
        files.flush_drive(fd)

    def users(self, paths: Collection[str]) -> Iterator[tuple[str, int]]:
        import psutil

        for process in psutil.process_iter():
            with suppress(OSError, RuntimeError, psutil.Error):  # as for a protected process
                held = {file.path for file in process.open_files()}
                yield from ((path, process.pid) for path in held.intersection(paths))
