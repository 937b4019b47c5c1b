"""The one path from any layout to runs of rows. It applies the caller's options."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from .._containers.archive import listed
from .._containers.chunks import Computed, bar_if_slow
from .._errors import FormatError
from .._spec.field import Field, fields_of
from .._util.tree import Tree, dotted, map_leaves, walk
from .hints import Hints
from .layout import Layout
from .names import taken
from .pictures import is_picture, scaled
from .recording import Recording
from .runs import Runs, is_joined
from .spaces import Spaces
from .survey import Survey


class Driver:
    """Every recording is checked and counted first, and opened again when its rows are read."""

    def __init__(self, layout: Layout, hints: Hints) -> None:
        self._layout, self._hints, self._survey = layout, hints, Survey(layout, hints)
        self._numbers = sorted(layout.numbers)
        if not layout.has_tables:
            self._numbers = hints.picked(layout.label, layout.numbers, layout.masks)
        self.cameras: list[str] = []  # keys of the observation
        self.needs_observations = False  # to tell where its episodes are
        self._has_next_obs = False
        self.remarks = list(layout.remarks)  # complete once every run has been read
        spaces, unused, empty = Spaces(), dict.fromkeys(layout.unused), list[int]()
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
                    unused |= dict.fromkeys(recording.archive.other_than(taken(recording.names)))
                bar.update()
                if layout.rows is not None:
                    break
        self.unused = [name for name in unused if name not in layout.bookkeeping]
        self.spaces = self._declared(spaces.fields(narrows=not layout.spaces))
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
        if empty:
            self.remarks.append(
                f"these episodes of {layout.label} have no steps: {listed(empty)}; leave them out "
                "with episodes="
            )

    def _look_at(self, first: Recording) -> None:
        self.cameras = [dotted(path) for path, x in walk(first.arrays["obs"]) if is_picture(x)]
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
        label, size = recording.archive.label, self._hints.image_size
        return recording._replace(arrays=scaled(label, recording.arrays, size))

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
        """With empty observations and actions, and no extras."""

        def bare(recording: Recording) -> Recording:
            reward = recording.arrays["reward"]
            shape, dtype = (recording.rows, 0), np.dtype("f4")
            nothing = Computed(reward.label, shape, dtype, lambda a, b: np.zeros((b - a, 0), dtype))
            arrays = dict.fromkeys(("obs", "action", "next_obs"), nothing) | {"reward": reward}
            return recording._replace(arrays=arrays)

        return self._runs(bare)

    def _runs(self, view: Callable[[Recording], Recording]) -> Runs:
        if self._plan:
            yield from self._survey.runs(self._plan, view)
            return
        for number in self._numbers:
            with (alone := Survey(self._layout, self._hints)).opened(number) as recording:
                yield from alone.runs_at_once(number, view(recording)) if recording else ()
