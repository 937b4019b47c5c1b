"""`ReplayBuffer`: making, keeping and closing one. `Adding` has its writes, `Source` its reads."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._batch import TransitionBatch
from ._errors import ShmReplayError
from ._read.episodes import all_episodes, as_episode
from ._read.options import RowOptions, spelt_out
from ._read.place import go_on_from_place, place_of
from ._read.reader import Reader
from ._read.source import Queued, Source, reader_of
from ._read.views import view_slots
from ._spec.metadata import as_metadata
from ._spec.options import Options, Proportional, Queue, Rank, RateLimit, SharedFrames
from ._spec.schema import Schema
from ._spec.spec import Spec
from ._store import SHARD_KEYS, Store, entropy, home_at
from ._util.interrupts import deferred
from ._write.adding import Adding, CursorPerThread
from ._write.vector import VectorWriter, count_and_mode
from ._write.writer import Writer

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._read.dataset import Dataset

Self = TypeVar("Self", bound="ReplayBuffer")


@dataclass(frozen=True)
class Stats:
    """A buffer's size, and its counts over all processes. `clear()` does not reset the counts."""

    size: int
    capacity: int
    added: int
    sampled: int  # rows, not counting padding
    episodes: int  # those that ended with a flag
    stale_updates: int
    recoveries: int  # repairs after a process died with the lock
    frame_bytes: int = 0  # of the pool of shared frames, in use
    queued: int = 0  # unrolls that wait to be taken
    dropped: int = 0  # and those that lost a row first


class ReplayBuffer(Queued, Adding[int, NDArray[np.int64]]):
    """A ring of transitions in shared memory, for any number of processes and threads at once.

    Pass it to a `Process` or a `Pool`, and it goes as a small handle. `copy.deepcopy` gives a
    buffer of its own.

    Args:
        capacity: The number of rows.
        observation_space, action_space: A `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`,
            `Text`, `Sequence`, `Graph`, `Dict`, `Tuple` or `Field`, or a dict or tuple of these.
        extras: More fields, as names and spaces.
        reward: A float32 `Field`, such as `Field(3)`, for several agents or objectives.
        max_length: For fields of varying length: one limit, or one for each dotted name.
        priority: `Rank()` or `Proportional()`, to draw by priority.
        frames: `SharedFrames()`, to store each frame once, perhaps compressed or as JPEG.
        limit: A `RateLimit`, to keep writers and the learner in step.
        queue: A `Queue`, so that `take` gives each step once.
        on_full: "overwrite" drops the oldest row; "reject" raises `BufferFull`.
        metadata: A dict of up to 1 MiB of JSON, which every handle sees and `save` keeps.
        name: What `attach` finds it by. The default is a random one.
        path: In place of `name`, a new file to live in. It may be larger than memory, and stays
            until `unlink()`.
        persist: Keep the name, and so the data, after this handle is closed.
        seed: Makes this handle's draws reproducible, given the same contents.
        lock_timeout: Seconds to wait for a lock holder that makes no progress.

    Raises:
        SchemaError: A space or the name of an extra cannot be used.
        BufferExists: The name or the path is taken.
        OutOfSharedMemory: It does not fit. Its memory is reserved here, but for a pool that grows.
        OSError: With `path`, the disk has no room for it. That is reserved likewise.
    """

    _reader: Reader

    def __init__(
        self,
        capacity: int,
        observation_space: Any,
        action_space: Any,
        *,
        extras: Mapping[str, Any] | None = None,
        reward: Any = None,
        max_length: int | Mapping[str, int] | None = None,
        priority: Rank | Proportional | None = None,
        frames: SharedFrames | None = None,
        limit: RateLimit | None = None,
        queue: Queue | None = None,
        on_full: Literal["overwrite", "reject"] = "overwrite",
        metadata: Mapping[str, Any] | None = None,
        name: str | None = None,
        path: str | os.PathLike[str] | None = None,
        persist: bool = False,
        seed: int | None = None,
        lock_timeout: float = 30.0,
    ) -> None:
        schema = Schema(observation_space, action_space, extras, reward, max_length)
        options = Options(priority, frames, limit, on_full, queue=queue)
        _, salt = entropy(seed)
        spec = Spec(capacity, schema, options, salt, as_metadata(metadata))
        self._create(
            Store.create,
            spec,
            name=name,
            path=path,
            persist=persist,
            seed=seed,
            lock_timeout=lock_timeout,
        )

    def _create(self: Self, create: Callable[..., Store], *args: Any, **options: Any) -> Self:
        """Be a handle on the store that `create` makes. Ctrl-C at any moment leaves no segment."""
        store = None
        try:
            with deferred():
                store = create(*args, **options)
                self._bind(store)
        except BaseException:
            if store:
                store.discard()
            raise
        return self

    def _bind(self: Self, store: Store) -> Self:
        self._store, self._spec, self._schema = store, store.spec, store.spec.schema
        self._reader, self._cursor = Reader(store), CursorPerThread(store.core)
        go_on_from_place(self._reader, self._cursor.stream)
        return self

    def _place(self) -> dict[str, Any]:
        return place_of(self._reader, self._cursor.stream)

    @classmethod
    def _on(cls: type[Self], store: Store) -> Self:
        return cls.__new__(cls)._bind(store)

    @classmethod
    def for_env(
        cls: type[Self],
        env: Any,
        capacity: int,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """A buffer with the spaces of an environment, a vector environment, an id or a factory.

        `env_kwargs` go to `gymnasium.make` or the factory, and `options` to the constructor.
        """
        from ._envs.source import spaces_of

        return cls(capacity, *spaces_of(env, env_kwargs), **options)

    @classmethod
    def attach(
        cls: type[Self],
        name: str | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        force: bool = False,
        seed: int | None = None,
        lock_timeout: float = 30.0,
    ) -> Self:
        """Another handle on a buffer, by its `name` or `path`, from any process of the same user.

        A file that was last used in another boot and was not closed may hold wrong rows, so it
        is refused unless `force` is set. That repairs it, and drops rows that are plainly lost.

        Raises `BufferNotFound`, or `FormatError` for a foreign or damaged segment.
        """
        if path is None and isinstance(name, str) and os.path.isabs(name) and os.path.isfile(name):
            name, path = None, name  # as `name` gives for a file
        home = home_at(name, path, force)
        return cls._on(Store.attach(home, seed=seed, lock_timeout=lock_timeout))

    @classmethod
    def load(
        cls: type[Self],
        source: str | os.PathLike[str] | ReplayBuffer | Dataset,
        /,
        *,
        path: str | os.PathLike[str] | None = None,
        capacity: int | None = None,
        fields: Mapping[str, str] | None = None,
        max_episode_steps: int | None = None,
        like: ReplayBuffer | Mapping[str, Any] | None = None,
        episodes: Iterable[int] | str | None = None,
        image_size: tuple[int, int] | None = None,
        ends: Literal["terminated", "truncated"] | None = None,
        obs_after_action: bool | None = None,
        **options: Any,
    ) -> Self:
        """A new buffer from a file that `save` wrote, a buffer, a dataset or another tool's data.

        If the saved or copied handle had a `seed`, the new one draws on where that left off.

        A recording is an `.npz`, HDF5 or Zarr with an array for each field; a folder with a file
        for each episode; or what robomimic, LIBERO, ManiSkill, d3rlpy, Diffusion Policy, LeRobot,
        DrQ-v2 or DreamerV3 writes.

        Args:
            path: A file for the new buffer to live in.
            capacity: The default is the saved one, or the number of rows. A smaller one keeps the
                newest rows, with a warning.
            fields: For another tool's file, our names and its own: `{"terminated": "done"}`.
                "obs.state" is a key of the observation, and other names become extras.
            max_episode_steps: Its time limit, if it marks no ends as time limits. An end at
                this length is truncated, and an earlier one is terminated.
            like: A buffer, or a dict such as its `fields`, whose dtypes and shapes the rows take
                by the rules of `add`. Keys of the observation that it lacks are left out, and so
                are its extras that the file lacks. Tasks take a buffer's numbers, by their text.
            episodes: The numbers of those to load, or the name of a robomimic mask.
            image_size: The height and width to scale pictures to, as they are decoded.
            ends: How its episodes ended, if it does not say.
            obs_after_action: Whether each observation was recorded after the action in its row.
            options: Those of the constructor, except `reward`. They override the saved ones.
                `extras` adds fields, filled with zeros. To `metadata`, a recording adds the keys
                that it knows.

        Raises `FormatError` or `OutOfSharedMemory`, and leaves no segment. Nothing is unpickled.
        """
        from ._importers.hints import Hints
        from ._load import load
        from ._open import Opening, borrowed, opened
        from ._read.subset import SubsetReader

        hints = Hints.checked(
            fields=fields,
            max_episode_steps=max_episode_steps,
            like=like,
            episodes=episodes,
            image_size=image_size,
            ends=ends,
            obs_after_action=obs_after_action,
        )
        opening: Opening
        if isinstance(source, ReplayBuffer):
            opening = borrowed(source._store, hints, handle=source._place())
        elif not isinstance(source, Source):
            opening = opened(source, hints)
        elif isinstance(rows := reader_of(source), SubsetReader):
            opening = borrowed(rows.whole.store, hints, handle={}, keys=rows.keys)
        else:
            raise TypeError(f"a {type(source).__name__} has several buffers; load one of them")
        return cls.__new__(cls)._create(load, opening, capacity, options | {"path": path})

    def save(
        self, path: str | os.PathLike[str], *, compress: bool = False, timeout: float | None = None
    ) -> None:
        """Write an `.npz` file at exactly `path`, atomically and durably.

        It holds exactly the rows that are live when it begins. A write waits only if it would
        change or evict a row that has not been copied yet.

        It keeps rows, keys, episodes, priorities, bootstrap resamples, `options` and `stats()`, and
        what a seeded handle would draw next. After an `OSError` or a kill, any earlier file at
        `path` is still whole. Raises `LockTimeout` if another thread's pause outlasts `timeout`,
        and `BufferExists` if a buffer lives at `path`. Another format's suffix, such as `.hdf5`,
        is a `ValueError`.
        """
        from ._checkpoint.native import save

        save(self._store, path, compress, timeout, self._place())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._on, (self._store,)

    def __copy__(self: Self) -> Self:
        return self._on(copy.copy(self._store))

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        store = copy.deepcopy(self._store, memo)
        if store.progress:
            store.progress.handle = self._place()
        return self._on(store)

    def close(self) -> None:
        """Detach. The creating handle also removes the name, unless `persist` was set.

        A file stays, and its last handle flushes it to the disk, or raises `OSError`.
        Other handles keep working, and arrays stay readable. Later calls raise `BufferClosed`.
        """
        self._store.close()

    def unlink(self) -> None:
        """Remove the name or the file. Its room is freed once every handle and view is gone."""
        self._store.home.unlink()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ReplayBuffer {self._store.name!r} of capacity {self.capacity:,}>"

    @property
    def capacity(self) -> int:
        """The most rows that it holds."""
        return self._store.spec.capacity

    @property
    def name(self) -> str:
        """What `attach` finds it by. For a buffer in a file, that is its absolute path."""
        return self._store.home.give_out_name()

    @property
    def path(self) -> Path | None:
        """The file that it lives in, or `None` if it is in shared memory."""
        return self._store.home.path

    @property
    def nbytes(self) -> int:
        """The memory, or the room on disk, that is reserved for it now."""
        return self._store.nbytes

    @property
    def options(self) -> Options:
        """Its `priority`, `frames`, `limit`, `queue` and `on_full`."""
        return self._store.spec.options

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the dict that it was created with."""
        return copy.deepcopy(self._store.spec.metadata)

    def stats(self) -> Stats:
        """Its size and counts, as they were at one moment."""
        counts, takes = self._store.counts(), self._reader.takes
        return Stats(
            size=counts.size,
            capacity=self.capacity,
            added=counts.head % SHARD_KEYS,
            sampled=counts.sampled,
            episodes=counts.episodes,
            stale_updates=counts.stale_updates,
            recoveries=counts.recoveries,
            frame_bytes=counts.frame_bytes,
            queued=counts.queued + takes.held,
            dropped=counts.dropped + takes.dropped,
        )

    def check(self) -> None:
        """Verify every internal invariant, and raise `ShmReplayError` on the first that fails."""
        if problem := self._store.core.check():
            raise ShmReplayError(f"buffer {self.name!r} is damaged: {problem}")

    def clear(self, *, timeout: float | None = None) -> None:
        """Drop every row. Keys are not reused. `LockTimeout` if a pause outlasts `timeout`."""
        self._store.core.clear(timeout)
        self._reader.takes.drop_held()

    def writer(self) -> Writer:
        """One more stream of steps, for one more environment."""
        return Writer(self._store)

    def vector_writer(
        self, envs: Any = None, autoreset_mode: Any = None, *, num_envs: int | None = None
    ) -> VectorWriter:
        """A writer for a vector environment, or for a number of them and their autoreset mode."""
        return VectorWriter(self._store, *count_and_mode(envs, autoreset_mode, num_envs))

    def sample_episode(
        self, *, fields: Iterable[str] | None = None, timeout: float | None = None
    ) -> TransitionBatch:
        """Draw one complete episode, uniformly, as `(T, ...)`.

        An episode is complete when it ended with a flag and its first step is still stored.
        Raises `NotEnoughData` if there is none, after waiting up to `timeout` seconds.
        """
        return as_episode(self.sample_episodes(1, fields=fields, timeout=timeout)[0])

    def episodes(self, *, fields: Iterable[str] | None = None) -> Iterator[TransitionBatch]:
        """The episodes that are complete now, oldest first, each as `(T, ...)`.

        They are copied one at a time, and any that has been evicted meanwhile is skipped.
        """
        return all_episodes(self._reader, fields)

    def rebalance(self) -> None:
        """Sort the heap, so that ranks are exact. Other priorities always are."""
        self._reader.require_priorities()
        self._store.core.rebalance()

    def keys(self) -> NDArray[np.int64]:
        """The live keys, oldest first."""
        return self._store.keys(self._store.counts())

    def view(self) -> TransitionBatch:
        """Read-only views into the segment: a row for each slot used so far, in slot order.

        `key` is -1 in a slot with no live row. Rows change under the views unless writers are
        `paused()`. What is in `SharedFrames` is left out.
        """
        counts = self._store.counts()
        used: TransitionBatch = view_slots(self._store)[: counts.head - counts.origin]
        return used

    def paused(self, *, timeout: float | None = None) -> AbstractContextManager[None]:
        """Make writes, `update` and `discard` wait until the block ends or its process dies.

        Sampling and priority updates go on. Other threads' pauses and saves wait their turn;
        entering raises `LockTimeout` if that wait outlasts `timeout`. A write from this
        thread is a `RuntimeError`.
        """
        return _core.Pause(self._store.core, timeout)

    @spelt_out
    def dataset(self, keys: ArrayLike | None = None, **options: Unpack[RowOptions]) -> Dataset:
        """These rows in this order, or by default those live now, oldest first. None is copied.

        The options are those of `get`, and apply to indexing and draws. Key -1 is left out, as are
        rows that lack an earlier or a next step that the options need. Once a row has been
        overwritten, reading it is a `StaleKeyError`, and so is a draw that might have chosen it.
        """
        from ._read.dataset import dataset_of

        return dataset_of(self._reader, keys, options)

    def snapshot(self) -> Dataset:
        """A private copy of the rows that are live now. Shared frames are expanded in it.

        Writers go on meanwhile, as they do during `save`.
        """
        from ._read.dataset import dataset_of
        from ._read.snapshot import snapshot_of

        return dataset_of(snapshot_of(self._reader), None, {})


def store_of(buffer: ReplayBuffer) -> Store:
    return buffer._store


def buffer_on(store: Store) -> ReplayBuffer:
    return ReplayBuffer._on(store)


def buffer_from(create: Callable[..., Store], *args: Any) -> ReplayBuffer:
    return ReplayBuffer.__new__(ReplayBuffer)._create(create, *args)
