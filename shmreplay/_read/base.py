"""What every source's reads have in common, over the little that each must supply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._batch import TransitionBatch
from .._errors import LockTimeout, StaleKeyError
from .._spec.spec import Spec
from .._store import Store
from .._util.checks import as_keys
from .._util.tree import Tree, map_leaves
from .._util.warn import warn
from .options import UNPLANNED, Defaults, Request, Terms, amended, rows_with
from .plan import Arrays, Asked, Plan
from .rows import plan_rows
from .windows import fillers_for, plan_windows

if TYPE_CHECKING:
    from .moments import MomentsByPath

MAX_PLANS = 256
DEFAULT_TERMS = Terms()

Keys = NDArray[np.int64]
Items = Any  # the shape of a draw, or the keys to read


class BaseReader(ABC):
    kept_warnings: dict[str, str] | None = None  # for whoever is drawing, in another process

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._plans: dict[Request, Plan] = {}
        self._warned: set[str] = set()
        self.defaults: Defaults = ()  # for draws, from the datasets that it reads

    @abstractmethod
    def carry_out(self, plan: Plan, items: Items, terms: Terms, out: Arrays) -> Arrays:
        """The plan's outputs. `out` has arrays to fill for the first of them, or for none."""

    @abstractmethod
    def update(self, keys: Keys, fields: dict[str, Tree], timeout: float | None) -> int: ...

    @abstractmethod
    def discard(self, keys: Keys, timeout: float | None) -> int: ...

    @abstractmethod
    def are_discarded(self, keys: Keys) -> NDArray[np.bool_]: ...

    @abstractmethod
    def update_priorities(self, keys: Keys, errors: NDArray[Any]) -> int: ...

    @abstractmethod
    def priorities(self, keys: Keys) -> NDArray[np.float32]: ...

    @abstractmethod
    def moments(self, fields: tuple[str, ...], pooled: bool) -> MomentsByPath:
        """The moments of these fields, over all of its rows."""

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def largest_key(self) -> int:
        """Of those that a caller may hold."""

    @abstractmethod
    def stores(self) -> list[Store]:
        """This process's own holds on what it reads."""

    def check_flags(self, keys: Keys, fields: dict[str, Tree]) -> None:
        """Raise as `update` would for a flag on a row whose episode goes on."""
        for key in keys[fields.get("terminated", False) | fields.get("truncated", False)]:
            with suppress(StaleKeyError):
                if self.read(rows_with((), "to_next"), np.array(key))["_to_next"] > 0:
                    self.update(np.array([key]), {"terminated": np.ones(1, bool)}, None)

    def as_keys(self, keys: ArrayLike) -> Keys:
        return as_keys(keys, self.largest_key)

    def warn_once(self, topic: str, message: str) -> None:
        if self.kept_warnings is not None:
            self.kept_warnings[topic] = message
        elif topic not in self._warned:
            self._warned.add(topic)
            warn(message)

    def plan(self, request: Request) -> Plan:
        if (plan := self._plans.get(request)) is None:
            if len(self._plans) >= MAX_PLANS:
                self._plans.clear()
            plan = self._plans[request] = self._new_plan(Asked(request))
        return plan

    def _new_plan(self, asked: Asked) -> Plan:
        is_rows = asked.call in ("sample", "sample_bootstrap", "get")
        plan = (plan_rows if is_rows else plan_windows)(self.spec, asked)
        plan.derive(*asked.notes, prefix="_")
        return plan

    def check_beta(self, plan: Plan) -> None:
        if plan.beta is None:
            raise ValueError(f"beta weights a draw by priority, but {plan.why_uniform}")

    def read(
        self, request: Request, items: Items, options: Mapping[str, Any] | None = None
    ) -> TransitionBatch:
        """`options` are the caller's, for those that no plan holds, such as `out` and `timeout`."""
        plan = self._plans.get(request) or self.plan(request)
        if (not options or UNPLANNED.isdisjoint(options)) and not plan.only_measures:
            return plan.assemble(self.carry_out(plan, items, DEFAULT_TERMS, ()))
        options = options or {}
        terms, out, pad_values = Terms.of(options), options.get("out"), options.get("pad_values")
        if terms.beta is not None:
            self.check_beta(plan)
        fillers = None if pad_values is None else fillers_for(plan, pad_values)
        if not plan.only_measures:
            given = () if out is None else plan.arrays_of(out)
            batch = plan.assemble(self.carry_out(plan, items, terms, given), out)
        elif out is None:
            batch = self._read_to_ends(plan, items, terms)
        else:
            raise ValueError("length=None gives batches of varying shape, so out cannot be used")
        if fillers:
            _fill_padding(batch, fillers)
        return batch

    def _read_to_ends(self, plan: Plan, items: Items, terms: Terms) -> TransitionBatch:
        """The batch's shape depends on the windows, so finding and copying them are two reads."""
        with ExitStack() as pauses:
            while True:
                found = plan.assemble(self.carry_out(plan, items, terms, ()))
                length = int(found["_n_steps"].max(initial=1))
                given = ("get_windows", *plan.request[1:])
                try:
                    batch = self.read(amended(given, length=length, by="step"), found.start_key)
                except StaleKeyError:
                    if not plan.is_draw:
                        raise
                    # A writer overwrote a start meanwhile, so keep writers out. Another's pause
                    # does that too, and is no reason to wait.
                    pauses.close()
                    for store in self.stores():
                        with suppress(LockTimeout):
                            pauses.enter_context(_core.Pause(store.core, 0))
                else:
                    batch.weight = found.weight
                    return batch


def _fill_padding(windows: TransitionBatch, fillers: dict[str, Tree]) -> None:
    for name, filler in fillers.items():
        map_leaves(
            lambda array, value: array.__setitem__(~windows.mask, value), windows[name], filler
        )
