"""Where one handle has got to, as JSON: its stream, and the unrolls that it holds."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .. import _core
from .._errors import StaleKeyError
from .._spec.encoding import decoding
from .._util.checks import whole
from .._util.tree import walk
from .options import rows_with
from .reader import Reader


def place_of(reader: Reader, stream: _core.Stream) -> dict[str, Any]:
    takes = reader.takes
    return {"lanes": stream.lanes(), "held": takes.held_starts(), "dropped": takes.dropped}


def go_on_from_place(reader: Reader, stream: _core.Stream) -> None:
    """For the first handle on a buffer that was made from another's rows."""
    if not (progress := reader.store.progress):
        return
    with decoding("the saving handle's place"):
        if "lanes" not in progress.handle:
            return
        held, takes = np.array(progress.handle["held"], np.int64), reader.takes
        takes.dropped = int(progress.handle["dropped"])
        if progress.keeps_unrolls:
            takes.hold_again(progress.new_keys(held))
        elif reader.spec.options.queue:
            takes.dropped += len(held)
        go_on_with_lanes(reader, stream, progress.handle.pop("lanes"))


def go_on_with_lanes(reader: Reader, stream: _core.Stream, lanes: list[Any]) -> None:
    """If it has resumed exactly. A row still joins only if its obs is the last next_obs."""
    if not (reader.store.progress and reader.store.progress.is_exact):
        return
    plan = reader.plan(rows_with(("next_obs",)))
    for number, lane in enumerate(lanes):
        if queue := reader.spec.options.queue:
            whole("the steps of an unroll", lane[-1], 0, queue.length)
        with suppress(StaleKeyError):
            stored = reader.core.read(plan.compiled, np.array(lane[:1], np.int64), 0, 0, ())
            leaves = (stored[at] for _, at in walk(plan.places["next_obs"]))
            obs = tuple(x[0] if x.dtype == object else x.tobytes() for x in leaves)
            stream.resume(number, lane, obs)
