"""Everything that is fixed when a buffer is created."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._util.checks import whole
from .._util.warn import warn
from .field import Field, bounds_of, most_bytes, varies
from .jpeg import Encoded
from .lengths import as_bytes
from .metadata import as_metadata
from .options import Options, Rank
from .pool import Pool
from .schema import PRIORITY, Schema
from .spent_pool import advise


@dataclass(eq=False)
class Spec:
    """A buffer's size, fields and options."""

    capacity: int
    schema: Schema
    options: Options
    salt: int  # fixes the bootstrap resamples
    metadata: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.capacity = whole("capacity", self.capacity, 1, _core.MAX_CAPACITY)
        whole("salt", self.salt, 0, 2**64 - 1)
        self.metadata = as_metadata(self.metadata)
        self.pool = Pool(self.capacity, self.schema, self.options.frames)
        if (queue := self.options.queue) and queue.length > self.capacity:
            raise ValueError(
                f"a capacity of {self.capacity:,} has no room for an unroll of {queue.length:,} "
                "steps; raise it, or lower Queue(length=...)"
            )

    @property
    def depth(self) -> int:
        """The number of waiting unrolls at which writers stop, or 0 if there is none."""
        queue = self.options.queue
        return queue.depth if queue and isinstance(queue.depth, int) else 0

    @property
    def form(self) -> list[Any]:
        """What decides the bytes of each leaf."""
        return [(field, most_bytes(field)) for *_, field in self.schema.leaves]

    def new_core(
        self,
        seed: int,
        lock_timeout: float,
        in_file: bool,
        grow: Callable[..., int] | None = None,
        cores: Callable[[], int] = lambda: 1,
    ) -> _core.Core:
        """`grow` is for a core that writes to a pool that grows, and `cores` for one with JPEG."""
        convert = partial(self.convert, cores=cores)
        schema, priority, limit = self.schema, self.options.priority, self.options.limit
        queue = self.options.queue
        leaves = [self._describe(at) for at in range(len(schema.leaves))]
        index = None
        if isinstance(priority, Rank):
            kind = "ranks" if priority.exact else "heap"
            index = (kind, priority.alpha, 0.0, priority.rebalance_every or 0, priority.stride)
        elif priority is not None:
            index = ("sum tree", priority.alpha, priority.epsilon, 0, priority.stride)
        return _core.Core(
            capacity=self.capacity,
            leaves=(*leaves, _describe(PRIORITY)),
            n_obs=schema.n_obs,
            n_action=len(schema.leaves_of("action")),
            convert=convert if self.pool.cameras or schema.varying else schema.convert,
            reject=self.options.on_full == "reject",
            salt=self.salt,
            seed=seed,
            lock_timeout=lock_timeout,
            frames=self.pool.describe(),
            priority=index,
            limit=(limit.samples_per_insert, limit.tolerance) if limit else (0.0, 0.0),
            in_file=in_file,
            queue=(queue.length, self.depth, queue.depth == "auto") if queue else (0, 0, False),
            on_few_frames=grow if grow and self.pool.grows else self._warn_of_frames,
        )

    def convert(
        self, position: int, value: Any, lead: tuple[int, ...], cores: Callable[[], int] = lambda: 1
    ) -> NDArray[Any]:
        """As the schema does, and then to bytes, for a leaf that has a length."""
        if type(value) is Encoded:
            return np.array(value)
        values = self.schema.convert(position, value, lead)
        if camera := self.pool.cameras.get(position):
            return camera.encode(values, cores)
        return as_bytes(values, lead) if position in self.schema.varying else values

    def _describe(self, position: int) -> tuple[Any, ...]:
        field = self.schema.leaves[position].field
        if camera := self.pool.cameras.get(position):
            return object, (camera.most_bytes,)
        return (object, (most_bytes(field),)) if varies(field) else _describe(field)

    def _warn_of_frames(self, row: list[bytes], size: int, streams: int) -> None:
        warn(
            "the shared frames have run out, so the oldest rows now leave before the buffer is "
            f"full: {advise(self.schema, self.pool, row, self.capacity, size, streams)}. With no "
            "size given, the pool grows as rows need"
        )


def _describe(field: Field) -> tuple[Any, ...]:
    """The core accepts a value that every element allows, and has Python check any other."""
    if (bounds := bounds_of(field)) is None or 0 in field.shape:
        return field.dtype, field.shape
    low, high = (np.array(limit, object) for limit in bounds)
    return field.dtype, field.shape, min(low.max(), 2**63 - 1), min(high.min(), 2**63 - 1)
