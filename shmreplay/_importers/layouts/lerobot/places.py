"""Where each episode's rows are. The files say so, and `meta/` says which should be there."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...._containers import parquet
from ...._containers.archive import parsing
from ...._errors import FormatError
from .meta import FILE, Meta, number_in


class Place(NamedTuple):
    path: Path
    numbers: dict[str, int]  # for the templates
    start: int = 0
    stop: int | None = None  # for the whole file
    file_rows: int | None = None  # for one that only `meta/` places: how long its file must be


def find_places(meta: Meta) -> dict[int, Place]:
    places: dict[int, Place] = {}
    for number, place in (_own_files if "episode_index" in meta.data.names else _shared)(meta):
        numbers = _numbers(meta, number) | place.numbers
        if number in places:
            raise FormatError(
                f"the rows of episode {number} are not together: some are in "
                f"{str(places[number].path)!r}, and more from row {place.start:,} of "
                f"{str(place.path)!r}"
            )
        places[number] = place._replace(numbers=numbers)
    if not places and meta.unread:
        raise meta.unread[0]
    if not places:
        raise FormatError(f"{meta.label} has no episodes: no file is where {meta.source} says")
    return places


def _numbers(meta: Meta, number: int) -> dict[str, int]:
    return {"episode_index": number, "episode_chunk": number // (meta.chunks_size or 1000)}


def _own_files(meta: Meta) -> Iterator[tuple[int, Place]]:
    absent = set(meta.episodes)
    for path, found in sorted(meta.data.existing()):
        numbers = {name: int(digits) for name, digits in found.items()}
        absent.discard(numbers["episode_index"])
        yield numbers["episode_index"], Place(path, numbers)
    for number in absent:
        with parsing(meta.source):
            yield number, Place(meta.data.path(_numbers(meta, number)), {})


def _shared(meta: Meta) -> Iterator[tuple[int, Place]]:
    listed: dict[Path, dict[int, int]] = {}  # lengths, by file and episode
    for number, record in sorted(meta.episodes.items()):
        with suppress(LookupError, TypeError, ValueError):
            path = meta.data.path({name: number_in(record, f"data/{name}") for name in FILE})
            listed.setdefault(path, {})[number] = number_in(record, "length")

    found, read = set(), set()
    lists_all = 0 < len(meta.episodes) == sum(map(len, listed.values()))
    for path, _ in sorted(meta.data.existing()):
        try:
            spans = _spans(path)
        except FormatError as error:
            if path not in listed:
                if not (meta.picks or lists_all):
                    raise
                meta.unread.append(error)
            continue  # it is refused if one of its episodes is wanted
        found |= {number for number, _ in spans}
        read.add(path)
        yield from spans
    for path, lengths in listed.items():
        bounds = [0, *accumulate(lengths.values())]
        rows = -1 if path in read else bounds[-1]  # no length will do if the file disowns it
        for number, (start, stop) in zip(lengths, pairwise(bounds), strict=True):
            if number not in found:
                yield number, Place(path, {}, start, stop, rows if stop > start else None)


def _spans(path: Path) -> list[tuple[int, Place]]:
    label, starts, last = repr(str(path)), [], None
    if not path.is_file():
        raise FormatError(f"{label} is not a regular file")
    with closing(parquet.File(path, label)) as file, parsing(label):
        if not file.holds_numbers("episode_index"):
            raise FormatError(f"{label} has no episode_index, and meta/episodes does not list it")
        for first, batch in file.batches("episode_index"):
            numbers = parquet.as_numpy(batch, label).reshape(len(batch)).astype(np.int64)
            for row in [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist()]:
                if last != (last := int(numbers[row])):
                    starts.append((last, first + row))
        bounds = pairwise([*(row for _, row in starts), file.rows])
    return [(n, Place(path, {}, *span)) for (n, _), span in zip(starts, bounds, strict=True)]
