"""Starting an actor on one node, and calling it across a link that may be cut for a while."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

UNREACHABLE_SECONDS = 60  # before an actor that Ray has not declared dead is given up
RETRY_SECONDS = 0.2
# A large argument travels apart from its call, and can go missing by itself.
OUTAGES = (exceptions.ActorUnavailableError, exceptions.ObjectLostError)
LOSSES = (
    exceptions.RayActorError,
    exceptions.ActorUnschedulableError,
    exceptions.NodeDiedError,
    exceptions.OutOfMemoryError,  # Ray's memory monitor killed the actor
    exceptions.ObjectLostError,
    exceptions.GetTimeoutError,
)


def this_node() -> str:
    node: str = ray.get_runtime_context().get_node_id()
    return node


def start_on(node: str, kind: type, *args: Any, **options: Any) -> Any:
    """It reserves no CPU, and ends with the process that started it."""
    pinned = NodeAffinitySchedulingStrategy(node, soft=False)
    actor_class: Any = ray.remote(kind)
    # Hundreds of calls a second would only crowd the user's own out of Ray's records.
    options |= {"num_cpus": 0, "scheduling_strategy": pinned, "enable_task_events": False}
    return actor_class.options(**options).remote(*args)


def answer(send: Callable[[], Any], sent: Any = None, timeout: float | None = None) -> Any:
    """The result of a call, which may have been `sent` already. Raises one of `LOSSES`.

    An unavailable actor may only be cut off for a moment, so the call is sent again. It must
    therefore be harmless to run twice.
    """
    deadline = time.monotonic() + UNREACHABLE_SECONDS
    while True:
        try:
            return ray.get(send() if sent is None else sent, timeout=timeout)
        except OUTAGES:
            if time.monotonic() > deadline:
                raise
            sent = None
            time.sleep(RETRY_SECONDS)
