"""Complete episodes. The core says which those are: see `completes_episode`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._batch import TransitionBatch
from .._errors import StaleKeyError
from .._store.copying import Pinned, pinned
from .._util.interrupts import checkpoint
from .base import DEFAULT_TERMS, Keys
from .options import Request, amended, request_for, rows_with
from .reader import Reader

RUN_ROWS = 2**14  # among which to look for ends, between moves of the pin


def all_episodes(reader: Reader, fields: Iterable[str] | None) -> Iterator[TransitionBatch]:
    """They are chosen now, and copied one at a time."""
    request = reader.plan(request_for("get_windows", {"fields": fields})).request  # checked now
    reader.check_episodes()
    starts, lengths = pinned(reader.store, partial(_complete_among, reader))

    def copies() -> Iterator[TransitionBatch]:
        for at in np.argsort(starts):
            plan = reader.plan(amended(request, length=int(lengths[at])))
            try:
                arrays = reader.carry_out(plan, starts[at, ...], DEFAULT_TERMS, ())
            except StaleKeyError:
                continue
            yield as_episode(plan.assemble(arrays))

    return copies()


def _complete_among(reader: Reader, rows: Pinned) -> tuple[Keys, NDArray[np.int64]]:
    """The starts and lengths. Only the rows that have no next step are read.

    Those are found without the lock, since a writer or a repair can only make more seem so.
    """
    request = rows_with((), "completes", "episode", "step")
    arrays, counts, start = reader.store.arrays(), rows.counts, rows.counts.tail
    to_next, episodes = arrays.by_slot("next"), arrays.by_slot("episode")
    starts, last_steps = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    while start < counts.head:
        slot = (start - counts.origin) % len(to_next)
        ends = np.flatnonzero((run := to_next[slot:][: min(RUN_ROWS, counts.head - start)]) <= 0)
        lasts = reader.read(request, ends[episodes[slot + ends] >= 0] + np.int64(start))
        rows.move_to(start := start + len(run))
        starts.append(lasts["_episode"][lasts["_completes"]])
        last_steps.append(lasts["_step"][lasts["_completes"]])
    return np.concatenate(starts), np.concatenate(last_steps).astype(np.int64) + 1


class Episodes(NamedTuple):
    """The complete ones, in the order of their first steps."""

    starts: Keys
    lengths: NDArray[np.int64]
    returns: NDArray[np.float64]


def with_episodes() -> Request:
    """The rows that `episodes_in` takes."""
    return rows_with(("reward",), "completes", "episode", "step", "to_next")


def episodes_in(chunks: Iterable[TransitionBatch]) -> Episodes:
    """It keeps a total for each stream's open episode, and about as many rows."""
    going = Episodes(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
    found, rest = [going], iter(chunks)
    # Each round sorts the open episodes again, so it takes enough rows to be worth that.
    while taken := _at_least(len(going.starts), rest):
        ended, going = _totalled(going, TransitionBatch.concatenate(taken))
        found.append(ended)
    columns = list(map(np.concatenate, zip(*found, strict=True)))
    order = np.argsort(columns[0])
    return Episodes(*(column[order] for column in columns))


def _at_least(count: int, chunks: Iterator[TransitionBatch]) -> list[TransitionBatch]:
    """The next chunks, until they have that many rows or there are no more."""
    taken = []
    for chunk in chunks:
        checkpoint()
        taken.append(chunk)
        if (count := count - len(chunk)) <= 0:
            break
    return taken


def _totalled(going: Episodes, rows: TransitionBatch) -> tuple[Episodes, Episodes]:
    """The episodes that these rows complete, and those that are open after them."""
    with np.errstate(invalid="ignore"):
        rewards = rows.reward.sum(tuple(range(1, rows.reward.ndim)), float)
    starts, places = np.unique(np.append(going.starts, rows["_episode"]), return_inverse=True)
    lengths = np.bincount(places, np.append(going.lengths, np.ones(len(rewards))))
    returns = np.bincount(places, np.append(going.returns, rewards))
    totals: list[Any] = [starts, lengths.astype(np.int64), returns]
    places = places[len(going.starts) :]
    # A scan may have passed over an episode's first rows.
    whole = places[rows["_completes"] & (lengths[places] == rows["_step"] + 1)]
    is_open = starts >= 0
    is_open[places[rows["_completes"] | (rows["_to_next"] < 0)]] = False
    return Episodes(*(x[whole] for x in totals)), Episodes(*(x[is_open] for x in totals))


def keys_of_episode(reader: Reader, episodes: Episodes, number: int) -> Keys:
    request = amended(("get_windows",), fields=(), length=int(episodes.lengths[number]))
    keys: Keys = reader.read(request, episodes.starts[number, None]).key[0]
    return keys


def as_episode(window: TransitionBatch) -> TransitionBatch:
    """Of one window with no padding, and no axis before its steps."""
    del window.start_key, window.mask
    window.weight = np.ones(len(window.key), np.float32)
    return window
