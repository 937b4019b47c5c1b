"""One process's hold on a buffer: its segment, and the core that works on it."""

from __future__ import annotations

import fcntl
import math
import mmap
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import (
    BufferClosed,
    BufferExists,
    BufferNotFound,
    FormatError,
    LockTimeout,
    OutOfSharedMemory,
)
from .._spec.spec import Spec
from .._util.checks import real, whole
from . import shared_memory
from .arrays import Arrays
from .header import READY, Header, check_attachable, read_flags, read_header
from .room import check_memory, explaining_limits

SHARD_KEYS = 2**48  # shard i of a ShardedBuffer counts its keys from i times this


class Counts(NamedTuple):
    """The cursors and totals at one moment."""

    tail: int
    head: int
    origin: int
    sampled: int
    episodes: int
    stale_updates: int
    recoveries: int
    unrelated: int
    total_mass: float

    @property
    def size(self) -> int:
        return self.head - self.tail


def entropy(seed: int | None) -> tuple[int, int]:
    """Two unrelated 64-bit values: a seed for a handle's draws, and a new buffer's salt."""
    sequence = np.random.SeedSequence(None if seed is None else whole("seed", seed, 0, 2**128))
    draws, salt = sequence.generate_state(2, np.uint64).tolist()
    return draws, salt


class Store:
    _give_up_name: Callable[[], Any] | None = None
    _name_is_known = False
    is_one_of_many_shards = False

    def __init__(
        self,
        name: str,
        spec: Spec,
        identity: str,
        persist: bool,
        seed: int | None,
        lock_timeout: float,
    ) -> None:
        self.name, self.spec = name, spec
        self.lock_timeout = real("lock_timeout", lock_timeout, 0, math.inf)
        self.core = self.spec.new_core(entropy(seed)[0], self.lock_timeout)
        self.header = Header(spec, *self.core.layout(), identity, persist)
        self._memory: NDArray[np.uint8] | None = None
        self._inode = -1  # no segment's

    @classmethod
    def create(
        cls,
        spec: Spec,
        *,
        name: str | None = None,
        persist: bool = False,
        seed: int | None = None,
        lock_timeout: float = 30.0,
        populate: Callable[[Store], None] | None = None,
    ) -> Store:
        """`populate` must call `start`, and can add rows before anyone else can attach."""
        from multiprocessing.util import Finalize

        identity = os.urandom(8).hex()
        is_named, name = name is not None, f"shmreplay-{identity}" if name is None else name
        store = cls(name, spec, identity, bool(persist), seed, lock_timeout)
        try:
            with explaining_limits(f"a buffer of {store.nbytes:,} bytes"):
                store._build(populate or Store.start)
        except BaseException:
            store.discard()
            raise
        if persist:
            shared_memory.persist(name, store._inode)
        else:
            # Unlike atexit, this also runs in a child process. A negative priority runs it after
            # the children have been joined, so that those still starting can attach.
            store._give_up_name = Finalize(
                None, shared_memory.give_up, (name, store._inode), None, -1
            )
            store._name_is_known = is_named
        return store

    @classmethod
    def private(cls, spec: Spec, populate: Callable[[Store], None]) -> Store:
        """A nameless buffer in this process's own memory."""
        store = cls("", spec, "", False, None, math.inf)
        check_memory(store.nbytes)
        store._memory = np.frombuffer(mmap.mmap(-1, store.nbytes), np.uint8)
        populate(store)
        return store

    @property
    def nbytes(self) -> int:
        return self.header.size + self.header.body_size

    def _build(self, populate: Callable[[Store], None]) -> None:
        with ExitStack() as stack:
            # By the time that it has its name, a segment is marked as ours and as in use.
            with shared_memory.drafted(self.name, self.nbytes) as (draft, fd):
                self._inode = os.fstat(fd).st_ino
                shared_memory.allocate(fd, 0, self.header.size)
                self.header.write(fd, ready=False)
                shared_memory.publish(draft, self.name, self._inode)
                # A mapping is listed under the name that it was opened by.
                fd = stack.enter_context(shared_memory.opened(self.name))
                if os.fstat(fd).st_ino != self._inode:
                    raise BufferExists(f"another buffer took the name {self.name!r} meanwhile")
                fcntl.flock(fd, fcntl.LOCK_SH)
            shared_memory.reserve(fd, self._map(fd))
            populate(self)
            self.header.write(fd, ready=True)

    def discard(self) -> None:
        """Undo `create`, however far it got."""
        self.close()
        if self._inode >= 0:
            shared_memory.give_up(self.name, self._inode)

    @classmethod
    def attach(cls, name: str, *, seed: int | None = None, lock_timeout: float = 30.0) -> Store:
        with shared_memory.opened(name) as fd, explaining_limits(f"the buffer {name!r}"):
            _wait_for_creator(fd, real("lock_timeout", lock_timeout, 0, math.inf))
            header = read_header(fd, name)
            check_attachable(header, name, shared_memory.path_of(name))
            try:
                store = cls(name, header.spec, header.identity, header.persist, seed, lock_timeout)
                store.header.size = header.size
                if (store.header.body_size, store.header.places) != (
                    header.body_size,
                    header.places,
                ):
                    raise FormatError("its arrays are not where its fields would put them")
                store._map(fd)
                store._open()
            except (FormatError, OutOfSharedMemory) as error:
                raise FormatError(f"{name!r} is cut short or damaged: {error}") from None
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()  # fail here, where the caller sees it, and not in a child
        if not self.is_named():
            raise BufferNotFound(
                f"the name {self.name!r} was removed, so only a fork can share this buffer; "
                "keep the creating handle open, and unlink after the others have attached"
            )
        return _reattach, (self.give_out_name(), self.header.identity, self.lock_timeout)

    def give_out_name(self) -> str:
        self._name_is_known = True
        return self.name

    def __del__(self) -> None:
        # A name that nobody was told cannot be attached to, so it need not wait for the exit.
        if self._give_up_name and not self._name_is_known:
            self._give_up_name()

    def _map(self, fd: int) -> NDArray[np.uint8]:
        self._inode = os.fstat(fd).st_ino
        self._memory = _core.map_file(fd, self.nbytes)
        return self._memory

    def start(self, tail: int = 0, head: int = 0, episodes: int = 0) -> None:
        """Set up a new segment. The rows [tail, head) have been written through the views."""
        self._open(tail, head, episodes)

    def _open(self, *contents: int) -> None:
        self.memory.flags.writeable = False  # from here on, only the core writes
        self.core.open(self.memory[self.header.size :], *contents)

    def close(self) -> None:
        self.core.close()
        self._memory = None
        if self._give_up_name:
            self._give_up_name()

    def unlink(self) -> None:
        shared_memory.remove(self.name, self._inode)
        if self._give_up_name:
            self._give_up_name()

    def check_open(self) -> None:
        self.memory  # noqa: B018

    def refuse_own_pause(self) -> None:
        """Raise as a write would if this thread is inside `paused()`, by writing no rows."""
        with suppress(LockTimeout):
            self.core.update(np.zeros(0, np.int64), (None,) * len(self.spec.schema.leaves), 0)

    def is_in_own_pause(self) -> bool:
        try:
            with suppress(BufferClosed):
                self.refuse_own_pause()
        except RuntimeError:
            return True
        return False

    def is_named(self) -> bool:
        return shared_memory.names(self.name, self._inode)

    def counts(self) -> Counts:
        return Counts(*self.core.counts())

    def largest_key(self) -> int:
        """Of those that a caller may hold."""
        return _core.MAX_KEY if self.is_one_of_many_shards else self.counts().head - 1

    @property
    def memory(self) -> NDArray[np.uint8]:
        if (memory := self._memory) is None:
            raise BufferClosed("this handle is closed; attach a new one")
        return memory

    def arrays(self) -> Arrays:
        return Arrays(self.memory[self.header.size :], self.spec, self.header.places)


def _reattach(name: str, identity: str, lock_timeout: float) -> Store:
    advice = (
        "A pickle holds only a buffer's name, not its rows: keep the creating handle open while "
        "others unpickle it, or keep the rows with buffer.save(path) and ReplayBuffer.load(path)"
    )
    try:
        store = Store.attach(name, lock_timeout=lock_timeout)
    except BufferNotFound:
        raise BufferNotFound(f"no buffer is named {name!r} any more. {advice}") from None
    if store.header.identity != identity:
        store.close()
        raise BufferNotFound(
            f"the buffer named {name!r} is gone, and another has taken its name. {advice}"
        )
    return store


def _wait_for_creator(fd: int, timeout: float) -> None:
    """Take the shared lock of a user, once the segment is ready or will plainly never be."""
    deadline = time.monotonic() + timeout
    while time.monotonic() <= deadline:
        flags = read_flags(fd)
        if flags is None:  # earlier versions name a segment just before they mark it
            info = os.fstat(fd)
            if info.st_blocks or time.time() - info.st_ctime > 1:
                break
        elif shared_memory.try_lock(fd, exclusive=not flags & READY):
            break
        time.sleep(0.005)
    shared_memory.try_lock(fd, exclusive=False)
