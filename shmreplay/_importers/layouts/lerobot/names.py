"""The names of joints and the like, which `info.json` gives for a column's components."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from ...._errors import FormatError
from ...._util.tree import dotted, walk
from ...hints import Hints
from ...names import match_names
from .columns import Episodes
from .meta import Meta


def component_names(
    meta: Meta, episodes: Episodes, known: Mapping[str, tuple[str, ...]], hints: Hints
) -> dict[str, list[str]]:
    """By our dotted names. A list that has not a name for each component names axes instead."""
    found = {}
    for episode in islice(episodes.readable(), 1):
        extras = {name: name for name in hints.extras_among(episode.names)}
        for ours, theirs in walk(match_names(episode, known, hints.names) | extras):
            like = hints.like.get(str(ours[0])) if len(ours) == 1 else None
            for path, column in episode.numeric_columns(theirs, like):
                names = _flat(meta.features.get(column, {}).get("names"))
                with suppress(FormatError):  # which is raised again if that episode is wanted
                    if names and (episode.open(column).shape[1:] or (1,)) == (len(names),):
                        found[dotted((*ours, *path))] = names
    return found


def _flat(names: Any) -> list[str]:
    """From `["x", "y"]`, `{"motors": ["x", "y"]}` or `{"x": 0, "y": 1}`."""
    if isinstance(names, dict):
        is_numbered = all(isinstance(x, int) for x in names.values())
        names = sorted(names, key=names.__getitem__) if is_numbered else [*names.values()]
    if not isinstance(names, list):
        return []
    parts = (part if isinstance(part, list) else [part] for part in names)
    return [name for part in parts for name in part if isinstance(name, str)]
