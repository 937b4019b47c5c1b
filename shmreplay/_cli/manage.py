"""The commands that save, load and remove buffers."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

from .._buffer import ReplayBuffer, buffer_from
from .._checkpoint.atomic import check_new_folder
from .._errors import FormatError
from .._load import load
from .._store import discovery
from .places import LEROBOT, MINARI, buffer_at, check_can_save, hints_of, opening_of, save_at, where
from .text import UsageError, complain, explain, printable, say_kept

SAVE_LOCK_TIMEOUT = 30.0  # a backup is worth a longer wait than a look


def run_save(args: Namespace) -> None:
    save = _saver_for(args)
    if args.frames and args.file.startswith((MINARI, LEROBOT)):
        raise UsageError("an export would have the pictures decoded again; leave out --frames")
    if (buffer := buffer_at(args, SAVE_LOCK_TIMEOUT)) is None:
        buffer = buffer_from(load, opening_of(args.target, hints_of(args)), None, _frames(args))
    elif args.frames:
        buffer.close()
        raise UsageError("a buffer is saved with the frames that it has; leave out --frames")
    with buffer:
        save(buffer)
    print(f"Saved {printable(args.target)} to {printable(args.file)}.")


def _saver_for(args: Namespace) -> Callable[[ReplayBuffer], object]:
    """The place is checked now, since loading may take long."""
    if args.file.startswith(LEROBOT):
        from ..integrations import lerobot

        folder = check_new_folder(os.path.expanduser(args.file.removeprefix(LEROBOT)))
        return partial(lerobot.save, folder=folder, fps=args.fps, task=args.task, video=args.video)
    if (args.fps, args.task, args.video) != (None, None, True):
        raise UsageError(f"--fps, --task and --no-video are for saving to {LEROBOT}FOLDER")
    check_can_save(args.file)
    return partial(save_at, args.file)


def run_load(args: Namespace) -> None:
    opening, options = opening_of(args.file, hints_of(args)), where(args.name) | {"persist": True}
    with buffer_from(load, opening, None, options | _frames(args)) as buffer:
        say_kept(args.name, len(buffer))


def _frames(args: Namespace) -> dict[str, Any]:
    """`frames=None` would mean plain rows, and not the file's own kind."""
    return {"frames": args.frames} if args.frames else {}


def run_rm(args: Namespace) -> int:
    status = 0
    for name in args.names:
        try:
            discovery.remove(**where(name))
        except (OSError, FormatError) as error:
            complain(explain(error))
            status = 1
    return status


def run_clean(args: Namespace) -> None:
    removed = [f"Removed {name}." for name in discovery.remove_abandoned()]
    print("\n".join(removed) or "Nothing to remove.")
