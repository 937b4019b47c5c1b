"""`shmreplay show`: one episode, as a film or as a page of plots."""

from __future__ import annotations

import argparse
import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from ..._buffer import store_of
from ..._checkpoint.atomic import check_target, replacing
from ..._errors import NotEnoughData, ShmReplayError, StaleKeyError
from ..._load import privately
from ..._read.episodes import Episodes, episodes_in, keys_of_episode, with_episodes
from ..._read.reader import Reader
from ..._util.extras import needing
from ..places import buffer_at, hints_of, opening_of
from ..text import printable
from .episode import Episode
from .pictures import is_drawable

KINDS = (".png", ".mp4", ".gif")
ATTEMPTS = 5  # at an episode that writers may overwrite first


def which_episode(text: str) -> str | int:
    if text in ("best", "worst", "last"):
        return text
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, best, worst or last")
    return int(text)


def drawing(text: str) -> str:
    if not text.lower().endswith(KINDS):
        raise argparse.ArgumentTypeError(
            f"{text!r} must end in .mp4 or .gif for a film, or in .png for a page of plots"
        )
    return text


def run_show(args: argparse.Namespace) -> None:
    check_target(args.out)
    kind = args.out[-3:].lower()
    with _reader_of(args) as reader:
        observed = reader.spec.schema.leaves[: reader.spec.schema.n_obs]
        if kind != "png" and not any(is_drawable(leaf.field) for leaf in observed):
            raise ValueError(
                f"{args.target!r} has no pictures among its observations, so it makes no film; "
                f"for a page of plots, pass --out {os.path.splitext(args.out)[0]}.png"
            )
        with needing("show", "matplotlib" if kind == "png" else "av"):
            artist = importlib.import_module(".page" if kind == "png" else ".film", __name__)
        for attempt in range(ATTEMPTS):
            with suppress(StaleKeyError):
                episode = _episode_of(reader, args, attempt / ATTEMPTS)
                with replacing(args.out) as file:
                    artist.draw(episode, file, kind)
                print(printable(f"Wrote {args.out}: {episode.caption}."))
                return
    raise ShmReplayError(
        "writers keep overwriting the episode before it can be copied; choose a newer one, as with "
        "--episode last, or show a file from `shmreplay save`"
    )


@contextmanager
def _reader_of(args: argparse.Namespace) -> Iterator[Reader]:
    if (buffer := buffer_at(args)) is None:
        yield Reader(privately(opening_of(args.target, hints_of(args))))
        return
    with buffer:
        yield Reader(store_of(buffer))


def _episode_of(reader: Reader, args: argparse.Namespace, doomed: float) -> Episode:
    """`doomed` is the share of the episodes, the oldest, that cannot be the best or the worst."""
    episodes = episodes_in(reader.scan(with_episodes()))
    number = _choose(episodes, args.episode, doomed)
    return Episode(reader, args.target, episodes, number, keys_of_episode(reader, episodes, number))


def _choose(episodes: Episodes, which: str | int, doomed: float) -> int:
    if not (count := len(episodes.starts)):
        raise NotEnoughData(
            "there is no complete episode, one that ended with a flag and still has its first step"
        )
    if isinstance(which, int):
        if not -count <= which < count:
            raise ValueError(
                f"there is no episode {which}; the {count:,} that are complete are numbered from 0 "
                f"to {count - 1}"
            )
        return which % count
    if which != "last" and np.isnan(episodes.returns).all():
        raise ValueError(f"every return is NaN, so no episode is the {which}; give a number")
    known = np.flatnonzero(~np.isnan(episodes.returns) & (np.arange(count) >= doomed * count))
    if which == "last" or not len(known):
        return count - 1
    return int(known[(np.argmax if which == "best" else np.argmin)(episodes.returns[known])])
