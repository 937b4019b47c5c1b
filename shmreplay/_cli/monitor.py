"""`ls` and `watch`, which look at live buffers."""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from argparse import Namespace
from typing import Any

from .._buffer import ReplayBuffer, store_of
from .._errors import ShmReplayError
from .._os import host
from .._store.discovery import attached_processes, our_segments
from .._store.header import PERSIST, READY
from .places import LOCK_TIMEOUT, where
from .text import explain, in_bytes, print_table, printable

WATCH_SECONDS = 1.0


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
