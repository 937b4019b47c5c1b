"""Choosing how to read a file, and what buffer to put it in."""

from __future__ import annotations

import dataclasses
import errno
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._checkpoint import native, segment
from ._checkpoint.like import Likeness, likeness, saved_like
from ._checkpoint.live import LiveBuffer
from ._checkpoint.restore import SavedBuffer
from ._checkpoint.tasks import index_leaves, with_all_tasks
from ._checkpoint.truth import METADATA
from ._containers import files as containers
from ._containers import npz
from ._containers.archive import listed
from ._containers.zarr_files import is_zarr
from ._errors import FormatError, OutOfSharedMemory
from ._importers import folder
from ._importers.hints import Hints
from ._importers.imported import Imported, imported
from ._importers.layout import Layout
from ._importers.layouts import (
    d3rlpy,
    diffusion_policy,
    dreamer,
    drq,
    episode_files,
    maniskill,
    robomimic,
    table,
)
from ._os import files
from ._spec.field import Field
from ._spec.jpeg import channel_axis
from ._spec.metadata import as_metadata
from ._spec.options import Options
from ._spec.schema import Schema
from ._spec.spec import Spec
from ._store import Store, entropy
from ._store.header import MAGIC
from ._store.room import explaining_limits
from ._util.interrupts import deferred
from ._util.warn import warn

BUFFER_OPTIONS = (
    *(x.name for x in dataclasses.fields(Options)),
    "metadata",
    "extras",
    "max_length",
)
HANDLE_OPTIONS = ("name", "path", "persist", "seed", "lock_timeout")

# Each gives a layout or `None`, and the last takes whatever is left.
IN_FOLDER = (dreamer.in_folder, drq.in_folder, episode_files.in_folder)
IN_GROUPS = (robomimic.in_file, maniskill.in_file, d3rlpy.in_file, diffusion_policy.in_file)
IN_FILE = (dreamer.in_file, episode_files.in_file, table.in_file)

Contents = SavedBuffer | LiveBuffer | Imported
Source = AbstractContextManager[Contents]


@contextmanager
def opened(given: str | os.PathLike[str], hints: Hints) -> Iterator[Contents]:
    """By what a file holds, whatever its extension."""
    with ExitStack() as stack:
        found = _find(stack, Path(os.fsdecode(given)), hints)
        if isinstance(found, Layout):
            yield stack.enter_context(imported(found, hints))
        else:
            yield _own(found, hints)


def _find(stack: ExitStack, path: Path, hints: Hints) -> Layout | SavedBuffer:
    if folder.is_lerobots(path):
        from ._importers.layouts import lerobot

        return stack.enter_context(lerobot.opened(path, hints))
    in_file: tuple[Callable[..., Layout | None], ...] = IN_FILE
    if path.is_dir() and not is_zarr(path):
        listing = folder.listing(path, hints)
        (name, path), *others = listing.files.items()
        if others or listing.others or path.suffix.lower() in folder.NPZ:
            return next(filter(None, (find(listing, hints) for find in IN_FOLDER)))
        in_file = (partial(episode_files.alone, name=name), table.in_file)
    stack.enter_context(explaining_limits(repr(str(path))))
    if not path.is_dir():
        file = stack.enter_context(open(path, "rb", opener=files.open_fd))  # noqa: SIM115
        if file.read(len(MAGIC)) == MAGIC:
            return segment.read(file, str(path))
    group = stack.enter_context(containers.opened(path))
    if isinstance(group, npz.Reader) and METADATA in group.names:
        return native.read(group)
    finders = in_file if table.has_observations(group, hints) else IN_GROUPS + in_file
    return next(filter(None, (find(group, path, hints) for find in finders)))


def _own(saved: SavedBuffer, hints: Hints) -> SavedBuffer | LiveBuffer:
    if not (wanted := _likeness(saved.label, saved.spec, hints)):
        return saved
    has_lengths = (x.pool.has_lengths or x.schema.varying for x in (saved.spec, wanted.spec))
    if saved.discarded or any(has_lengths):
        return _in_memory(saved, wanted)
    return saved_like(saved, wanted)


@contextmanager
def borrowed(
    store: Store, keys: NDArray[np.int64] | None, handle: dict[str, Any], hints: Hints
) -> Iterator[LiveBuffer]:
    """A buffer, or with `keys`, a dataset. That loads with no queue, limit or fixed pool."""
    label, spec = "the buffer" if keys is None else "the dataset", store.spec
    if keys is not None:
        keys, frames = np.unique(keys), spec.options.frames
        frames = frames and dataclasses.replace(frames, spare=None, memory=None)
        options = Options(spec.options.priority, frames)
        spec = dataclasses.replace(spec, capacity=max(len(keys), 1), options=options)
    wanted = _likeness(label, spec, hints)
    yield LiveBuffer(label, store, wanted.spec if wanted else spec, handle, keys, wanted)


def _in_memory(saved: SavedBuffer, wanted: Likeness | None = None) -> LiveBuffer:
    """A private buffer with its rows, from which they can be given any form."""
    queue = saved.spec.options.queue
    spec = dataclasses.replace(saved.spec, capacity=max(saved.span, queue.length if queue else 1))
    if frames := spec.options.frames:
        frames = dataclasses.replace(frames, spare=None, memory=None)
        spec = dataclasses.replace(spec, options=dataclasses.replace(spec.options, frames=frames))
    store = _create(saved, spec, Store.private)
    default = wanted.spec if wanted else saved.spec
    return LiveBuffer(saved.label, store, default, saved.progress.handle, likeness=wanted)


def _likeness(label: str, spec: Spec, hints: Hints) -> Likeness | None:
    """Of the hints, only `like` is for our own rows."""
    others = {name: x for name, x in vars(hints).items() if name not in ("like", "tasks")}
    if given := [name for name, hint in others.items() if _is_given(hint)]:
        raise ValueError(f"{given[0]} is for other tools' files, and {label} is shmreplay's own")
    return likeness(label, spec, hints.like, hints.tasks) if hints.like else None


def _is_given(hint: Any) -> bool:
    return bool(hint) if isinstance(hint, Mapping) else hint is not None


def outline(source: Source) -> tuple[SavedBuffer | Imported, Store, int]:
    """Also a private buffer with the rewards, flags, episodes and priorities, and `frame_bytes`."""
    with deferred(), source as file:
        if isinstance(file, Imported):
            store = file.outline()
            _warn_of_losses(file)
            return file, store, 0
        schema = Schema(Field(0), Field(0), reward=file.spec.schema.fields["reward"])
        assert isinstance(file, SavedBuffer), "only `like` makes a file anything else"
        spec = Spec(max(file.span, 1), schema, Options(file.spec.options.priority), 0)
        populate = partial(file.populate, leave_out=("obs", "action", "next_obs"))
        return file, Store.private(spec, populate), file.frame_bytes()


def privately(source: Source) -> Store:
    """All of its rows, in as little of this process's own memory as holds them."""
    with deferred(), source as file:
        capacity = min(max(file.count, 1), file.spec.capacity)
        options: dict[str, Any] = {"priority": None, "queue": None}
        if isinstance(file, SavedBuffer) and (frames := file.spec.options.frames):
            options["frames"] = dataclasses.replace(frames, spare=None, memory=None)
        try:
            return load(nullcontext(file), capacity, options, Store.private)
        except OutOfSharedMemory:  # whose advice is for those who make a buffer
            can_pick = isinstance(file, Imported) and bool(file.episodes)
            fewer = "pick fewer with --episodes, or " * can_pick
            raise OutOfSharedMemory(
                f"the {file.count:,} rows of {file.label} do not fit in memory; {fewer}put them "
                "in a file with `shmreplay load FILE --path PATH`, and look at that"
            ) from None


def load(
    source: Source,
    capacity: int | None,
    options: dict[str, Any],
    new: Callable[..., Store] = Store.create,
) -> Store:
    if unknown := [name for name in options if name not in BUFFER_OPTIONS + HANDLE_OPTIONS]:
        raise TypeError(
            f"load has no option {unknown[0]!r}; it has {BUFFER_OPTIONS + HANDLE_OPTIONS}"
        )
    overrides = {name: options.pop(name) for name in BUFFER_OPTIONS if name in options}
    given, extras, max_length = (
        overrides.pop(x, None) for x in ("metadata", "extras", "max_length")
    )

    with source as file:
        if isinstance(file, Imported) and file.doubt:
            raise FormatError(file.doubt)
        old, salt = file.spec, entropy(options.get("seed"))[1]
        chosen = dataclasses.replace(old.options, **overrides)
        metadata = old.metadata if given is None else as_metadata(given)
        if index_leaves(old.schema):
            metadata = with_all_tasks(metadata, old.metadata)
        if not isinstance(file, Imported):
            salt = old.salt
        else:
            metadata = old.metadata | metadata  # rows may refer to it, as `task_index` to `tasks`
            if asked := overrides.get("frames"):
                chosen = dataclasses.replace(chosen, frames=file.frames(asked))
        capacity = old.capacity if capacity is None else capacity
        spec = Spec(capacity, old.schema.with_extras(extras, max_length), chosen, salt, metadata)
        if isinstance(file, SavedBuffer) and not file.can_populate(spec):
            file = _in_memory(file)
        with _naming_ways_out(file, spec):
            return _create(file, spec, partial(new, **options))


def _create(file: Contents, spec: Spec, new: Callable[..., Store]) -> Store:
    def populate_and_warn(store: Store) -> None:
        """A warning that is raised as an error in here leaves no segment."""
        file.populate(store)
        if (kept := store.counts().size) < file.count:
            which = f"{file.end} {kept:,} of the {file.count:,} rows in {file.label}"
            advice = f"; their frames need a larger SharedFrames({spec.pool.sized_by}=...)"
            advice *= kept < spec.capacity
            warn(f"only the {which} fit in this capacity{advice}")
        _warn_of_losses(file)

    return new(spec, populate=populate_and_warn, expected_pages=partial(file.pages_in, spec.pool))


@contextmanager
def _naming_ways_out(file: Contents, spec: Spec) -> Iterator[None]:
    if not (isinstance(file, Imported) and file.episodes):
        yield
        return
    observed = spec.schema.leaves[: spec.schema.n_obs]
    has_raw = not spec.pool.cameras and any(channel_axis(x.field) is not None for x in observed)
    ways = "its cameras as JPEG with frames=SharedFrames(jpeg=90), " * has_raw
    ways += "smaller pictures with image_size=(H, W), or "
    ways *= bool(file.cameras)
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
