"""The reads, as users see them. Each checks its options, and leaves the rest to a reader."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._batch import TransitionBatch
from .._errors import NotEnoughData
from .._util.checks import as_errors, whole
from .._util.tree import Tree, map_leaves
from .base import BaseReader
from .options import (
    BootstrapOptions,
    EpisodeOptions,
    GetOptions,
    GetWindowOptions,
    SampleOptions,
    TakeOptions,
    WindowOptions,
    amended,
    draw_request,
    request_for,
    spelt_out,
    with_length,
)
from .views import BatchView

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Source:
    """Whatever batches are drawn from: a `ReplayBuffer`, `Dataset`, `Mix` or `ShardedBuffer`."""

    _reader: BaseReader

    def __len__(self) -> int:
        return self._reader.size()

    @property
    def fields(self) -> dict[str, Tree]:
        """Each stored field's name, and its `Field`, or dict or tuple of them."""
        fields: dict[str, Tree] = map_leaves(lambda field: field, self._reader.spec.schema.fields)
        return fields

    @overload
    def sample(
        self, batch_size: int, *, copy: Literal[True] = True, **options: Unpack[SampleOptions]
    ) -> TransitionBatch: ...
    @overload
    def sample(
        self, batch_size: int, *, copy: Literal[False], **options: Unpack[SampleOptions]
    ) -> BatchView: ...
    @overload
    def sample(
        self, batch_size: int, *, copy: bool, **options: Unpack[SampleOptions]
    ) -> TransitionBatch | BatchView: ...
    @spelt_out
    def sample(self, batch_size: int, **options: Any) -> TransitionBatch | BatchView:
        """Draw a batch whose fields, `key` and `weight` are `(B, ...)`, in random order.

        Args:
            method: "uniform", or "stratified": one draw from each of B equally likely strata, by
                priority or else by age. The default is stratified if there are priorities.
            beta: The exponent of the importance weights, for a draw by priority.
            replace: False gives distinct rows. For uniform draws only.
            n_step, gamma: A row spans `n_steps` steps: `n_step`, or fewer at its episode's end.
                `reward` is their discounted sum, `next_obs` and the flags are the last one's, and
                `discount` is `gamma ** n_steps`, or 0 if that step terminated.
            n_frames, padding: Make `obs` and `next_obs` `(B, n_frames, ...)`, oldest first.
                Before an episode's start, its first frame repeats, or there are zeros.
                `{"front": 3}` stacks only some keys of the observation.
            offsets: `{"obs": [-1, 0], "action": range(16)}` gives each of these fields or parts an
                axis of the steps at those distances from the row, or for `next_obs` from the span's
                last step. Outside the episode `is_pad[name]` is true, and `padding` applies.
            fields: Gather only these, or parts such as "obs.front". The others are `None`.
            next_fields: For "action" or an extra, add `next_<name>`: its value at the step taken
                from `next_obs`. A draw passes over rows that lack that step, unless they
                terminated. There, and in `get`, `has_next` is false and the values are zero.
            future: Also draw a step of the row's episode: "uniform" from the row's own to the
                newest, "final" for the newest, "episode" for any, or "geometric" by `gamma`. Adds
                `future_key`, `future_steps`, and `future_<name>` for each of `future_fields`,
                which is by default `("next_obs",)`.
            newest: Draw from only this many of the newest rows. Not for a draw by priority.
            min_size, timeout: Wait up to `timeout` seconds for `min_size` rows, and for the rate
                limit. `None` does not wait for rows, and waits without end for the limit.
            out: An earlier batch from the same options, to fill and return.
            copy: False copies no rows, and gives a `BatchView`.

        Raises:
            NotEnoughData, RateLimited: The wait ended first.
            ValueError: The options cannot be combined.
        """
        shape, defaults = (whole("batch_size", batch_size),), self._reader.defaults
        request = draw_request("sample", options, defaults) if options or defaults else ("sample",)
        if options and not options.get("copy", True):
            return BatchView(self._reader, request, shape, options)
        return self._reader.read(request, shape, options)

    @overload
    def sample_bootstrap(
        self,
        batch_size: int,
        ensemble_size: int,
        *,
        copy: Literal[True] = True,
        **options: Unpack[BootstrapOptions],
    ) -> TransitionBatch: ...
    @overload
    def sample_bootstrap(
        self,
        batch_size: int,
        ensemble_size: int,
        *,
        copy: Literal[False],
        **options: Unpack[BootstrapOptions],
    ) -> BatchView: ...
    @overload
    def sample_bootstrap(
        self,
        batch_size: int,
        ensemble_size: int,
        *,
        copy: bool,
        **options: Unpack[BootstrapOptions],
    ) -> TransitionBatch | BatchView: ...
    @spelt_out
    def sample_bootstrap(
        self, batch_size: int, ensemble_size: int, **options: Any
    ) -> TransitionBatch | BatchView:
        """Draw a batch for each member of an ensemble, as `(ensemble_size, batch_size, ...)`.

        Each member holds each row a fixed Poisson(1) number of times (at most 8), the same in
        every call and process, and draws from that resample. Priorities are ignored. Options and
        errors are those of `sample`; a member whose resample is empty is `NotEnoughData`.
        """
        request = draw_request("sample_bootstrap", options, self._reader.defaults)
        shape = (whole("ensemble_size", ensemble_size), whole("batch_size", batch_size))
        if not options.get("copy", True):
            return BatchView(self._reader, request, shape, options)
        return self._reader.read(request, shape, options)

    @spelt_out
    def sample_windows(
        self, batch_size: int, length: int | None, **options: Unpack[WindowOptions]
    ) -> TransitionBatch:
        """Draw consecutive steps of one episode each, finished or not, or of one stream.

        Fields, `key` and `mask` are `(B, burn_in + length, ...)`; `start_key` and `weight` are
        `(B,)`. Padding, and burn-in that is not there, has `mask` false and `key` -1.

        Args:
            length: Steps from the start. `None` runs to each episode's end.
            pad: "zero" lets any step start a window. "absorbing" also follows a terminated step
                with its `next_obs` as both observations, its action and flags, and reward 0.
                `None` draws only windows whose `length` steps are all there.
            pad_values: What to pad these extras with, instead of zero.
            by: "step" makes every start equally likely; "episode" draws an episode, then a start.
            stride: A start's step number is a multiple of this. It restarts in each episode.
            burn_in: Steps to include before the start.
            across_episodes: Follow the stream over ends and cuts, and add `is_first`.
            n_frames, padding: Stack each step's observations, as `(B, T, n_frames, ...)`.
            start_fields: Add `start_<name>`, `(B, ...)`: its value at the first real step.
            method, beta: With priorities, the default is to draw by the start's. There,
                `by="episode"` needs `method="uniform"`.

        The other options, and the errors, are those of `sample`.
        """
        request = with_length(
            draw_request("sample_windows", options, self._reader.defaults), length
        )
        return self._reader.read(request, (whole("batch_size", batch_size),), options)

    @spelt_out
    def get(self, keys: ArrayLike, **options: Unpack[GetOptions]) -> TransitionBatch:
        """Copy these rows, as `(*keys.shape, ...)`. The options are those of `sample`.

        Raises `StaleKeyError` if a row, or an earlier step that it needs, is gone.
        """
        return self._reader.read(request_for("get", options), self._reader.as_keys(keys), options)

    @spelt_out
    def get_windows(
        self, start_keys: ArrayLike, length: int | None, **options: Unpack[GetWindowOptions]
    ) -> TransitionBatch:
        """Copy the windows that start at these rows. The options are those of `sample_windows`.

        Raises `StaleKeyError` as `get` does, or `NotEnoughData` if one is too short for `pad=None`.
        """
        request = with_length(request_for("get_windows", options), length)
        return self._reader.read(request, self._reader.as_keys(start_keys), options)

    @spelt_out
    def sample_episodes(
        self, batch_size: int, **options: Unpack[EpisodeOptions]
    ) -> TransitionBatch:
        """Draw complete episodes, uniformly, as windows that are padded to the longest.

        The options are those of `sample_windows`. With `newest`, an episode's first step is among
        that many of the newest rows.
        """
        request = draw_request("sample_episodes", options, self._reader.defaults)
        return self._reader.read(request, (whole("batch_size", batch_size),), options)

    def update(self, keys: ArrayLike, *, timeout: float | None = None, **fields: Any) -> int:
        """Write fields, each `(*keys.shape, ...)`, back to rows. Returns how many.

        It takes any but the observations. A flag may be set only on an episode's last or newest
        row, and ends it. Key -1 is ignored, and a key that is gone is counted in `stale_updates`.

        Raises `SchemaError` for another field or a mismatched value, and `ValueError` for a flag on
        an earlier row. It changes nothing then.
        """
        keys = self._reader.as_keys(keys)
        return self._reader.update(
            keys, self._reader.spec.schema.edits(fields, keys.shape), timeout
        )

    def discard(self, keys: ArrayLike, *, timeout: float | None = None) -> int:
        """Remove each key's whole episode, or an unrelated row alone. Returns how many rows.

        Stale keys and -1 are ignored. A writer whose open episode is discarded starts a new one.
        Slots come back as the ring passes them. `timeout` bounds the wait for a pause or a save.
        """
        return self._reader.discard(self._reader.as_keys(keys), timeout)

    def update_priorities(self, keys: ArrayLike, td_errors: ArrayLike) -> int:
        """Set rows' priorities to `abs(td_errors)`. Returns how many were applied.

        `td_errors` has the shape of `keys`, or a further axis of 1. Key -1 is ignored, a key that
        is gone is counted in `stale_updates`, and of duplicates the last wins. NaN or infinity is
        a `ValueError`, and changes nothing.
        """
        keys = self._reader.as_keys(keys)
        return self._reader.update_priorities(keys, as_errors(td_errors, keys))

    def priorities(self, keys: ArrayLike) -> NDArray[np.float32]:
        """Rows' priorities as stored, before alpha and epsilon, shaped as `keys`. NaN if gone.

        It is also NaN for a row that the priority's `stride` passes over.
        """
        return self._reader.priorities(self._reader.as_keys(keys))


class Queued(Source):
    """A source that may have a queue."""

    @spelt_out
    def take(self, batch_size: int, **options: Unpack[TakeOptions]) -> TransitionBatch:
        """The oldest finished unrolls that nobody has taken, as `(B, burn_in + length, ...)`.

        They are windows across episodes, with `is_first`. Each is given once, however many
        processes take, and its rows stay for other draws.

        Args:
            timeout: Seconds to wait for B unrolls. `None` does not wait.
            partial: After that, give those that there are, which may be none.

        The other options are those of `sample_windows`.

        Raises:
            NotEnoughData: There are too few, and none was taken.
            ValueError: The buffer has no `Queue`, or its `depth` or capacity is too small for B.
        """
        if (queue := self._reader.spec.options.queue) is None:
            raise ValueError("this buffer has no queue; create it with queue=Queue(length)")
        request = amended(request_for("take", options), length=queue.length, across_episodes=True)
        if (count := whole("batch_size", batch_size)) > (self._reader.spec.depth or count):
            raise ValueError(
                f"writers stop once {queue.depth:,} unrolls are waiting, so there will not be "
                f"{count:,}; lower batch_size, or raise Queue(depth=...)"
            )
        if count * queue.length > self.capacity and not options.get("partial"):
            raise ValueError(
                f"this call would wait forever: {count:,} unrolls are {count * queue.length:,} "
                f"rows, and the capacity is {self.capacity:,}; raise it, or lower batch_size"
            )
        if options.get("partial") and options.get("out") is not None:
            raise ValueError("partial=True gives batches of varying size, so out cannot be used")
        while True:
            try:
                return self._reader.read(request, (count,), options)
            except NotEnoughData:
                if not options.get("partial"):
                    raise
            count, options["timeout"] = min(self.stats().queued, count - 1), None

    @property
    @abstractmethod
    def capacity(self) -> int: ...

    @abstractmethod
    def stats(self) -> Any: ...


def reader_of(source: Source) -> BaseReader:
    return source._reader
