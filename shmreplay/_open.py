"""Telling what is to be loaded, and opening it as `Contents`, for `_load.py` to store."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._checkpoint import native, segment
from ._checkpoint.like import Likeness, likeness, saved_like
from ._checkpoint.live import LiveBuffer, held_privately
from ._checkpoint.restore import SavedBuffer
from ._checkpoint.truth import METADATA
from ._containers import files as containers
from ._containers import npz
from ._containers.zarr_files import is_zarr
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
from ._spec.options import Options, growing
from ._spec.spec import Spec
from ._store import Store
from ._store.header import MAGIC
from ._store.room import explaining_limits

# Each finder gives a layout or `None`, and those of `episode_files` in a folder and `table` in a
# file take whatever is left.
IN_FOLDER = (dreamer.in_folder, drq.in_folder, episode_files.in_folder)
IN_GROUPS = (robomimic.in_file, maniskill.in_file, d3rlpy.in_file, diffusion_policy.in_file)
IN_FILE = (dreamer.in_file, episode_files.in_file, table.in_file)

Finders = tuple[Callable[..., Layout | None], ...]
# A file of ours, a buffer or a dataset, or a recording. Each has a `spec` to load as by default,
# a `count` of rows, and `populate(store)`, which puts them in a new segment.
Contents = SavedBuffer | LiveBuffer | Imported
Opening = AbstractContextManager[Contents]  # nothing is opened until it is entered


@contextmanager
def opened(given: str | os.PathLike[str], hints: Hints) -> Iterator[Contents]:
    """By what a file holds, whatever its extension."""
    with ExitStack() as stack:
        found = _find(stack, Path(os.fsdecode(given)), hints)
        if isinstance(found, Layout):
            yield stack.enter_context(imported(found, hints))
        else:
            yield _with_like(found, hints)


def _find(stack: ExitStack, path: Path, hints: Hints) -> Layout | SavedBuffer:
    if folder.is_lerobots(path):
        from ._importers.layouts import lerobot

        return stack.enter_context(lerobot.opened(path, hints))
    in_file: Finders = IN_FILE
    if path.is_dir() and not is_zarr(path):
        listing = folder.listing(path, hints)
        (name, path), *others = listing.files.items()
        if others or listing.others or path.suffix.lower() in folder.NPZ:
            return _first_layout(IN_FOLDER, listing, hints)
        # The folder's only file is opened in its place.
        in_file = (partial(episode_files.alone, name=name), table.in_file)
    stack.enter_context(explaining_limits(repr(str(path))))
    if not path.is_dir():
        file = stack.enter_context(open(path, "rb", opener=files.open_fd))  # noqa: SIM115
        if file.read(len(MAGIC)) == MAGIC:  # a buffer's own file, not a checkpoint
            return segment.read(file, str(path))
    group = stack.enter_context(containers.opened(path))
    if isinstance(group, npz.Reader) and METADATA in group.names:
        return native.read(group)
    finders = in_file if table.has_observations(group, hints) else IN_GROUPS + in_file
    return _first_layout(finders, group, path, hints)


def _first_layout(finders: Finders, *args: Any) -> Layout:
    return next(layout for find in finders if (layout := find(*args)))


def _with_like(saved: SavedBuffer, hints: Hints) -> SavedBuffer | LiveBuffer:
    if not (wanted := _likeness(saved.label, saved.spec, hints)):
        return saved
    has_lengths = (x.pool.has_lengths or x.schema.varying for x in (saved.spec, wanted.spec))
    if saved.discarded or any(has_lengths):
        return held_privately(saved, wanted)
    return saved_like(saved, wanted)


@contextmanager
def borrowed(
    store: Store, hints: Hints, handle: dict[str, Any], keys: NDArray[np.int64] | None = None
) -> Iterator[LiveBuffer]:
    """A buffer, or with `keys`, a dataset. That loads with no queue, limit or fixed pool."""
    label, spec = "the buffer" if keys is None else "the dataset", store.spec
    if keys is not None:
        keys = np.unique(keys)
        options = Options(priority=spec.options.priority, frames=growing(spec.options.frames))
        spec = dataclasses.replace(spec, capacity=max(len(keys), 1), options=options)
    wanted = _likeness(label, spec, hints)
    yield LiveBuffer(label, store, wanted.spec if wanted else spec, handle, keys, wanted)


def _likeness(label: str, spec: Spec, hints: Hints) -> Likeness | None:
    """Of the hints, only `like` is for our own rows."""
    others = {name: x for name, x in vars(hints).items() if name not in ("like", "tasks")}
    if given := [name for name, hint in others.items() if _is_given(hint)]:
        raise ValueError(f"{given[0]} is for other tools' files, and {label} is shmreplay's own")
    return likeness(label, spec, hints.like, hints.tasks) if hints.like else None


def _is_given(hint: Any) -> bool:
    return bool(hint) if isinstance(hint, Mapping) else hint is not None
