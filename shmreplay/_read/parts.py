"""A source that is made of others: dividing reads and updates between them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import StaleKeyError
from .._util.tree import Tree, map_leaves
from .base import BaseReader, Items, Keys
from .options import Terms
from .plan import Arrays, Asked, Plan, fill
from .reader import Reader

FLAGS = frozenset(("terminated", "truncated"))

Routes = dict[int, tuple[NDArray[np.bool_], Keys]]  # which keys are a member's, and its own names
ReaderMethod = Callable[..., Any]  # such as `Reader.update`


class PartsReader(BaseReader):
    @abstractmethod
    def _join(self, plan: Plan, items: Items, terms: Terms) -> Arrays:
        """As `carry_out`, into new arrays."""

    @abstractmethod
    def route(self, keys: Keys) -> Routes: ...

    @abstractmethod
    def _ask(self, method: ReaderMethod, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call it on the readers of some members' buffers. One that has no answer is left out."""

    def _new_plan(self, asked: Asked) -> Plan:
        if not asked.copy:
            raise ValueError(
                "rows from several buffers must be copied; for copy=False, draw from one of them"
            )
        return super()._new_plan(asked)

    def carry_out(self, plan: Plan, items: Items, terms: Terms, out: Arrays) -> Arrays:
        """A read that fails at its last member must not have changed `out`."""
        if not plan.is_draw and (items == -1).any():
            raise StaleKeyError(
                "key -1 marks padding, or a step that stored no row; leave those out, as in "
                "keys[keys >= 0]"
            )
        arrays = self._join(plan, items, terms)
        fill(out, arrays)
        return arrays

    def update(self, keys: Keys, fields: dict[str, Tree], timeout: float | None) -> int:
        shares = {
            i: (own, map_leaves(itemgetter(its), fields), timeout)
            for i, (its, own) in self.route(keys).items()
        }
        if len(shares) > 1 and not FLAGS.isdisjoint(fields):  # before any changes
            self._ask(Reader.check_flags, {i: share[:2] for i, share in shares.items()})
        return sum(self._ask(Reader.update, shares).values())

    def discard(self, keys: Keys, timeout: float | None) -> int:
        shares = {i: (own, timeout) for i, (_, own) in self.route(keys).items()}
        return sum(self._ask(Reader.discard, shares).values())

    def are_discarded(self, keys: Keys) -> NDArray[np.bool_]:
        return self._ask_each(Reader.are_discarded, keys, np.zeros(keys.shape, bool))

    def _ask_each(self, method: ReaderMethod, keys: Keys, answers: NDArray[Any]) -> NDArray[Any]:
        routes = self.route(keys)
        for i, own in self._ask(method, {i: x[1:] for i, x in routes.items()}).items():
            answers[routes[i][0]] = own
        return answers

    def priorities(self, keys: Keys) -> NDArray[np.float32]:
        return self._ask_each(Reader.priorities, keys, np.full(keys.shape, np.nan, np.float32))

    def update_priorities(self, keys: Keys, errors: NDArray[Any]) -> int:
        errors = errors.reshape(keys.shape)
        if not (np.abs(errors[keys != -1]) <= np.finfo(np.float32).max).all():  # before any changes
            raise ValueError("priorities must be finite in float32; nothing was changed")
        shares = {i: (own, errors[its]) for i, (its, own) in self.route(keys).items()}
        return sum(self._ask(Reader.update_priorities, shares).values())


def split(count: int, masses: Mapping[int, float], offset: float) -> dict[int, int]:
    """Counts in proportion to positive masses, without those that are 0.

    With an `offset` that is uniform in [0, 1), each is rounded up or down without bias.
    """
    if not masses:
        return {}
    counts, scale, reached, taken = {}, count / sum(masses.values()), offset, 0
    *others, last = masses
    for i in others:
        reached += masses[i] * scale
        if (edge := min(int(reached), count)) > taken:
            counts[i], taken = edge - taken, edge
    if taken < count:
        counts[last] = count - taken
    return counts
