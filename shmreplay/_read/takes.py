"""One handle's takes, and the unrolls that have left the queue but not yet reached its caller.

A queue cannot be given back what it has handed out. So the handle holds such unrolls for its next
take: those that `prefetch` had ready, those of a batch that another taker cut short, and those that
writers could not get past while there were too few for a batch.
"""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakSet, proxy

import numpy as np

from .._errors import NotEnoughData, StaleKeyError
from .base import DEFAULT_TERMS, BaseReader, Keys
from .options import amended
from .plan import Arrays, Plan, fill
from .waiting import watching


class Unrolls(NamedTuple):
    plan: Plan
    arrays: Arrays


class Takes(ABC):
    def __init__(self, reader: BaseReader) -> None:
        self._reader, self.dropped = proxy(reader), 0  # a cycle would keep a dropped buffer mapped
        self.forget()
        _every.add(self)

    def forget(self) -> None:
        self._held: list[Unrolls] = []
        self._lock = threading.RLock()  # garbage, such as a prefetcher, is collected at any time

    @abstractmethod
    def look(self, plan: Plan, wanted: int) -> tuple[int, bool]:
        """How many unrolls wait, and whether writers cannot get past them."""

    @abstractmethod
    def fetch(self, plan: Plan, count: int, out: Arrays) -> None:
        """Take up to this many, and `hold` them. They may be read into `out`."""

    @property
    def held(self) -> int:
        return sum(len(arrays[0]) for _, arrays in self._held)

    def hold(self, plan: Plan, arrays: Arrays) -> None:
        self._held.append(Unrolls(plan, arrays))

    def held_starts(self) -> list[int]:
        with self._lock:
            return [
                x for plan, arrays in self._held for x in arrays[plan.places["start_key"]].tolist()
            ]

    def hold_again(self, starts: Keys) -> None:
        """Those that another handle held, and whose rows are still stored."""
        if queue := self._reader.spec.options.queue:
            request = amended(("take",), fields=(), length=queue.length, across_episodes=True)
            self._held += self._read(self._reader.plan(request), starts)

    def drop_held(self) -> None:
        with self._lock:
            self.dropped, self._held = self.dropped + self.held, []

    def attempt(self, plan: Plan, count: int, out: Arrays) -> Arrays:
        with self._lock:
            self._held = [x for unrolls in self._held for x in self._read_as(plan, unrolls)]
            while (lacking := count - self.held) > 0 or not self._held:
                waiting, is_jammed = self.look(plan, lacking)
                if waiting < lacking:
                    if is_jammed:
                        self.fetch(plan, waiting, ())
                    raise NotEnoughData(
                        f"{count - lacking + waiting:,} unrolls are waiting, and this call needs "
                        f"{count:,}; add more steps, give a (longer) timeout to wait for them, or "
                        "pass partial=True"
                    )
                self.fetch(plan, lacking, () if self._held else out)
            arrays = self._give(plan, count, out)
        if watch := watching.get():  # the caller may change them before it gives them back
            copies = Unrolls(plan, tuple(array.copy() for array in arrays))
            watch.undoing.append(partial(self._put_back, copies))
        return arrays

    def _give(self, plan: Plan, count: int, out: Arrays) -> Arrays:
        arrays, rest = self._held[0].arrays, []
        if len(self._held) > 1 or len(arrays[0]) > count:
            columns = list(zip(*(arrays for _, arrays in self._held), strict=True))
            arrays = tuple(np.concatenate(column) for column in columns)
            rest = [Unrolls(plan, tuple(x[count:] for x in arrays))] * (len(arrays[0]) > count)
            arrays = tuple(array[:count] for array in arrays)
        if out and out[0] is not arrays[0]:
            fill(out, arrays)
        self._held = rest
        return arrays

    def _put_back(self, unrolls: Unrolls) -> None:
        with self._lock:
            self._held.insert(0, unrolls)

    def _read_as(self, plan: Plan, unrolls: Unrolls) -> list[Unrolls]:
        """The rows of a taken unroll stay for a while, so other options can be read from them."""
        keys, starts = (unrolls.arrays[unrolls.plan.places[x]] for x in ("key", "start_key"))
        is_kept = ~self._reader.are_discarded(keys).any(axis=1)
        self.dropped += int(np.count_nonzero(~is_kept))
        if unrolls.plan.request != plan.request:
            return self._read(plan, starts[is_kept])
        return [
            unrolls if is_kept.all() else Unrolls(plan, tuple(x[is_kept] for x in unrolls.arrays))
        ]

    def _read(self, plan: Plan, starts: Keys) -> list[Unrolls]:
        again, found = self._reader.plan(("get_windows", *plan.request[1:])), []
        for key in starts:
            with suppress(StaleKeyError):
                arrays = self._reader.carry_out(again, key[None], DEFAULT_TERMS, ())
                found += [Unrolls(plan, arrays)] * bool(arrays[again.places["mask"]][0, -1])
        self.dropped += len(starts) - len(found)
        return found


def _forget_in_child() -> None:
    """What is held is the parent's to give."""
    for takes in _every:
        takes.forget()


_every: WeakSet[Takes] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
