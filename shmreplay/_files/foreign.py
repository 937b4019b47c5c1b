"""Other tools' `.npz` files: an array for each field, with rows in the order that they happened."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import _core
from .._errors import FormatError, SchemaError
from .._spec.field import Field
from .._spec.options import Options
from .._spec.schema import STANDARD, Schema
from .._spec.spec import Spec
from .._store import Store
from . import mbrl, npz
from .chunks import Rows, bar_if_slow, in_step

D4RL = ("observations", "actions", "next_observations", "rewards", "terminals", "timeouts")


class ForeignFile:
    kind, format_version = "another tool's", None

    def __init__(self, archive: npz.Reader, fields: Mapping[str, str], salt: int) -> None:
        self.label = archive.label
        names = _match_names(archive, fields)
        self._arrays = {ours: archive.open(theirs) for ours, theirs in names.items()}
        lengths = {names[ours]: array.shape[:1] for ours, array in self._arrays.items()}
        if len(set(lengths.values())) > 1 or () in lengths.values():
            found = {name: length[0] if length else None for name, length in lengths.items()}
            raise FormatError(f"the arrays in {archive.label} must be of equal length, not {found}")
        self.count = self._arrays["obs"].shape[0]
        if self.count > _core.MAX_KEY // 2:
            raise FormatError(f"{archive.label} is damaged: it claims {self.count:,} rows")
        spaces = {name: _field_for(array) for name, array in self._arrays.items()}
        extras = {name: field for name, field in spaces.items() if name not in STANDARD}
        try:
            schema = Schema(spaces["obs"], spaces["action"], extras)
        except SchemaError as error:
            raise FormatError(f"{archive.label} cannot be loaded: {error}") from None
        self.spec = Spec(min(max(self.count, 1), _core.MAX_CAPACITY), schema, Options(), salt)

        by_age = mbrl.runs_by_age(archive, self._arrays)
        self._runs = by_age or [mbrl.Run(0, self.count)]
        self.end = "newest" if by_age else "last"  # a ring that was saved as it lay has no order
        used = {*names.values(), *([mbrl.TRAJECTORIES] if by_age else [])}
        self.unused = [name for name in archive.names if name not in used]

    def populate(self, store: Store) -> None:
        store.start()
        # Rows that do not fit pass through too, so that the oldest kept is no false episode start.
        stream = _core.Stream(store.core, overwrite=True)
        arrays = list(self._arrays.values())
        with bar_if_slow("load", sum(array.nbytes for array in arrays)) as bar:
            for start, stop, consecutive in self._runs:
                stream.cut()
                for _, chunks in in_step(arrays, bar, start, stop):
                    given: dict[str, Any] = dict(zip(self._arrays, chunks, strict=True))
                    values = tuple(given.get(name, False) for name in store.spec.schema.fields)
                    try:
                        stream.extend(len(chunks[0]), consecutive, False, None, None, *values)
                    except SchemaError as error:
                        raise FormatError(f"{self.label} cannot be loaded: {error}") from None


def _match_names(archive: npz.Reader, fields: Mapping[str, str]) -> dict[str, str]:
    names = dict(fields)
    for ours, d4rl in zip(STANDARD, D4RL, strict=True):
        found = [
            name for name in (ours, d4rl) if name in archive.names and name not in fields.values()
        ]
        if ours not in names and found:
            names[ours] = found[0]
    missing = [name for name in STANDARD[:-1] if name not in names]
    done = next((name for name in ("done", "dones") if name in archive.names), None)
    if missing == ["terminated"] and done:
        raise FormatError(
            f"{archive.label} has {done!r}, which may mean a true end or a time limit; if it means "
            f'a true end, load it with fields={{"terminated": "{done}"}}'
        )
    if missing:
        raise FormatError(
            f"{archive.label} has no array for {missing}; it has {archive.names}. Say which is "
            f'which, as in fields={{"{missing[0]}": "its name"}}'
        )
    return names


def _field_for(array: Rows) -> Field:
    """float64 narrows, because it is NumPy's default more often than a choice."""
    is_double = array.dtype.kind == "f" and array.dtype.itemsize == 8
    try:
        return Field(array.shape[1:], "float32" if is_double else array.dtype)
    except ValueError as error:
        raise FormatError(f"{array.label} cannot be loaded: {error}") from None
