"""What there is to know about a buffer or a file, as data that is ready for JSON."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._buffer import ReplayBuffer, store_of
from ..._checkpoint.restore import SavedBuffer
from ..._errors import FormatError
from ..._importers.hints import Hints
from ..._importers.imported import Imported
from ..._load import outline, privately
from ..._read.episodes import episodes_in, with_episodes
from ..._read.moments import MomentsByPath, moments_of
from ..._read.options import rows_with
from ..._read.reader import Reader
from ..._read.summary import named_apart, summaries
from ..._spec.encoding import encode_options
from ..._spec.field import Field, dtype_name, max_length_of, varies
from ..._spec.spec import Spec
from ..._store import Store
from ..._store.discovery import attached_processes
from ..._util.interrupts import deferred
from ..places import opening_of
from ..text import explain
from .spread import for_json, spread_of


def describe_buffer(buffer: ReplayBuffer, values: bool) -> dict[str, Any]:
    store, stats = store_of(buffer), buffer.stats()
    return {
        "name": buffer.name,
        "path": buffer.path and str(buffer.path),
        "nbytes": buffer.nbytes,
        "persist": store.header.persist,
        "processes": attached_processes([buffer.name])[buffer.name],
        **asdict(stats),
        **_describe_frames(store.spec, stats.size, stats.frame_bytes),
        **_describe_rows(store.spec, store, pin=not values),
        **(_describe_values(store.spec, _moments_in(store)) if values else {}),
    }


def describe_file(place: str, hints: Hints, values: bool) -> dict[str, Any]:
    file, store, frame_bytes = outline(opening_of(place, hints))
    doubt = isinstance(file, Imported) and file.doubt
    about = {
        "file": place,
        "nbytes": file.nbytes if isinstance(file, Imported) else os.path.getsize(place),
        "kind": file.kind,
        "format_version": file.format_version,
        "unclear_ends": explain(FormatError(doubt)) if doubt else None,
        "episodes": store.counts().episodes,
        **_describe_frames(file.spec, store.counts().size, frame_bytes),
        **_describe_rows(file.spec, store, pin=False),
    }
    if not values:
        return about
    if store.spec.schema is file.spec.schema:  # its outline is the whole of it
        moments = _moments_in(store)
    elif isinstance(file, SavedBuffer) and (
        file.spec.pool.pages or file.spec.schema.varying or file.count < file.span
    ):
        # Its rows must be rebuilt.
        moments = _moments_in(privately(opening_of(place, hints)))
    else:
        with deferred(), opening_of(place, hints) as again:
            assert isinstance(again, type(file))
            moments = moments_of(again.columns(), True)
    return about | _describe_values(file.spec, moments)


def _moments_in(store: Store) -> MomentsByPath:
    return Reader(store).moments(tuple(store.spec.schema.fields), True)


def _describe_values(spec: Spec, moments: MomentsByPath) -> dict[str, Any]:
    values = {
        name: {key: for_json(x) for key, x in vars(summary).items()}
        | {"not_finite": summary.not_finite}
        for name, summary in summaries(spec.schema.leaves, moments, True).items()
    }
    return {"values": values}


def _describe_frames(spec: Spec, size: int, frame_bytes: int) -> dict[str, Any]:
    """The ratio is against one uncompressed frame for each row."""
    ratio = size * spec.pool.frame_size / frame_bytes if frame_bytes else None
    return {"frame_bytes": frame_bytes, "frame_ratio": ratio}


def _describe_field(field: Field, is_jpeg: bool) -> dict[str, Any]:
    about: dict[str, Any] = {"shape": field.shape, "dtype": dtype_name(field.dtype)}
    if varies(field):
        about["max_length"] = max_length_of(field)
    return about | {"jpeg": True} if is_jpeg else about


def _describe_rows(spec: Spec, store: Store, pin: bool) -> dict[str, Any]:
    """A pin gives the rows of one moment, but may hold up a writer."""
    reader, request = Reader(store), with_episodes()
    if pin:
        size, episodes = reader.read_pinned(request, lambda size, rows: (size, episodes_in(rows)))
    else:
        size, episodes = store.counts().size, episodes_in(reader.scan(request))

    def priorities() -> Iterator[NDArray[Any]]:
        for rows in reader.scan(rows_with((), "priority")) if spec.options.priority else ():
            yield rows["_priority"][~np.isnan(rows["_priority"])]

    spreads = {
        "returns": spread_of(lambda: [episodes.returns]),
        "lengths": spread_of(lambda: [episodes.lengths]),
        "priorities": spread_of(priorities),
    }
    return {
        "size": size,
        "capacity": spec.capacity,
        "fields": {
            leaf.name: _describe_field(leaf.field, at in spec.pool.cameras)
            for at, leaf in enumerate(named_apart(spec.schema.leaves))
        },
        "options": encode_options(spec.options),
        "metadata": spec.metadata,
        **{name: summary for name, (summary, _) in spreads.items()},
        "histograms": {name: histogram for name, (_, histogram) in spreads.items()},
    }
