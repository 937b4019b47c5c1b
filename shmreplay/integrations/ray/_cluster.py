"""A round of calls to the shards, which goes on without those that are lost."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..._errors import BufferClosed, ShmReplayError
from ..._util.warn import warn
from ._shard import Reply, Shard, pack

Request = tuple[str, tuple[Any, ...], dict[str, Any]]  # a method, and its arguments
NOTHING: Request = ("nothing", (), {})
UNREACHABLE_SECONDS = 60  # before a shard that Ray has not declared dead is given up
# Ray may hide the GPUs from an actor that reserves none, and so from the workers that it starts.
SEEING_GPUS = {
    "env_vars": {
        f"RAY_EXPERIMENTAL_NOSET_{x}_VISIBLE_DEVICES": "1" for x in ("CUDA", "ROCR", "HIP")
    }
}
LOSSES = (
    exceptions.RayActorError,
    exceptions.ActorUnschedulableError,
    exceptions.NodeDiedError,
    exceptions.OutOfMemoryError,  # Ray's memory monitor killed the actor
)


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
    size: int = 0  # as of its last reply, like the next two
    mass: float = 0
    queued: int = 0

    @classmethod
    def on(cls, node: str) -> Member:
        pinned = NodeAffinitySchedulingStrategy(node, soft=False)
        actor_class: Any = ray.remote(Shard)
        options = {"num_cpus": 0, "scheduling_strategy": pinned, "runtime_env": SEEING_GPUS}
        return cls(node, actor_class.options(**options).remote())

    def send(self, request: Request) -> Any:
        return self.actor.call.remote(pack(request))


def _answer(member: Member, request: Request, reference: Any) -> Reply:
    """An unavailable actor may only be cut off for a moment, so ask again."""
    deadline = time.monotonic() + UNREACHABLE_SECONDS
    while True:
        try:
            reply: Reply = pickle.loads(ray.get(reference))
            return reply
        except exceptions.ActorUnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
            reference = member.send(request)


class Cluster:
    def __init__(self, nodes: list[str]) -> None:
        self.members = {index: Member.on(node) for index, node in enumerate(nodes)}
        self.closed = False
        self.warnings: dict[str, str] = {}  # the shards', by topic, until a reader gives them

    @property
    def capacity(self) -> int:
        return sum(member.capacity for member in self.members.copy().values())

    def replies(
        self, requests: Mapping[int, Request], keep: Callable[[Any], None] | None = None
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
        replies, lost = {}, []
        for index, reference in pending.items():
            member = members[index]
            try:
                reply = replies[index] = _answer(member, requests[index], reference)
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

    def ask(self, requests: Mapping[int, Request]) -> dict[int, Any]:
        """The values that the shards return. Raises the first error, once all have answered."""
        replies = self.replies(requests)
        for reply in replies.values():
            if reply.error:
                raise reply.error
        return {index: reply.value for index, reply in replies.items()}

    def ask_all(self, method: str, *args: Any, **options: Any) -> dict[int, Any]:
        return self.ask(dict.fromkeys(self.members, (method, args, options)))

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        members = list(self.members.values())
        if ray.is_initialized():
            closing = [member.send(("close", (), {})) for member in members]
            ray.wait(closing, num_returns=len(closing), timeout=30)
            for member in members:
                ray.kill(member.actor)
