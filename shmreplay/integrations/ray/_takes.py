"""Taking one batch of unrolls from all the shards."""

from __future__ import annotations

import os

import numpy as np

from ..._errors import NotEnoughData
from ..._read.base import BaseReader
from ..._read.parts import split
from ..._read.plan import Arrays, Plan
from ..._read.takes import Takes
from ._cluster import Cluster
from ._draws import Outputs
from ._shard import Shard, call


class ShardTakes(Takes):
    def __init__(self, reader: BaseReader, cluster: Cluster, rng: np.random.Generator) -> None:
        super().__init__(reader)
        self._cluster, self._rng = cluster, rng

    def _queued(self) -> dict[int, int]:
        """As of the last replies."""
        return {i: member.queued for i, member in self._cluster.members.copy().items()}

    def look(self, plan: Plan, wanted: int) -> tuple[int, bool]:
        is_jammed = False
        if sum(self._queued().values()) < wanted:
            is_jammed = any(
                self._cluster.ask_all(call(Shard.is_jammed, plan.request, wanted)).values()
            )
        return sum(self._queued().values()), is_jammed

    def fetch(self, plan: Plan, count: int, out: Arrays) -> None:
        def hold(part: Outputs) -> None:
            self.hold(plan, tuple(part[path] for path in plan.paths))

        queued, token = self._queued(), os.urandom(16)
        counts = split(count, {i: n for i, n in queued.items() if n}, self._rng.random())
        requests = {
            i: call(Shard.take, token, plan.request, n)
            for i, n in (counts or dict.fromkeys(queued, 0)).items()
        }
        for reply in self._cluster.replies(requests, keep=hold).values():
            if reply.error and not isinstance(reply.error, NotEnoughData):
                raise reply.error
        self._reader.pass_on_warnings()  # while the unrolls are held, since one may be an error
