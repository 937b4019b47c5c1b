"""Reports of finished episodes, which go from workers to a `Collector` through a small buffer."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._buffer import ReplayBuffer, store_of
from .._errors import StaleKeyError
from .._spec.field import Field
from .._util.checks import unboxed
from .._util.public import public

MAX_REPORTS = 10_000
INFO_BYTES = 1000  # of JSON


@public
@dataclass(frozen=True)
class EpisodeReport:
    """An episode that ended with a flag, from `Collector.episodes()`."""

    env: int  # the environment's index over all workers
    total_reward: float  # over a vector reward's components too
    length: int
    terminated: bool  # or else it was truncated
    info: dict[str, Any]  # the numeric scalars of its last step's


class Reports:
    """A report is a row: its action is the environment, and its extras are the rest."""

    def __init__(self) -> None:
        extras = {
            "total": Field((), "f8"),
            "length": Field((), "i8"),
            "json": Field(INFO_BYTES, "u1"),
        }
        self._buffer = ReplayBuffer(MAX_REPORTS, Field(0), Field((), "i8"), extras=extras)
        self._unread = 0

    def send(
        self,
        envs: ArrayLike,
        totals: ArrayLike,
        lengths: ArrayLike,
        terminated: ArrayLike,
        infos: list[Mapping[str, Any]],
    ) -> None:
        nothing = np.zeros((len(infos), 0), np.float32)
        texts = np.array(list(map(_encode, infos)), f"S{INFO_BYTES}").view(np.uint8)
        extras: dict[str, Any] = {
            "total": totals,
            "length": lengths,
            "json": texts.reshape(-1, INFO_BYTES),
        }
        self._buffer.extend(
            nothing, envs, nothing, np.zeros(len(infos), np.float32), terminated, **extras
        )

    def take(self) -> list[EpisodeReport]:
        """Those that were sent since the last call, and have not been overwritten."""
        counts = (store := store_of(self._buffer)).counts()
        keys, self._unread = np.arange(max(self._unread, counts.tail), counts.head), counts.head
        while True:
            with suppress(StaleKeyError):
                rows = self._buffer.get(keys)
                break
            keys = keys[keys >= store.counts().tail + MAX_REPORTS // 100]
        columns = (rows.action, rows.total, rows.length, rows.terminated)
        infos = [
            json.loads(text or "{}") for text in rows.json.view(f"S{INFO_BYTES}").ravel().tolist()
        ]
        return list(map(EpisodeReport, *(column.tolist() for column in columns), infos))

    def close(self) -> None:
        self._buffer.close()


def _encode(info: Mapping[str, Any]) -> str:
    """The first numeric scalars, as many as fit."""
    entries, size = [], len("{")
    for name, boxed in info.items():
        if isinstance(name, str) and isinstance(value := unboxed(boxed), (int, float)):
            entry = json.dumps({name: value}, separators=(",", ":"))[1:-1]
            if (size := size + len(entry) + 1) > INFO_BYTES:  # with its comma, or the last brace
                break
            entries.append(entry)
    return "{" + ",".join(entries) + "}" if entries else ""
