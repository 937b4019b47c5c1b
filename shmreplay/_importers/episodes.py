"""What the layouts that have arrays for each episode share: all but finding those arrays.

Every episode is checked and counted first, and opened again when its rows are stored.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._checkpoint.like import checking
from .._containers.archive import Archive, listed
from .._containers.chunks import Computed, Rows, bar_if_slow, pieces
from .._errors import FormatError
from .._spec.convert import convert
from .._spec.field import Field
from .._spec.schema import FLAG
from .._util.interrupts import checkpoint
from .._util.tree import Tree, dotted, map_leaves, prune, walk
from . import rewards
from .columns import WithNext, as_steps, lacking, leaves_of, open_fields, read_rows, spaces_for
from .data_set import OTHER_LAYOUTS, DataSet, Hints, Run
from .limits import check_limit, one_length
from .pictures import is_picture, scaled

FLAGS = ("terminated", "truncated")
# These layouts have a name for the reward, and many other numbers for each row.
LIKE_A_REWARD = re.compile(r"rew|score|(^|[./])r$", re.IGNORECASE)


@dataclass
class Layout:
    """How a tool keeps episodes, and those that one data set has."""

    kind: str
    numbers: Collection[int]  # those that `episodes` picks from
    open: Callable[[int], Archive]  # which need last only until the next is opened
    match: Callable[[Archive], dict[str, str]]  # its names, by ours
    has_final_obs: bool = False  # so T + 1 observations, and extras may have as many
    flags_true_ends: bool = False  # so that any other end is a time limit
    bookkeeping: Collection[str] = ()  # arrays that nobody would miss
    masks: Callable[[str], Collection[int]] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


class _Episode(NamedTuple):
    archive: Archive
    names: dict[str, str]
    arrays: dict[str, Tree]  # by our names
    steps: int
    knows_end: bool  # what its last step led to


class _Plan(NamedTuple):
    number: int
    rows: int
    terminated: bool


def read(label: str, nbytes: int, layout: Layout, hints: Hints) -> DataSet:
    survey, numbers = _Survey(layout, hints), hints.picked(label, layout.numbers, layout.masks)
    with bar_if_slow("check", len(numbers), " episodes") as bar:
        for number in numbers:
            checkpoint()
            survey.add(number)
            bar.update()
    if not survey.plans:
        raise FormatError(f"{label} has no episode with any steps; see that its writer finished")
    spaces = {name: x for name, x in survey.spaces.items() if name != "next_obs"}
    return DataSet(
        label,
        layout.kind,
        nbytes,
        hints,
        spaces,
        sum(plan.rows for plan in survey.plans),
        survey,
        [*layout.unused, *(name for name in survey.unused if name not in layout.bookkeeping)],
        partial(survey.remarks, label),
        metadata=layout.metadata,
        cameras=survey.cameras,
        episodes=len(survey.plans),
        outline=survey.outline(),
    )


class _Survey:
    """What the episodes have in common, and how each ends. Iterating gives their runs."""

    def __init__(self, layout: Layout, hints: Hints) -> None:
        self._layout, self._hints = layout, hints
        self.plans: list[_Plan] = []
        self.spaces: dict[str, Tree] = {}
        self.cameras: list[str] = []
        self.unused: dict[str, None] = {}
        self._first, self._names = "", dict[str, str]()
        self._empty: list[int] = []
        self._dropped, self._broken = 0, ""
        self._flagged: list[int] = []  # the lengths of those whose flag might be a time limit's

    def add(self, number: int) -> None:
        if not (episode := self._open(number)):
            self._empty.append(number)
            return
        self._compare(episode)
        self.unused |= dict.fromkeys(episode.archive.other_than(episode.names.values()))
        terminated = self._is_true_end(episode)
        is_dropped = not (terminated or episode.knows_end)
        self._dropped += is_dropped
        self.plans.append(_Plan(number, episode.steps - is_dropped, terminated))

    def _open(self, number: int) -> _Episode | None:
        layout, hints = self._layout, self._hints
        archive = layout.open(number)
        if not archive.names:
            return None
        names = layout.match(archive) | {x: x for x in hints.extras_among(archive.names)}
        # A group with no arrays in it is no field.
        arrays = prune(open_fields(archive, names, hints), lambda _: True) or {}
        names = {ours: names[ours] for ours in arrays}
        if "action" in arrays and all(x.shape[:1] == (0,) for x in leaves_of(arrays["action"])):
            return None
        if missing := [name for name in ("obs", "action") if name not in arrays]:
            raise _lacking(archive, missing, names)
        for name in ("reward", *FLAGS):
            if isinstance(arrays.get(name), (dict, tuple)):
                raise FormatError(f"{names[name]!r} in {archive.label} must be one array")
        steps = _count_steps(archive, arrays, layout.has_final_obs)
        if "reward" not in arrays:
            suspects = filter(LIKE_A_REWARD.search, archive.other_than(names.values()))
            arrays["reward"] = rewards.zeros(archive, suspects, steps, hints)
        arrays = scaled(archive.label, arrays, hints.image_size)
        return _Episode(archive, names, arrays, steps, layout.has_final_obs or "next_obs" in arrays)

    def _compare(self, episode: _Episode) -> None:
        label, obs = episode.archive.label, episode.arrays["obs"]
        spaces = spaces_for({k: x for k, x in episode.arrays.items() if k not in FLAGS})
        if not self.plans:
            self._first, self._names, self.spaces = label, episode.names, spaces
            self.cameras = [dotted(path) for path, array in walk(obs) if is_picture(array)]
        ours, theirs = _described(spaces, episode.names), _described(self.spaces, self._names)
        if odd := [x for x in ours | theirs if ours.get(x) != theirs.get(x)]:
            raise FormatError(
                f"{odd[0]!r} is {ours.get(odd[0], 'missing')} in {label}, but "
                f"{theirs.get(odd[0], 'missing')} in {self._first}; pick episodes that are alike "
                "with episodes=, or the keys that they share with like="
            )
        self.spaces = map_leaves(_wider, self.spaces, spaces)

    def _is_true_end(self, episode: _Episode) -> bool:
        """Only its last step's flags count."""
        label, arrays, limit = episode.archive.label, episode.arrays, self._hints.max_episode_steps
        terminated, truncated = (_last_flag(x, arrays.get(x), episode.steps) for x in FLAGS)
        if terminated and truncated is not False:
            self._flagged.append(episode.steps)
        if not terminated and (truncated or self._layout.flags_true_ends):
            self._hints.refuse_limit(label)
            return False
        if limit:
            check_limit(label, limit, episode.steps)
            return episode.steps < limit and terminated is not False
        return not episode.knows_end if terminated is None else terminated

    def __iter__(self) -> Iterator[Run]:
        return self._runs(lambda arrays: arrays)

    def outline(self) -> Iterator[Run]:
        """With empty observations and actions, and no extras."""

        def bare(arrays: dict[str, Tree]) -> dict[str, Tree]:
            reward = arrays["reward"]
            shape, dtype = (reward.shape[0], 0), np.dtype("f4")
            nothing = Computed(reward.label, shape, dtype, lambda a, b: np.zeros((b - a, 0), dtype))
            return dict.fromkeys(("obs", "action", "next_obs"), nothing) | {"reward": reward}

        return self._runs(bare)

    def _runs(self, choose: Callable[[dict[str, Tree]], dict[str, Tree]]) -> Iterator[Run]:
        for number, rows, terminated in self.plans:
            if not (episode := self._open(number)):
                raise FormatError(f"episode {number} was emptied while it was being loaded")
            label, before = episode.archive.label, None
            arrays = choose({k: x for k, x in episode.arrays.items() if k not in FLAGS})
            ranges = pieces(leaves_of(arrays), 0, rows)
            observations = None if "next_obs" in arrays else map_leaves(WithNext, arrays.pop("obs"))
            for start, stop in ranges:
                values = read_rows(arrays, start, stop)
                if observations is not None:
                    values |= as_steps(read_rows(observations, start, stop))
                elif not (self._broken or _follows(before, values)):
                    self._broken = label
                is_last = np.arange(start + 1, stop + 1) == rows
                values |= {"terminated": is_last & terminated, "truncated": is_last > terminated}
                yield Run(label, before := values, fresh=start == 0)

    def remarks(self, label: str) -> list[str]:
        remarks = list(self._layout.remarks)
        if "reward" not in self._names:
            remarks.append(rewards.remark(label))
        if len(self._flagged) == len(self.plans):
            remarks += one_length(label, self._names["terminated"], self._flagged, self._hints)
        if self._dropped:
            remarks.append(
                f"{label} has no next observations, so {self._dropped:,} last rows of episodes "
                "that did not terminate were dropped"
            )
        if self._empty:
            remarks.append(
                f"these episodes of {label} have no steps: {listed(self._empty)}; leave them out "
                "with episodes="
            )
        if self._broken:
            remarks.append(
                f"in {self._broken}, some next_obs is not the next row's obs, so a new episode "
                "starts there, and returns, offsets and windows stop; leave out the keys that "
                "differ with like="
            )
        return remarks


def _lacking(archive: Archive, missing: list[str], names: Mapping[str, str]) -> FormatError:
    states = [name for name in ("env_states", "states") if name in archive.names]
    if missing == ["obs"] and states:
        return FormatError(
            f"{archive.label} has no observations; to use the simulator's states, pass "
            f'fields={{"obs": "{states[0]}"}}'
        )
    return lacking(archive, missing, names.values())


def _count_steps(archive: Archive, arrays: dict[str, Tree], has_final_obs: bool) -> int:
    steps = [*leaves_of(arrays["action"])[0].shape, 0][0]
    for (name, *_), array in walk(arrays):
        lengths = [steps + 1] if has_final_obs and name == "obs" else [steps]
        if has_final_obs and name not in ("obs", "action", "reward", *FLAGS):
            lengths.append(steps + 1)
        if not array.shape or array.shape[0] not in lengths:
            raise FormatError(
                f"{array.label} has shape {array.shape}, but that episode's {steps:,} actions "
                f"need {lengths[0]:,} rows; {OTHER_LAYOUTS}"
            )
    return int(steps)


def _described(spaces: dict[str, Tree], names: Collection[str]) -> dict[str, str]:
    """What must be the same in each episode. Widths need not be."""
    kinds = {"b": "bools", "i": "integers", "u": "unsigned integers", "f": "floats"}
    described = {
        dotted(path): f"{kinds.get(x.dtype.kind, 'text')} of shape {x.shape}"
        for path, x in walk(spaces)
    }
    return described | {name: "present" for name in names if name not in spaces}


def _wider(one: Field, other: Field) -> Field:
    return max(one, other, key=lambda field: field.dtype.itemsize)


def _last_flag(name: str, array: Rows | None, steps: int) -> bool | None:
    if array is None:
        return None
    with checking(array.label):
        return bool(convert(name, FLAG, array.read(steps - 1, steps), (1,))[0])


def _follows(before: dict[str, Tree] | None, values: dict[str, Tree]) -> bool:
    """Whether each `obs` is the `next_obs` of the row before, as the buffer will ask."""
    led_to, earlier = dict(walk(values["next_obs"])), dict(walk(before and before["next_obs"]))
    for path, obs in walk(values["obs"]):
        if path not in led_to or led_to[path].shape != obs.shape:
            continue  # which storing them will refuse
        for seen, expected in (
            (obs[1:], led_to[path][:-1]),
            (obs[:1], earlier.get(path, obs[:1])[-1:]),
        ):
            if obs.dtype.kind == "f":  # one may have been rounded
                with np.errstate(over="ignore"):
                    seen, expected = seen.astype("f4"), expected.astype("f4")
            if not np.array_equal(seen, expected, equal_nan=obs.dtype.kind == "f"):
                return False
    return True
