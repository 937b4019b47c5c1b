"""One process's hold on a buffer: its segment, the core that works on it, and raw views of it."""

from __future__ import annotations

import fcntl
import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core, _segment
from ._checks import real, whole
from ._errors import (
    BufferClosed,
    BufferExists,
    BufferNotFound,
    FormatError,
    LockTimeout,
    OutOfSharedMemory,
)
from ._header import READY, Header, read_flags, read_header
from ._memory import explaining_limits
from ._spec import Spec

SHARD_KEYS = 2**48  # shard i of a ShardedBuffer counts its keys from i times this

# Mirrors Link in core/layout.h.
LINK = np.dtype(
    [("key", "i8"), ("episode", "i8"), *((name, "u4") for name in ("step", "prev", "next", "edit"))]
)


class Layout(NamedTuple):
    size: int
    links: int
    priorities: int
    records: int
    record_size: int
    frames: int
    frame_stride: int
    leaves: tuple[int, ...]


class Status(NamedTuple):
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

    def __init__(self, name: str, header: Header, seed: int | None, lock_timeout: float) -> None:
        self.name, self.header, self.spec = name, header, header.spec
        self.lock_timeout = real("lock_timeout", lock_timeout, 0, math.inf)
        self.core = self.spec.new_core(entropy(seed)[0], self.lock_timeout)
        self.layout = Layout(*self.core.layout())
        self.nbytes = header.size + self.layout.size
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
        store = cls(name, Header(spec, identity, bool(persist)), seed, lock_timeout)
        try:
            with explaining_limits(f"a buffer of {store.nbytes:,} bytes"):
                store._build(populate or Store.start)
        except BaseException:
            store.discard()
            raise
        if persist:
            _segment.persist(name, store._inode)
        else:
            # Unlike atexit, this also runs in a child process. A negative priority runs it after
            # the children have been joined, so that those still starting can attach.
            store._give_up_name = Finalize(None, _segment.give_up, (name, store._inode), None, -1)
            store._name_is_known = is_named
        return store

    def _build(self, populate: Callable[[Store], None]) -> None:
        with ExitStack() as stack:
            # By the time that it has its name, a segment is marked as ours and as in use.
            with _segment.drafted(self.name, self.nbytes) as (draft, fd):
                self._inode = os.fstat(fd).st_ino
                _segment.allocate(fd, 0, self.header.size)
                self.header.write(fd, ready=False)
                _segment.publish(draft, self.name, self._inode)
                # A mapping is listed under the name that it was opened by.
                fd = stack.enter_context(_segment.opened(self.name))
                if os.fstat(fd).st_ino != self._inode:
                    raise BufferExists(f"another buffer took the name {self.name!r} meanwhile")
                fcntl.flock(fd, fcntl.LOCK_SH)
            _segment.reserve(fd, self._map(fd))
            populate(self)
            self.header.write(fd, ready=True)

    def discard(self) -> None:
        """Undo `create`, however far it got."""
        self.close()
        if self._inode >= 0:
            _segment.give_up(self.name, self._inode)

    @classmethod
    def attach(cls, name: str, *, seed: int | None = None, lock_timeout: float = 30.0) -> Store:
        with _segment.opened(name) as fd, explaining_limits(f"the buffer {name!r}"):
            _wait_for_creator(fd, real("lock_timeout", lock_timeout, 0, math.inf))
            header = read_header(fd, name)
            try:
                store = cls(name, header, seed, lock_timeout)
                if os.fstat(fd).st_size != store.nbytes:
                    raise FormatError("its size does not match its header")
                store._map(fd)
                store._open()
            except (FormatError, OutOfSharedMemory) as error:
                raise FormatError(f"{name!r} is cut short or damaged: {error}") from None
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()  # or it would fail in the child, as it would without its name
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
        _segment.remove(self.name, self._inode)
        if self._give_up_name:
            self._give_up_name()

    def check_open(self) -> None:
        self.memory  # noqa: B018

    def refuse_own_pause(self) -> None:
        """Raise as a write would if this thread is inside `paused()`, by writing no rows."""
        with suppress(LockTimeout):
            self.core.update(np.zeros(0, np.int64), (None,) * len(self.spec.schema.leaves), 0)

    def is_named(self) -> bool:
        return _segment.names(self.name, self._inode)

    def status(self) -> Status:
        return Status(*self.core.status())

    def largest_key(self) -> int:
        """Of those that a caller may hold."""
        return _core.MAX_KEY if self.is_one_of_many_shards else self.status().head - 1

    @property
    def memory(self) -> NDArray[np.uint8]:
        if (memory := self._memory) is None:
            raise BufferClosed("this handle is closed; attach a new one")
        return memory

    def _rows(
        self, offset: int, count: int, stride: int, dtype: DTypeLike, shape: tuple[int, ...] = ()
    ) -> NDArray[Any]:
        size = np.dtype(dtype).itemsize
        strides = (stride, *(size * math.prod(shape[i + 1 :]) for i in range(len(shape))))
        return np.ndarray((count, *shape), dtype, self.memory, self.header.size + offset, strides)

    def _in_records(self, offset: int, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
        at = self.layout
        return self._rows(at.records + offset, self.spec.capacity, at.record_size, dtype, shape)

    def column(self, position: int) -> NDArray[Any]:
        """A leaf's value in every slot. Not for observations that are in shared frames."""
        field = self.spec.schema.leaves[position].field
        return self._in_records(self.layout.leaves[position], field.dtype, field.shape)

    def links(self) -> NDArray[Any]:
        return self._rows(self.layout.links, self.spec.capacity, LINK.itemsize, LINK)

    def priorities(self) -> NDArray[np.float32]:
        return self._rows(self.layout.priorities, self.spec.capacity, 4, np.float32)

    def frame_ids(self) -> NDArray[np.uint32]:
        return self._in_records(0, np.uint32, (2 * self.spec.stack,))

    def frames(self, position: int) -> NDArray[Any]:
        """An observation leaf's part of every frame in the pool."""
        spec, at = self.spec, self.layout
        *earlier, field = (leaf.field for leaf in spec.schema.leaves[: position + 1])
        offset = sum(math.prod(f.shape) * f.dtype.itemsize for f in earlier) // spec.stack
        stacked = spec.options.frames is not None and spec.options.frames.stack is not None
        shape = field.shape[1:] if stacked else field.shape
        return self._rows(at.frames + offset, spec.pool_size, at.frame_stride, field.dtype, shape)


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
        elif _segment.try_lock(fd, exclusive=not flags & READY):
            break
        time.sleep(0.005)
    _segment.try_lock(fd, exclusive=False)
