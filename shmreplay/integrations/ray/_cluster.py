"""A round of calls to the shards, which goes on without those that are lost."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray

from ..._errors import BufferClosed, ShmReplayError, WorkerError
from ..._util.warn import warn
from ._actors import LOSSES, answer, start_on
from ._shard import NOTHING, Call, Reply, Shard, call

# Ray may hide the GPUs from an actor that reserves none, and so from the workers that it starts.
SEEING_GPUS = {
    "env_vars": {
        f"RAY_EXPERIMENTAL_NOSET_{x}_VISIBLE_DEVICES": "1" for x in ("CUDA", "ROCR", "HIP")
    }
}


def chosen_nodes(nodes: Iterable[str] | None) -> list[str]:
    """The ids of these nodes, or by default of all that are alive."""
    if not ray.is_initialized():
        raise RuntimeError("call ray.init() before making a ShardedBuffer")
    alive = sorted(node["NodeID"] for node in ray.nodes() if node["Alive"])  # type: ignore[no-untyped-call]
    if nodes is None:
        return alive
    if isinstance(nodes, str) or not isinstance(nodes, Iterable):
        raise TypeError(f'nodes must be a list of ids, each a "NodeID" of ray.nodes(): {nodes!r}')
    nodes = list(nodes)
    if unknown := [node for node in nodes if node not in alive]:
        raise ValueError(f'{unknown[0]!r} is not the "NodeID" of a live node in ray.nodes()')
    if not nodes or len(set(nodes)) < len(nodes):
        raise ValueError(f"nodes must name at least one node, and each only once: {nodes}")
    return nodes


@dataclass
class Member:
    node: str
    actor: Any
    name: str = ""  # of its buffer
    capacity: int = 0
    size: int = 0  # as of its last reply, like the rest
    mass: float = 0
    queued: int = 0
    failure: str | None = None

    def send(self, request: Call) -> Any:
        return self.actor.serve.remote(request)


class Cluster:
    def __init__(self, nodes: list[str]) -> None:
        self.members = {
            index: Member(node, start_on(node, Shard, runtime_env=SEEING_GPUS))
            for index, node in enumerate(nodes)
        }
        self.closed = False
        self.warnings: dict[str, str] = {}  # the shards', by topic, until a reader gives them

    @property
    def capacity(self) -> int:
        return sum(member.capacity for member in self.members.copy().values())

    @property
    def size(self) -> int:
        """As of the last replies."""
        return sum(member.size for member in self.members.copy().values())

    def replies(
        self, requests: Mapping[int, Call], keep: Callable[[Any], None] | None = None
    ) -> dict[int, Reply]:
        """`keep` gets each value as it comes, in case this call then raises."""
        if self.closed:
            raise BufferClosed("this ShardedBuffer is closed")
        members = dict(self.members)  # another thread may lose one meanwhile
        pending = {
            index: members[index].send(request)
            for index, request in requests.items()
            if index in members
        }
        replies, lost, answers = {}, [], {}
        if not keep:  # one wait costs less than one for each, but cannot tell whose error it met
            with suppress(ray.exceptions.RayError):
                answers = dict(zip(pending, ray.get(list(pending.values())), strict=True))
        for index, reference in pending.items():
            member = members[index]
            try:
                data = answers.get(index) or answer(
                    partial(member.send, requests[index]), reference
                )
                reply = Reply(*pickle.loads(data))
                replies[index], member.failure = reply, reply.failure
                member.size, member.mass, member.queued = reply.size, reply.mass, reply.queued
                if keep and not reply.error:
                    keep(reply.value)
                self.warnings |= reply.warnings
            except LOSSES as error:
                if self.members.pop(index, None):
                    lost.append((member, type(error).__name__))
        for member, cause in lost if self.members and not self.closed else ():
            warn(
                f"the shard on node {member.node} is lost ({cause}), with its {member.size:,} "
                "rows; the others carry on"
            )
        if not self.members:
            raise ShmReplayError("every shard of this buffer is lost or closed")
        return replies

    def ask(self, requests: Mapping[int, Call]) -> dict[int, Any]:
        """The values that the shards return. Raises the first error, once all have answered."""
        replies = self.replies(requests)
        for reply in replies.values():
            if reply.error:
                raise reply.error
        return {index: reply.value for index, reply in replies.items()}

    def ask_all(self, request: Call) -> dict[int, Any]:
        return self.ask(dict.fromkeys(self.members, request))

    def check_workers(self) -> None:
        """Raise the error of a collector's worker, unless that collector has been stopped since."""
        if failed := [index for index, member in self.members.copy().items() if member.failure]:
            for reply in self.replies(dict.fromkeys(failed, NOTHING)).values():
                if reply.failure:
                    raise WorkerError(reply.failure)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        members = list(self.members.values())
        if ray.is_initialized():
            closing = [member.send(call(Shard.close)) for member in members]
            ray.wait(closing, num_returns=len(closing), timeout=30)
            for member in members:
                ray.kill(member.actor)
