"""A writer for any node of the cluster."""

from __future__ import annotations

import atexit
import math
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from ... import _core
from ..._errors import BufferClosed, BufferFull, LockTimeout, RateLimited
from ..._os import processes
from ..._spec.spec import Spec
from ..._store import Store
from ..._util.checks import real
from ..._util.warn import warn
from ..._write.writer import Writing
from ._actors import this_node
from ._cluster import Cluster
from ._outbox import Outbox
from ._sender import Sender, lost

PATIENCE_SECONDS = 10.0  # with no row stored, when an exception or the exit ends a writer
LOOK_SECONDS = 0.1  # between a near writer's looks at whether its shard still lives
TURN_SECONDS = _core.SILENT_SECONDS + 1  # of its waits, so that a long one still explains itself

_sending: weakref.WeakSet[Outbox] = weakref.WeakSet()


class ShardWriter(Writing[None, None]):
    """One environment's stream of steps, from `ShardedBuffer.writer()`. For one thread at a time.

    It has a `Writer`'s calls, which check their input at once and return no keys. On a node that
    has no shard they return before their rows are stored, and wait only while 256 MiB are unsent.
    If the shard then refuses some, a later call raises its error, and stores nothing.
    """

    def __init__(
        self, spec: Spec, cluster: Cluster, local: Store | None, lock_timeout: float
    ) -> None:
        self._cluster, self._lock_timeout = cluster, lock_timeout
        super().__init__(spec, None)
        self._cursor.stream = (
            Near(local, weakref.WeakMethod(self._go_far)) if local else self._go_far()
        )

    def _go_far(self) -> Outbox:
        self._cursor.stream = outbox = Outbox(self._spec)
        sender = Sender(outbox, list(self._cluster.members.values()), self._lock_timeout)
        threading.Thread(target=sender.run, name="shmreplay-sender", daemon=True).start()
        weakref.finalize(self, outbox.finish).atexit = False
        _sending.add(outbox)
        atexit.unregister(_drain_all)
        atexit.register(_drain_all)  # last, so that it runs before Ray shuts down
        return outbox

    def flush(self, timeout: float | None = None) -> None:
        """Wait until every row is stored. Raises `RateLimited` if that outlasts `timeout`."""
        self._cursor.stream.flush(
            None if timeout is None else real("timeout", timeout, 0, math.inf)
        )

    def close(self) -> None:
        """Flush, and take no more rows, as leaving the block does."""
        try:
            self.flush()
        except KeyboardInterrupt:
            self.abandon()
            raise
        except BaseException:
            self._cursor.stream.drain(PATIENCE_SECONDS)
            raise
        self.abandon()

    def abandon(self) -> None:
        """Close without waiting. It warns of any rows that are not yet stored."""
        self._cursor.stream.drain(0)

    def __enter__(self) -> ShardWriter:
        return self

    def __exit__(self, kind: object, exception: BaseException | None, trace: object) -> None:
        if exception is None:
            self.close()
        else:
            self._cursor.stream.drain(PATIENCE_SECONDS)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(
            "this writer stays in its process; pass the buffer, and call writer() there"
        )


class Near:
    """A stream into this node's own shard, until that is lost."""

    def __init__(self, store: Store, go_far: weakref.WeakMethod[Any]) -> None:
        self._store, self._stream, self._go_far = store, _core.Stream(store.core), go_far
        self._count, self._next_look, self._is_closed = 0, 0.0, False
        self.cut, options = self._stream.cut, store.spec.options
        self._turn = TURN_SECONDS if options.limit or options.queue else None

    def add(self, *args: Any) -> None:
        self._write(1, self._stream.add, *args)

    def extend(self, count: int, consecutive: bool, fresh: bool, *args: Any) -> None:
        self._write(count, partial(self._stream.extend, count, consecutive, fresh), *args)

    def step(self, priority: Any, timeout: float | None, *leaves: Any) -> None:
        if far := self._write(1, self._stream.step, priority, timeout, *leaves):
            next_obs = self._store.spec.schema.leaves_of("next_obs")
            far.reset(tuple(leaves[at] for at in next_obs), None)  # for the next step to start from

    def reset(self, obs: tuple[Any, ...], mask: None) -> None:
        self._check_open()
        self._stream.reset(obs, mask)

    def flush(self, timeout: float | None) -> None:
        self._next_look = 0.0
        if not self._is_closed:
            self._wrote(0)

    def drain(self, patience: float) -> None:
        self._is_closed = True

    def _check_open(self) -> None:
        if self._is_closed:
            raise BufferClosed("this writer is closed; get another from buffer.writer()")

    def _write(
        self, count: int, write: Callable[..., Any], priority: Any, timeout: Any, *leaves: Any
    ) -> Outbox | None:
        """Nobody draws from a lost shard, so a wait for that must look up now and then."""
        self._check_open()
        turn = self._turn if timeout is None else timeout
        while True:
            try:
                write(priority, turn, *leaves)
            except (RateLimited, LockTimeout, BufferFull) as error:
                if not self._store.home.is_named():
                    self._next_look = 0.0
                elif turn is timeout or isinstance(error, BufferFull):
                    raise
                else:
                    continue
            return self._wrote(count)

    def _wrote(self, count: int) -> Outbox | None:
        """The stream that takes over, if the shard is lost. Its memory outlives it here."""
        self._count += count
        if (now := time.monotonic()) < self._next_look:
            return None
        self._next_look = now + LOOK_SECONDS
        if self._store.home.is_named() or not (go_far := self._go_far()):
            return None
        far: Outbox = go_far()
        warn(lost(this_node(), "its memory is gone", self._count))
        return far


def _drain_all() -> None:
    for outbox in list(_sending):
        outbox.drain(PATIENCE_SECONDS)


def _disown_all() -> None:
    for outbox in list(_sending):
        outbox.disown()


processes.after_fork(_disown_all)
