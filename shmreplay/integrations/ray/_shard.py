"""The actor that owns one node's buffer."""

from __future__ import annotations

import io
import pickle
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

from ray import cloudpickle

from ... import _core
from ..._buffer import ReplayBuffer, buffer_on, store_of
from ..._checkpoint.native import save
from ..._collect.api import FillResult, fill
from ..._read.base import Items
from ..._read.moments import Tally
from ..._read.options import Request, Terms
from ..._read.place import place_of
from ..._read.reader import Reader
from ..._read.source import reader_of
from ..._spec.options import Proportional
from ..._spec.spec import Spec
from ..._store import SHARD_KEYS, Store


class Reply(NamedTuple):
    """Every answer says how large the shard is, so that nobody has to ask."""

    value: Any
    error: Exception | None
    size: int
    mass: float  # what its share of a draw by priority is proportional to
    queued: int
    warnings: dict[str, str]


class _Pickler(cloudpickle.Pickler):
    """A policy's `SharedWeights` go as a handle, as they do to any worker."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Store:
            return value.as_handle()
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


def pack(message: Any) -> bytes:
    """Ray passes bytes as they are, but is slow over each other argument or array."""
    _Pickler(file := io.BytesIO()).dump(message)  # type: ignore[no-untyped-call]
    return file.getvalue()


class Shard:
    buffer: ReplayBuffer
    _filling: tuple[ReplayBuffer, Future[FillResult]] | None = None
    _last_take: tuple[bytes, dict[Any, Any]] = b"", {}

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
            return Reply(value, error, 0, 0, 0, {})
        counts = self._reader.store.counts()
        if counts.was_overtaken:  # or a taker that never finds enough would not hear why
            self._reader.warn_of_drops()
        is_proportional = isinstance(self.buffer.options.priority, Proportional)
        mass = counts.total_mass if is_proportional else counts.size
        queued = counts.queued + self._reader.takes.held
        return Reply(value, error, counts.size, mass, queued, self._reader.kept_warnings or {})

    def nothing(self) -> None:
        pass

    def create(self, index: int, spec: Spec, **options: Any) -> str:
        def start_at_own_keys(store: Store) -> None:
            store.start(index * SHARD_KEYS, index * SHARD_KEYS)

        self.buffer = buffer_on(Store.create(spec, populate=start_at_own_keys, **options))
        return self.buffer.name

    def read(self, request: Request, items: Items) -> dict[Any, Any]:
        plan = self._reader.plan(request)
        arrays = self._reader.carry_out(plan, items, Terms(timeout=0), ())
        return dict(zip(plan.paths, arrays, strict=True))

    def take(self, token: bytes, request: Request, count: int) -> dict[Any, Any]:
        """A call that was cut off is sent again, and must not lose the first one's unrolls."""
        if self._last_take[0] != token:
            self._last_take = token, self.read(request, (count,))
        return self._last_take[1]

    def is_jammed(self, request: Request, wanted: int) -> bool:
        return self._reader.takes.look(self._reader.plan(request), wanted)[1]

    def least_probability(self) -> float:
        return self._reader.core.least_probability()

    def by_key(self, method: str, *args: Any) -> Any:
        return getattr(self._reader, method)(*args)

    def tally(self, fields: tuple[str, ...], pooled: bool) -> Tally:
        return self._reader.tally(fields, pooled)

    def largest_key(self) -> int:
        return self._reader.largest_key()

    @cached_property
    def _reader(self) -> Reader:
        reader = cast(Reader, reader_of(self.buffer))
        reader.kept_warnings = {}
        return reader

    def list_files(self, folder: str) -> list[str]:
        return [path.name for path in Path(folder).glob("shard-*-of-*.npz")]

    def load(self, path: str, **options: Any) -> tuple[str, Spec, Any, int]:
        self.buffer = ReplayBuffer.load(path, **options)
        store = store_of(self.buffer)
        of_driver = store.progress and store.progress.handle.get("driver")
        return self.buffer.name, store.spec, of_driver, store.counts().head // SHARD_KEYS

    def save(self, path: str, compress: bool, timeout: float | None, of_driver: Any) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        store = self._reader.store
        place = place_of(self._reader, _core.Stream(store.core)) | {"driver": of_driver}
        save(store, path, compress, timeout, place)

    def start_fill(self, *args: Any, **options: Any) -> None:
        """In a thread, so that the shard can still answer. Ray's threads rule out forking."""
        self.stop_fill()
        handle = ReplayBuffer.attach(
            self.buffer.name, lock_timeout=store_of(self.buffer).lock_timeout
        )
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
