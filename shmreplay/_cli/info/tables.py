"""A description as the rows of a table, for a person to read."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..text import in_bytes

BAR_WIDTH = 24
MAX_PROCESSES_SHOWN = 8
MAX_KEYS_SHOWN = 20
MAX_LINE = 80


def value_rows(values: dict[str, dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    yield "VALUES", "MIN", "MAX", "MEAN", "STD", "NAN OR INF"
    for name, summary in values.items():
        figures = (_figure(summary[key]) for key in ("min", "max", "mean", "std"))
        yield name, *figures, f"{summary['not_finite']:,}"


def _figure(number: float | None) -> str:
    return "?" if number is None else f"{number:.4g}"


def info_rows(about: dict[str, Any]) -> Iterator[tuple[str, str]]:
    is_file = "file" in about
    if is_file:
        yield "file", f"{about['file']} ({about['kind']})"
    else:
        yield "name", about["name"] + (" (persistent)" if about["persist"] else "")
    yield "size", f"{about['size']:,} of {about['capacity']:,} rows"
    yield "on disk" if is_file or about["path"] else "memory", in_bytes(about["nbytes"])
    if (ratio := about["frame_ratio"]) is not None:
        used, each = about["frame_bytes"], in_bytes(about["frame_bytes"] / max(about["size"], 1))
        yield "frame bytes", f"{in_bytes(used)}, or {each} a row; compression ratio {ratio:,.1f}"
    width = max(map(len, about["fields"]))
    for i, (name, field) in enumerate(about["fields"].items()):
        form = f"{field['dtype']} {field['shape']}" + ", as JPEG" * ("jpeg" in field)
        form += f", up to {field['max_length']:,} long" if "max_length" in field else ""
        yield "" if i else "fields", f"{name:{width}}  {form}"
    for name, option in about["options"].items():
        if isinstance(option, dict):
            values = ", ".join(f"{key}={value}" for key, value in option.items() if key != "kind")
            yield name, f"{option['kind']}({values})"
    if about["options"]["queue"] and not is_file:
        yield "unrolls", f"{about['queued']:,} waiting, {about['dropped']:,} dropped"
    yield "on full", about["options"]["on_full"]
    for i, line in enumerate(_metadata_lines(about["metadata"])):
        yield "" if i else "metadata", line
    complete = about["returns"]["count"] if about["returns"] else 0
    yield "episodes", f"{complete:,} complete and stored, of {about['episodes']:,} ended"
    if about.get("unclear_ends"):
        yield "unclear ends", about["unclear_ends"]
    for name in ("returns", "lengths", "priorities"):
        if summary := about[name]:
            yield name, ", ".join(f"{x} {_figure(summary[x])}" for x in ("mean", "min", "max"))
        if histogram := about["histograms"][name]:
            yield from (("", line) for line in draw_histogram(**histogram))
    if not is_file:
        totals = ("added", "sampled", "stale_updates", "recoveries")
        yield "totals", ", ".join(f"{about[name]:,} {name.replace('_', ' ')}" for name in totals)
        yield "processes", f"{len(about['processes'])} attached"
        for process in about["processes"][:MAX_PROCESSES_SHOWN]:
            yield "", f"{process['pid']}  {process['command'][:56]}"


def _metadata_lines(metadata: dict[str, Any]) -> list[str]:
    lines = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in metadata.items()]
    shown = [x if len(x) <= MAX_LINE else f"{x[: MAX_LINE - 3]}..." for x in lines[:MAX_KEYS_SHOWN]]
    return shown if shown == lines else [*shown, "(--json has all of it)"]


def draw_histogram(edges: Sequence[float], counts: Sequence[int]) -> list[str]:
    for digits in range(4, 18):  # as few as tell the edges apart
        if len(set(labels := [f"{edge:.{digits}g}" for edge in edges])) == len(edges):
            break
    ranges = [f"{low} to {high}" for low, high in itertools.pairwise(labels)]
    bars = ["#" * math.ceil(BAR_WIDTH * count / max(counts)) for count in counts]
    width = max(map(len, ranges))
    return [
        f"{span:>{width}} |{bar} {count:,}"
        for span, bar, count in zip(ranges, bars, counts, strict=True)
    ]
