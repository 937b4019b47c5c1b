"""Data with no rewards, as for cloning."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from .._containers.archive import Archive
from .._containers.chunks import Rows, constant
from .._errors import FormatError
from .._spec.field import Field
from .hints import Hints
from .names import numbers_in

LIKE_A_REWARD = re.compile(r"rew|score|(^|[./])r$", re.IGNORECASE)


def unknown(archive: Archive, suspects: Iterable[str], rows: int, hints: Hints) -> Rows:
    """NaN, since a learner believes 0. None of these unused arrays may have a number a row."""
    for name in suspects:
        array = numbers_in(archive, name)
        if array and array.shape[:1] == (rows,) and array.dtype.kind != "b":
            raise FormatError(
                f"{archive.label} has no array for ['reward'], but {name!r} could be it. Say "
                'which is, as in fields={"reward": "NAME"}, or if none is, keep this one as an '
                f'extra, as in fields={{"extra": "{name}"}}'
            )
    each = hints.like.get("reward", Field()).shape
    return constant(archive.label, rows, np.full(each, np.nan, "f4"))
