"""`ReplayBuffer`: the front door."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._batch import TransitionBatch
from ._checks import as_errors, as_keys
from ._dataset import CopiedRows, Dataset, LiveRows
from ._errors import SchemaError, ShmReplayError
from ._interrupts import deferred
from ._options import Options, Proportional, Rank, RateLimit, SharedFrames
from ._schema import Schema
from ._spec import Spec
from ._store import SHARD_KEYS, Store, entropy
from ._trajectories import Trajectories
from ._tree import Tree, map_leaves, walk
from ._views import view_slots
from ._writers import Adding, StreamPerThread, VectorWriter, Writer, autoreset_name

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


class ReplayBuffer(Adding, Trajectories):
    """A ring of transitions in shared memory, for any number of processes and threads at once.

    It pickles as a small handle, so it can be passed to a `Process` or a `Pool`.

    Args:
        capacity: The number of rows.
        observation_space, action_space: A `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`,
            `Dict`, `Tuple` or `Field`, or a dict or tuple of these.
        extras: More fields, as names and spaces.
        priority: `Rank()` or `Proportional()`, to draw by priority.
        frames: `SharedFrames()`, to store each frame once.
        limit: A `RateLimit`, to keep writers and the learner in step.
        on_full: "overwrite" drops the oldest row; "reject" raises `BufferFull`.
        name: What `attach` finds it by. The default is a random one.
        persist: Keep the name, and so the data, after this handle is closed.
        seed: Makes this handle's draws reproducible, given the same contents.
        lock_timeout: Seconds to wait for a lock holder that makes no progress.

    Raises:
        SchemaError: A space or the name of an extra cannot be used.
        BufferExists: The name is taken.
        OutOfSharedMemory: It does not fit. All its memory is reserved here.
    """

    def __init__(
        self,
        capacity: int,
        observation_space: Any,
        action_space: Any,
        *,
        extras: Mapping[str, Any] | None = None,
        priority: Rank | Proportional | None = None,
        frames: SharedFrames | None = None,
        limit: RateLimit | None = None,
        on_full: Literal["overwrite", "reject"] = "overwrite",
        name: str | None = None,
        persist: bool = False,
        seed: int | None = None,
        lock_timeout: float = 30.0,
    ) -> None:
        schema = Schema(observation_space, action_space, extras)
        spec = Spec(capacity, schema, Options(priority, frames, limit, on_full), entropy(seed)[1])
        self._create(
            Store.create, spec, name=name, persist=persist, seed=seed, lock_timeout=lock_timeout
        )

    def _create(self: Self, create: Callable[..., Store], *args: Any, **options: Any) -> Self:
        """Hold a new store. After Ctrl-C at any moment, there is none."""
        store = None
        try:
            with deferred():
                store = create(*args, **options)
                self._hold(store)
        except BaseException:
            if store:
                store.discard()
            raise
        return self

    def _hold(self: Self, store: Store) -> Self:
        self._store, self._schema = store, store.spec.schema
        self._streams = StreamPerThread(store.core)
        return self

    @classmethod
    def _on(cls: type[Self], store: Store) -> Self:
        return cls.__new__(cls)._hold(store)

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
        from ._collect.envs import spaces_of

        return cls(capacity, *spaces_of(env, env_kwargs), **options)

    @classmethod
    def attach(
        cls: type[Self], name: str, *, seed: int | None = None, lock_timeout: float = 30.0
    ) -> Self:
        """Another handle on a buffer, from any process of the same user.

        Raises `BufferNotFound`, or `FormatError` for a foreign or damaged segment.
        """
        return cls._on(Store.attach(name, seed=seed, lock_timeout=lock_timeout))

    @classmethod
    def load(
        cls: type[Self],
        path: str | os.PathLike[str],
        *,
        capacity: int | None = None,
        fields: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Self:
        """A new buffer from a file that `save` wrote, or from another tool's `.npz`.

        Args:
            capacity: The default is the saved one, or the number of rows. A smaller one keeps the
                newest rows, with a warning.
            fields: For another tool's file, our names and its own: `{"terminated": "done"}`.
                Names that are not standard become extras.
            options: Those of the constructor, except `extras`. They override the saved ones.

        Raises `FormatError` or `OutOfSharedMemory`, and leaves no segment. Nothing is unpickled.
        """
        from ._files.load import load

        return cls.__new__(cls)._create(load, path, capacity, fields, options)

    def save(
        self, path: str | os.PathLike[str], *, compress: bool = False, timeout: float | None = None
    ) -> None:
        """Write an `.npz` file at exactly `path`, atomically and durably. Writers wait meanwhile.

        It keeps rows, keys, episodes, priorities, bootstrap resamples and `options`. After an
        `OSError` or a kill, any earlier file at `path` is still whole. Raises `LockTimeout` if
        another pause or save outlasts `timeout`.
        """
        from ._files.native import save

        save(self._store, path, compress, timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._on, (self._store,)

    def __copy__(self: Self) -> Self:
        return self._on(copy.copy(self._store))

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        warnings.warn(
            "a copy of a buffer is another handle on the same rows; for rows of your own, use "
            "buffer.snapshot(), or buffer.save(path) and ReplayBuffer.load(path)",
            stacklevel=3,
        )
        return copy.copy(self)

    def close(self) -> None:
        """Detach. The creating handle also removes the name, unless `persist` was set.

        Other handles keep working, and arrays stay readable. Later calls raise `BufferClosed`.
        """
        self._store.close()

    def unlink(self) -> None:
        """Remove the name. The memory is freed once every handle and view is gone."""
        self._store.unlink()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._store.status().size

    def __repr__(self) -> str:
        return f"<ReplayBuffer {self._store.name!r} of capacity {self.capacity:,}>"

    @property
    def capacity(self) -> int:
        """The most rows that it holds."""
        return self._store.spec.capacity

    @property
    def name(self) -> str:
        """What `attach` finds it by."""
        return self._store.give_out_name()

    @property
    def nbytes(self) -> int:
        """The size of its segment."""
        return self._store.nbytes

    @property
    def fields(self) -> dict[str, Tree]:
        """Each stored field's name, and its `Field`, or dict or tuple of them."""
        fields: dict[str, Tree] = map_leaves(lambda field: field, self._schema.fields)
        return fields

    @property
    def options(self) -> Options:
        """Its `priority`, `frames`, `limit` and `on_full`."""
        return self._store.spec.options

    def stats(self) -> Stats:
        """Its size and counts, as they were at one moment."""
        s = self._store.status()
        counts = (s.head % SHARD_KEYS, s.sampled, s.episodes, s.stale_updates, s.recoveries)
        return Stats(s.size, self.capacity, *counts)

    def check(self) -> None:
        """Verify every internal invariant, and raise `ShmReplayError` on the first that fails."""
        if problem := self._store.core.check():
            raise ShmReplayError(f"buffer {self.name!r} is damaged: {problem}")

    def clear(self, *, timeout: float | None = None) -> None:
        """Drop every row. Keys are not reused. `LockTimeout` if a pause outlasts `timeout`."""
        self._store.core.clear(timeout)

    def writer(self) -> Writer:
        """One more stream of steps, for one more environment."""
        return Writer(self._store)

    def vector_writer(
        self, envs: Any = None, autoreset_mode: Any = None, *, num_envs: int | None = None
    ) -> VectorWriter:
        """A writer for a vector environment, or for a number of them and their autoreset mode."""
        if (envs is None) == (num_envs is None):
            raise TypeError("pass either a vector environment, or num_envs and autoreset_mode")
        count: Any = num_envs if envs is None else getattr(envs, "num_envs", envs)
        # Some versions of Gymnasium share one metadata dict between all vector environments.
        declared = getattr(getattr(envs, "unwrapped", None), "autoreset_mode", None)
        declared = declared or getattr(envs, "metadata", {}).get("autoreset_mode")
        mode = declared if autoreset_mode is None else autoreset_mode
        if mode is None:
            raise ValueError("pass autoreset_mode: it decides which steps are transitions")
        if declared is not None and autoreset_name(declared) != autoreset_name(mode):
            raise ValueError(
                f"these environments use {declared}, not {mode}; leave out autoreset_mode"
            )
        return VectorWriter(self._store, count, mode)

    def update(self, keys: ArrayLike, *, timeout: float | None = None, **fields: Any) -> int:
        """Write `reward` or extras, each `(*keys.shape, ...)`, back to rows. Returns how many.

        Key -1 is ignored, and a key that is gone is counted in `stale_updates`. Raises
        `SchemaError` for any other field or a mismatched value, and changes nothing then.
        """
        keys = as_keys(keys, self._store.largest_key)
        editable = ("reward", *self._schema.extras)
        if not fields or fields.keys() - editable:
            raise SchemaError(f"update takes some of {list(editable)}, but got {list(fields)}")
        values: list[Any] = [None] * len(self._schema.leaves)
        for name, value in fields.items():
            arrays = walk(self._schema.copy_field(name, value, keys.shape))
            for position, (_, array) in zip(self._schema.leaves_of(name), arrays, strict=True):
                values[position] = array.reshape(keys.size, *array.shape[keys.ndim :])
        return self._store.core.update(keys, tuple(values), timeout)

    def update_priorities(self, keys: ArrayLike, td_errors: ArrayLike) -> int:
        """Set rows' priorities to `abs(td_errors)`. Returns how many were applied.

        `td_errors` has the shape of `keys`, or a further axis of 1. Key -1 is ignored, a key that
        is gone is counted in `stale_updates`, and of duplicates the last wins. NaN or infinity is
        a `ValueError`, and changes nothing.
        """
        self._require_priorities()
        keys = as_keys(keys, self._store.largest_key)
        return self._store.core.update_priorities(keys, as_errors(td_errors, keys))

    def priorities(self, keys: ArrayLike) -> NDArray[np.float32]:
        """Rows' priorities as stored, before alpha and epsilon, shaped as `keys`. NaN if gone."""
        self._require_priorities()
        return self._store.core.priorities(as_keys(keys, self._store.largest_key))

    def rebalance(self) -> None:
        """Sort the heap, so that ranks are exact. Proportional priorities always are."""
        self._require_priorities()
        self._store.core.rebalance()

    def _require_priorities(self) -> None:
        if self._store.spec.options.priority is None:
            raise ValueError(
                "this buffer has no priorities; create it with Rank() or Proportional()"
            )

    def keys(self) -> NDArray[np.int64]:
        """The live keys, oldest first."""
        status = self._store.status()
        return np.arange(status.tail, status.head, dtype=np.int64)

    def view(self) -> TransitionBatch:
        """Read-only views into the segment: a row for each slot used so far, in slot order.

        `key` is -1 in a slot with no live row. Rows change under the views unless writers are
        `paused()`. With `SharedFrames`, `obs` and `next_obs` are `None`.
        """
        status = self._store.status()
        used: TransitionBatch = view_slots(self._store)[: status.head - status.origin]
        return used

    def paused(self, *, timeout: float | None = None) -> AbstractContextManager[None]:
        """Make `add`, `extend`, `update` and `clear` wait until the block ends or its process dies.

        Sampling and priority updates go on. Other threads' pauses wait, and so does `save`, which
        is one; entering raises `LockTimeout` if that wait outlasts `timeout`. A write from this
        thread is a `RuntimeError`.
        """
        return _core.Pause(self._store.core, timeout)

    def dataset(self) -> Dataset:
        """The rows live now, by key. Reading one since overwritten is a `StaleKeyError`."""
        return Dataset(LiveRows(self), self.keys())

    def snapshot(self) -> Dataset:
        """A private copy of the rows that are live now. Shared frames are expanded in it."""
        rows, episodes = self._copy_all(None)
        return Dataset(CopiedRows(rows, episodes), rows.key)
