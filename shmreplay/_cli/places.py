"""What the commands work on: a buffer's name, a path, `minari:ID`, or `lerobot:FOLDER`."""

from __future__ import annotations

import os
from argparse import Namespace
from contextlib import suppress
from typing import Any

from .._buffer import ReplayBuffer
from .._checkpoint.native import check_path
from .._errors import BufferNotFound, FormatError
from .._importers.hints import Hints
from .._open import Opening, opened
from .._store.file.home import opened as opened_file
from .._store.header import IN_FILE, read_flags
from .._store.shm.names import opened as opened_name
from .text import UsageError

MINARI, LEROBOT = "minari:", "lerobot:"
LOCK_TIMEOUT = 2.0  # someone at a terminal would rather hear soon that a holder is stopped


def where(text: str) -> dict[str, Any]:
    """As the arguments `name` and `path`. A word is a name, unless only a buffer file has it."""
    is_path = os.path.dirname(text) or (is_buffer_file(text) and not names_a_buffer(text))
    return {"name": None, "path": text} if is_path else {"name": text, "path": None}


def names_a_buffer(text: str) -> bool:
    """Another program's file in shared memory is none."""
    try:
        with opened_name(text) as fd:
            return read_flags(fd) is not None
    except (FileNotFoundError, ValueError):
        return False
    except OSError:  # such as another user's, which attaching will explain
        return True


def is_buffer_file(path: str) -> bool:
    with suppress(OSError, FormatError), opened_file(path) as fd:
        return bool((read_flags(fd) or 0) & IN_FILE)
    return False


def _attach_if_possible(text: str, **options: Any) -> ReplayBuffer | None:
    """`None` for what can only be loaded, such as a segment of an earlier layout."""
    place = where(text)
    if place["name"]:
        return ReplayBuffer.attach(text, **options)
    with suppress(FormatError):
        return ReplayBuffer.attach(path=text, **options) if is_buffer_file(text) else None
    return None


def buffer_at(args: Namespace, lock_timeout: float = LOCK_TIMEOUT) -> ReplayBuffer | None:
    """A handle on the target of a command that only reads, or `None` if it must be loaded."""
    is_buffer = names_a_buffer(args.target) or is_buffer_file(args.target)
    if is_buffer and hints_of(args) != Hints():
        raise UsageError(
            "--fields, --ends, --max-episode-steps, --obs-after-action, --episodes and "
            "--image-size are for other tools' files"
        )
    buffer = _attach_if_possible(args.target, lock_timeout=lock_timeout) if is_buffer else None
    if buffer is None and not (os.path.exists(args.target) or args.target.startswith(MINARI)):
        raise BufferNotFound(
            f"no buffer or file is named {args.target!r}; `shmreplay ls` lists buffers"
        )
    return buffer


def hints_of(args: Namespace) -> Hints:
    plain = ("max_episode_steps", "episodes", "image_size", "ends", "obs_after_action")
    return Hints(dict(args.fields), **{name: getattr(args, name) for name in plain})


def opening_of(place: str, hints: Hints) -> Opening:
    if not place.startswith(MINARI):
        return opened(place, hints)
    from ..integrations.minari import _load

    return _load.opened(place.removeprefix(MINARI), hints)


def check_can_save(place: str) -> None:
    if place.startswith(MINARI):
        from ..integrations.minari._save import check_id

        check_id(place.removeprefix(MINARI))
    elif place.startswith(LEROBOT):
        raise ValueError(f"only `shmreplay save` writes {LEROBOT}FOLDER; give it a saved .npz file")
    else:
        check_path(place)


def save_at(place: str, buffer: ReplayBuffer, env: Any = None) -> int:
    """Returns the number of rows."""
    if place.startswith(MINARI):
        from ..integrations import minari

        return int(minari.save(buffer, place.removeprefix(MINARI), env).total_steps)
    buffer.save(place)
    return len(buffer)
