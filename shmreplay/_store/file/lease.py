"""Being one of a buffer file's users.

The first user renews the file's locks, and the last one flushes it and marks it closed. Each knows
that it is alone by getting the exclusive lock of users.py. All goes by descriptor, so the file may
be renamed meanwhile. A fork becomes a user only at its first call, since many never make one.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from contextlib import suppress

from ..._errors import BufferNotFound, FormatError, LockTimeout
from ..._os import files, host, processes
from ..._util.warn import warn
from ..arrays import Arrays
from ..growth import check_length
from ..header import Header, check_platform, read_header
from ..users import NAP
from .file_system import reserve, try_lock, using
from .last_use import LastUse, break_seal, seal
from .salvage import salvage

PATIENCE = 0.5  # seconds, for another process that is only looking to let go of its lock

_leases: weakref.WeakSet[Lease] = weakref.WeakSet()


class Lease:
    """It has its own descriptor, since views of the mapping may outlive the use."""

    fd = -1

    def __init__(self, fd: int, name: str, header: Header, timeout: float) -> None:
        self._name, self._header, self._timeout = name, header, timeout
        self._is_user, self._owner, self._joining = False, os.getpid(), threading.RLock()
        with using(name, "map a file into memory"):
            self.memory = host.map(fd, header.nbytes, header.most_bytes)
        self.fd = files.reopen(fd)
        _leases.add(self)

    def begin(self) -> None:
        """As the creator, which holds its lock already."""
        LastUse.write_open(self.fd)
        self._is_user = True

    def join(self, *, force: bool = False) -> None:
        started = time.monotonic()
        try:
            with using(self._name):
                while not self._try_to_join(force):
                    files.unlock(self.fd)
                    self._check_wait(time.monotonic() - started)
                    time.sleep(NAP)
        except BaseException:
            with suppress(OSError):
                files.unlock(self.fd)  # a traceback would keep the lease
            raise
        self._is_user = True

    def _try_to_join(self, force: bool) -> bool:
        fd, name, header = self.fd, self._name, self._header
        if try_lock(fd, name, exclusive=True):
            last, body = LastUse.read(fd, name), self.memory[header.size :][: header.body_size]
            arrays, length = Arrays(body, header.spec, header.places), os.fstat(fd).st_size
            if files.allocated_size(fd) < length:  # a copy may have holes
                reserve(fd, header.parts(length), name)
            if not force:
                check_length(fd, header, name)
                LastUse.check_whole(fd, name)
            LastUse.here(fd, "opening").write(fd)  # so that nobody joins if this process dies
            if last.state == "closed":  # the disk must not say so once any page has changed
                host.sync(fd)
            if header.grows:  # after a power cut, the file's length and its count may disagree
                break_seal(fd)
                arrays.set_number("pages", header.pages_within(length))
            if force:
                salvage(arrays)
            if problem := header.spec.new_core(0, self._timeout, True).renew(body):
                raise FormatError(f"{name!r} is damaged: {problem}")
            LastUse.write_open(fd)
        # Changing a lock drops it for a moment, so even the process that renewed must look again.
        return self._is_open_under_lock(exclusive=False)

    def _is_open_under_lock(self, *, exclusive: bool) -> bool:
        fd, name = self.fd, self._name
        return try_lock(fd, name, exclusive=exclusive) and LastUse.read(fd, name).is_open_here(fd)

    def _check_wait(self, waited: float) -> None:
        last = LastUse.read(self.fd, name := self._name)
        if waited > PATIENCE and last.is_elsewhere():
            raise FormatError(
                f"{name!r} is open on {last.host!r}, and only one machine can use it at a "
                "time; close it there first"
            )
        if waited > PATIENCE and last.state == "open":
            check_platform(last.platform, name)
        if waited > max(self._timeout, PATIENCE):
            raise LockTimeout(
                f"another process has been opening or closing {name!r} for longer than "
                "lock_timeout; raise that, or if the process is stopped, continue it or kill it"
            )

    def part_from_parent(self) -> None:
        self._is_user, self._joining = False, threading.RLock()
        with suppress(OSError):  # the first call tries again, and can raise
            self._stop_sharing_lock()

    def _stop_sharing_lock(self) -> None:
        if self.fd >= 0 and self._owner != os.getpid():
            inherited, self.fd, self._owner = self.fd, files.reopen(self.fd), os.getpid()
            os.close(inherited)

    def join_as_fork(self) -> None:
        with self._joining:
            if self._is_user:
                return
            try:
                self._stop_sharing_lock()
            except FileNotFoundError:
                return  # it has no name, so nobody else can come
            if read_header(self.fd, self._name).identity != self._header.identity:
                raise BufferNotFound(f"{self._name!r} was overwritten by another buffer")
            self.join()

    def release(self) -> None:
        """Raises `OSError` if this is the last user, and the file cannot be flushed."""
        if self.fd < 0:
            return
        try:
            if self._is_user:
                with suppress(FormatError):  # it was overwritten, so it is not ours to mark
                    self._close_if_alone()
        except OSError as error:
            raise OSError(
                error.errno,
                f"the buffer's rows could not be written to the disk ({error.strerror}), so its "
                "file is not marked closed; attach to it now, and save it to another disk",
                self._name,
            ) from None
        finally:
            fd, self.fd = self.fd, -1
            if self._owner == os.getpid():
                with suppress(OSError):
                    files.unlock(fd)  # a fork that has only just begun still shares it
            os.close(fd)

    def _close_if_alone(self) -> None:
        fd = self.fd
        if not self._is_open_under_lock(exclusive=True):
            return
        if not os.fstat(fd).st_nlink:  # it was removed, so its pages need never reach the disk
            LastUse.drop_mark(fd)
        elif self._is_open_under_lock(exclusive=False):
            host.sync(fd, self.memory)  # this one is long, so others may join meanwhile
            if self._is_open_under_lock(exclusive=True):
                seal(fd)
                host.sync(fd, self.memory)
                LastUse.write_closed(fd)
                host.sync(fd)

    def __del__(self) -> None:
        try:
            self.release()
        except OSError as error:
            warn(str(error))


def _part_from_parent() -> None:
    for lease in list(_leases):
        lease.part_from_parent()


processes.after_fork(_part_from_parent)
