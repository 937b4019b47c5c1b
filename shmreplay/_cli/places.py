"""What the commands read and write: a path, or a Minari data set as `minari:ID`."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from .._buffer import ReplayBuffer
from .._files.atomic import check_target
from .._files.foreign.data_set import Hints
from .._files.load import Source, opened

MINARI = "minari:"


def hints_of(args: Namespace) -> Hints:
    return Hints(dict(args.fields), args.max_episode_steps)


def source_at(place: str, hints: Hints) -> Source:
    if not place.startswith(MINARI):
        return opened(place, hints)
    from ..integrations.minari import _load

    return _load.opened(place.removeprefix(MINARI), hints)


def check_can_save(place: str) -> None:
    if place.startswith(MINARI):
        from ..integrations.minari._save import check_id

        check_id(place.removeprefix(MINARI))
    else:
        check_target(place)


def save_at(place: str, buffer: ReplayBuffer, env: Any = None) -> int:
    """Returns the number of rows."""
    if place.startswith(MINARI):
        from ..integrations import minari

        return int(minari.save(buffer, place.removeprefix(MINARI), env).total_steps)
    buffer.save(place)
    return len(buffer)
