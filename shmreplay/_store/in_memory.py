"""A segment's default home: a name in shared memory."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import BufferExists, FormatError
from . import janitor, shared_memory
from .header import Header, check_layout, check_platform, read_header
from .home import Memory, Renew
from .users import try_lock, wait_for_creator


class InMemory:
    path: Path | None = None
    _give_up_name: Callable[[], Any] | None = None  # only the creating handle has this

    def __init__(self, name: str, *, is_known: bool = True) -> None:
        self.name, self._is_known = name, is_known
        self._inode = -1  # no segment's

    @contextmanager
    def creating(self, header: Header) -> Iterator[Memory]:
        from multiprocessing.util import Finalize

        with ExitStack() as stack:
            # By the time that it has its name, a segment is marked as ours and as in use.
            with shared_memory.drafted(self.name, header.nbytes) as (draft, fd):
                self._inode = os.fstat(fd).st_ino
                # Unlike atexit, this also runs in a child process. A negative priority runs it
                # after the children have been joined, so that those still starting can attach.
                self._give_up_name = finalizer = Finalize(
                    None, shared_memory.give_up, (self.name, self._inode), None, -1
                )
                shared_memory.allocate(fd, 0, header.size)
                header.write(fd, ready=False)
                shared_memory.publish(draft, self.name, self._inode)
                # A mapping is listed under the name that it was opened by.
                fd = stack.enter_context(shared_memory.opened(self.name))
                if os.fstat(fd).st_ino != self._inode:
                    raise BufferExists(f"another buffer took the name {self.name!r} meanwhile")
                fcntl.flock(fd, fcntl.LOCK_SH)
            memory = _core.map_file(fd, header.nbytes)
            shared_memory.reserve(fd, memory)
            yield memory
            header.write(fd, ready=True)
        if header.persist:
            janitor.forget(shared_memory.path_of(self.name), self._inode)
            finalizer.cancel()

    @contextmanager
    def opening(self, timeout: float) -> Iterator[tuple[int, Header]]:
        with shared_memory.opened(self.name) as fd:
            wait_for_creator(fd, timeout)
            try_lock(fd, exclusive=False)
            header, path = read_header(fd, self.name), shared_memory.path_of(self.name)
            if header.in_file:
                raise FormatError(f"{self.name!r} is a buffer file; attach with path={path!r}")
            check_layout(header, self.name, path)
            check_platform(header.platform, self.name)
            yield fd, header

    def join(self, fd: int, header: Header, timeout: float, renew: Renew) -> Memory:
        """Shared memory does not outlast the kernel that minds its locks, so they are not stale."""
        self._inode = os.fstat(fd).st_ino
        return _core.map_file(fd, header.nbytes)

    def for_core(self, body: Memory) -> Memory:
        return body  # the mapping itself keeps the lock

    def give_out_name(self) -> str:
        self._is_known = True
        return self.name

    def is_named(self) -> bool:
        return janitor.leads_to(shared_memory.path_of(self.name), self._inode)

    def close(self) -> None:
        if self._give_up_name:
            self._give_up_name()

    def unlink(self) -> None:
        if self._inode >= 0:
            shared_memory.remove(self.name, self._inode)
        self.close()

    def __del__(self) -> None:
        # A name that nobody was told cannot be attached to, so it need not wait for the exit.
        if not self._is_known:
            self.close()
