"""The writes that a buffer and its writers have in common.

Each flattens its arguments to *leaves*, one for each array of a row, and gives them to a
`_core.Stream` (csrc/binding/stream.c). That stores them, and calls back `Schema.convert` for any
that it cannot use as it is.
"""

from __future__ import annotations

import threading
from typing import Any, Generic, TypeVar, cast

from numpy.typing import ArrayLike

from .. import _core
from .._spec.schema import Schema
from .._spec.spec import Spec
from . import bulk

Key = TypeVar("Key")
Keys = TypeVar("Keys")


class Cursor:
    """The stream that the next row continues. A writer has one, and a buffer one a thread."""

    stream: Any  # a `_core.Stream`, or something that has its methods
    # Only for a writer's `append`: the leaves of its last obs and action, and of its extras.
    pending: tuple[list[Any], list[Any]] | None = None


class CursorPerThread(threading.local, Cursor):
    def __init__(self, core: _core.Core) -> None:
        self.stream = _core.Stream(core)


class Adding(Generic[Key, Keys]):
    """`Key` and `Keys` are what writes return. A Ray writer, whose rows may be far, has `None`."""

    _spec: Spec
    _schema: Schema
    _cursor: Cursor

    def add(
        self,
        obs: Any,
        action: Any,
        next_obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        priority: float | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> Key:
        """Copy one transition into the buffer, and return its key.

        Successive adds from one thread, or to one writer, form an episode for as long as each
        `obs` is the previous `next_obs` and neither flag was set. `priority` defaults to the
        largest in the buffer. `timeout` bounds the wait for a pause, the rate limit or the queue.

        Raises:
            SchemaError: A value does not match its field.
            BufferFull: There is no room, and `on_full` is "reject"; or the row would overwrite an
                unroll that only this thread would take.
            LockTimeout, RateLimited: The wait ended first.
            OutOfSharedMemory, OSError: The pool of frames must grow, and there is no more room.

        Nothing is stored if it raises.
        """
        stream = self._cursor.stream
        if self._schema.is_plain and not extras:
            # A cast would cost every add a call.
            return stream.add(  # type: ignore[no-any-return, unused-ignore]
                priority, timeout, obs, action, next_obs, reward, terminated, truncated
            )
        standard = (obs, action, next_obs, reward, terminated, truncated)
        return cast(Key, stream.add(priority, timeout, *self._schema.flatten(standard, extras)))

    def extend(
        self,
        obs: Any,
        action: Any = None,
        next_obs: Any = None,
        reward: Any = None,
        terminated: Any = None,
        truncated: Any = False,
        *,
        consecutive: bool = False,
        priority: ArrayLike | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> Keys:
        """Copy N transitions, given as `(N, ...)`, all or none. Returns their keys, `(N,)`.

        The rows are unrelated: none is joined to another for n-step returns, stacks or windows.
        With `consecutive=True` they are as if added one by one. In place of the arrays, pass one
        `TransitionBatch` of plain rows, whose `key` and `weight` are ignored. Errors are those of
        `add`.
        """
        values = (obs, action, next_obs, reward, terminated, truncated)
        stream = self._cursor.stream
        keys = bulk.extend(stream, self._schema, values, extras, consecutive, priority, timeout)
        return cast(Keys, keys)

    def add_episode(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        terminated: Any,
        /,
        *,
        priority: ArrayLike | None = None,
        timeout: float | None = None,
        **extras: Any,
    ) -> Keys:
        """Copy a whole episode, all or nothing: T + 1 observations, and T of everything else.

        Its last step is `terminated`, or else truncated. It continues no earlier episode. Returns
        its keys, `(T,)`. Errors are those of `add`.
        """
        values = (observations, actions, rewards, terminated)
        keys = bulk.add_episode(self._cursor.stream, self._spec, values, extras, priority, timeout)
        self._cursor.pending = None
        return cast(Keys, keys)
