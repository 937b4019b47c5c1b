"""Reading a reel's steps as a buffer stores them, a megabyte at a time."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._containers.chunks import Rows, pieces
from .._util.tree import Tree, map_leaves, walk
from .marks import as_flags, differing
from .reel import Reel, leaves_of
from .selection import Selection, Span


class Run(NamedTuple):
    """Rows that come one after another."""

    label: str  # of the file that they are from
    values: dict[str, Tree]  # every field, as (N, ...)
    fresh: bool  # they continue no earlier run's episode
    consecutive: bool
    opens: bool  # they are their reel's first


Runs = Generator[Run, None, None]  # to be closed, since it has a file open


def runs_of(
    reel: Reel, offset: int, spans: Iterable[Span], selection: Selection, shifted: Collection[str]
) -> Iterator[Run]:
    """`offset` is its first row's number among all. A `shifted` array's steps are a row later."""
    arrays, opens = dict(reel.arrays), True
    leaves = leaves_of(arrays)
    obs = None if "next_obs" in arrays else map_leaves(_WithNext, arrays.pop("obs"))
    for span in spans:
        for start, stop in pieces(leaves, span.start, span.stop):
            first, last = start - offset, stop - offset
            values = {
                name: _read(tree, first + (late := name in shifted), last + late)
                for name, tree in arrays.items()
            }
            terminated = as_flags(selection.terminated, start, stop)
            terminated |= span.unrelated and not span.headless
            values |= {
                "terminated": terminated,
                "truncated": as_flags(selection.truncated, start, stop),
            }
            if obs is not None:
                stays = None if reel.has_last_next_obs or shifted else terminated
                values |= _as_steps(_read(obs, first, last), last - first, stays)
            if (skipped := as_flags(selection.skipped, start, stop)).any():
                values = map_leaves(itemgetter(np.flatnonzero(~skipped)), values)
            if span.unrelated and span.headless:  # in order, they look like steps left unjoined
                values = map_leaves(itemgetter(slice(None, None, -1)), values)
            if len(values["terminated"]):
                fresh = start == span.start
                yield Run(reel.label, values, fresh, consecutive=not span.unrelated, opens=opens)
                opens = False


def lengthened(runs: Runs, rows: int) -> Runs:
    """With those that continue one another joined, until they have that many rows."""
    held: list[Run] = []

    def joined() -> Run:
        values = map_leaves(lambda *arrays: np.concatenate(arrays), *(run.values for run in held))
        return held[0]._replace(values=values)

    with closing(runs):
        for run in runs:
            is_apart = run.fresh or run.opens or not all(x.consecutive for x in (*held, run))
            if held and (is_apart or sum(len(x.values["reward"]) for x in held) >= rows):
                yield joined()
                held.clear()
            held.append(run)
    if held:
        yield joined()


def _read(arrays: Tree, start: int, stop: int) -> Tree:
    return map_leaves(lambda array: array.read(start, stop), arrays)


def _as_steps(seen: Tree, rows: int, stays: NDArray[np.bool_] | None) -> dict[str, Tree]:
    """Observations as those of `rows` steps. A step that `stays` has its own as the next."""
    following: Any = slice(1, None)
    if stays is not None and stays.any():
        following = np.arange(rows) + ~stays
    parts = {"obs": slice(rows), "next_obs": following}
    return {name: map_leaves(itemgetter(part), seen) for name, part in parts.items()}


class _WithNext:
    """Reads that also give the row after their last, if the array has one."""

    def __init__(self, array: Rows) -> None:
        self._array, self._held_at = array, -1

    def read(self, start: int, stop: int) -> NDArray[Any]:
        end = min(stop + 1, self._array.shape[0])
        if start == self._held_at:  # going back for it would unpack the array again
            rows = np.concatenate([self._held, self._array.read(start + 1, end)])
        else:
            rows = self._array.read(start, end)
        self._held: NDArray[Any] = rows[-1:]
        self._held_at = end - 1
        return rows


def is_joined(before: Run | None, run: Run) -> bool:
    """Whether each `obs` is the `next_obs` of the row before, as the buffer will ask."""
    led_to = dict(walk(run.values["next_obs"]))
    earlier = dict(walk(before.values["next_obs"])) if before and not run.fresh else {}
    for path, obs in walk(run.values["obs"]):
        if path in led_to and led_to[path].shape == obs.shape:  # or storing them will refuse
            pairs = (obs[1:], led_to[path][:-1]), (obs[:1], earlier.get(path, obs[:1])[-1:])
            if any(differing(*pair).any() for pair in pairs):
                return False
    return True
