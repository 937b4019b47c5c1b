"""A private buffer, which checks rows as they are written and holds them until they move on."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._read.plan import Asked, Plan
from .._spec.spec import Spec
from .._store import Store


class Stage:
    def __init__(self, spec: Spec) -> None:
        # With all the pages that its rows could need, so that none leaves early.
        self.store = Store.private(spec, Store.start, expected_pages=lambda: spec.pool.pages)
        self._plan, self.taken = Plan(spec, Asked(("get",)), method="GIVEN"), 0
        self._plan.gather(spec.schema.positions, "each_row", {})

    def take(self) -> tuple[Any, ...]:
        """Each leaf of the rows that were written since the last call, as it is stored."""
        first, self.taken = self.taken, self.store.counts().head
        return self.store.core.read(self._plan.compiled, np.arange(first, self.taken), 0, 0, ())
