"""Storing what Stable-Baselines3 gives: a whole transition of each environment."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import _core
from ..._store import Store


class Steps:
    """A stream for each environment, all written in one turn at the lock."""

    def __init__(self, store: Store, n_envs: int) -> None:
        self._schema, self.stream = store.spec.schema, _core.Stream(store.core, n_envs)
        self._shapes = [(n_envs, *leaf.field.shape) for leaf in self._schema.leaves]
        self.no_ends = np.zeros(n_envs, bool)

    def add(self, *values: Any) -> None:
        """The six standard fields, each with any shape that has the right size."""
        if not self._schema.is_plain:
            values = self._schema.flatten(values, {}, batched=True)
        leaves = [
            x if getattr(x, "shape", None) == shape else np.reshape(x, shape)
            for x, shape in zip(values, self._shapes, strict=True)
        ]
        self.stream.add(None, None, *leaves)
