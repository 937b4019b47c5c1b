"""A segment's other home: a file of the user's, which outlasts its users and their kernel."""

from __future__ import annotations

import errno
import os
import stat
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..._errors import BufferExists, BufferNotFound, FormatError
from ..._os import files, host
from ..._os.base import Mapping
from .. import janitor
from ..growth import Descriptor, descriptor_for_growth
from ..header import Header, check_layout, read_header
from ..home import Memory
from ..room import check_disk
from ..users import lock_as_user, wait_for_creator
from .file_system import reserve, using
from .lease import Lease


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
        self._lease: Lease | None = None
        self._descriptor: Descriptor | None = None
        self._leased: Callable[[], _Leased | None] = lambda: None

    @contextmanager
    def creating(self, header: Header, timeout: float) -> Iterator[Memory]:
        folder = os.path.dirname(self.name)
        if os.path.lexists(self.name):
            raise self._taken()
        if not os.path.isdir(folder):
            raise FileNotFoundError(
                errno.ENOENT, "the folder does not exist; create it first", folder
            )
        check_disk(header.reserved_with(header.pages), folder)
        janitor.prepare()
        try:
            fd = files.open_fd(self.name, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            raise self._taken() from None
        self._inode, self._identity = os.fstat(fd).st_ino, header.identity
        entry = janitor.Name(self.name, self._inode)
        try:
            janitor.watch(entry)
            with using(self.name, "lock a file"):
                lock_as_user(fd)
            with using(self.name):
                reserve(fd, [range(header.size)], self.name)
                header.write(fd, ready=False)
                reserve(fd, header.parts(header.nbytes), self.name)
                self._lease = lease = Lease(fd, self.name, header, timeout)
                lock_as_user(lease.fd)
                files.unlock(fd)
                self._descriptor = descriptor_for_growth(fd, header)
            yield lease.memory
            with using(self.name):
                lease.begin()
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
            with using(self.name, "lock a file"):
                wait_for_creator(fd, timeout)
                files.unlock(fd)
            with using(self.name):
                header = read_header(fd, self.name)
            check_layout(header, self.name, self.name)
            if not header.in_file:
                raise FormatError(
                    f"{self.name!r} was made in shared memory, not with path=; attach to it by "
                    "its name, or copy its rows with ReplayBuffer.load"
                )
            yield fd, header

    def join(self, fd: int, header: Header, timeout: float) -> Memory:
        self._inode, self._identity = os.fstat(fd).st_ino, header.identity
        lease = Lease(fd, self.name, header, timeout)
        lease.join(force=self._force)
        self._lease, self._descriptor = lease, descriptor_for_growth(fd, header)
        return lease.memory

    def reserve(self, parts: list[range], body: Memory, body_start: int) -> None:
        if descriptor := self._descriptor:  # or else the handle has been closed
            reserve(descriptor.fd, parts, self.name)

    def for_core(self, body: Memory, close: Callable[[], None]) -> Memory:
        assert self._lease
        leased = body.view(_Leased)
        leased.lease, leased.close = self._lease, weakref.WeakMethod(close)
        self._leased = weakref.ref(leased)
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
        lease, self._lease, self._descriptor = self._lease, None, None
        if lease and self._leased() is None:  # or else it goes with the last call in flight
            lease.release()

    def unlink(self) -> None:
        if self.is_named():
            files.remove(os.path.realpath(self.name), self._inode)


class _Leased(Mapping):
    """The core, and each call in flight, hold one of these."""

    lease: Lease
    close: weakref.WeakMethod[Callable[[], None]]  # the handle's

    def join_as_fork(self) -> None:
        """The core calls this before its first work in a fork."""
        from multiprocessing import parent_process
        from multiprocessing.util import Finalize

        self.lease.join_as_fork()
        if parent_process():
            # Such a child ends without collecting its objects. Its queues are flushed before this.
            Finalize(None, _close_if_unused, (self.close,), None, -100)


def _close_if_unused(method: weakref.WeakMethod[Callable[[], None]]) -> None:
    if threading.active_count() == 1 and (close := method()):
        close()
