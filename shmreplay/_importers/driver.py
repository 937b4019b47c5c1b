"""The two passes over any layout: making a `Driver` is the first, and `runs` is the second."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

from .._containers.archive import listed
from .._containers.chunks import bar_if_slow
from .._errors import FormatError
from .._spec.field import Field, fields_of
from .._spec.schema import MAX_ROW_BYTES
from .._util.tree import Path, Tree, dotted, map_leaves
from .hints import Hints
from .layout import Layout
from .names import taken
from .pictures import pictures_in, scaled
from .reel import Reel, leaves_of
from .runs import Runs, is_joined
from .spaces import Spaces
from .spool import Spool
from .survey import Survey, opened_reel, outline, runs_alone


class Driver:
    """Every reel is checked and counted first, and opened again when its rows are read."""

    def __init__(self, layout: Layout, hints: Hints, spool: Spool) -> None:
        self._layout, self._hints, self._survey = layout, hints, Survey(layout, hints, spool)
        self._numbers = sorted(layout.numbers)
        if not layout.has_tables:
            self._numbers = hints.picked(layout.label, layout.numbers, layout.masks)
        self.cameras: list[str] = []  # keys of the observation
        self.needs_observations = False  # to tell where its episodes are
        self._has_next_obs = False
        self.remarks = list(layout.remarks)  # complete once every run has been read
        self._pictures: dict[Path, int] = {}
        self.unused = dict.fromkeys(layout.unused)
        found = self._first_pass(spool)
        self.spaces = self._declared(found)
        if not self.spaces:
            raise FormatError(
                f"{layout.label} has no episode with any steps; see that its writer finished"
            )
        is_surveyed = bool(found) and layout.rows is None  # or each reel is, as it is read
        self._selection = self._survey.select(layout.label) if is_surveyed else None
        self.rows = self._selection.rows if self._selection else layout.rows or 0
        self.episodes = self._selection.episodes if self._selection else len(self._numbers)
        self.remarks += self._survey.remarks
        self.doubt = self._survey.doubt

    def _first_pass(self, spool: Spool) -> dict[str, Tree]:
        """Survey the reels, taking no memory for rows, and give the fields that hold them."""
        layout, empty = self._layout, list[int]()
        spaces = Spaces(lambda name: not layout.spaces and name not in self._hints.like)
        with bar_if_slow("check", len(self._numbers), " episodes") as bar:
            for number in self._numbers:
                with opened_reel(layout, number, self._hints) as reel:
                    if not reel:
                        empty.append(number)
                        continue
                    self._survey.add(number, reel)
                    if not spaces.first:
                        self._look_at(reel)
                    spaces.add(self._scaled(reel))
                    if not (layout.has_tables or layout.rows or self._pictures):
                        spool.keep(number, reel)
                    used = [*taken(reel.names), *layout.bookkeeping]
                    self.unused |= dict.fromkeys(reel.archive.other_than(used))
                bar.update()
                if layout.rows is not None:
                    break
        if empty:
            self.remarks.append(
                f"these episodes of {layout.label} have no steps: {listed(empty)}; leave them out "
                "with episodes="
            )
        return spaces.fields()

    def _look_at(self, first: Reel) -> None:
        self._pictures = pictures_in(first.arrays)
        if self._hints.image_size and not self._pictures:
            raise FormatError(f"no pictures are loaded from {first.label}, so leave out image_size")
        if size := self._hints.image_size:
            seen = leaves_of(self._scaled(first).arrays["obs"])
            if 2 * sum(math.prod(x.shape[1:]) * x.dtype.itemsize for x in seen) > MAX_ROW_BYTES:
                raise FormatError(
                    f"pictures of {size[0]:,} x {size[1]:,} are too large for a row, which holds "
                    f"at most {MAX_ROW_BYTES:,} bytes; give a smaller image_size"
                )
        self.cameras = [dotted(path[1:]) for path in self._pictures if path[0] == "obs"]
        self._has_next_obs = "next_obs" in first.arrays
        self.needs_observations = self._has_next_obs and self._layout.has_tables

    def _declared(self, found: dict[str, Tree]) -> dict[str, Any]:
        def resized(declared: Field, field: Field) -> Field:
            return field if len(field.shape) == 3 and field.shape != declared.shape else declared

        spaces = found | dict(self._layout.spaces)
        for name in spaces.keys() & found if self._hints.image_size else ():
            spaces[name] = map_leaves(resized, fields_of(spaces[name], (name,)), found[name])
        return spaces

    def _scaled(self, reel: Reel) -> Reel:
        if not (size := self._hints.image_size):
            return reel
        return reel._replace(arrays=scaled(reel.arrays, self._pictures, size))

    def runs(self) -> Runs:
        is_watched, before = self._has_next_obs and not self._layout.has_tables, None
        with closing(self._runs(self._scaled)) as runs:
            for run in runs:
                if is_watched and not is_joined(before, run):
                    is_watched = False
                    self.remarks.append(
                        f"in {run.label}, some next_obs is not the next row's obs, so a new "
                        "episode starts there, and returns, offsets and windows stop; leave out "
                        "the keys that differ with like="
                    )
                yield (before := run)

    def outline(self) -> Runs:
        return self._runs(outline)

    def _runs(self, view: Callable[[Reel], Reel]) -> Runs:
        if self._selection:
            yield from self._survey.runs(self._selection, view)
            return
        for number in self._numbers:
            with opened_reel(self._layout, number, self._hints) as reel:
                if reel:
                    yield from runs_alone(self._layout, view(reel), self._hints)
