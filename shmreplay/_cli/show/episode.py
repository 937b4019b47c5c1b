"""The episode to be drawn. It is read a chunk at a time, since its pictures may be large."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._batch import lengths_in
from ..._read.base import Keys
from ..._read.episodes import Episodes
from ..._read.options import rows_with
from ..._read.reader import Reader
from ..._read.summary import named_apart
from ..._spec.field import Field, varies
from ..._spec.schema import Leaf
from ..._util.tree import dotted, walk
from .pictures import Camera, cameras_in, is_drawable

PROBES = 16  # steps from which to tell a stack from colours


@dataclass
class Episode:
    reader: Reader
    place: str  # the buffer or file, as the user named it
    among: Episodes
    number: int
    keys: Keys

    @property
    def caption(self) -> str:
        return (
            f"episode {self.number} ({len(self.among.starts):,} complete), "
            f"{len(self.keys):,} steps, return {self.among.returns[self.number]:.6g}"
        )

    @cached_property
    def leaves(self) -> list[Leaf]:
        """One that varies in length is drawn as that length."""
        return [
            Leaf(f"length of {x.name}", x.path, Field((), "int64")) if varies(x.field) else x
            for x in named_apart(self.reader.spec.schema.leaves)
        ]

    def spread(self, count: int, end: int = 0) -> NDArray[np.int64]:
        """Up to `count` steps, from the first to `end` past the last."""
        return np.unique(np.linspace(0, len(self.keys) - 1 + end, count).round().astype(np.int64))

    def cameras(self) -> list[Camera]:
        schema, keys = self.reader.spec.schema, self.keys[self.spread(PROBES)]
        return [
            camera
            for leaf in self.leaves[: schema.n_obs]
            if is_drawable(leaf.field)
            for camera in cameras_in(leaf, *(self._all(x, keys) for x in (leaf, _following(leaf))))
        ]

    def values(
        self, leaves: Sequence[Leaf], steps: NDArray[np.int64] | None = None
    ) -> Iterator[list[NDArray[Any]]]:
        """At these steps, or at all. An observation has one more, which the last action led to."""
        is_observed, count = leaves[0].path[0] == "obs", len(self.keys)
        keys = self.keys if steps is None else self.keys[steps[steps < count]]
        yield from self._chunks(leaves, keys)
        if is_observed if steps is None else steps[-1] == count:
            yield from self._chunks(list(map(_following, leaves)), self.keys[-1:])

    def _chunks(self, leaves: Sequence[Leaf], keys: Keys) -> Iterator[list[NDArray[Any]]]:
        # A part's dotted name gathers the extra that has that name, if there is one.
        fields, paths = self.reader.spec.schema.fields, [leaf.path for leaf in leaves]
        names = tuple(str(x[0]) if dotted(x) in fields else dotted(x) for x in paths)
        for rows in self.reader.chunks_of(rows_with(names), keys):
            arrays, lengths = dict(walk(vars(rows))), lengths_in(rows)
            yield [lengths.get(dotted(path), arrays[path]) for path in paths]

    def _all(self, leaf: Leaf, keys: Keys) -> NDArray[Any]:
        return np.concatenate([array for (array,) in self._chunks([leaf], keys)])


def _following(leaf: Leaf) -> Leaf:
    return Leaf(f"next_{leaf.name}", ("next_obs", *leaf.path[1:]), leaf.field)
