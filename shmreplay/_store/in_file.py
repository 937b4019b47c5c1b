"""A segment's other home: a file of the user's, which outlasts its users and their kernel.

Its first user renews its locks, and its last one flushes it and marks it closed. Each knows that it
is alone by getting the exclusive lock of users.py.
"""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from .._errors import BufferExists, BufferNotFound, FormatError, LockTimeout
from .._os import files, host
from .._util.interrupts import checkpoint
from . import janitor
from .arrays import Arrays
from .header import Header, check_layout, check_platform, read_header
from .home import Memory, Renew
from .last_use import LastUse
from .room import check_disk, no_room_on_disk
from .salvage import salvage
from .users import NAP, lock_as_user, wait_for_creator

RESERVE_STEP = 2**28  # small enough for Ctrl-C to be prompt
PATIENCE = 0.5  # seconds, for another process that is only looking to let go of its lock


@contextmanager
def opened(name: str) -> Iterator[int]:
    try:
        if not stat.S_ISREG(os.stat(name).st_mode):  # opening a device can alter it
            raise FormatError(f"{name!r} is not a shmreplay buffer")
        fd = files.open_fd(name, os.O_RDWR)
    except FileNotFoundError:
        raise BufferNotFound(f"there is no buffer file at {name!r}") from None
    try:
        yield fd
    finally:
        os.close(fd)


class InFile:
    def __init__(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        folder, last = os.path.split(os.fsdecode(path))
        self.name = os.path.join(os.path.realpath(folder), last)  # so that chdir changes nothing
        self.path: Path | None = Path(self.name)
        self._force, self._inode, self._identity = force, -1, ""
        self._lease: _Lease | None = None

    @contextmanager
    def creating(self, header: Header) -> Iterator[Memory]:
        folder = os.path.dirname(self.name)
        if os.path.lexists(self.name):
            raise self._taken()
        if not os.path.isdir(folder):
            raise FileNotFoundError(
                errno.ENOENT, "the folder does not exist; create it first", folder
            )
        check_disk(header.nbytes, folder)
        janitor.prepare()
        try:
            fd = files.open_fd(self.name, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            raise self._taken() from None
        self._inode, self._identity = os.fstat(fd).st_ino, header.identity
        entry = janitor.Name(self.name, self._inode)
        try:
            janitor.watch(entry)
            self._lease = lease = _Lease(self.name, self._inode)
            lock_as_user(lease.fd)
            _reserve(fd, header.size, self.name)
            header.write(fd, ready=False)
            _reserve(fd, header.nbytes, self.name)
            lease.memory = host.map(fd, header.nbytes)
            yield lease.memory
            LastUse.here(fd, "open").write(fd)
            header.write(fd, ready=True)
            host.sync(fd)
            files.sync_folder(folder)
        except BaseException:
            entry.remove()
            raise
        finally:
            janitor.forget(entry)
            os.close(fd)

    def _taken(self) -> BufferExists:
        return BufferExists(
            f"{self.name!r} exists, and is never overwritten; if it is a buffer, open it with "
            "ReplayBuffer.attach(path=...), or else choose another path"
        )

    @contextmanager
    def opening(self, timeout: float) -> Iterator[tuple[int, Header]]:
        with opened(self.name) as fd:
            wait_for_creator(fd, timeout)
            files.unlock(fd)
            header = read_header(fd, self.name)
            check_layout(header, self.name, self.name)
            if not header.in_file:
                raise FormatError(
                    f"{self.name!r} was made in shared memory, not with path=; attach to it by "
                    "its name, or copy its rows with ReplayBuffer.load"
                )
            yield fd, header

    def join(self, fd: int, header: Header, timeout: float, renew: Renew) -> Memory:
        self._inode, self._identity = os.fstat(fd).st_ino, header.identity
        memory, started = host.map(fd, header.nbytes), time.monotonic()
        lease = _Lease(self.name, self._inode)
        try:
            while not self._try_to_join(lease.fd, header, memory, renew):
                files.unlock(lease.fd)
                self._check_wait(LastUse.read(fd, self.name), time.monotonic() - started, timeout)
                time.sleep(NAP)
        except BaseException:
            files.unlock(lease.fd)  # a traceback would keep the lease
            raise
        self._lease, lease.memory = lease, memory
        return memory

    def _try_to_join(self, fd: int, header: Header, memory: Memory, renew: Renew) -> bool:
        if files.try_lock(fd, exclusive=True):
            last = LastUse.read(fd, self.name)
            if files.allocated_size(fd) < header.nbytes:  # a copy may have holes
                _reserve(fd, header.nbytes, self.name)
            if self._force:
                salvage(Arrays(memory[header.size :], header.spec, header.places))
            else:
                last.check_whole(fd, self.name)
            LastUse.here(fd, "opening").write(fd)  # so that nobody joins if this process dies
            if last.state == "closed":  # the disk must not say so once any page has changed
                host.sync(fd)
            renew(memory)
            LastUse.here(fd, "open").write(fd)
        # Changing a lock drops it for a moment, so even the process that renewed must look again.
        return files.try_lock(fd, exclusive=False) and LastUse.read(fd, self.name).is_open_here(fd)

    def _check_wait(self, last: LastUse, waited: float, timeout: float) -> None:
        if waited > PATIENCE and last.is_elsewhere():
            raise FormatError(
                f"{self.name!r} is open on {last.host!r}, and only one machine can use it at a "
                "time; close it there first"
            )
        if waited > PATIENCE and last.state == "open":
            check_platform(last.platform, self.name)
        if waited > max(timeout, PATIENCE):
            raise LockTimeout(
                f"another process has been opening or closing {self.name!r} for longer than "
                "lock_timeout; raise that, or if the process is stopped, continue it or kill it"
            )

    def for_core(self, body: Memory) -> Memory:
        leased = body.view(_Leased)
        leased.lease = self._lease
        return leased

    def give_out_name(self) -> str:
        return self.name

    def is_named(self) -> bool:
        """Once it is closed and removed, another file may get its inode, so look inside too."""
        with suppress(OSError, FormatError), opened(self.name) as fd:
            found = os.fstat(fd).st_ino, read_header(fd, self.name).identity
            return found == (self._inode, self._identity)
        return False

    def close(self) -> None:
        self._lease = None

    def unlink(self) -> None:
        if self.is_named():
            files.remove(os.path.realpath(self.name), self._inode)


class _Lease:
    """A user's lock. It has its own descriptor, since views of the mapping may outlive the use."""

    fd = -1
    memory: Memory | None = None

    def __init__(self, name: str, inode: int) -> None:
        self._name, self._inode = name, inode
        with opened(name) as fd:
            if os.fstat(fd).st_ino != inode:
                raise BufferNotFound(f"{name!r} was replaced while it was being opened")
            self.fd = os.dup(fd)

    def __del__(self) -> None:
        if self.fd < 0:
            return
        os.close(self.fd)  # a fork may share this lock, so being alone takes a new one to tell
        with suppress(OSError, FormatError), opened(self._name) as fd:
            if os.fstat(fd).st_ino == self._inode:
                _close_if_alone(fd, self._name, self.memory)


class _Leased(np.ndarray):
    """The core, and each call in flight, hold one of these."""

    lease: _Lease | None


def _close_if_alone(fd: int, name: str, memory: Memory | None) -> None:
    def is_last() -> bool:
        return files.try_lock(fd, exclusive=True) and LastUse.read(fd, name).is_open_here(fd)

    if is_last() and files.try_lock(fd, exclusive=False):
        host.sync(fd, memory)  # this one is long, so others may join meanwhile
        if is_last():
            host.sync(fd, memory)
            LastUse.here(fd, "closed").write(fd)
            host.sync(fd)


def _reserve(fd: int, size: int, name: str) -> None:
    """So that a full disk is an error here, and not a SIGBUS later."""
    for start in range(0, size, RESERVE_STEP):
        checkpoint()
        try:
            host.reserve(fd, start, min(RESERVE_STEP, size - start))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise no_room_on_disk(size, os.path.dirname(name), error.errno) from None
            raise
