"""Choosing how to read a file, and what buffer to put it in."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from .._errors import FormatError
from .._spec.field import Field
from .._spec.options import Options
from .._spec.schema import Schema
from .._spec.spec import Spec
from .._store import Store, entropy
from .._store.header import MAGIC
from .._store.room import explaining_limits
from .._util.warn import warn
from . import native, npz, segment
from .foreign import ForeignFile
from .restore import SavedBuffer
from .truth import METADATA

BUFFER_OPTIONS = tuple(field.name for field in dataclasses.fields(Options))
HANDLE_OPTIONS = ("name", "persist", "seed", "lock_timeout")


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # a named pipe would wait for a writer


@contextmanager
def _opened(
    path: str | os.PathLike[str], fields: Mapping[str, str] | None = None, seed: int | None = None
) -> Iterator[SavedBuffer | ForeignFile]:
    label = repr(os.fsdecode(path))
    with explaining_limits(label), open(path, "rb", opener=_without_waiting) as file:
        magic = file.read(len(MAGIC)) or b""
        if magic == MAGIC:
            yield segment.read(file, os.fsdecode(path))
        elif magic.startswith(b"PK"):
            with npz.Reader(file, label) as archive:
                is_ours = METADATA in archive.names
                yield (
                    native.read(archive)
                    if is_ours
                    else ForeignFile(archive, fields or {}, entropy(seed)[1])
                )
        else:
            raise FormatError(f"{label} is not an .npz file, such as numpy.savez writes")


def outline(path: str) -> tuple[SavedBuffer | ForeignFile, Store]:
    """A file, and a private buffer with at least its rewards, flags, episodes and priorities."""
    with _opened(path) as file:
        if isinstance(file, ForeignFile):  # its episodes follow from its observations
            return file, Store.private(file.spec, file.populate)
        options = Options(file.spec.options.priority)
        spec = Spec(
            max(file.count, 1),
            Schema(Field(0), Field(0), reward=file.spec.schema.fields["reward"]),
            options,
            0,
        )
        return file, Store.private(
            spec, partial(file.populate, leave_out=("obs", "action", "next_obs"))
        )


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

    with _opened(path, fields, options.get("seed")) as file:
        old = file.spec
        chosen = dataclasses.replace(old.options, **overrides)
        if isinstance(file, SavedBuffer):
            _check_native_options(file.label, fields, old.options, chosen)
        spec = Spec(old.capacity if capacity is None else capacity, old.schema, chosen, old.salt)

        def populate(store: Store) -> None:
            file.populate(store)
            # Warning in here means that one which is raised as an error leaves no segment.
            if (kept := store.counts().size) < file.count:
                which = f"{file.end} {kept:,} of the {file.count:,} rows in {file.label}"
                warn(f"only the {which} fit in this capacity")
            if file.unused:
                warn(f"these arrays of {file.label} were not used: {file.unused}")

        return Store.create(spec, populate=populate, **options)


def _check_native_options(
    label: str, fields: Mapping[str, str] | None, old: Options, new: Options
) -> None:
    if fields:
        raise ValueError(f"fields is for other tools' files, and {label} is shmreplay's own")
    if len({x.frames and (x.frames.stack, x.frames.only) for x in (old, new)}) > 1:
        raise ValueError(
            f"{label} was saved with frames={old.frames}, of which only spare can change; "
            "leave out frames"
        )
