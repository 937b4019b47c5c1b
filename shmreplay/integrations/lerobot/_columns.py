"""Each array of a row as one of LeRobot's features: its name, its kind and its values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import SchemaError
from ..._importers.pictures import SMALLEST_SIDE
from ..._spec.field import Field, varies
from ..._spec.jpeg import MAX_SIDE
from ..._spec.schema import Leaf
from ..._spec.spec import Spec
from ..._util.arrays import channel_axis
from ..._util.checks import is_text
from ..._util.tree import Path, dotted

COUNTERS = ("frame_index", "episode_index", "index", "task_index")
RESERVED = ("timestamp", *COUNTERS, "task", "language_persistent", "language_events")
MAX_AXES = 5
# A camera's name is also a folder's, on any system.
UNSAFE = re.compile(r'[/\\:*?"<>|\x00-\x1f]|^\.|[. ]$')


@dataclass(frozen=True)
class Column:
    name: str
    field: Field
    path: Path = ()  # in a row, unless it is made from other things
    channels: int | None = None  # the axis of those, for a camera

    @property
    def is_depth(self) -> bool:
        return self.channels is not None and self.field.dtype == np.uint16

    @property
    def shape(self) -> tuple[int, ...]:
        """As LeRobot has it. Its policies take no grey cameras."""
        if self.channels is None:
            return self.field.shape or (1,)
        sides = (n for axis, n in enumerate(self.field.shape) if axis != self.channels)
        return (*sides, 1 if self.is_depth else 3)

    def values(self, array: NDArray[Any]) -> NDArray[Any]:
        """Some rows of the field, in that shape, but with no axis for a shape of (1,)."""
        if self.channels is not None:
            pictures = np.moveaxis(array, self.channels + 1, 3)
            is_grey = pictures.shape[3] != self.shape[2]
            return pictures.repeat(3, 3) if is_grey else np.ascontiguousarray(pictures)
        if array.dtype.kind == "S":
            try:
                array = np.char.decode(array, "utf-8")
            except UnicodeError:
                raise SchemaError(
                    f"{dotted(self.path)!r} has bytes that are not UTF-8, and LeRobot holds only "
                    "text; store them as uint8"
                ) from None
        return array.reshape(-1) if self.shape == (1,) else array


def columns_of(spec: Spec, names: Iterable[str]) -> Iterator[Column]:
    """For the arrays of these fields."""
    taken: dict[str, str] = {}
    is_stacked = bool(spec.options.frames and (spec.options.frames.stack or 1) > 1)
    for position in (at for name in names for at in spec.schema.leaves_of(name)):
        _check(leaf := spec.schema.leaves[position])
        is_stack = is_stacked and position in spec.pool.leaves
        channels = None if is_stack or leaf.path[0] == "action" else _channels_of(leaf.field)
        name = UNSAFE.sub("_", _name_of(leaf, channels is not None))
        if channels is not None and holds_codes(spec.metadata, name):
            channels = None
        key = name if channels is None else name.casefold()
        if (other := taken.setdefault(key, leaf.name)) is not leaf.name:
            raise SchemaError(
                f"{other!r} and {leaf.name!r} would both be {name!r} in LeRobot; rename one"
            )
        yield Column(name, leaf.field, leaf.path, channels)


def said_of(metadata: dict[str, Any], topic: str, name: str) -> Any:
    """Users' own metadata may have anything under that topic."""
    return metadata[topic].get(name) if isinstance(metadata.get(topic), dict) else None


def holds_codes(metadata: dict[str, Any], name: str) -> bool:
    """Those of a depth video, which in a picture LeRobot would take for millimetres."""
    return "video.codec" in (said_of(metadata, "depths", name) or ())


def _name_of(leaf: Leaf, is_camera: bool) -> str:
    field, *keys = leaf.path
    if field == "obs":
        return dotted(("observation", *(keys or ["image" if is_camera else "state"])))
    is_number = leaf.field.shape in [(), (1,)] and not is_text(leaf.field.dtype)
    if field == "reward" or (leaf.path == ("success",) and is_number):
        return f"next.{field}"
    is_taken = leaf.name in RESERVED or leaf.name.partition(".")[0] in ("observation", "next")
    return f"extra.{leaf.name}" if is_taken else leaf.name


def _channels_of(field: Field) -> int | None:
    """A smaller array, such as a grid of symbols, is no picture that video may blur."""
    axis = channel_axis(field.shape)
    if axis is None or max(field.shape) > MAX_SIDE:
        return None
    if min(np.delete(field.shape, axis)) < SMALLEST_SIDE:
        return None
    is_depth = field.dtype == np.uint16 and field.shape[axis] == 1
    return axis if is_depth or field.dtype == np.uint8 else None


def _check(leaf: Leaf) -> None:
    shape = leaf.field.shape
    if varies(leaf.field):
        fault, fix = "varies in length", "pad it to a fixed shape, with its length in an extra"
    elif is_text(leaf.field.dtype) and shape not in [(), (1,)]:
        fault, fix = "is an array of texts", "give each text a field of its own"
    elif len(shape) > MAX_AXES:
        fault, fix = f"has more than {MAX_AXES} axes", "join some of them"
    elif 0 in shape:
        fault, fix = "has no elements", "give it at least one"
    else:
        return
    raise SchemaError(f"LeRobot cannot hold {leaf.name!r}, which {fault}; {fix}")
