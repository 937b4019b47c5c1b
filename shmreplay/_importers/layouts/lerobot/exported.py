"""What our own export keeps beside a recording, so that its rows come back as they were.

LeRobot has no place for the observation that an episode's last step led to, nor for tuples, bounds
or the order of a picture's axes. It ignores these two files.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._checkpoint.tasks import INDEX, TASKS
from ...._containers import parquet
from ...._containers.archive import parsing
from ...._containers.chunks import Computed, Rows, constant
from ...._containers.json_objects import read_json
from ...._spec.encoding import decode_spec, encode_spec
from ...._spec.field import Field
from ...._spec.options import Options
from ...._spec.spec import Spec
from ...._util.arrays import channel_axis
from ...._util.tree import Path, Tree, map_paths
from ...episodes import Ends, episodes_between
from ...hints import Hints
from ...layout import Layout
from ...reel import Reel
from .columns import Episodes, wanted
from .meta import Meta, number_in

FIELDS = "meta/shmreplay/fields.json"
ENDS = "meta/shmreplay/ends.parquet"  # a row for each episode
MARKS = ("length", "terminated", "truncated", "unrelated")  # its columns, and the observation's
FLAGS = ("next.done", "next.truncated")


def described(spec: Spec, columns: Mapping[Path, str]) -> dict[str, Any]:
    """For `FIELDS`: the fields and metadata, and each array's column, if it has one."""
    names = [columns.get(leaf.path) for leaf in spec.schema.leaves]
    return encode_spec(Spec(1, spec.schema, Options(), 0, spec.metadata)) | {"columns": names}


def is_wanted(meta: Meta, hints: Hints) -> bool:
    """Not if the caller says what an observation is, or when."""
    is_redefined = "obs" in hints.names or hints.names_a_flag or hints.obs_after_action
    return not is_redefined and all((meta.root / x).exists() for x in (FIELDS, ENDS))


class Export:
    def __init__(self, meta: Meta, episodes: Episodes) -> None:
        self._meta, self.episodes = meta, episodes
        with parsing(repr(str(meta.root / FIELDS))):
            (found,) = read_json(meta.root / FIELDS)
            self._spec = decode_spec(found)
            pairs = zip(self._spec.schema.leaves, found["columns"], strict=True)
            self.columns: dict[Path, str] = {leaf.path: str(x) for leaf, x in pairs if x}
        self.label = repr(str(meta.root / ENDS))
        self.ends = parquet.File(meta.root / ENDS, self.label)
        with parsing(self.label):
            self.marks = {name: self.ends.values(name) for name in MARKS}
        schema = self._spec.schema
        self.fields = {x: schema.fields[x] for x in ("obs", "action", "reward", *schema.extras)}
        if INDEX not in self.fields or not any(path[0] == INDEX for path in self.columns):
            self.columns[INDEX,] = INDEX
            self.fields.setdefault(INDEX, Field((), "int64"))

    def close(self) -> None:
        self.ends.close()

    def applied_to(self, layout: Layout, hints: Hints) -> Layout:
        """Unless other tools have since changed the episodes, or removed a column."""
        with parsing(self._meta.label):
            lengths = {n: number_in(x, "length") for n, x in self._meta.episodes.items()}
        is_same = lengths == dict(enumerate(self.marks["length"]))
        if not is_same or {*self.columns.values()} - self._meta.features.keys():
            remark = f"{layout.label} has changed since it was exported, so it loads as any other"
            return replace(layout, remarks=[*layout.remarks, remark])
        ours = {x: wanted(tree, hints.like.get(x)) for x, tree in self.fields.items()}
        spaces = {name: tree for name, tree in ours.items() if name not in hints.names}
        theirs = {x: layout.metadata[x] for x in ("fps", TASKS) if x in layout.metadata}
        return replace(
            layout,
            numbers=[number for number in layout.numbers if number in lengths],
            open=lambda number: nullcontext(_Episode(self, number)),
            match=lambda _: {name: name for name in self.fields} | hints.names,
            find_ends=self._find_ends,
            has_final_obs=True,
            spaces=spaces,
            metadata=self._spec.metadata | theirs,
            bookkeeping=(*layout.bookkeeping, *FLAGS),
        )

    def _find_ends(self, reel: Reel) -> Ends:
        assert isinstance(reel.archive, _Episode)
        said = {name: self.marks[name][reel.archive.number] for name in MARKS[1:]}
        said |= {
            "cut": not (said["terminated"] or said["truncated"]),
            "headless": said["unrelated"],
        }
        return Ends(episodes_between(0, reel.rows, **said), FLAGS[0], tells_apart=True)


class _Episode:
    """An `Archive` of the fields by our names, and of any other column by its own."""

    def __init__(self, export: Export, number: int) -> None:
        self._export, self.number, self._episode = export, number, export.episodes.open(number)
        self.label, self._steps = self._episode.label, export.marks["length"][number]
        self.names = [*export.fields, *self._episode.names]

    def open(self, name: str, like: Tree = None) -> Tree:
        if name not in self._export.fields:
            return self._episode.open(name, like)
        return map_paths(self._rows, {name: wanted(self._export.fields[name], like)})[name]

    def other_than(self, used: Collection[str]) -> list[str]:
        return self._episode.other_than([*used, *self._export.columns.values()])

    def _rows(self, path: Path, field: Field) -> Rows:
        if (column := self._export.columns.get(path)) is None:
            return constant(self.label, self._steps, np.full(field.shape, np.nan, "f4"))
        rows, is_obs = self._episode.open(column), path[0] == "obs"
        is_camera = self._episode.is_camera(column)
        shape = _picture_shape(field, rows.shape[1:3]) if is_camera else field.shape
        steps = rows.shape[0]

        def restored(values: NDArray[Any]) -> NDArray[Any]:
            with parsing(rows.label):
                if is_camera:
                    axis = _channels_of(field)
                    values = np.moveaxis(values[..., : field.shape[axis]], 3, axis + 1)
                elif field.dtype.kind == "S":
                    values = np.char.encode(values, "utf-8")
                return values.reshape(len(values), *shape)

        def read(start: int, stop: int) -> NDArray[Any]:
            values = restored(rows.read(min(start, steps), min(stop, steps)))
            if start <= steps < stop:
                return np.concatenate([values, restored(self._final(column, rows, is_camera))])
            return values

        return Computed(rows.label, (steps + is_obs, *shape), field.dtype, read)

    def _final(self, column: str, rows: Rows, is_camera: bool) -> NDArray[Any]:
        export, number = self._export, self.number
        if export.marks["terminated"][number]:
            return rows.read(rows.shape[0] - 1, rows.shape[0])
        with parsing(export.label):
            cell = export.ends.column(column).take(number, number + 1)
        if not is_camera:
            return parquet.as_numpy(cell, export.label)
        place, cells = export.episodes.places[number], [(self._steps, *cell.to_pylist())]
        return export.episodes.pictures(column).rows(number, 1, place, lambda *_: cells).read(0, 1)


def _channels_of(field: Field) -> int:
    return channel_axis(field.shape) or 0


def _picture_shape(field: Field, sides: tuple[int, ...]) -> tuple[int, ...]:
    """With the height and width at which it is being loaded."""
    return (*sides, field.shape[2]) if _channels_of(field) else (field.shape[0], *sides)
