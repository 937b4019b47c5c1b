"""The one path from any layout to runs of rows. It applies the caller's options."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Any

from .._containers.archive import listed
from .._containers.chunks import bar_if_slow
from .._errors import FormatError
from .._spec.field import Field, fields_of
from .._util.tree import Path, Tree, dotted, map_leaves
from .hints import Hints
from .layout import Layout
from .names import taken
from .pictures import pictures_in, scaled
from .recording import Recording
from .runs import Runs, is_joined
from .spaces import Spaces
from .spool import Spool
from .survey import Survey, outline


class Driver:
    """Every recording is checked and counted first, and opened again when its rows are read."""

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
        spaces = Spaces(lambda name: not layout.spaces and name not in hints.like)
        unused, empty = dict.fromkeys(layout.unused), list[int]()
        with bar_if_slow("check", len(self._numbers), " episodes") as bar:
            for number in self._numbers:
                with self._survey.opened(number) as recording:
                    if not recording:
                        empty.append(number)
                        continue
                    self._survey.add(number, recording)
                    if not spaces.first:
                        self._look_at(recording)
                    spaces.add(self._scaled(recording))
                    if not (layout.has_tables or layout.rows or self._pictures):
                        spool.keep(number, recording)
                    unused |= dict.fromkeys(recording.archive.other_than(taken(recording.names)))
                bar.update()
                if layout.rows is not None:
                    break
        self.unused = [name for name in unused if name not in layout.bookkeeping]
        self.spaces = self._declared(spaces.fields())
        if not self.spaces:
            raise FormatError(
                f"{layout.label} has no episode with any steps; see that its writer finished"
            )
        if layout.rows is not None or not spaces.first:
            self.rows, self.episodes = layout.rows or 0, len(self._numbers)
            self._plan = None
        else:
            self._plan = plan = self._survey.plan(layout.label)
            self.rows, self.episodes = plan.rows, plan.episodes
            self.remarks += self._survey.remarks
        self.doubt = self._survey.doubt
        if empty:
            self.remarks.append(
                f"these episodes of {layout.label} have no steps: {listed(empty)}; leave them out "
                "with episodes="
            )

    def _look_at(self, first: Recording) -> None:
        self._pictures = pictures_in(first.arrays)
        if self._hints.image_size and not self._pictures:
            raise FormatError(f"no pictures are loaded from {first.label}, so leave out image_size")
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

    def _scaled(self, recording: Recording) -> Recording:
        if not (size := self._hints.image_size):
            return recording
        return recording._replace(arrays=scaled(recording.arrays, self._pictures, size))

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

    def _runs(self, view: Callable[[Recording], Recording]) -> Runs:
        if self._plan:
            yield from self._survey.runs(self._plan, view)
            return
        for number in self._numbers:
            with (alone := Survey(self._layout, self._hints, Spool())).opened(number) as recording:
                yield from alone.runs_at_once(number, view(recording)) if recording else ()
