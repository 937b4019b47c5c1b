"""Choosing how to read a file, and what buffer to put it in."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any

from .._memory import explaining_limits
from .._options import Options
from .._spec import Spec
from .._store import Store, entropy
from . import npz
from .foreign import ForeignFile
from .native import METADATA, NativeFile

BUFFER_OPTIONS = tuple(field.name for field in dataclasses.fields(Options))
HANDLE_OPTIONS = ("name", "persist", "seed", "lock_timeout")


def load(
    path: str | os.PathLike[str],
    capacity: int | None,
    fields: Mapping[str, str] | None,
    options: dict[str, Any],
) -> Store:
    if unknown := [name for name in options if name not in BUFFER_OPTIONS + HANDLE_OPTIONS]:
        raise TypeError(
            f"load has no option {unknown[0]!r}; it has {BUFFER_OPTIONS + HANDLE_OPTIONS}"
        )
    if not isinstance(fields, (Mapping, type(None))):
        raise TypeError(f"fields must map our names to the file's, not be {fields!r}")
    overrides = {name: options.pop(name) for name in BUFFER_OPTIONS if name in options}

    with explaining_limits(repr(os.fsdecode(path))), npz.Reader(path) as archive:
        file: NativeFile | ForeignFile
        if METADATA in archive.names:
            file = NativeFile(archive)
        else:
            file = ForeignFile(archive, fields or {}, entropy(options.get("seed"))[1])
        old = file.spec
        chosen = dataclasses.replace(old.options, **overrides)
        if isinstance(file, NativeFile):
            _check_native_options(archive.label, fields, old.options, chosen)
        spec = Spec(old.capacity if capacity is None else capacity, old.schema, chosen, old.salt)

        def populate(store: Store) -> None:
            file.populate(store)
            # Warning in here means that one which is raised as an error leaves no segment.
            if (kept := store.status().size) < file.count:
                which = f"{file.end} {kept:,} of the {file.count:,} rows in {archive.label}"
                warnings.warn(f"only the {which} fit in this capacity", stacklevel=7)
            if file.unused:
                warnings.warn(
                    f"these arrays of {archive.label} were not used: {file.unused}", stacklevel=7
                )

        return Store.create(spec, populate=populate, **options)


def _check_native_options(
    label: str, fields: Mapping[str, str] | None, old: Options, new: Options
) -> None:
    if fields:
        raise ValueError(f"fields is for other tools' files, and {label} is shmreplay's own")
    if getattr(old.frames, "stack", 0) != getattr(new.frames, "stack", 0):
        raise ValueError(
            f"{label} was saved with frames={old.frames}, of which only spare can change; "
            "leave out frames"
        )
