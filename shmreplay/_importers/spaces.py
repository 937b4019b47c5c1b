"""The fields that hold every recording's arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._containers.chunks import Rows
from .._errors import FormatError
from .._spec.field import Field
from .._util.tree import Tree, dotted, map_leaves, walk
from .recording import Recording

KINDS = {"b": "bools", "i": "integers", "u": "unsigned integers", "f": "floats"}


class Spaces:
    """Recordings must be alike, but for the widths of their numbers and texts."""

    def __init__(self) -> None:
        self.first, self._described = "", dict[str, str]()
        self._forms: dict[Any, Any] = {}  # of the last one
        self._widest: dict[str, Tree] = {}

    def add(self, recording: Recording) -> None:
        arrays = {name: x for name, x in recording.arrays.items() if name != "reward"}
        forms: dict[Any, Any] = {path: (x.shape[1:], x.dtype) for path, x in walk(arrays)}
        forms |= dict.fromkeys([*recording.names, recording.has_final_obs])
        if forms == self._forms:
            return
        self._forms, label = forms, recording.archive.label
        fields = map_leaves(_field_for, arrays)
        ours = {dotted(path): _described(field) for path, field in walk(fields)}
        ours |= {name: "present" for name in recording.names if name not in fields}
        ours |= {"a final observation": "present"} if recording.has_final_obs else {}
        if not self.first:
            self.first, self._described, self._widest = label, ours, fields
        theirs = self._described
        if odd := [x for x in ours | theirs if ours.get(x) != theirs.get(x)]:
            raise FormatError(
                f"{odd[0]!r} is {ours.get(odd[0], 'missing')} in {label}, but "
                f"{theirs.get(odd[0], 'missing')} in {self.first}; pick episodes that are alike "
                "with episodes=, or the keys that they share with like="
            )
        self._widest = map_leaves(_wider, self._widest, fields)

    def fields(self, narrows: bool) -> dict[str, Tree]:
        """float64 narrows, because it is NumPy's default more often than a choice."""

        def stored(field: Field) -> Field:
            return Field(field.shape, "float32") if narrows and field.dtype == np.float64 else field

        return {
            name: map_leaves(stored, x) for name, x in self._widest.items() if name != "next_obs"
        }


def _field_for(array: Rows) -> Field:
    try:
        return Field(array.shape[1:], array.dtype)
    except ValueError as error:
        raise FormatError(f"{array.label} cannot be loaded: {error}") from None


def _described(field: Field) -> str:
    return f"{KINDS.get(field.dtype.kind, 'text')} of shape {field.shape}"


def _wider(one: Field, other: Field) -> Field:
    return max(one, other, key=lambda field: field.dtype.itemsize)
