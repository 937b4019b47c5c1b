"""Files. The janitor imports this by itself, so it uses only the standard library."""

from __future__ import annotations

import _posixshmem
import errno
import fcntl
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

assert sys.platform != "win32"

CANNOT_SYNC = {errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTTY}
CANNOT_SYNC |= {errno.ENOTSUP, errno.EOPNOTSUPP}
AT_FDCWD, RENAME_NOREPLACE, RENAME_EXCL = -100, 1, 4  # Linux's two, and macOS's

read_at, write_at = os.pread, os.pwrite


def open_fd(path: str, flags: int, mode: int = 0o600) -> int:
    return os.open(path, flags | os.O_NONBLOCK, mode)  # a named pipe would wait for a writer


def reopen(fd: int) -> int:
    """Open the same file again, whatever its name is now, so as to have a lock apart."""
    if sys.platform == "darwin":
        path = os.fsdecode(fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
    else:
        path = f"/proc/self/fd/{fd}"
    if not os.path.sameopenfile(fd, again := open_fd(path, os.O_RDWR)):
        os.close(again)
        raise FileNotFoundError(errno.ENOENT, "the file was replaced while it was open", path)
    return again


def check_owner(fd: int, name: str) -> None:
    if os.geteuid() not in (0, os.fstat(fd).st_uid):
        raise PermissionError(errno.EACCES, "the buffer belongs to another user", name)


def copy_permissions(path: str, fd: int) -> None:
    os.fchmod(fd, stat.S_IMODE(os.stat(path).st_mode))


def allow_gaps(fd: int) -> None:
    """Any file may have them."""


def allocated_size(fd: int) -> int:
    return os.fstat(fd).st_blocks * 512


def try_lock(fd: int, *, exclusive: bool) -> bool:
    """Lock the open file, until its last descriptor is closed. A failure may drop an old lock."""
    try:
        fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)


def add_name(old: str, new: str) -> None:
    """`FileExistsError` if the new name is taken. The old one may stay."""
    os.link(old, new)


def replace(source: str, target: str) -> None:
    os.replace(source, target)
    sync_folder(os.path.dirname(target))


def move_folder(source: str, target: str) -> None:
    """It fails if the name is taken, whereas `rename` would replace an empty folder."""
    import ctypes

    library, old, new = ctypes.CDLL(None), os.fsencode(source), os.fsencode(target)
    if hasattr(library, "renameat2"):
        is_moved = not library.renameat2(AT_FDCWD, old, AT_FDCWD, new, RENAME_NOREPLACE)
    else:
        is_moved = hasattr(library, "renamex_np") and not library.renamex_np(old, new, RENAME_EXCL)
    if not is_moved:  # some file systems, such as NFS, have no such call
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
        os.rename(source, target)
    sync_folder(os.path.dirname(target))


def sync_folder(folder: str) -> None:
    """As far as can be: some file systems cannot, and some folders may only be written."""
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(fd)
            flush_drive(fd)
        finally:
            os.close(fd)
    except OSError as error:
        if error.errno not in CANNOT_SYNC:
            cause = f"a file was written here, but may not outlast a power cut ({error.strerror})"
            raise OSError(error.errno, cause, folder) from None


def flush_drive(fd: int) -> None:
    """On macOS, `fsync` leaves what it wrote in the drive's own cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(fd, full_sync)
        except OSError as error:
            if error.errno not in CANNOT_SYNC:
                raise


def leads_to(path: str, inode: int | None) -> bool:
    try:
        return inode in (os.lstat(path).st_ino, None)
    except FileNotFoundError:
        return False


def remove(path: str, inode: int | None) -> None:
    """Remove a name, unless it has since been given to another file.

    `None` is for a draft: any file, or a folder with all that it holds.
    """
    if inode is None and os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    elif leads_to(path, inode):
        with _taking_turn(os.path.dirname(path)), suppress(FileNotFoundError):
            if leads_to(path, inode):
                os.unlink(path)


@contextmanager
def _taking_turn(folder: str) -> Iterator[None]:
    """Or a name could change hands between a remover's look and its unlink.

    It locks the folder, because on macOS any lock on the file would meet those of its users.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # being out of descriptors is no reason to keep the name
            stack.callback(os.close, fd := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            for _ in range(200):  # not for long, as a remover may be stopped
                if try_lock(fd, exclusive=True):
                    stack.callback(unlock, fd)  # closing would leave it to another thread's fork
                    break
                time.sleep(0.005)
        yield


def remove_memory(name: str) -> None:
    """`SharedMemory` would first have to map it, and start its tracker."""
    with suppress(FileNotFoundError):
        _posixshmem.shm_unlink(f"/{name}")
