"""A segment's default home: a name in shared memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..._errors import BufferExists, FormatError
from ..._os import files, host
from .. import janitor
from ..growth import Descriptor, check_length, descriptor_for_growth
from ..header import Header, check_layout, check_platform, read_header
from ..home import Memory
from ..room import check_room, filling_shared_memory
from ..users import lock_as_user, wait_for_creator
from . import names

HEADROOM = 2**25  # so that a pool that has stopped growing can still be read and saved


class InSharedMemory:
    path: Path | None = None
    _descriptor: Descriptor | None = None
    _entry: janitor.Name | None = None
    _give_up_name: Callable[[], Any] | None = None  # only the creating handle has this

    def __init__(self, name: str, *, is_known: bool = True) -> None:
        self.name, self._is_known = name, is_known

    @contextmanager
    def creating(self, header: Header, timeout: float) -> Iterator[Memory]:
        from multiprocessing.util import Finalize

        with ExitStack() as stack:
            # By the time that it has its name, a segment is marked as ours and as in use.
            with (
                filling_shared_memory(size := header.reserved_with(header.pages)),
                names.drafted(self.name, header.nbytes, size) as (draft, fd),
            ):
                self._entry = entry = names.name_of(self.name, fd)
                # Unlike atexit, this also runs in a child process. A negative priority runs it
                # after the children have been joined, so that those still starting can attach.
                self._give_up_name = finalizer = Finalize(None, entry.give_up, (), None, -1)
                host.reserve(fd, 0, header.size)
                header.write(fd, ready=False)
                names.publish(draft, entry)
                # A mapping is listed under the name that it was opened by.
                fd = stack.enter_context(names.opened(self.name))
                if os.fstat(fd).st_ino != entry.inode:
                    raise BufferExists(f"another buffer took the name {self.name!r} meanwhile")
                lock_as_user(fd)
            with filling_shared_memory(size):
                memory = host.create_memory(fd, header.nbytes, header.most_bytes, header.persist)
                for part in header.parts(header.nbytes):
                    host.reserve_memory(fd, part.start, memory[part.start : part.stop])
            self._descriptor = descriptor_for_growth(fd, header)
            yield memory
            header.write(fd, ready=True)
        if header.persist:
            janitor.forget(entry)
            finalizer.cancel()

    @contextmanager
    def opening(self, timeout: float) -> Iterator[tuple[int, Header]]:
        with names.opened(self.name) as fd:
            wait_for_creator(fd, timeout)
            files.try_lock(fd, exclusive=False)
            header, path = read_header(fd, self.name), names.path_of(self.name)
            if header.in_file:
                raise FormatError(f"{self.name!r} is a buffer file; attach with path={path!r}")
            check_layout(header, self.name, path)
            check_platform(header.platform, self.name)
            yield fd, header

    def join(self, fd: int, header: Header, timeout: float) -> Memory:
        """Shared memory does not outlast the kernel that minds its locks, so they are not stale."""
        self._entry = names.name_of(self.name, fd)
        self._descriptor = descriptor_for_growth(fd, header)
        if (length := os.fstat(fd).st_size) > header.size:
            check_length(fd, header, self.name)
            return host.map(fd, length, header.most_bytes)
        if (apart := host.memory_apart(fd, header.nbytes)) is None:
            raise names.not_found(self.name)
        return apart

    def reserve(self, parts: list[range], body: Memory, body_start: int) -> None:
        size, descriptor = sum(map(len, parts)), self._descriptor
        if descriptor is None:  # the handle has been closed, as the write will find
            return
        check_room(size, HEADROOM)
        with filling_shared_memory(size):
            for part in parts:
                memory = body[part.start - body_start : part.stop - body_start]
                host.reserve_memory(descriptor.fd, part.start, memory)

    def for_core(self, body: Memory, close: Callable[[], None]) -> Memory:
        return body  # the mapping itself keeps the lock

    def give_out_name(self) -> str:
        self._is_known = True
        return self.name

    def is_named(self) -> bool:
        return self._entry is not None and self._entry.exists()

    def close(self) -> None:
        self._descriptor = None
        if self._give_up_name:
            self._give_up_name()

    def unlink(self) -> None:
        if self._entry:
            self._entry.remove()
        if self._give_up_name:
            self._give_up_name()

    def __del__(self) -> None:
        # A name that nobody was told cannot be attached to, so it need not wait for the exit.
        if not self._is_known:
            self.close()
