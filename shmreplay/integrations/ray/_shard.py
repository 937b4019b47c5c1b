"""The actor that owns one node's buffer."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, cast

from ... import _core
from ..._buffer import ReplayBuffer, Stats, buffer_on, store_of
from ..._checkpoint.native import save
from ..._os import host
from ..._read.base import Items
from ..._read.options import Request, Terms
from ..._read.parts import ReaderMethod
from ..._read.place import place_of
from ..._read.reader import Reader
from ..._read.source import reader_of
from ..._spec.options import Proportional
from ..._spec.spec import Spec
from ..._store import SHARD_KEYS, Store
from ._jobs import Collecting, Filling
from ._packing import pack, pack_data, unpack

P = ParamSpec("P")
Call = bytes  # a method of `Shard`, and its arguments


class Reply(NamedTuple):
    """Every answer says how large the shard is, so that nobody has to ask."""

    value: Any
    error: Exception | None
    size: int
    mass: float  # what its share of a draw by priority is proportional to
    queued: int
    warnings: dict[str, str]
    failure: str | None = None  # of a collector's worker


def call(
    method: Callable[Concatenate[Shard, P], Any], /, *args: P.args, **options: P.kwargs
) -> Call:
    return pack_data((method, args, options))


class Shard:
    buffer: ReplayBuffer
    _last_take: tuple[bytes, dict[Any, Any]] = b"", {}

    def __init__(self) -> None:
        self._jobs: dict[bytes, Filling | Collecting] = {}

    def serve(self, request: Call) -> bytes:
        """Errors come back with their own types."""
        value = error = None
        try:
            method, args, options = pickle.loads(request)
            value = method(self, *args, **options)
        except Exception as raised:
            error = raised
        reply = tuple(self._reply(value, error))  # a class would cost each end an import
        return pack(reply) if error else pack_data(reply)

    def _reply(self, value: Any, error: Exception | None) -> Reply:
        if not hasattr(self, "buffer"):
            return Reply(value, error, 0, 0, 0, {})
        counts = self._reader.store.counts()
        if counts.was_overtaken:  # or a taker that never finds enough would not hear why
            self._reader.warn_of_drops()
        is_proportional = isinstance(self.buffer.options.priority, Proportional)
        mass = counts.total_mass if is_proportional else counts.size
        queued = counts.queued + self._reader.takes.held
        warnings, failure = self._reader.kept_warnings or {}, self._reader.store.failure
        return Reply(value, error, counts.size, mass, queued, warnings, failure)

    def nothing(self) -> None:
        pass

    def create(self, /, index: int, spec: Spec, **options: Any) -> str:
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

    def ask_reader(self, method: ReaderMethod, *args: Any) -> Any:
        return method(self._reader, *args)

    def stats(self) -> Stats:
        return self.buffer.stats()

    @cached_property
    def _reader(self) -> Reader:
        reader = cast(Reader, reader_of(self.buffer))
        reader.kept_warnings = {}
        return reader

    def list_files(self, folder: str) -> list[str]:
        return [path.name for path in Path(folder).glob("shard-*-of-*.npz")]

    def load(self, path: str, options: bytes) -> tuple[str, Spec, Any, int]:
        self.buffer = ReplayBuffer.load(path, **unpack(options))
        store = store_of(self.buffer)
        of_driver = store.progress and store.progress.handle.get("driver")
        return self.buffer.name, store.spec, of_driver, store.counts().head // SHARD_KEYS

    def save(self, path: str, compress: bool, timeout: float | None, of_driver: Any) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        store = self._reader.store
        place = place_of(self._reader, _core.Stream(store.core)) | {"driver": of_driver}
        save(store, path, compress, timeout, place)

    def usable_cores(self) -> int:
        return host.usable_cores()

    def start_job(self, token: bytes, kind: type, job: bytes, *args: int) -> None:
        if token not in self._jobs:
            self._jobs[token] = kind(self.buffer, unpack(job), *args)

    def ask_job(self, token: bytes, method: Callable[..., Any], *args: Any) -> Any:
        return method(self._jobs[token], *args)

    def end_job(self, token: bytes) -> None:
        if job := self._jobs.pop(token, None):
            job.halt()

    def close(self) -> None:
        for token in list(self._jobs):
            self.end_job(token)
        if (buffer := vars(self).pop("buffer", None)) is not None:
            buffer.close()


NOTHING = call(Shard.nothing)
