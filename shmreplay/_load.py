"""Choosing what buffer to put a file's rows in, or another buffer's.

`_open.py` gives the `Contents`. `load` settles their `Spec`, and `Store.create` then calls back
their `populate`, before anybody else can attach.
"""

from __future__ import annotations

import dataclasses
import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from ._checkpoint.live import held_privately
from ._checkpoint.restore import SavedBuffer
from ._checkpoint.tasks import index_leaves, with_all_tasks
from ._containers.archive import listed
from ._errors import FormatError, OutOfSharedMemory
from ._importers.imported import Imported
from ._open import Contents, Opening
from ._spec.field import Field
from ._spec.jpeg import fits_jpeg
from ._spec.metadata import as_metadata
from ._spec.options import Options, growing
from ._spec.schema import Schema
from ._spec.spec import Spec
from ._store import Store, entropy
from ._util.interrupts import deferred
from ._util.warn import warn

OF_THE_ROWS = ("metadata", "extras", "max_length")
BUFFER_OPTIONS = (*(field.name for field in dataclasses.fields(Options)), *OF_THE_ROWS)
HANDLE_OPTIONS = ("name", "path", "persist", "seed", "lock_timeout")


def outline(opening: Opening) -> tuple[SavedBuffer | Imported, Store, int]:
    """For `info`: the contents, a private buffer of their rewards and episodes, and `frame_bytes`.

    That buffer also has the flags and priorities.
    """
    with deferred(), opening as file:
        if isinstance(file, Imported):
            store = file.outline()
            _warn_of_losses(file)
            return file, store, 0
        schema = Schema(Field(0), Field(0), reward=file.spec.schema.fields["reward"])
        assert isinstance(file, SavedBuffer), "only `like` makes a file anything else"
        spec = Spec(max(file.span, 1), schema, Options(file.spec.options.priority), 0)
        populate = partial(file.populate, leave_out=("obs", "action", "next_obs"))
        return file, Store.private(spec, populate), file.frame_bytes()


def privately(opening: Opening) -> Store:
    """All of its rows, in as little of this process's own memory as holds them."""
    with deferred(), opening as file:
        capacity = min(max(file.count, 1), file.spec.capacity)
        options: dict[str, Any] = {"priority": None, "queue": None}
        if isinstance(file, SavedBuffer):
            options["frames"] = growing(file.spec.options.frames)
        try:
            return load(nullcontext(file), capacity, options, Store.private)
        except OutOfSharedMemory:  # whose advice is for those who make a buffer
            can_pick = isinstance(file, Imported) and bool(file.episodes)
            fewer = "pick fewer with --episodes, or " if can_pick else ""
            raise OutOfSharedMemory(
                f"the {file.count:,} rows of {file.label} do not fit in memory; {fewer}put them "
                "in a file with `shmreplay load FILE --path PATH`, and look at that"
            ) from None


def load(
    opening: Opening,
    capacity: int | None,
    options: dict[str, Any],
    create: Callable[..., Store] = Store.create,
) -> Store:
    if unknown := [name for name in options if name not in BUFFER_OPTIONS + HANDLE_OPTIONS]:
        raise TypeError(
            f"load has no option {unknown[0]!r}; it has {BUFFER_OPTIONS + HANDLE_OPTIONS}"
        )
    overrides = {name: options.pop(name) for name in BUFFER_OPTIONS if name in options}
    given_metadata, extras, max_length = (overrides.pop(name, None) for name in OF_THE_ROWS)

    with opening as file:
        if isinstance(file, Imported) and file.doubt:
            raise FormatError(file.doubt)
        old = file.spec
        _, new_salt = entropy(options.get("seed"))
        salt = new_salt if isinstance(file, Imported) else old.salt
        chosen = dataclasses.replace(old.options, **overrides)
        metadata = old.metadata if given_metadata is None else as_metadata(given_metadata)
        if index_leaves(old.schema):
            metadata = with_all_tasks(metadata, old.metadata)
        if isinstance(file, Imported):
            metadata = old.metadata | metadata  # rows may refer to it, as `task_index` to `tasks`
            if asked := overrides.get("frames"):
                chosen = dataclasses.replace(chosen, frames=file.frames(asked))
        capacity = old.capacity if capacity is None else capacity
        spec = Spec(capacity, old.schema.with_extras(extras, max_length), chosen, salt, metadata)
        if isinstance(file, SavedBuffer) and not file.can_populate(spec):
            file = held_privately(file)
        populate, pages = partial(_populate_and_warn, file), partial(file.pages_in, spec.pool)
        with _advising_if_no_room(file, spec):
            return create(spec, populate=populate, expected_pages=pages, **options)


def _populate_and_warn(file: Contents, store: Store) -> None:
    """A warning that is raised as an error in here leaves no segment."""
    file.populate(store)
    if (kept := store.counts().size) < file.count:
        which = f"{file.kept_end} {kept:,} of the {file.count:,} rows in {file.label}"
        message = f"only the {which} fit in this capacity"
        if kept < store.spec.capacity:
            message += f"; their frames need a larger SharedFrames({store.spec.pool.sized_by}=...)"
        warn(message)
    _warn_of_losses(file)


@contextmanager
def _advising_if_no_room(file: Contents, spec: Spec) -> Iterator[None]:
    if not (isinstance(file, Imported) and file.episodes):
        yield
        return
    observed = spec.schema.leaves[: spec.schema.n_obs]
    ways = ""
    if file.cameras:
        if not spec.pool.cameras and any(fits_jpeg(x.field) for x in observed):
            ways += "its cameras as JPEG with frames=SharedFrames(jpeg=90), "
        ways += "smaller pictures with image_size=(H, W), or "
    advice = f"{file.label} has {file.count:,} rows; load {ways}fewer of them with episodes="
    try:
        yield
    except OutOfSharedMemory as error:
        raise OutOfSharedMemory(f"{advice}, or into a file with path=. As it is, {error}") from None
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OSError(
            error.errno, f"{advice}. As it is, {error.strerror}", error.filename
        ) from None


def _warn_of_losses(file: Contents) -> None:
    for remark in file.remarks() if isinstance(file, Imported) else ():
        warn(remark)
    if file.unused:
        warn(f"these arrays of {file.label} were not used: {listed(file.unused)}")
