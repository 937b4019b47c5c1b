"""Windows' shared memory, and what it has in place of a boot id."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import errno
import mmap
import os
import winreg
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from ctypes import wintypes
from functools import cache
from pathlib import Path

from ..._util.interrupts import checkpoint
from ..base import Memory
from ..portable import Portable
from . import files

VOLATILE = 1
COMMITMENT_LIMIT = 1455
RESERVE_STEP = 2**28
STORE_FOLDERS = "Packages/PythonSoftwareFoundation.*/LocalCache/Local/shmreplay"


class Windows(Portable):
    # It inherits the profile's permissions. With 0o700, an elevated run would shut its user out.
    folder_mode = 0o777

    def usable_cores(self) -> int:
        """A process's mask covers one group of processors, of at most 64."""
        own, system = ctypes.c_size_t(), ctypes.c_size_t()
        ask = ctypes.windll.kernel32.GetProcessAffinityMask
        ask(wintypes.HANDLE(-1), ctypes.byref(own), ctypes.byref(system))
        return own.value.bit_count() if own.value != system.value else super().usable_cores()

    def users_folder(self) -> Path:
        """The prefix allows long paths, and names such as `nul`."""
        base = os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local"
        return Path(rf"\\?\{os.path.abspath(base)}", "shmreplay")

    @contextmanager
    def entering_folder(self) -> Iterator[None]:
        try:
            yield
        except PermissionError as error:
            raise PermissionError(
                errno.EACCES,
                "this user may not use shmreplay's folder, as when it was made by a run as "
                "administrator; close all buffers, and delete the folder as administrator",
                str(self.users_folder()),
            ) from error

    def advice_on_names(self) -> str:
        if not any(self.users_folder().parent.glob(STORE_FOLDERS)):
            return ""
        return (
            ". The Microsoft Store's Python keeps its names apart from any other Python's, so use "
            "the same Python in both processes"
        )

    def boot_id(self) -> str:
        return _boot_id()

    def open_memory(self, name: str, size: int, *, create: bool) -> mmap.mmap:
        from multiprocessing.shared_memory import SharedMemory

        name = rf"Local\{name}"
        try:
            with closing(SharedMemory(name, create, size)) as memory:
                if memory.size < size:
                    raise ValueError(name)
                return mmap.mmap(-1, memory.size, name)  # its own would close under our views
        except OSError as error:
            if error.winerror == COMMITMENT_LIMIT:
                raise OSError(errno.ENOMEM, error.strerror) from error
            if isinstance(error, PermissionError):
                raise PermissionError(
                    errno.EACCES,
                    "the buffer's memory is closed to this process, as when its creator runs as "
                    "administrator; run both in the same way, or use path=",
                ) from error
            raise

    def create_memory(self, fd: int, size: int, most: int, persist: bool) -> Memory:
        """Shared memory goes with its last handle, so what must persist is in the file itself."""
        if not persist:
            memory = super().create_memory(fd, size, most, persist)
            files.kept_memory[self.memory_name(os.fstat(fd).st_ino)] = memory
            return memory
        for start in range(0, size, RESERVE_STEP):
            checkpoint()
            self.reserve(fd, start, min(RESERVE_STEP, size - start))
        return self.map(fd, size)

    def users(self, paths: Collection[str]) -> Iterator[tuple[str, int]]:
        import psutil

        for path in paths:
            with suppress(OSError), open(path, "rb", opener=files.open_fd) as file:
                yield from (
                    (path, n) for n in psutil.pids() if files.is_locked_by(file.fileno(), n)
                )


@cache
def _boot_id() -> str:
    """When a key was made that Windows forgets at logoff. The time of booting drifts."""
    key, root = wintypes.HKEY(), wintypes.HKEY(winreg.HKEY_CURRENT_USER)
    arguments = (r"Software\shmreplay-session", 0, None, VOLATILE, winreg.KEY_READ, None)
    if error := ctypes.WinDLL("advapi32").RegCreateKeyExW(
        root, *arguments, ctypes.byref(key), None
    ):
        raise ctypes.WinError(error)
    try:
        return f"{winreg.QueryInfoKey(key.value or 0)[2]:x}"
    finally:
        winreg.CloseKey(key.value or 0)
