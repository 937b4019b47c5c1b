"""Data with no rewards, as for cloning."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from .._containers.archive import Archive
from .._containers.chunks import Computed, Rows
from .._errors import FormatError
from .._spec.field import Field
from .hints import Hints


def zeros(archive: Archive, suspects: Iterable[str], count: int, hints: Hints) -> Rows:
    """Unless one of these unused arrays could be the reward, with its number for each row."""
    for name in suspects:
        array = None
        with suppress(FormatError):
            array = archive.open(name)
        shape = getattr(array, "shape", None)
        if array and shape in [(count,), (count, 1)] and array.dtype.kind in "iuf":
            raise FormatError(
                f"{archive.label} has no array for ['reward'], but {name!r} could be it. Say "
                'which is, as in fields={"reward": "NAME"}, or if none is, keep this one as an '
                f'extra, as in fields={{"extra": "{name}"}}'
            )
    each = hints.like.get("reward", Field()).shape
    return Computed(
        archive.label, (count, *each), np.dtype("f4"), lambda a, b: np.zeros((b - a, *each), "f4")
    )


def remark(label: str) -> str:
    return f"{label} has no rewards, so each is 0; `update` can set them"
