"""The one path from any layout into a buffer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import InitVar, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._checkpoint.like import check_shapes, checking, fields_like, parts_like, schema_of
from .._checkpoint.tasks import renumbering, tasks_in
from .._containers.chunks import bar_if_slow
from .._errors import FormatError
from .._spec.field import Field
from .._spec.metadata import what_fits
from .._spec.options import Options, SharedFrames
from .._spec.pool import FEWEST_PAGES, Pool
from .._spec.schema import STANDARD
from .._spec.spec import Spec
from .._store import Store
from .._util.checks import whole
from .._util.tree import Path, Tree, walk

OTHER_LAYOUTS = "for another layout, read it yourself and store each episode with add_episode"
NO_SCALING = "scale its pictures yourself, and store each episode with add_episode"
NO_NUMBERS = "its episodes have no numbers, so load it whole, and choose rows with dataset(keys)"
MAX_IMAGE_SIDE = 2**14


@dataclass
class Hints:
    """What the caller says about a layout, beyond what the data does."""

    fields: Mapping[str, str]
    max_episode_steps: int | None
    like: Mapping[str, Tree] = field(default_factory=dict)
    episodes: Iterable[int] | str | None = None
    image_size: tuple[int, int] | None = None
    tasks: list[Any] = field(default_factory=list)  # those of the buffer that `like` was

    @classmethod
    def checked(
        cls, fields: Any, max_episode_steps: Any, like: Any, episodes: Any, image_size: Any
    ) -> Hints:
        fields = {} if fields is None else fields
        if not isinstance(fields, Mapping) or not all(isinstance(x, str) for x in fields.values()):
            raise TypeError(f"fields must map our names to the file's, not be {fields!r}")
        if max_episode_steps is not None:
            max_episode_steps = whole("max_episode_steps", max_episode_steps)
        if not isinstance(episodes, (Iterable, type(None))) or isinstance(episodes, bytes):
            raise TypeError(
                f"episodes must be numbers, such as range(40), or a mask's name, not {episodes!r}"
            )
        if image_size is not None:
            if isinstance(image_size, str) or np.shape(image_size) != (2,):
                raise TypeError(f"image_size must be (height, width), not {image_size!r}")
            image_size = tuple(whole("image_size", x, 1, MAX_IMAGE_SIDE) for x in image_size)
        tasks = tasks_in(getattr(like, "metadata", None))
        return cls(fields, max_episode_steps, fields_like(like), episodes, image_size, tasks)

    def picked(
        self,
        label: str,
        numbers: Collection[int],
        masks: Callable[[str], Iterable[int]] | None = None,
    ) -> list[int]:
        """Those of a data set's episodes that are wanted, each once, in its own order."""
        if (wanted := self.episodes) is None:
            return sorted(numbers)
        if isinstance(wanted, str):
            if not masks:
                raise FormatError(
                    f"{label} has no masks, so episodes must be numbers, not {wanted!r}"
                )
            wanted = masks(wanted)
        picked = set()
        for number in (whole("each of episodes", x, -(2**62), 2**62) for x in wanted):
            if number not in numbers:
                raise FormatError(
                    f"{label} has no episode {number}; it has {len(numbers):,}, numbered from "
                    f"{min(numbers)} to {max(numbers)}"
                )
            picked.add(number)
        if not picked:
            raise ValueError(f"episodes picks nothing from {label}; name some, or leave it out")
        return sorted(picked)

    def refuse(self, label: str, **ways_out: str) -> None:
        """The options that a layout cannot have."""
        for option, way_out in ways_out.items():
            if getattr(self, option) is not None:
                raise FormatError(f"{option} does not work for {label}; {way_out}")

    def extras_among(self, names: Collection[str]) -> list[str]:
        """Those of `like` that a file has by the same name, unless `fields` gives another."""
        return [x for x in self.like if x in names and x not in STANDARD and x not in self.fields]

    def refuse_limit(self, label: str) -> None:
        if self.max_episode_steps:
            raise FormatError(
                f"{label} says which ends are time limits, so leave out max_episode_steps"
            )


class Run(NamedTuple):
    """Rows that come one after another."""

    label: str  # of the file that they are from
    values: dict[str, Tree]  # every field, as (N, ...)
    fresh: bool  # they continue no earlier run's episode
    consecutive: bool = True
    new_stream: bool = False  # nor its stream


@dataclass
class DataSet:
    """What a layout found. It applies `like`, so a layout may give more keys than that has."""

    label: str
    kind: str
    nbytes: int  # on disk
    hints: InitVar[Hints]
    spaces: dict[str, Any]  # obs, action, the extras, and perhaps reward
    count: int
    runs: Iterable[Run]
    unused: list[str]
    layout_remarks: Callable[[], list[str]] = list  # asked for once every run has been read
    end: str = "last"  # what to call the rows that are stored last
    metadata: Mapping[str, Any] = field(default_factory=dict)
    # The rest is for layouts whose `runs` can be read again, and say where episodes start.
    cameras: list[str] = field(default_factory=list)  # keys of the observation, for shared frames
    episodes: int = 0
    outline: Iterable[Run] | None = None  # `runs` with only rewards and flags
    format_version = None

    def __post_init__(self, hints: Hints) -> None:
        if self.count > _core.MAX_KEY // 2:
            raise FormatError(f"{self.label} is damaged: it claims {self.count:,} rows")
        like = {k: x for k, x in hints.like.items() if k in self.spaces or k in STANDARD}
        with checking(self.label):
            schema = schema_of(self.spaces | like)
            for name, space in self.spaces.items() if self.count else ():
                if name in like and all(isinstance(leaf, Field) for _, leaf in walk(space)):
                    check_shapes(space, like[name], name)
            self._tasks = renumbering(schema, self.metadata, hints.tasks)
        tasks = self._tasks.metadata  # which come first, so that they are never left out
        metadata, self._left_out = what_fits({**tasks, **self.metadata, **tasks}, self.label)
        self.spec = Spec(
            min(max(self.count, 1), _core.MAX_CAPACITY), schema, Options(), 0, metadata
        )
        self._like = like | {"next_obs": like["obs"]} if "obs" in like else like
        self.cameras = [x for x in self.cameras if not x or schema.leaves_named(f"obs.{x}")]
        if self.cameras:
            self.spec = replace(self.spec, options=Options(frames=self.frames(SharedFrames())))

    def frames(self, given: SharedFrames) -> SharedFrames:
        """Its cameras, unless the caller said what is a frame. "" is the whole observation."""
        if given.only is None and given.stack is None and all(self.cameras):
            return replace(given, only=self.cameras or None)
        return given

    def pages_in(self, pool: Pool) -> int:
        """About the most that its frames would take, or 0 if it does not know."""
        frames = self.episodes and self.count + pool.stack * self.episodes
        return frames and frames // (1 + pool.compresses) + FEWEST_PAGES

    def outlined(self) -> DataSet:
        """As little of it as has its rewards and episodes."""
        if self.outline is None:  # its episodes follow from its observations
            return self
        spaces = {"obs": Field(0), "action": Field(0), "reward": self.spec.schema.fields["reward"]}
        hints = Hints({}, None)
        return DataSet(self.label, self.kind, 0, hints, spaces, self.count, self.outline, [])

    def populate(self, store: Store) -> None:
        store.start()
        stream = None
        with bar_if_slow("load", self.count, " rows") as bar:
            for run in self.runs:
                if stream is None or run.new_stream:
                    # Rows that do not fit pass through too, so that the oldest kept is no false
                    # episode start.
                    stream = _core.Stream(store.core, limited=False, overwrite=True)
                rows, joining = len(run.values["reward"]), (run.consecutive, run.fresh)
                with checking(run.label):
                    stream.extend(rows, *joining, None, None, *self._leaves(run.values))
                bar.update(rows)
        self.count = store.counts().head

    def columns(self) -> Iterator[tuple[Path, NDArray[Any]]]:
        """Each array of each run, as it would be stored."""
        schema = self.spec.schema
        with bar_if_slow("read", self.count, " rows") as bar:
            for run in self.runs:
                rows = len(run.values["reward"])
                with checking(run.label):
                    for at, values in enumerate(self._leaves(run.values)):
                        yield schema.leaves[at].path, schema.convert(at, values, (rows,))
                bar.update(rows)

    def _leaves(self, values: dict[str, Tree]) -> list[Any]:
        values = values | {k: parts_like(values[k], x, (k,)) for k, x in self._like.items()}
        standard = tuple(values.pop(name) for name in STANDARD)
        leaves = self.spec.schema.flatten(standard, values, batched=True)
        return [self._tasks.apply(position, leaf) for position, leaf in enumerate(leaves)]

    def remarks(self) -> list[str]:
        """What to warn of, once it has been loaded."""
        remarks = self.layout_remarks() + self._left_out
        if self.count or remarks:
            return remarks
        return [f"{self.label} has no rows, so the buffer is empty; see that its writer finished"]
