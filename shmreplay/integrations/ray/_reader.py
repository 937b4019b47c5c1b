"""Reading the shards as one buffer."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ... import _core
from ..._errors import StaleKeyError
from ..._read.base import Items, Keys
from ..._read.moments import MomentsByPath, combined
from ..._read.options import Terms
from ..._read.parts import PartsReader, ReaderMethod, Routes
from ..._read.plan import Arrays, Plan
from ..._read.reader import Reader
from ..._read.waiting import REASONS, Wait, check_hope, explain
from ..._spec.spec import Spec
from ..._store import SHARD_KEYS, Store
from ..._util.tree import Tree
from ._cluster import Cluster
from ._draws import Draw, Outputs, merge
from ._shard import NOTHING, Shard, call
from ._takes import ShardTakes

T = TypeVar("T")


class ShardReader(PartsReader):
    def __init__(
        self, spec: Spec, cluster: Cluster, n_shards: int, rng: np.random.Generator
    ) -> None:
        super().__init__(spec)
        self._cluster, self._n_shards, self.rng = cluster, n_shards, rng
        self.local: Store | None = None  # this node's shard, once it has been attached
        self.lost_updates, self.takes = 0, ShardTakes(self, cluster, rng)

    def largest_key(self) -> int:
        if self._n_shards > 1:
            return _core.MAX_KEY
        return max(map(int, self._ask_all(Reader.largest_key)))

    def size(self) -> int:
        self._cluster.ask_all(NOTHING)
        return self._cluster.size

    def stores(self) -> list[Store]:
        return [self.local] if self.local else []

    def moments(self, fields: tuple[str, ...], pooled: bool) -> MomentsByPath:
        return combined(self._ask_all(Reader.moments, fields, pooled))

    def _ask_all(self, method: ReaderMethod, *args: Any) -> list[Any]:
        return list(self._cluster.ask_all(call(Shard.ask_reader, method, *args)).values())

    def _paused_shard(self) -> int | None:
        """The shard whose `local().paused()` this thread is inside, if there is one."""
        if not self.local or not self.local.is_in_own_pause():
            return None
        members = self._cluster.members.copy()
        return next((i for i, member in members.items() if member.name == self.local.name), None)

    def refuse_own_pause(self, action: str) -> None:
        if self._paused_shard() is not None:
            raise RuntimeError(
                f"this thread is inside local().paused(), so its shard would wait forever to "
                f"{action}; {action} after the block"
            )

    def update(self, keys: Keys, fields: dict[str, Tree], timeout: float | None) -> int:
        self.refuse_own_pause("update")
        return super().update(keys, fields, timeout)

    def discard(self, keys: Keys, timeout: float | None) -> int:
        self.refuse_own_pause("discard")
        return super().discard(keys, timeout)

    def _join(self, plan: Plan, items: Items, terms: Terms) -> Arrays:
        if plan.is_draw:
            check_hope(plan, items[-1], terms, self._cluster.capacity)
        if plan.takes:
            return self._patiently(partial(self.takes.attempt, plan, items[-1], ()), plan, terms)
        joined = self._draw(plan, items, terms) if plan.is_draw else self._get(plan, items)
        self.pass_on_warnings()
        return tuple(joined[path] for path in plan.paths)

    def _get(self, plan: Plan, keys: Keys) -> Outputs:
        flat = keys.ravel()
        routes = self.route(flat) or dict.fromkeys(self._cluster.members, (flat < 0, flat))
        parts = self._cluster.ask(
            {i: call(Shard.read, plan.request, x[1]) for i, x in routes.items()}
        )
        if lost := [key for i in routes.keys() - parts.keys() for key in routes[i][1][:1]]:
            raise StaleKeyError(f"key {lost[0]} is of a shard that is lost, or of none")
        order = np.argsort(np.concatenate([np.flatnonzero(routes[i][0]) for i in parts]))
        joined = merge(list(parts.values()), order, 0)
        return {path: x.reshape(keys.shape + x.shape[1:]) for path, x in joined.items()}

    def _draw(self, plan: Plan, items: Items, terms: Terms) -> Outputs:
        may_wait_forever = self.spec.options.limit and terms.timeout in (None, math.inf)
        paused = self._paused_shard() if may_wait_forever else None
        draw = Draw(self._cluster, plan, items, self.rng, paused)
        min_size = max(terms.min_size, 1 if plan.asked.replace else items[-1])
        self._patiently(partial(draw.attempt, min_size), plan, terms)
        return draw.merge(plan.beta if terms.beta is None else terms.beta)

    def _patiently(self, attempt: Callable[[], T], plan: Plan, terms: Terms) -> T:
        wait = Wait(terms.timeout, self.stores())
        self._cluster.check_workers()
        while True:
            try:
                return attempt()
            except REASONS as reason:
                self._cluster.check_workers()
                self.pass_on_warnings()
                if not wait.nap(reason):
                    raise
                if wait.is_long and (cause := explain(reason, plan, terms)):
                    self.warn_once("wait", cause)

    def pass_on_warnings(self) -> None:
        while self._cluster.warnings:
            self.warn_once(*self._cluster.warnings.popitem())

    def route(self, keys: Keys) -> Routes:
        shards = keys // SHARD_KEYS
        masks = {i: (shards == i) & (keys != -1) for i in np.unique(shards[keys != -1]).tolist()}
        return {i: (its, keys[its]) for i, its in masks.items()}

    def _ask(self, method: ReaderMethod, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        answers = self._cluster.ask(
            {i: call(Shard.ask_reader, method, *args) for i, args in arguments.items()}
        )
        if method in (Reader.update, Reader.update_priorities):
            self.lost_updates += sum(
                len(arguments[i][0]) for i in arguments.keys() - answers.keys()
            )
        return answers
