"""The actor that owns one node's buffer."""

from __future__ import annotations

import os
import pickle
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ray import cloudpickle

from ..._batch import TransitionBatch
from ..._buffer import ReplayBuffer
from ..._collect.api import FillResult, fill
from ..._options import Proportional
from ..._plans import Plan, plan_with_probability
from ..._segment import FOLDER
from ..._spec import Spec
from ..._store import SHARD_KEYS, Store


class Reply(NamedTuple):
    """Every answer says how large the shard is, so that nobody has to ask."""

    value: Any
    error: Exception | None
    size: int
    mass: float  # what its share of a draw by priority is proportional to


def pack(message: Any) -> bytes:
    """Ray passes bytes as they are, but is slow over each other argument or array."""
    packed: bytes = cloudpickle.dumps(message)  # type: ignore[no-untyped-call]
    return packed


class _Buffer(ReplayBuffer):
    def _read(self, plan: Plan, *args: Any, **options: Any) -> TransitionBatch:
        by_priority = plan.beta is not None
        return super()._read(plan_with_probability(plan) if by_priority else plan, *args, **options)


class Shard:
    buffer: ReplayBuffer
    _filling: tuple[ReplayBuffer, Future[FillResult]] | None = None

    @cached_property
    def _name(self) -> str:
        """A new name, which is removed when this process ends.

        Ray ends an actor by killing its process group, Python's resource tracker included. So a
        shell outside the group waits for a pipe that only this process holds.
        """
        name = f"shmreplay-shard-{os.urandom(8).hex()}"
        watched, _held_until_exit = os.pipe()
        janitor = [
            "sh",
            "-c",
            'exec 3<&0; (read _ <&3; rm -f "$0") >/dev/null 2>&1 &',
            f"{FOLDER}/{name}",
        ]
        subprocess.run(janitor, stdin=watched, start_new_session=True, check=True)
        os.close(watched)
        return name

    def call(self, request: bytes) -> bytes:
        return pack(self._reply_to(*pickle.loads(request)))

    def _reply_to(self, method: str, args: tuple[Any, ...], options: dict[str, Any]) -> Reply:
        """Run one of our methods, or the buffer's. Errors come back with their own types."""
        value = error = None
        try:
            value = (getattr(self, method, None) or getattr(self.buffer, method))(*args, **options)
        except Exception as raised:
            error = raised
        if not hasattr(self, "buffer") or method == "close":
            return Reply(value, error, 0, 0)
        status = self.buffer._store.status()
        is_proportional = isinstance(self.buffer.options.priority, Proportional)
        return Reply(
            value, error, status.size, status.total_mass if is_proportional else status.size
        )

    def nothing(self) -> None:
        pass

    def create(self, index: int, spec: Spec, **options: Any) -> str:
        def start_at_own_keys(store: Store) -> None:
            store.start(index * SHARD_KEYS, index * SHARD_KEYS)

        self.buffer = _Buffer._on(
            Store.create(spec, populate=start_at_own_keys, name=self._name, **options)
        )
        return self.buffer.name

    def list_files(self, folder: str) -> list[str]:
        return [path.name for path in Path(folder).glob("shard-*-of-*.npz")]

    def load(self, path: str, **options: Any) -> tuple[str, Spec, int]:
        self.buffer = _Buffer.load(path, name=self._name, **options)
        store = self.buffer._store
        return self.buffer.name, store.spec, store.status().head // SHARD_KEYS

    def save(self, path: str, compress: bool, timeout: float | None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        self.buffer.save(path, compress=compress, timeout=timeout)

    def start_fill(self, *args: Any, **options: Any) -> None:
        """In a thread, so that the shard can still answer. Ray's threads rule out forking."""
        self.stop_fill()
        handle = ReplayBuffer.attach(self.buffer.name, lock_timeout=self.buffer._store.lock_timeout)
        pool = ThreadPoolExecutor(1)
        options |= {"progress": False, "start_method": "spawn"}
        self._filling = handle, pool.submit(fill, handle, *args, **options)
        pool.shutdown(wait=False)

    def fill_result(self) -> FillResult | None:
        if self._filling is None:
            raise RuntimeError("another call has stopped this fill; run one at a time")
        return self._filling[1].result() if self._filling[1].done() else None

    def stop_fill(self) -> None:
        """Closing a fill's handle ends it."""
        if self._filling:
            (handle, future), self._filling = self._filling, None
            handle.close()
            wait([future])
