"""A buffer's rows, as a LeRobot recording."""

from __future__ import annotations

import os
from pathlib import Path

from ..._buffer import ReplayBuffer
from ..._checkpoint.atomic import creating_folder
from ..._read.dataset import Dataset
from ..._read.source import reader_of
from ..._util.interrupts import deferred
from .._moment import moment_of
from ._plan import ExportPlan
from ._writer import FolderWriter


def save(
    source: ReplayBuffer | Dataset,
    folder: str | os.PathLike[str],
    *,
    fps: float | None = None,
    task: str | None = None,
    video: bool = True,
) -> None:
    """Write the rows that are live now in LeRobot's version 3.0, a frame for each.

    What is stored of each episode becomes an episode, and so does each unrelated row. Rewards,
    flags and extras become columns. `ReplayBuffer.load` gives the rows back, all but a terminated
    step's `next_obs`. The folder appears whole or not at all. Writers wait as they do for
    `ReplayBuffer.save`.

    Args:
        source: A dataset's rows are written as they are stored, whatever its options, each once.
        fps: Steps a second. By default `metadata["fps"]`.
        task: The text of every row's task. By default the extra `task_index` picks one of
            `metadata["tasks"]`, and with no tasks it is empty.
        video: Cameras become H.264, which is lossy. False makes them exact PNGs.

    Raises:
        FileExistsError: Something is at `folder`, be it only an empty one.
        NotEnoughData: There are no rows.
        SchemaError: LeRobot cannot hold a field.
    """
    if not isinstance(source, (ReplayBuffer, Dataset)):
        raise TypeError(
            f"save takes a ReplayBuffer or a Dataset, not {source!r}; export each buffer of a Mix "
            "on its own, and a ShardedBuffer's shards from their checkpoints"
        )
    plan = ExportPlan(reader_of(source).spec, fps, task, video)
    with deferred(), creating_folder(folder) as draft, moment_of(source) as moment:
        plan.fit(moment)
        with FolderWriter(Path(draft), plan, moment) as writer:
            writer.write()
