"""The commands that save, load and remove buffers."""

from __future__ import annotations

import os
from argparse import Namespace

from .._buffer import ReplayBuffer
from .._errors import FormatError
from .._store import discovery
from .text import complain, explain, printable


def run_save(args: Namespace) -> None:
    opener = ReplayBuffer.load if os.sep in args.name else ReplayBuffer.attach
    with opener(args.name) as buffer:
        buffer.save(args.file)
    print(f"Saved {printable(args.name)} to {printable(args.file)}.")


def run_load(args: Namespace) -> None:
    with ReplayBuffer.load(args.file, name=args.name, persist=True) as buffer:
        print(f"{args.name} holds {len(buffer):,} rows, until `shmreplay rm {args.name}`.")


def run_rm(args: Namespace) -> int:
    status = 0
    for name in args.names:
        try:
            discovery.remove(name)
        except (OSError, FormatError) as error:
            complain(explain(error))
            status = 1
    return status


def run_clean(args: Namespace) -> None:
    removed = [f"Removed {name}." for name in discovery.remove_abandoned()]
    print("\n".join(removed) or "Nothing to remove.")
