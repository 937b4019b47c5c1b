"""The methods of `ReplayBuffer` that read runs of steps: windows and whole episodes."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._batch import TransitionBatch
from ._checks import check_reachable, real, whole
from ._convert import convert
from ._errors import LockTimeout, NotEnoughData, SchemaError, StaleKeyError
from ._field import Field
from ._plans import Names, Query, as_names, plan_windows, plan_with_episodes, window_query
from ._sampling import Method, Sampling
from ._schema import Schema
from ._tree import Tree, map_leaves


class Trajectories(Sampling):
    def sample_windows(
        self,
        batch_size: int,
        length: int | None,
        *,
        pad: Literal["zero", "absorbing"] | None = "zero",
        pad_values: Mapping[str, Any] | None = None,
        by: Literal["step", "episode"] = "step",
        stride: int = 1,
        burn_in: int = 0,
        method: Method | None = None,
        beta: float | None = None,
        fields: Iterable[str] | None = None,
        min_size: int = 1,
        timeout: float | None = None,
        out: TransitionBatch | None = None,
    ) -> TransitionBatch:
        """Draw consecutive steps of one episode each, finished or not.

        Fields, `key` and `mask` are `(B, burn_in + length, ...)`; `start_key` and `weight` are
        `(B,)`. Padding, and burn-in that is not there, has `mask` false and `key` -1.

        Args:
            length: Steps from the start. `None` runs to each episode's end.
            pad: "zero" lets any step start a window. "absorbing" also follows a terminated step
                with its `next_obs` as both observations, its action and flags, and reward 0.
                `None` draws only windows whose `length` steps are all there.
            pad_values: What to pad these extras with, instead of zero.
            by: "step" makes every start equally likely; "episode" draws an episode, then a start.
            stride: A start's step number is a multiple of this.
            burn_in: Steps to include before the start.
            method, beta: As in `sample`, by the start's priority. That needs every step to be a
                possible start; otherwise the draw is uniform, and "stratified" is a `ValueError`.

        The other options, and the errors, are those of `sample`.
        """
        spec = self._store.spec
        shape = (whole("batch_size", batch_size),)
        fields = as_names("fields", fields)
        query = window_query(spec, length, pad, by, stride, burn_in, method)
        fillers = {} if pad_values is None else _fillers(spec.schema, pad_values, fields)
        if fillers and pad is None and not burn_in:
            raise ValueError("pad=None with no burn_in leaves nothing for pad_values to fill")
        if pad is None and timeout == math.inf:
            check_reachable(query.span, spec.capacity)
        if length is not None:
            batch = self._read(
                plan_windows(spec, query, fields), shape, beta, min_size, timeout, out
            )
        elif out is not None:
            raise ValueError("length=None gives batches of varying shape, so out cannot be used")
        else:
            batch = self._read_to_ends(query, fields, shape, beta, min_size, timeout)
        for name, filler in fillers.items():
            map_leaves(
                lambda array, value: array.__setitem__(~batch.mask, value), batch[name], filler
            )
        return batch

    def sample_episode(
        self, *, fields: Iterable[str] | None = None, timeout: float | None = None
    ) -> TransitionBatch:
        """Draw one complete episode, uniformly, as `(T, ...)`.

        An episode is complete when it ended with a flag and its first step is still stored.
        Raises `NotEnoughData` if there is none, after waiting up to `timeout` seconds.
        """
        query = Query(_core.UNIFORM, _core.BY_COMPLETE_EPISODE, window=True, span=0)
        return _as_episode(
            self._read_to_ends(query, as_names("fields", fields), (1,), None, 1, timeout)
        )

    def episodes(self, *, fields: Iterable[str] | None = None) -> Iterator[TransitionBatch]:
        """The episodes that are complete now, oldest first, each as `(T, ...)`.

        They are copied one at a time, and any that has been evicted meanwhile is skipped.
        """
        rows, episode = self._copy_all(("terminated", "truncated"))
        complete = episode[(rows.terminated | rows.truncated) & (episode >= rows.key[:1])]
        starts, lengths = np.unique(episode[np.isin(episode, complete)], return_counts=True)
        return self._read_episodes(starts, lengths, as_names("fields", fields))

    def _read_episodes(
        self, starts: NDArray[np.int64], lengths: NDArray[np.intp], fields: Names | None
    ) -> Iterator[TransitionBatch]:
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            plan = plan_windows(
                self._store.spec, Query(_core.GIVEN, window=True, span=length), fields
            )
            with suppress(StaleKeyError):
                yield _as_episode(self._read(plan, np.array([start])))

    def _copy_all(self, fields: Names | None) -> tuple[TransitionBatch, NDArray[np.int64]]:
        """The rows that are live at one moment, oldest first, and each one's episode."""
        plan = plan_with_episodes(self._store.spec, _core.NEWEST, fields)
        room = self._store.status().size
        rows = self._read(plan, (room,))
        while (
            size := self._store.status().size
        ) > room:  # it grew, so the copy may lack the oldest rows
            room = min(2 * size, self._store.spec.capacity)
            rows = self._read(plan, (room,))
        rows = rows[: np.count_nonzero(rows.key >= 0)]
        return rows, vars(rows).pop("_episode")

    def _read_to_ends(
        self,
        query: Query,
        fields: Names | None,
        shape: tuple[int],
        beta: float | None,
        min_size: int,
        timeout: float | None,
    ) -> TransitionBatch:
        """The batch's shape depends on the draw, so drawing and copying are two reads."""
        spec = self._store.spec

        def attempt(timeout: float | None) -> TransitionBatch:
            drawn = self._read(plan_windows(spec, query), shape, beta, min_size, timeout)
            given = query._replace(
                method=_core.GIVEN, by=_core.BY_STEP, stride=1, span=int(drawn.n_steps.max())
            )
            batch = self._read(plan_windows(spec, given, fields), drawn.start_key)
            batch.weight = drawn.weight
            return batch

        deadline = time.monotonic() + real("timeout", timeout or 0, 0, math.inf)
        while True:
            with suppress(StaleKeyError):
                return attempt(timeout and max(deadline - time.monotonic(), 0))
            # A writer overwrote a start between the two reads, so keep writers out. Another's
            # pause does that too, and is no reason to wait.
            try:
                with suppress(LockTimeout), _core.Pause(self._store.core, 0):
                    return attempt(None)
            except NotEnoughData:
                if time.monotonic() >= deadline:
                    raise


def _as_episode(window: TransitionBatch) -> TransitionBatch:
    del window.start_key, window.mask
    window.weight = np.ones(window.key.shape, np.float32)
    episode: TransitionBatch = window[0]
    return episode


def _fillers(
    schema: Schema, pad_values: Mapping[str, Any], fields: Names | None
) -> dict[str, Tree]:
    if not isinstance(pad_values, Mapping):
        raise TypeError(f"pad_values must map extras to values, not be {pad_values!r}")
    choices = [name for name in schema.extras if fields is None or name in fields]
    if unknown := [name for name in pad_values if name not in choices]:
        raise SchemaError(f"pad_values is for the gathered extras {choices}, not {unknown[0]!r}")
    return {name: _filler(schema, name, value) for name, value in pad_values.items()}


def _filler(schema: Schema, name: str, value: Any) -> Tree:
    """One number pads a whole extra. It may lie outside a discrete space, as -1 often does."""
    is_number = not isinstance(value, (Mapping, tuple, list)) and np.ndim(value) == 0
    leaves = itertools.repeat(value) if is_number else iter(schema.flatten_field(name, value))

    def check(field: Field) -> NDArray[Any]:
        leaf = next(leaves)
        return convert(name, Field(field.shape if np.ndim(leaf) else (), field.dtype), leaf)

    return map_leaves(check, schema.fields[name])
