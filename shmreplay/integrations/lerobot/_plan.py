"""What an export will have, settled and checked before any row is written."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._checkpoint.tasks import INDEX
from ..._read.options import rows_with
from ..._spec.field import Field
from ..._spec.schema import FLAG
from ..._spec.spec import Spec
from ..._util.checks import real
from .._moment import Moment
from ._columns import COUNTERS, Column, columns_of
from ._tasks import check_indices, has_index, texts_of

SLOWEST, FASTEST = 0.01, 10_000  # frames a second
TOLERANCE = 1e-4  # seconds, by which LeRobot lets a row's timestamp miss its frame's


class ExportPlan:
    def __init__(self, spec: Spec, fps: Any, task: Any, video: bool) -> None:
        if fps is None and (fps := spec.metadata.get("fps")) is None:
            raise ValueError(
                "LeRobot needs the number of steps a second, and metadata has no 'fps'; pass fps= "
                "(on the command line, --fps)"
            )
        self.rate = Fraction(real("fps", fps, SLOWEST, FASTEST)).limit_denominator(1001)
        self.fps = int(self.rate) if self.rate.denominator == 1 else float(self.rate)
        if not isinstance(task, (str, type(None))):
            raise TypeError(f"task must be a string, not {task!r}")
        self.spec, schema = spec, spec.schema
        self.is_indexed = has_index(schema) and task is None
        self.tasks = texts_of(spec.metadata, self.is_indexed) if task is None else [task]
        extras = [x for x in schema.extras if x != INDEX or not has_index(schema)]
        self.stored = list(columns_of(spec, ["obs", "action", "reward", *extras]))
        self.filmed = [
            x for x in self.stored if video and x.channels is not None and not x.is_depth
        ]
        self.made = [Column("timestamp", Field()), *(Column(x, Field((), "i8")) for x in COUNTERS)]

    def fit(self, moment: Moment) -> None:
        """Columns that would say nothing are left out, as they are of LeRobot's own recordings."""
        has_rewards = has_limits = False
        true_ends = 0
        request = rows_with(("reward", "terminated", "truncated", *[INDEX] * self.is_indexed))
        for rows in moment.reader.chunks_of(request, moment.keys):
            has_rewards |= not np.isnan(rows.reward).all()
            has_limits |= bool(rows.truncated.any())
            true_ends += int(rows.terminated.sum())
            if self.is_indexed:
                check_indices(rows[INDEX], self.tasks)
        self.stored = [x for x in self.stored if has_rewards or x.path != ("reward",)]
        has_done = has_rewards or has_limits or true_ends < len(moment.lengths)
        flags = ["next.done"] * has_done + ["next.truncated"] * has_limits
        self.made[:0] = [Column(name, FLAG) for name in flags]
        if self.filmed:
            self._check_times(int(moment.lengths.max()))

    def seconds(self, frames: NDArray[np.int64]) -> NDArray[np.float64]:
        return frames / float(self.rate)

    def _check_times(self, longest: int) -> None:
        seconds = self.seconds(np.arange(longest))
        if (misses := abs(seconds - seconds.astype("f4")) >= TOLERANCE).any():
            raise ValueError(
                f"an episode has {longest:,} rows, and at {self.fps:g} a second LeRobot's float32 "
                f"timestamps find only {misses.argmax():,} frames of a video; pass video=False, or "
                "export a dataset() of shorter parts"
            )
