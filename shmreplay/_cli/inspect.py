"""The commands that only look: `ls`, `info` and `watch`."""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from .._buffer import ReplayBuffer, store_of
from .._errors import ShmReplayError
from .._os import host
from .._store.discovery import attached_processes, our_segments
from .._store.header import PERSIST, READY
from .describe import describe_buffer, describe_file
from .places import LOCK_TIMEOUT, buffer_at, hints_of, where
from .text import draw_histogram, explain, in_bytes, print_table, printable

WATCH_SECONDS = 1.0
MAX_PROCESSES_SHOWN = 8
MAX_KEYS_SHOWN = 20
MAX_LINE = 80


def run_ls(args: Namespace) -> None:
    users, entries = attached_processes(os.listdir(host.folder)), []
    for name, fd, flags in our_segments():
        entry: dict[str, Any] = {"name": name, "size": None, "capacity": None}
        entry |= {"nbytes": os.fstat(fd).st_size, "persist": bool(flags & PERSIST)}
        entry |= {"processes": users.get(name, []), "problem": None}
        try:
            with ReplayBuffer.attach(
                name, lock_timeout=LOCK_TIMEOUT if flags & READY else 0
            ) as buffer:
                entry |= {"size": len(buffer), "capacity": buffer.capacity, "nbytes": buffer.nbytes}
        except ShmReplayError as error:
            entry["problem"] = explain(error) if flags & READY else "not finished"
        entries.append(entry)
    if args.json:
        print(json.dumps(entries))
    elif entries:
        print_table([("NAME", "ROWS", "MEMORY", "PROCESSES", "PERSIST"), *map(_ls_row, entries)])
    else:
        print("No buffers.")


def _ls_row(entry: dict[str, Any]) -> tuple[object, ...]:
    rows = "?" if entry["problem"] else f"{entry['size']:,} of {entry['capacity']:,}"
    persist = ("yes" if entry["persist"] else "no") + (
        f"  ({entry['problem']})" if entry["problem"] else ""
    )
    return entry["name"], rows, in_bytes(entry["nbytes"]), len(entry["processes"]), persist


def run_info(args: Namespace) -> None:
    if (buffer := buffer_at(args)) is None:
        about = describe_file(args.target, hints_of(args), args.values)
    else:
        with buffer:
            about = describe_buffer(buffer, args.values)
    if args.json:
        print(json.dumps(about))
        return
    print_table(_info_rows(about))
    if args.values:
        print()
        print_table(_value_rows(about["values"]))


def _value_rows(values: dict[str, dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    yield "VALUES", "MIN", "MAX", "MEAN", "STD", "NAN OR INF"
    for name, summary in values.items():
        figures = (_figure(summary[key]) for key in ("min", "max", "mean", "std"))
        yield name, *figures, f"{summary['not_finite']:,}"


def _figure(number: float | None) -> str:
    return "?" if number is None else f"{number:.4g}"


def _info_rows(about: dict[str, Any]) -> Iterator[tuple[str, str]]:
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


def run_watch(args: Namespace) -> None:
    in_place = sys.stdout.isatty()
    with ReplayBuffer.attach(**where(args.name)) as buffer:
        before, then = buffer.stats(), time.monotonic()
        try:
            while store_of(buffer).home.is_named():
                time.sleep(WATCH_SECONDS)
                stats, now = buffer.stats(), time.monotonic()
                line = (
                    f"{stats.size:,} of {stats.capacity:,} rows | "
                    f"added {(stats.added - before.added) / (now - then):,.0f}/s | "
                    f"sampled {(stats.sampled - before.sampled) / (now - then):,.0f}/s"
                )
                if in_place:
                    line = "\r{0:{1}.{1}}".format(line, shutil.get_terminal_size().columns - 1)
                print(line, end="" if in_place else "\n", flush=True)
                before, then = stats, now
        finally:
            if in_place:
                print()
    print(f"{printable(args.name)} was removed.")
