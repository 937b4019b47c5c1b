"""Data with no rewards, as for cloning."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import count

import numpy as np

from .._containers.archive import Archive
from .._containers.chunks import Rows, constant
from .._errors import FormatError
from .._spec.field import Field
from .hints import Hints
from .names import as_option, numbers_in

LIKE_A_REWARD = re.compile(r"rew|score|(^|[./])r$", re.IGNORECASE)


def nan_rewards(archive: Archive, suspects: Iterable[str], rows: int, hints: Hints) -> Rows:
    """Not 0, which a learner would believe. It raises if one of `suspects` could be the reward."""
    columns = {name: numbers_in(archive, name) for name in suspects}
    found = [
        name for name, x in columns.items() if x and x.shape[:1] == (rows,) and x.dtype != bool
    ]
    if found:
        free = (f"extra{n or ''}" for n in count() if f"extra{n or ''}" not in hints.fields)
        extras = dict(zip(free, found, strict=False))
        raise FormatError(
            f"{archive.label} has no array for ['reward'], but {found[0]!r} could be it. Say which "
            f"is, as in {as_option({**hints.fields, 'reward': 'NAME'})}, or if none is, keep "
            f"each as an extra, as in {as_option({**hints.fields, **extras})}"
        )
    each = hints.like.get("reward", Field()).shape
    return constant(archive.label, rows, np.full(each, np.nan, "f4"))
