"""One process's hold on a buffer: its segment, and the core that works on it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import (
    BufferClosed,
    BufferNotFound,
    FormatError,
    LockTimeout,
    OutOfSharedMemory,
)
from .._os import host
from .._spec import jpeg
from .._spec.spec import Spec
from .._util.checks import real, whole
from .._util.copies import KEEPS_HANDLES
from .arrays import Arrays
from .counts import Counts
from .growth import Growth, pages_if_it_cannot_grow
from .header import Header
from .home import Home, Memory
from .progress import Progress
from .room import check_memory, explaining_limits
from .shm.home import InSharedMemory
from .shm.names import check_name

SHARD_KEYS = 2**48  # shard i of a ShardedBuffer counts its keys from i times this


def entropy(seed: int | None) -> tuple[int, int]:
    """Two unrelated 64-bit values: a seed for a handle's draws, and a new buffer's salt."""
    sequence = np.random.SeedSequence(None if seed is None else whole("seed", seed, 0, 2**128))
    draws, salt = sequence.generate_state(2, np.uint64).tolist()
    return draws, salt


def home_at(name: str | None, path: str | os.PathLike[str] | None, force: bool = False) -> Home:
    if name is not None and path is not None:
        raise ValueError("a buffer has a name in shared memory or a path, not both; leave one out")
    if path is not None:
        from .file.home import InFile

        return InFile(path, force=force)
    if force:
        raise ValueError("force is for a buffer in a file; pass path= with it")
    return InSharedMemory(check_name(name))


class Store:
    is_one_of_many_shards = False
    failure: str | None = None  # a worker's error, for draws to raise
    progress: Progress | None = None  # of the buffer whose rows it started with
    is_started = False

    def __init__(
        self,
        home: Home,
        spec: Spec,
        identity: str,
        persist: bool,
        seed: int | None,
        lock_timeout: float,
    ) -> None:
        from multiprocessing.reduction import ForkingPickler

        if spec.pool.grows:
            import psutil  # noqa: F401  # or the write that first checks for room would

        ForkingPickler.register(Store, Store.as_handle)
        self.home, self.name, self.spec, in_file = home, home.name, spec, home.path is not None
        self.seed = None if seed is None else whole("seed", seed, 0, 2**128)
        self.lock_timeout = real("lock_timeout", lock_timeout, 0, math.inf)
        self._growth = Growth(home)
        self.core = spec.new_core(
            entropy(seed)[0], self.lock_timeout, in_file, self._growth.grow, host.usable_cores
        )
        size, places, of_queue, of_growth = self.core.layout()
        places |= of_queue | of_growth
        self.header = Header(spec, size, places, identity, persist or in_file, in_file)
        self._growth.header = self.header
        self._mapping: Memory | None = None

    @classmethod
    def create(
        cls,
        spec: Spec,
        *,
        name: str | None = None,
        path: str | os.PathLike[str] | None = None,
        persist: bool = False,
        seed: int | None = None,
        lock_timeout: float = 30.0,
        populate: Callable[[Store], None] | None = None,
        expected_pages: Callable[[], int] = lambda: 0,
    ) -> Store:
        """`populate` must call `start`, and can add rows before anyone else can attach.

        `expected_pages` is how many those rows need. It is asked only where a pool cannot grow.
        """
        if spec.pool.cameras:
            jpeg.library()  # not for every handle, since one that only counts rows needs none
        identity = os.urandom(8).hex()
        if name is None and path is None:
            home: Home = InSharedMemory(f"shmreplay-{identity}", is_known=False)
        else:
            home = home_at(name, path)
        store = cls(home, spec, identity, bool(persist), seed, lock_timeout)
        if spec.pool.grows:
            store.header.pages = spec.pool.first_pages
            if not host.can_grow(store.header.in_file):
                store.header.pages = pages_if_it_cannot_grow(spec.pool, expected_pages())
        try:
            with (
                explaining_limits(f"a buffer of {store.nbytes:,} bytes"),
                home.creating(store.header, store.lock_timeout) as store._mapping,
            ):
                store._populate(populate or Store.start)
        except BaseException:
            store.discard()
            raise
        return store

    @classmethod
    def private(
        cls,
        spec: Spec,
        populate: Callable[[Store], None],
        seed: int | None = None,
        expected_pages: Callable[[], int] = lambda: 0,
    ) -> Store:
        """A nameless buffer in this process's own memory."""
        store = cls(InSharedMemory(""), spec, os.urandom(8).hex(), False, seed, math.inf)
        pages = spec.pool.grows and max(expected_pages(), spec.pool.first_pages)
        check_memory(store.header.reserved_with(pages or spec.pool.pages))
        if pages:  # twice that, since only those that are written take memory
            store.header.pages = pages_if_it_cannot_grow(spec.pool, 2 * pages)
        store._mapping = host.create_private(store.header.nbytes)
        store._populate(populate)
        return store

    def expect_writes(self, view: NDArray[Any]) -> None:
        """Before all the memory that this view spans is written. A named buffer has it already."""
        if not self.name:
            start = view.ctypes.data - self.mapping.ctypes.data
            host.expect_writes(self.mapping, range(start, start + len(view) * view.strides[0]))

    def _populate(self, populate: Callable[[Store], None]) -> None:
        self._set_pages(self.header.pages)
        populate(self)

    def _set_pages(self, pages: int) -> None:
        if self.spec.pool.grows:
            self.arrays().set_number("pages", pages)

    def reserve_pages(self, wanted: int) -> None:
        """Before `start`, have a pool that grows hold at least so many."""
        if self.spec.pool.grows and wanted > (pages := self._pages()):
            self._set_pages(self._growth.grow(self._body(self.mapping), pages, wanted))

    @property
    def nbytes(self) -> int:
        """What is reserved now. A closed handle knows only what was when it was opened."""
        pages = self.header.pages if self._mapping is None else self._pages()
        return self.header.reserved_with(pages)

    def discard(self) -> None:
        """Undo `create`, however far it got."""
        self.home.unlink()
        self.close()

    @classmethod
    def attach(cls, home: Home, *, seed: int | None = None, lock_timeout: float = 30.0) -> Store:
        name, timeout = home.name, real("lock_timeout", lock_timeout, 0, math.inf)
        with explaining_limits(f"the buffer {name!r}"), home.opening(timeout) as (fd, header):
            with _damaged(name):
                store = cls(home, header.spec, header.identity, header.persist, seed, timeout)
                ours, store.header.size = store.header, header.size
                ours.pages = header.pages
                if (ours.body_size, ours.places) != (header.body_size, header.places):
                    raise FormatError("its arrays are not where its fields would put them")
            store._mapping = home.join(fd, header, timeout)
            with _damaged(name):
                store._open()
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        """Only multiprocessing's pickles are known to be read while the buffer lives."""
        from multiprocessing.context import get_spawning_popen

        self.check_open()
        if not (self.header.persist or get_spawning_popen()):
            raise TypeError(
                "a pickle of this buffer would hold its name and none of its rows, and the buffer "
                "ends with its process. To keep the rows, use buffer.save(path) and "
                "ReplayBuffer.load(path). To share it through a tool such as joblib, pass "
                "buffer.name, and call ReplayBuffer.attach(name) there"
            )
        return self.as_handle()

    def __copy__(self) -> Store:
        return _reattach(*self.as_handle()[1])

    def __deepcopy__(self, memo: dict[int, Any]) -> Store:
        from .copying import twin_of

        return self.__copy__() if KEEPS_HANDLES in memo else twin_of(self)

    def as_handle(self, is_lent: bool = False) -> tuple[Any, ...]:
        """A reduction for another process. Unless it `is_lent`, the name is kept until exit."""
        self.check_open()  # fail here, where the caller sees it, and not in a child
        if not self.home.is_named():
            raise BufferNotFound(
                f"the name {self.name!r} was removed or changed, so only a fork can share this "
                "buffer; keep the creating handle open, and unlink after the others have attached"
            )
        name = self.name if is_lent else self.home.give_out_name()
        return _reattach, (name, self.header.identity, self.lock_timeout)

    def start(
        self, tail: int = 0, head: int = 0, first_slot: int = 0, totals: tuple[int, ...] = (0,) * 4
    ) -> None:
        """Set up a new segment. The rows [tail, head) have been written through the views.

        Views from before the first call stay writable, so it can be called again.
        """
        contents = (tail - first_slot, tail, head, *totals)
        if self.is_started:
            self.core.restart(contents)
        else:
            self._open(contents)

    def start_from(
        self, progress: Progress, old: Spec, slots: dict[str, NDArray[Any]], ring: range
    ) -> None:
        """With another buffer's rows, which are in `ring`, counted from slot 0."""
        progress.adapt(slots, ring, old.options, self.spec.options)
        totals = (progress.episodes, progress.sampled, progress.stale_updates, progress.recoveries)
        self.start(progress.next_key - len(ring), progress.next_key, ring.start, totals)
        if (draws := progress.draws) and self.seed is None:
            self.seed = draws.seed
            order = (draws.ranks, draws.episodes, draws.changes, draws.reach, draws.limit)
            if not self.core.resume(draws.random, *(order if progress.is_exact else ())):
                raise FormatError("the saved order of its draws does not match its rows")
        self.progress, progress.draws = progress, None  # which are as large as the keys

    def _open(self, *contents: tuple[int, ...]) -> None:
        self.is_started = True
        self.mapping.flags.writeable = False  # from here on, only the core writes
        self.core.open(self.home.for_core(self._body(self.mapping), self.close), *contents)

    def _body(self, memory: Memory) -> Memory:
        return memory[self.header.size :][: self.header.body_size]

    def close(self) -> None:
        self.core.close()
        self._mapping = None
        self.home.close()

    def check_open(self) -> None:
        self.mapping  # noqa: B018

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

    def counts(self) -> Counts:
        return Counts(*self.core.counts())

    def keys(self, counts: Counts, start: int = 0, stop: int = _core.MAX_KEY) -> NDArray[np.int64]:
        """Of the rows that were stored at that moment, those from `start` and before `stop`."""
        keys = np.arange(max(start, counts.tail), min(stop, counts.head), dtype=np.int64)
        return keys[~self.core.are_discarded(keys)] if counts.discarded else keys

    def rows_to_add(self, size: int) -> int:
        """For it to have that size. A discarded row makes room only when the ring passes it."""
        counts = self.counts()
        room = self.spec.capacity - counts.size - counts.discarded
        if (lacking := size - counts.size) <= room:
            return max(lacking, 0)
        ages = np.flatnonzero(self.core.are_discarded(np.arange(counts.tail, counts.head)))
        return room + int(ages[: lacking - room].max(initial=-1)) + 1

    def largest_key(self) -> int:
        """Of those that a caller may hold."""
        return _core.MAX_KEY if self.is_one_of_many_shards else self.counts().head - 1

    @property
    def mapping(self) -> Memory:
        if (memory := self._mapping) is None:
            raise BufferClosed("this handle is closed; attach a new one")
        return memory

    @property
    def memory(self) -> Memory:
        """As much of the mapping as the segment has grown to."""
        return self.mapping[: self.header.length_with(self._pages())]

    def _pages(self) -> int:
        return Arrays(self._body(self.mapping), self.spec, self.header.places).n_pages

    def arrays(self) -> Arrays:
        return Arrays(self._body(self.memory), self.spec, self.header.places)


@contextmanager
def _damaged(name: str) -> Iterator[None]:
    try:
        yield
    except (FormatError, OutOfSharedMemory) as error:
        raise FormatError(f"{name!r} is cut short or damaged: {error}") from None


def _reattach(name: str, identity: str, lock_timeout: float) -> Store:
    advice = (
        "A pickle holds only a buffer's name, not its rows: keep the creating handle open while "
        "others unpickle it, or keep the rows with buffer.save(path) and ReplayBuffer.load(path)"
    )
    try:
        home = home_at(None, name) if os.path.isabs(name) else InSharedMemory(name)
        store = Store.attach(home, lock_timeout=lock_timeout)
    except BufferNotFound:
        raise BufferNotFound(f"no buffer is named {name!r} any more. {advice}") from None
    if store.header.identity != identity:
        store.close()
        raise BufferNotFound(
            f"the buffer named {name!r} is gone, and another has taken its name. {advice}"
        )
    return store
