"""As posix/files.py. A descriptor's position is used, so threads must not share one."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import msvcrt
import os
import shutil
import stat
import time
from contextlib import suppress
from ctypes import wintypes

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = _kernel.ReOpenFile.restype = wintypes.HANDLE

READ, WRITE, DELETE, SHARE_ALL = 0x80000000, 0x40000000, 0x10000, 7
CREATE_NEW, OPEN_EXISTING, OPEN_ALWAYS = 1, 3, 4
DELETE_ON_CLOSE, NO_FOLLOW = 0x04000000, 0x00200000
AT_ONCE, EXCLUSIVE = 1, 2
LOCK_VIOLATION, SET_SPARSE = 33, 0x900C4
REPLACE_EXISTING, WRITE_THROUGH = 1, 8
# A locked byte cannot be read, so these are far past the end of any file.
IN_USE, REMOVING, FIRST_PID = 2**62, 2**62 + 1, 2**62 + 2

# Shared memory goes with its last handle, so its creator keeps one until the name is removed.
kept_memory: dict[str, object] = {}


def open_fd(path: str, flags: int, mode: int = 0o600) -> int:
    """Unlike `os.open`, it lets others remove the file meanwhile. Its folder sets who reads it."""
    access = READ | WRITE if flags & (os.O_RDWR | os.O_WRONLY) else READ
    how = CREATE_NEW if flags & os.O_EXCL else OPEN_ALWAYS if flags & os.O_CREAT else OPEN_EXISTING
    return _open(path, access, how, 0)


def _open(path: str, access: int, how: int, options: int) -> int:
    if "\0" in (path := os.fspath(path)):
        raise ValueError("embedded null character")
    handle = _kernel.CreateFileW(path, wintypes.DWORD(access), SHARE_ALL, None, how, options, None)
    return _descriptor(handle, path)


def reopen(fd: int) -> int:
    return _descriptor(_kernel.ReOpenFile(_handle(fd), wintypes.DWORD(READ | WRITE), SHARE_ALL, 0))


def _handle(fd: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(fd))


def _descriptor(handle: int, path: str | None = None) -> int:
    if handle == wintypes.HANDLE(-1).value:
        raise _last_error(path)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def _last_error(path: str | None = None) -> OSError:
    code = ctypes.get_last_error()
    return OSError(0, ctypes.FormatError(code), path, code)


def read_at(fd: int, size: int, offset: int, /) -> bytes:
    os.lseek(fd, offset, os.SEEK_SET)
    return os.read(fd, size)


def write_at(fd: int, data: bytes, offset: int, /) -> int:
    os.lseek(fd, offset, os.SEEK_SET)
    return os.write(fd, data)


def check_owner(fd: int, name: str) -> None:
    """Each user has a folder of their own."""


def copy_permissions(path: str, fd: int) -> None:
    """Both have their folder's."""


def allow_gaps(fd: int) -> None:
    """Or NTFS would write zeros up to each write past the end. FAT refuses, and is only slower."""
    returned = ctypes.byref(wintypes.DWORD())
    _kernel.DeviceIoControl(_handle(fd), SET_SPARSE, None, 0, None, 0, returned, None)


def allocated_size(fd: int) -> int:
    info = os.fstat(fd)
    return 0 if info.st_file_attributes & stat.FILE_ATTRIBUTE_SPARSE_FILE else info.st_size


def _byte(fd: int, offset: int) -> tuple[wintypes.HANDLE, ctypes.Array[ctypes.c_uint64]]:
    overlapped = (ctypes.c_uint64 * 4)(0, 0, offset, 0)
    return _handle(fd), overlapped


def _lock(fd: int, offset: int, flags: int) -> bool:
    handle, place = _byte(fd, offset)
    if _kernel.LockFileEx(handle, flags, 0, 1, 0, place):
        return True
    if (error := _last_error()).winerror != LOCK_VIOLATION:
        raise error
    return False


def _unlock(fd: int, offset: int) -> None:
    handle, place = _byte(fd, offset)
    _kernel.UnlockFileEx(handle, 0, 1, 0, place)


def try_lock(fd: int, *, exclusive: bool) -> bool:
    unlock(fd)  # locks add up, and do not convert
    if not _lock(fd, IN_USE, AT_ONCE | EXCLUSIVE * exclusive):
        return False
    _lock(fd, FIRST_PID + os.getpid(), AT_ONCE)
    return True


def unlock(fd: int) -> None:
    _unlock(fd, IN_USE)
    _unlock(fd, FIRST_PID + os.getpid())


def is_locked_by(fd: int, pid: int) -> bool:
    is_free = _lock(fd, FIRST_PID + pid, AT_ONCE | EXCLUSIVE)
    _unlock(fd, FIRST_PID + pid)
    return not is_free


def add_name(old: str, new: str) -> None:
    os.rename(old, new)


def replace(source: str, target: str) -> None:
    """This fails while either file is open, as it may be for a moment in a virus scanner."""
    for _ in range(100):
        if _kernel.MoveFileExW(source, target, REPLACE_EXISTING | WRITE_THROUGH):
            return
        if not isinstance(error := _last_error(target), PermissionError):
            raise error
        time.sleep(0.01)
    raise PermissionError(error.errno, "it is read-only, or open in a program; close it", target)


def move_folder(source: str, target: str) -> None:
    """It fails if the name is taken."""
    os.rename(source, target)


def sync_folder(folder: str) -> None:
    """NTFS's journal has a file's name by the time that the file is flushed."""


def leads_to(path: str, inode: int | None) -> bool:
    """`os.lstat` shares nothing, so for a file that is in use it may give no inode."""
    try:
        fd = _open(path, 0, OPEN_EXISTING, NO_FOLLOW)
    except (FileNotFoundError, PermissionError):  # the second, if it is being deleted
        return False
    try:
        return inode in (os.fstat(fd).st_ino, None)
    finally:
        os.close(fd)


def remove(path: str, inode: int | None) -> None:
    """A mapped file cannot be deleted. It can be moved aside, to go when its last user does."""
    if inode is None and os.path.isdir(path):  # a draft
        shutil.rmtree(path, ignore_errors=True)
        return
    if not leads_to(path, inode):
        return
    with suppress(FileNotFoundError):
        fd = open_fd(path, os.O_RDONLY)
        try:
            with suppress(OSError):  # a lack of locks is no reason to keep the name
                for _ in range(200):
                    if _lock(fd, REMOVING, AT_ONCE | EXCLUSIVE):
                        break
                    time.sleep(0.005)
            if leads_to(path, inode):
                aside = os.path.join(os.path.dirname(path), f"~shmreplay-{os.urandom(8).hex()}")
                replace(path, aside)
                os.close(_open(aside, READ | DELETE, OPEN_EXISTING, DELETE_ON_CLOSE))
        finally:
            os.close(fd)


def remove_memory(name: str) -> None:
    kept_memory.pop(name, None)
