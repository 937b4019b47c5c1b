"""`SharedWeights` for a cluster.

They are published into the shared memory of the node that made them, as on one machine. A `Relay`
there sends what is newest to a `Mirror` on each other node that has asked for it.
"""

from __future__ import annotations

import os
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ray
from ray.util import register_serializer

from ..._buffer import ReplayBuffer, store_of
from ..._errors import BufferClosed, BufferNotFound
from ..._util.tree import Tree
from ..._weights.shared import SharedWeights
from ..._weights.versions import CopiedVersions, Row, Versions
from ._actors import LOSSES, OUTAGES, answer, start_on, this_node
from ._packing import pack, unpack

POLL_SECONDS = 0.002
CLOSING_SECONDS = 5
INLINE_BYTES = 100_000  # larger weights go into Ray's object store, once for all nodes


class Mirror:
    """Owns one node's copy."""

    def __init__(self) -> None:
        self._versions: CopiedVersions | None = None
        self._number = -1

    def copy(self, number: int, row: Row) -> None:
        self._versions = self._versions or CopiedVersions(len(row))
        if number > self._number:  # a call that was given up for lost may yet arrive
            self._versions.copy(number, row)
            self._number = number

    def handle_at(self, number: int) -> bytes | None:
        """Once it has that version, or a later one."""
        return pack(self._versions) if self._number >= number else None

    def close(self) -> None:
        if self._versions:
            self._versions.close()


@dataclass
class Follower:
    mirror: Any
    number: int = -1  # that it has, or is being sent
    sending: Any = None
    error: Exception | None = None  # of the last sending


class Relay:
    """Each node is sent one version at a time, so a slow one holds nobody up, and skips some."""

    def __init__(self, versions: bytes) -> None:
        self._versions: Versions = unpack(versions)
        self._followers: dict[str, Follower] = {}
        threading.Thread(target=self._run, daemon=True).start()

    def mirror_on(self, node: str) -> tuple[Any, int]:
        """With the number of the newest version."""
        if not (follower := self._followers.get(node)):
            follower = self._followers[node] = Follower(start_on(node, Mirror))
        if follower.error:
            raise follower.error
        return follower.mirror, self._versions.number()

    def add(self, row: Row) -> int:
        return self._versions.add(row)

    def close(self) -> None:
        followers, self._followers = self._followers, {}
        closing = [follower.mirror.close.remote() for follower in list(followers.values())]
        ray.wait(closing, num_returns=len(closing), timeout=CLOSING_SECONDS)

    def _run(self) -> None:
        try:
            self._keep_sending()
        except Exception:  # end the mirrors too, so that their readers hear of it
            traceback.print_exc()
            os._exit(1)

    def _keep_sending(self) -> None:
        number = -1
        while True:
            time.sleep(POLL_SECONDS)
            self._hear_back()
            newest, followers = self._versions.number(), list(self._followers.values())
            behind = [each for each in followers if not each.sending and each.number < newest]
            if behind and number < newest:
                number, row = self._versions.newest()
                shared: Any = row if len(row) < INLINE_BYTES else ray.put(row)
            for each in behind:
                each.number, each.sending = number, each.mirror.copy.remote(number, shared)

    def _hear_back(self) -> None:
        nodes = {
            each.sending: node for node, each in self._followers.copy().items() if each.sending
        }
        for sent in ray.wait(list(nodes), num_returns=len(nodes), timeout=0)[0] if nodes else ():
            if not (follower := self._followers.get(nodes[sent])):
                continue
            follower.sending = follower.error = None
            try:
                ray.get(sent)
            except OUTAGES:
                follower.number = -1
            except LOSSES:
                self._followers.pop(nodes[sent], None)
            except Exception as error:  # such as no room for the copy
                follower.error = error


class ClusterVersions(Versions):
    """Stands for those on this node, which it finds when they are first needed."""

    def __init__(self, relay: Any, home: str, at_home: bytes, own: Versions | None = None) -> None:
        register_serializer(
            ClusterVersions, serializer=ClusterVersions._as_handle, deserializer=_from_handle
        )
        self._relay, self._home, self._at_home = relay, home, at_home
        self._is_creator, self._is_at_home, self._is_closed = bool(own), this_node() == home, False
        if own:
            self._here = own

    def _as_handle(self) -> tuple[Any, ...]:
        self._check_open()
        return self._relay, self._home, self._at_home

    def __reduce__(self) -> tuple[Any, ...]:
        """Only Ray's pickles leave the node. A worker process gets the copy, and needs no Ray."""
        return object.__new__, (type(self._here),), vars(self._here)

    @cached_property
    def _here(self) -> Versions:
        self._check_open()
        handle = self._at_home if self._is_at_home else self._copy_at(self._ask_relay()[1])
        versions: Versions = unpack(handle)
        return versions

    def _ask_relay(self) -> tuple[Any, int]:
        try:
            mirror, number = answer(lambda: self._relay.mirror_on.remote(this_node()))
        except LOSSES:
            raise _gone() from None
        return mirror, number

    def _copy_at(self, number: int) -> bytes:
        """Wait until this node's copy has that version."""
        while True:
            mirror = self._ask_relay()[0]
            with suppress(*LOSSES):  # the relay will start another
                if handle := ray.get(mirror.handle_at.remote(number)):
                    return bytes(handle)
            time.sleep(5 * POLL_SECONDS)

    @property
    def buffer(self) -> ReplayBuffer:
        return self._here.buffer

    def add(self, row: Row) -> int:
        if self._is_at_home:
            return self._here.add(row)
        store_of(self.buffer).check_open()
        try:
            number: int = answer(lambda: self._relay.add.remote(row))
        except LOSSES:
            raise _gone() from None
        self._copy_at(number)  # or the publisher's own fetch could give an older one
        return number

    def newest(self) -> tuple[int, Row]:
        return self._here.newest()

    def number(self) -> int:
        return self._here.number()

    def close(self) -> None:
        if self._is_creator and not self._is_closed and ray.is_initialized():
            ray.wait([self._relay.close.remote()], timeout=2 * CLOSING_SECONDS)
            ray.kill(self._relay)
        self._is_closed = True
        if "_here" in vars(self):
            self._here.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise BufferClosed("these weights are closed")


class ClusterWeights(SharedWeights):
    def __init__(self, example: Tree) -> None:
        super().__init__(example)
        own, home = self._versions, this_node()
        self._versions = ClusterVersions(start_on(home, Relay, pack(own)), home, pack(own), own)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (SharedWeights,), vars(self)


def _from_handle(handle: tuple[Any, ...]) -> ClusterVersions:
    return ClusterVersions(*handle)


def _gone() -> BufferNotFound:
    return BufferNotFound("these weights were closed, or the node that made them is lost")
