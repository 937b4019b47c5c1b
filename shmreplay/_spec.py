"""Everything that is fixed when a buffer is created. Segments and files both carry one, as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._checks import whole
from ._errors import FormatError, SchemaError
from ._field import Field, decode_fields, encode_fields
from ._options import Options, Rank, decode_options, encode_options
from ._schema import PRIORITY, Schema


@dataclass(eq=False)
class Spec:
    capacity: int
    schema: Schema
    options: Options
    salt: int  # fixes the bootstrap resamples

    def __post_init__(self) -> None:
        self.capacity = whole("capacity", self.capacity, 1, _core.MAX_CAPACITY)
        whole("salt", self.salt, 0, 2**64 - 1)
        frames = self.options.frames
        self.stack = (frames and frames.stack) or 1
        self.pool_size = 0
        if frames is None:
            return
        wanted = self.capacity + math.ceil(round(self.capacity * frames.spare, 6))
        self.pool_size = whole("the number of frames", max(wanted, 2 * self.stack), 1, 2**32 - 1)
        for leaf in self.schema.leaves[: self.schema.n_obs]:
            if frames.stack is not None and leaf.field.shape[:1] != (frames.stack,):
                raise SchemaError(
                    f"SharedFrames(stack={frames.stack}) needs that many frames on the first axis "
                    f"of {leaf.name!r}, whose shape is {leaf.field.shape}; use stack=None if an "
                    "observation is one frame"
                )

    def encode(self) -> dict[str, Any]:
        fields = self.schema.fields
        return {
            "capacity": self.capacity,
            "obs": encode_fields(fields["obs"]),
            "action": encode_fields(fields["action"]),
            "extras": encode_fields({name: fields[name] for name in self.schema.extras}),
            "options": encode_options(self.options),
            "salt": self.salt,
        }

    @classmethod
    def decode(cls, encoded: dict[str, Any]) -> Spec:
        schema = Schema(*(decode_fields(encoded[name]) for name in ("obs", "action", "extras")))
        return cls(encoded["capacity"], schema, decode_options(encoded["options"]), encoded["salt"])

    def new_core(self, seed: int, lock_timeout: float) -> _core.Core:
        schema, priority, limit = self.schema, self.options.priority, self.options.limit
        if priority is None:
            index = (_core.NO_PRIORITY, 0.0, 0.0, 0)
        elif isinstance(priority, Rank):
            index = (_core.RANK, priority.alpha, 0.0, priority.rebalance_every or 0)
        else:
            index = (_core.PROPORTIONAL, priority.alpha, priority.epsilon, 0)
        return _core.Core(
            capacity=self.capacity,
            leaves=tuple(map(_describe, [*(leaf.field for leaf in schema.leaves), PRIORITY])),
            n_obs=schema.n_obs,
            n_action=len(schema.leaves_of("action")),
            convert=schema.convert,
            reject=self.options.on_full == "reject",
            salt=self.salt,
            seed=seed,
            lock_timeout=lock_timeout,
            frames=(self.pool_size, self.stack),
            priority=index,
            limit=(limit.samples_per_insert, limit.tolerance) if limit else (0.0, 0.0),
        )


def _describe(field: Field) -> tuple[Any, ...]:
    """The core is given the range that suits every element, and asks Python about the rest."""
    if field._bounds is None or 0 in field.shape:
        return field.dtype, field.shape
    low, high = (np.array(limit, object) for limit in field._bounds)
    return field.dtype, field.shape, min(low.max(), 2**63 - 1), min(high.min(), 2**63 - 1)


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Report whatever goes wrong with untrusted JSON as a `FormatError`."""
    try:
        yield
    except FormatError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        RecursionError,
        SyntaxError,
    ) as error:
        raise FormatError(f"{what} is damaged ({type(error).__name__}: {error})") from None
