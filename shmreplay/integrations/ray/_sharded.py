"""`ShardedBuffer`: the handle that a driver and its tasks hold."""

from __future__ import annotations

import copy
import dataclasses
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from ray.util import register_serializer

from ... import _core
from ..._buffer import ReplayBuffer, Stats, store_of
from ..._collect.arguments import new_job
from ..._collect.result import FillResult
from ..._envs.source import spaces_of
from ..._errors import BufferClosed, BufferNotFound, FormatError
from ..._read.source import Queued
from ..._spec.metadata import as_metadata
from ..._spec.options import Options
from ..._spec.schema import Schema
from ..._spec.spec import Spec
from ..._store import entropy
from ..._util.checks import whole
from ..._util.tree import Tree
from ..._util.warn import warn
from ..._weights.shared import SharedWeights
from ._actors import this_node
from ._cluster import Cluster, chosen_nodes
from ._crews import ShardedCollector, divide, fill
from ._packing import pack
from ._reader import ShardReader
from ._shard import Shard, call
from ._weights import ClusterWeights
from ._writer import ShardWriter

Handle = tuple[type["ShardedBuffer"], dict[str, Any]]


class ShardedBuffer(Queued):
    """A `ReplayBuffer` on each node of a Ray cluster, which together sample as one.

    The arguments are those of `ReplayBuffer`, without `name` and `persist`. `capacity` and the
    frames' `memory` are for all the shards, while a `limit` or `queue` applies to each. `nodes`
    are the ids of those that get a shard, by default all that are alive. Pass the handle to tasks
    and actors, and have them write with `writer()`. If a node is lost, each handle warns once and
    goes on with the others.
    """

    _reader: ShardReader

    def __init__(
        self,
        capacity: int,
        observation_space: Any,
        action_space: Any,
        *,
        extras: Mapping[str, Any] | None = None,
        reward: Any = None,
        max_length: int | Mapping[str, int] | None = None,
        metadata: Mapping[str, Any] | None = None,
        nodes: Iterable[str] | None = None,
        seed: int | None = None,
        lock_timeout: float = 30.0,
        **options: Any,
    ) -> None:
        nodes = chosen_nodes(nodes)
        capacity = whole("capacity", capacity, len(nodes), len(nodes) * _core.MAX_CAPACITY)
        schema = Schema(observation_space, action_space, extras, reward, max_length)
        salt, chosen = entropy(seed)[1], Options(**options)
        if (frames := chosen.frames) and frames.memory:
            chosen = replace(chosen, frames=replace(frames, memory=frames.memory / len(nodes)))
        shares = divide(capacity, [1] * len(nodes))
        specs = [Spec(share, schema, chosen, salt, as_metadata(metadata)) for share in shares]
        with self._starting(nodes, seed, lock_timeout) as seeds:
            requests = {
                i: call(Shard.create, i, spec, seed=seeds[i], lock_timeout=lock_timeout)
                for i, spec in enumerate(specs)
            }
            for i, name in self._cluster.ask(requests).items():
                self._enrol(i, name, specs[i])

    @contextmanager
    def _starting(
        self, nodes: list[str], seed: int | None, lock_timeout: float
    ) -> Iterator[list[int | None]]:
        rng, self._lock_timeout = np.random.default_rng(seed), lock_timeout
        self._is_seeded = seed is not None
        _teach_ray(type(self))
        self._local: ReplayBuffer | None = None
        self._weights: list[SharedWeights] = []
        self._writers: weakref.WeakSet[ShardWriter] = weakref.WeakSet()
        self._is_creator, self._n_shards, self._cluster = True, len(nodes), Cluster(nodes)
        try:
            seeds = rng.integers(2**63, size=len(nodes)).tolist()
            yield [each if self._is_seeded else None for each in seeds]
            self._reader = ShardReader(self._spec, self._cluster, self._n_shards, rng)
        except BaseException:
            self.close()
            raise

    def _enrol(self, index: int, name: str, spec: Spec) -> None:
        member = self._cluster.members[index]
        member.name, member.capacity, self._spec = name, spec.capacity, spec

    @classmethod
    def for_env(
        cls, env: Any, capacity: int, *, env_kwargs: Mapping[str, Any] | None = None, **options: Any
    ) -> ShardedBuffer:
        """As `ReplayBuffer.for_env`."""
        return cls(capacity, *spaces_of(env, env_kwargs), **options)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        nodes: Iterable[str] | None = None,
        seed: int | None = None,
        lock_timeout: float = 30.0,
        **options: Any,
    ) -> ShardedBuffer:
        """The shards that `save` wrote, each on one of `nodes` that can see its file.

        Keys stay valid. `options` are those of `ReplayBuffer.load`, for each shard. With fewer
        nodes than files, some hold several shards; with more, some hold none.
        """
        folder, nodes, self = os.path.abspath(folder), chosen_nodes(nodes), cls.__new__(cls)
        scouts = Cluster(nodes)
        try:
            seen = scouts.ask_all(call(Shard.list_files, folder))
        finally:
            scouts.close()
        files = sorted({file for files in seen.values() for file in files})
        totals = {file.rpartition("-")[2].removesuffix(".npz") for file in files}
        if not files:
            raise FileNotFoundError(f"no node has shard files in {folder!r}")
        if len(totals) > 1:
            raise FormatError(f"{folder!r} mixes the shards of different buffers: {files}")
        homes: list[str] = []
        for file in files:
            homes.append(min((nodes[i] for i in seen if file in seen[i]), key=homes.count))

        options["lock_timeout"] = lock_timeout
        with self._starting(homes, seed, lock_timeout) as seeds:
            paths = [os.path.join(folder, file) for file in files]
            requests = {
                i: call(Shard.load, path, pack(options | {"seed": seeds[i]}))
                for i, path in enumerate(paths)
            }
            loaded, members = self._cluster.ask(requests), self._cluster.members
            if len({spec.salt for _, spec, *_ in loaded.values()}) > 1:
                raise FormatError(f"{folder!r} mixes the shards of different buffers")
            self._cluster.members = dict(sorted((x[-1], members[i]) for i, x in loaded.items()))
            for name, spec, _, index in loaded.values():
                self._enrol(index, name, spec)
            self._n_shards = int(totals.pop())
            if len(loaded) < self._n_shards:
                warn(f"only {len(loaded)} of {self._n_shards} shards were found")
        self._go_on_from(next(iter(loaded.values()))[2])
        return self

    def _go_on_from(self, place: dict[str, Any] | None) -> None:
        """What the saving handle knew beside its shards."""
        if place:
            self._reader.takes.dropped = place["dropped"]
            self._reader.takes.hold_again(np.array(place["held"], np.int64))
        if place and place["random"] and not self._is_seeded:
            self._reader.rng.bit_generator.state, self._is_seeded = place["random"], True

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        compress: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Have each node write `shard-I-of-N.npz` into `folder`, as that node sees it."""
        self._reader.refuse_own_pause("save")
        path = os.path.join(os.path.abspath(folder), "shard-")
        takes, random = self._reader.takes, self._is_seeded and self._reader.rng.bit_generator.state
        place = {"random": random, "held": takes.held_starts(), "dropped": takes.dropped}
        self._cluster.ask(
            {
                i: call(Shard.save, f"{path}{i}-of-{self._n_shards}.npz", compress, timeout, place)
                for i in self._cluster.members
            }
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Ray passes handles by a serializer of their own, so only other pickles come here."""
        raise TypeError(
            "a pickle or a deep copy of a ShardedBuffer would hold none of its rows. To keep them, "
            "use save(folder) and ShardedBuffer.load(folder); to share them, pass it to a Ray task"
        )

    def __copy__(self) -> ShardedBuffer:
        return _from_handle(_as_handle(self))

    def local(self) -> ReplayBuffer:
        """This node's shard, in shared memory. Its keys are the whole buffer's keys."""
        self._check_open()
        if self._local is None:
            node = this_node()
            names = [
                member.name for member in self._cluster.members.values() if member.node == node
            ]
            if not names:
                raise BufferNotFound(
                    f"node {node} has no shard; run this on one of "
                    f"{sorted({member.node for member in self._cluster.members.values()})}"
                )
            self._local = ReplayBuffer.attach(names[0], lock_timeout=self._lock_timeout)
            self._reader.local = store_of(self._local)
            self._reader.local.is_one_of_many_shards = self._n_shards > 1
        return self._local

    def close(self) -> None:
        """Detach, once this handle's writers are flushed. The creating handle does not wait for
        those, and also removes every shard and ends their workers."""
        with ExitStack() as closing:
            while self._weights:
                closing.callback(self._weights.pop().close)
            closing.callback(self._detach)
            for writer in list(self._writers):
                closing.callback(writer.abandon if self._is_creator else writer.close)

    def _detach(self) -> None:
        if self._local is not None:
            self._local.close()
        if self._is_creator:
            self._cluster.close()
        self._cluster.closed = True

    def _check_open(self) -> None:
        if self._cluster.closed:
            raise BufferClosed("this ShardedBuffer is closed")

    def __enter__(self) -> ShardedBuffer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def capacity(self) -> int:
        """Of the shards that are not known to be lost."""
        return self._cluster.capacity

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the dict that it was created with, which each shard has too."""
        return copy.deepcopy(self._spec.metadata)

    def stats(self) -> Stats:
        """The shards' totals. This handle's updates for lost shards count as stale."""
        each = map(dataclasses.astuple, self._cluster.ask_all(call(Shard.stats)).values())
        total = Stats(*map(sum, zip(*each, strict=True)))
        return dataclasses.replace(
            total,
            stale_updates=total.stale_updates + self._reader.lost_updates,
            queued=total.queued + self._reader.takes.held,
            dropped=total.dropped + self._reader.takes.dropped,
        )

    def fill(
        self,
        env: Any,
        size: int | None = None,
        *,
        workers: int | None = None,
        progress: bool = True,
        **options: Any,
    ) -> FillResult:
        """Run `shmreplay.fill` on every node at once. `size` is in all, and `workers` for each."""
        self._reader.refuse_own_pause("fill")
        size = self.capacity if size is None else whole("size", size, 1, self.capacity)
        return fill(self._cluster, new_job(self._spec, env, **options), size, workers, progress)

    def collector(
        self, env: Any, workers: int = 2, *, progress: bool = False, **options: Any
    ) -> ShardedCollector:
        """A `Collector` on each shard's node, with the same options. `workers` is for each."""
        return ShardedCollector(
            self._cluster, new_job(self._spec, env, **options), workers, progress
        )

    def weights(self, example: Tree) -> SharedWeights:
        """`SharedWeights` that Ray can pass to any node, in a policy or by themselves.

        Each node reads a copy in its own shared memory. `publish` waits for none of them, and a
        slow one skips to the newest version. They are closed with this handle at the latest.
        """
        self._check_open()
        self._weights.append(weights := ClusterWeights(example))
        return weights

    def writer(self) -> ShardWriter:
        """A stream of steps into this node's shard or, if it has none, into another's."""
        try:
            local = store_of(self.local())
        except BufferNotFound:
            local = None
        least = min(
            (m.capacity for m in self._cluster.members.values()), default=self._spec.capacity
        )
        spec = replace(self._spec, capacity=least)
        self._writers.add(writer := ShardWriter(spec, self._cluster, local, self._lock_timeout))
        return writer


def _teach_ray(kind: type[ShardedBuffer]) -> None:
    """Every process that has a handle must, before it passes one on."""
    register_serializer(kind, serializer=_as_handle, deserializer=_from_handle)


def _as_handle(buffer: ShardedBuffer) -> Handle:
    state = vars(buffer) | {
        "_is_creator": False,
        "_local": None,
        "_reader": None,
        "_weights": None,
        "_writers": None,
        "_is_seeded": False,
    }
    return type(buffer), state | {"_cluster": copy.copy(state["_cluster"])}


def _from_handle(handle: Handle) -> ShardedBuffer:
    kind, state = handle
    _teach_ray(kind)
    rng, buffer = np.random.default_rng(), kind.__new__(kind)
    reader = ShardReader(state["_spec"], state["_cluster"], state["_n_shards"], rng)
    vars(buffer).update(state, _reader=reader, _weights=[], _writers=weakref.WeakSet())
    return buffer
