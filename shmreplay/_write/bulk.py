"""Storing many rows in one call, for a buffer and a `Writer` alike."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._batch import TransitionBatch
from .._errors import BufferFull, SchemaError
from .._spec.convert import convert
from .._spec.lengths import unpadded
from .._spec.schema import FLAG, STANDARD, Schema
from .._spec.spec import Spec
from .._util.checks import as_array
from .._util.tree import Path, dotted, map_leaves, map_paths

_DERIVED = ("discount", "n_steps", "has_next", "mask", "start_key", "future_steps", "is_pad")


def extend(
    stream: _core.Stream,
    schema: Schema,
    values: tuple[Any, ...],
    extras: dict[str, Any],
    consecutive: bool,
    priority: ArrayLike | None,
    timeout: float | None,
    fresh: bool = False,
) -> NDArray[np.int64]:
    """`values` are the six standard fields, or a batch and the other arguments' defaults.

    `fresh` rows continue no earlier episode.
    """
    if values[3] is None:  # no reward, so the first is a batch
        values, extras = _unpack(schema, values, extras)
    try:
        rows = len(reward := values[3])
    except TypeError:
        raise SchemaError(
            f"'reward' expects shape (N,) in extend, but got {reward!r}; use add for one row"
        ) from None
    if extras or not schema.is_plain:
        values = schema.flatten(values, extras, batched=True)
    return stream.extend(rows, bool(consecutive), fresh, priority, timeout, *values)


def _unpack(
    schema: Schema, values: tuple[Any, ...], extras: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    batch, *others, truncated = values
    if (
        not isinstance(batch, TransitionBatch)
        or truncated is not False
        or any(x is not None for x in others)
    ):
        raise TypeError(
            "extend takes obs, action, next_obs, reward and terminated, or one TransitionBatch; "
            "its options are keywords"
        )
    fields = batch.asdict()
    if schema.varying and (lengths := fields.pop("lengths", None)):

        def trimmed(path: Path, array: Any) -> Any:
            own = lengths.get(dotted(path))
            return array if own is None else unpadded(array, as_array(own))

        fields = map_paths(trimmed, fields)
    if derived := [name for name in _DERIVED if name in fields and name not in schema.extras]:
        raise SchemaError(
            f"extend takes plain rows, but this batch has {derived}; draw or get it without "
            "gamma, offsets, next_fields or future, and not as windows"
        )
    if "key" not in fields:  # made by hand, where it is optional
        fields.setdefault("truncated", False)
    if missing := [name for name in STANDARD if name not in fields]:
        raise SchemaError(f"the batch lacks {missing}; draw or get it without fields=...")
    ignored = {*STANDARD, "key", "weight", "source"}.difference(schema.extras)
    own = {name: value for name, value in fields.items() if name not in ignored}
    return tuple(fields[name] for name in STANDARD), own | extras


def add_episode(
    stream: _core.Stream,
    spec: Spec,
    values: tuple[Any, Any, Any, Any],
    extras: dict[str, Any],
    priority: ArrayLike | None,
    timeout: float | None,
) -> NDArray[np.int64]:
    observations, actions, rewards, terminated = values
    if not hasattr(rewards, "__len__") or not getattr(rewards, "ndim", 1) or not len(rewards):
        raise SchemaError(
            f"add_episode needs a reward for each of at least one step, not {rewards!r}"
        )
    schema, steps = spec.schema, len(rewards)
    if steps > spec.capacity:
        raise BufferFull(
            f"a capacity of {spec.capacity:,} has no room for an episode of {steps:,} steps; "
            "raise it, or keep its end with extend(consecutive=True)"
        )
    try:
        observed = schema.copy_field("obs", observations, (steps + 1,))
    except SchemaError as error:
        raise SchemaError(
            f"an episode of {steps:,} steps has {steps + 1:,} observations: {error}"
        ) from None
    is_last, is_terminal = np.arange(steps) == steps - 1, convert("terminated", FLAG, terminated)
    obs, next_obs = (map_leaves(itemgetter(part), observed) for part in (slice(-1), slice(1, None)))
    rows = (obs, actions, next_obs, rewards, is_last & is_terminal, is_last & ~is_terminal)
    return extend(
        stream,
        schema,
        rows,
        extras,
        consecutive=True,
        priority=priority,
        timeout=timeout,
        fresh=True,
    )
