"""LeRobot's folders: Parquet for the rows, videos or pictures for the cameras, and `meta/`.

In versions 2.0 and 2.1 each episode has files of its own, and in 3.0 many share one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from ...hints import Hints
from ...layout import Layout
from ...names import match_names
from . import exported
from .columns import OBSERVATIONS, Episodes
from .meta import Meta
from .names import component_names

NAMES = {
    "obs": OBSERVATIONS,
    "action": ("action", "actions"),
    "reward": ("next.reward", "reward"),
    "terminated": ("next.done",),
    "truncated": ("next.truncated",),
    "task_index": ("task_index",),
}
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index")


@contextmanager
def opened(root: Path, hints: Hints) -> Iterator[Layout]:
    meta = Meta(root, picks=hints.episodes is not None)
    with closing(Episodes(meta, hints.image_size)) as episodes:
        wants_all = "obs" not in hints.names and "obs" not in hints.like
        layout = Layout(
            kind=f"LeRobot {meta.version}",
            label=meta.label,
            nbytes=episodes.nbytes(),
            numbers=episodes.numbers,
            open=lambda number: nullcontext(episodes.open(number)),
            match=lambda episode: match_names(episode, NAMES, hints.names),
            shares_cameras=True,
            bookkeeping=BOOKKEEPING,
            metadata=meta.metadata(component_names(meta, episodes, NAMES, hints)),
            remarks=episodes.remarks(wants_all),
        )
        if exported.is_wanted(meta, hints):
            with closing(exported.Export(meta, episodes)) as export:
                yield export.applied_to(layout, hints)
        else:
            yield layout
