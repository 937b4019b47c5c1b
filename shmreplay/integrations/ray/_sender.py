"""The thread that carries a far writer's rows to one shard, in order and once each."""

from __future__ import annotations

import random
import time
from contextlib import suppress
from functools import partial
from typing import Any

import ray

from ..._errors import BufferNotFound, ShmReplayError
from ._actors import LOSSES, UNREACHABLE_SECONDS, answer, start_on
from ._cluster import Member
from ._inlet import Inlet
from ._outbox import SHIPMENT_BYTES, Outbox
from ._shard import NOTHING
from ._shipments import Receipt, Rows

LINGER_SECONDS = 0.005  # between small shipments, since a call costs as much as 1,000 rows
SLOWEST_LINK = 10**6  # bytes a second


class Sender:
    def __init__(self, outbox: Outbox, members: list[Member], lock_timeout: float) -> None:
        self._outbox, self._lock_timeout = outbox, lock_timeout
        self._untried = random.SystemRandom().sample(members, len(members))  # seeds are often equal
        self._inlet: Any = None
        self._node, self._number, self._stored = "", 0, 0

    def run(self) -> None:
        outbox = self._outbox
        try:
            self._connect()
            while outbox.wait_for_rows():
                if shipment := outbox.shipment():
                    self._deliver(shipment)
        except Exception as error:
            outbox.fail(ShmReplayError, f"this writer cannot send ({error})")
        finally:
            self._disconnect()
            outbox.sender_ended()

    def _connect(self) -> None:
        """No row is sent until a shard has answered, so a dead one costs none."""
        while self._untried and not self._outbox.is_abandoned:
            member = self._untried.pop()
            self._node, self._stored = member.node, 0
            with suppress(BufferNotFound, *LOSSES):
                self._ask(member.send, NOTHING)
                self._inlet = start_on(member.node, Inlet)
                self._ask(self._inlet.open.remote, member.name, self._lock_timeout)
                return
            self._disconnect()
        raise ShmReplayError("every shard of its buffer is lost or closed")

    def _disconnect(self) -> None:
        self._inlet = None  # Ray ends an actor that has no handle

    def _ask(self, method: Any, *args: Any, size: int = 0) -> Any:
        def send() -> Any:
            if not ray.is_initialized():  # or the call would start a new cluster
                raise ShmReplayError("Ray has been shut down")
            return method(*args)

        return answer(send, timeout=UNREACHABLE_SECONDS + size / SLOWEST_LINK)

    def _deliver(self, shipment: list[Rows]) -> None:
        count, size = sum(rows.count for rows in shipment), sum(rows.nbytes for rows in shipment)
        self._number += 1
        store = partial(self._ask, self._inlet.store.remote, self._number, size=size)
        try:
            receipt: Receipt = store(shipment)
            while receipt.left and not (receipt.is_shard_gone or self._outbox.is_abandoned):
                self._outbox.progressed(count - receipt.left)
                receipt = store([])
        except LOSSES as error:
            # The shard may live on out of reach, and have them. Sent again, they would be doubled.
            self._move_on(type(error).__name__, count)
            self._outbox.settled(shipment)
            self._connect()
            return
        if receipt.is_shard_gone:
            self._move_on("its memory is gone", 0)
            self._outbox.progressed(0)
            self._connect()
            return
        self._stored += count - receipt.refused
        self._outbox.settled(shipment, receipt)
        if size < SHIPMENT_BYTES // 8:
            time.sleep(LINGER_SECONDS)

    def _move_on(self, cause: str, in_doubt: int) -> None:
        self._outbox.report(lost(self._node, cause, self._stored + in_doubt))
        self._disconnect()


def lost(node: str, cause: str, count: int) -> str:
    return (
        f"this writer's shard on node {node} is lost ({cause}), and {count:,} of its rows may be "
        "lost with it; it goes on with another, in a new episode"
    )
