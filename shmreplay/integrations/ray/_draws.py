"""Drawing one batch from all the shards, as if they were one buffer.

A batch is split between shards in proportion to their masses. The first round splits it by the
masses in their last replies, and brings back the present ones. Nearly always those give the same
split. If not, a surplus is dropped, and a second round makes up any shortfall.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import NotEnoughData, RateLimited
from ..._read.options import amended
from ..._read.parts import split
from ..._read.plan import Plan
from ..._util.tree import Path
from ._cluster import Cluster
from ._shard import NOTHING, Call, Shard, call

Outputs = dict[Path, NDArray[Any]]  # a shard's outputs, by name


def merge(parts: list[Outputs], order: NDArray[np.intp], axis: int) -> Outputs:
    """The items that `order` names, counting through the parts one after another."""
    return {
        path: np.concatenate([part[path] for part in parts], axis).take(order, axis)
        for path in parts[0]
    }


class Draw:
    def __init__(
        self,
        cluster: Cluster,
        plan: Plan,
        shape: tuple[int, ...],
        rng: np.random.Generator,
        paused: int | None,
    ) -> None:
        """`paused` is a shard that must not be waited for, since the caller has paused it."""
        self._cluster, self._ensemble, self._count = cluster, shape[:-1], shape[-1]
        self._plan, self._by_priority = plan, plan.beta is not None
        self._request = amended(plan.request, notes=("probability",) * self._by_priority)
        self._rng, self._paused = rng, paused
        self._offset = rng.random()  # rounds the split up or down, without bias
        self._parts: dict[int, tuple[int, Outputs]] = {}  # each with its number of items
        self._unable: dict[int, Exception] = {}  # shards with no row that suits
        self._masses: dict[int, float] = {}
        self._shares: dict[int, float] = {}
        self._counts: dict[int, int] = {}

    def _split(self) -> None:
        members = {i: m for i, m in self._cluster.members.copy().items() if i not in self._unable}
        masses = {i: m.mass for i, m in members.items() if self._by_priority and m.mass > 0}
        newest = self._plan.query.get("newest", math.inf)
        masses = masses or {i: min(m.size, newest) for i, m in members.items() if m.size}
        if masses == self._masses:
            return
        self._masses, total = masses, sum(masses.values())
        self._shares = {i: mass / total for i, mass in masses.items()}
        self._counts = split(self._count, masses, self._offset)

    def _missing(self) -> dict[int, Call]:
        return {
            i: call(Shard.read, self._request, (*self._ensemble, count))
            for i, count in self._counts.items()
            if i not in self._parts or self._parts[i][0] < count
        }

    def _fetch(self, requests: dict[int, Call]) -> None:
        limited = None
        for i, reply in self._cluster.replies(requests).items():
            if isinstance(reply.error, RateLimited):
                if i == self._paused:
                    raise RuntimeError(
                        "this thread is inside local().paused(), so the rate limit would hold its "
                        "draw back forever; draw from local(), or after the block"
                    )
                limited = reply.error
            elif isinstance(reply.error, NotEnoughData):
                self._unable[i] = reply.error
            elif reply.error:
                raise reply.error
            elif reply.value is not None:
                self._parts[i] = self._counts[i], reply.value
        if limited:
            raise limited

    def attempt(self, min_size: int) -> None:
        """Get every shard's part, or raise as a draw that cannot wait does. Parts are kept."""
        cluster = self._cluster
        self._unable.clear()
        self._split()
        wanted = self._missing() if cluster.size >= min_size else {}
        self._fetch(dict.fromkeys(cluster.members, NOTHING) | wanted)
        self._split()
        while cluster.size >= min_size and (missing := self._missing()):
            self._fetch(missing)
            if any(i in self._unable or i not in cluster.members for i in missing):
                self._split()
        if cluster.size < min_size:
            raise NotEnoughData(
                f"the shards hold {cluster.size:,} rows, and this call needs {min_size:,}"
            )
        if not self._counts:
            raise next(iter(self._unable.values()))

    def _least(self) -> float:
        """The probability of the least likely row of all."""
        own = self._cluster.ask(dict.fromkeys(self._shares, call(Shard.least_probability)))
        return min((self._shares[i] * least for i, least in own.items()), default=math.inf)

    def merge(self, beta: float | None) -> Outputs:
        """The parts in random order, with weights from the global probabilities."""
        parts, order, start = [], np.arange(self._count), 0
        for i, count in self._counts.items():
            size, part = self._parts[i]
            if self._by_priority:
                part["_probability",] = part["_probability",] * self._shares[i]
            parts.append(part)
            start += count
            if size > count:  # pass over its surplus
                order[start:] += size - count
        self._rng.shuffle(order)
        joined = merge(parts, order, len(self._ensemble))
        if beta is not None:
            probability = joined["_probability",]
            least = probability.min() if self._count > 1 else min(probability[0], self._least())
            joined["weight",] = ((least / probability) ** beta).astype(np.float32)
        return joined
