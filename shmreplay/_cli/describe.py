"""What there is to know about a buffer or a file, as data that is ready for JSON."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from .._buffer import ReplayBuffer
from .._files import native, npz
from .._options import encode_options
from .._segment import FOLDER
from .._spec import Spec


def describe_buffer(buffer: ReplayBuffer) -> dict[str, Any]:
    rows, episode = buffer._copy_all(("reward", "terminated", "truncated"))
    priorities = buffer.priorities(rows.key) if buffer.options.priority else None
    ended = rows.terminated | rows.truncated
    return {
        "name": buffer.name,
        "nbytes": buffer.nbytes,
        "persist": buffer._store.header.persist,
        "processes": attached_processes().get(buffer.name, []),
        **asdict(buffer.stats()),
        **_describe_rows(buffer._store.spec, rows.key[:1], episode, rows.reward, ended, priorities),
    }


def describe_file(path: str) -> dict[str, Any]:
    about = {"file": path, "nbytes": os.path.getsize(path)}
    with npz.Reader(path) as archive:
        if native.METADATA in archive.names:  # then its small arrays say it all
            file = native.NativeFile(archive)
            first_key, column = np.array([file.next_key - file.count]), file.scalars
            ended = column("terminated") | column("truncated")
            priorities = column(native.PRIORITY) if file.spec.options.priority else None
            rows = _describe_rows(
                file.spec, first_key, column("_episode"), column("reward"), ended, priorities
            )
            return {
                **about,
                "format_version": native.FORMAT_VERSION,
                "episodes": file.episodes,
                **rows,
            }
    with ReplayBuffer.load(path) as buffer:
        loaded = describe_buffer(buffer)
    wanted = ("episodes", "size", "capacity", "fields", "options", "returns", "priorities")
    return {**about, "format_version": None, **{name: loaded[name] for name in wanted}}


def _describe_rows(
    spec: Spec,
    first_key: NDArray[np.int64],
    episode: NDArray[np.int64],
    reward: NDArray[np.float32],
    ended: NDArray[np.bool_],
    priorities: NDArray[np.float32] | None,
) -> dict[str, Any]:
    starts, episode_of_row = np.unique(episode, return_inverse=True)
    is_complete = np.isin(starts, episode[ended & (episode >= first_key)])
    returns = np.bincount(episode_of_row, reward, len(starts))[is_complete]
    return {
        "size": len(episode),
        "capacity": spec.capacity,
        "fields": {
            leaf.name: {"shape": leaf.field.shape, "dtype": leaf.field.dtype.name}
            for leaf in spec.schema.leaves
        },
        "options": encode_options(spec.options),
        "returns": _summary(returns),
        "priorities": None if priorities is None else _summary(priorities[~np.isnan(priorities)]),
    }


def _summary(values: NDArray[Any]) -> dict[str, Any] | None:
    if not len(values):
        return None
    with np.errstate(invalid="ignore"):
        figures = {"mean": values.mean(dtype=float), "min": values.min(), "max": values.max()}
    finite = {name: float(x) if math.isfinite(x) else None for name, x in figures.items()}
    return {"count": len(values), **finite}


def attached_processes() -> dict[str, list[dict[str, Any]]]:
    """For each name in shared memory, the other processes that have it mapped."""
    found: dict[str, list[dict[str, Any]]] = {}
    marker = f" {FOLDER.resolve()}/"
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            # psutil's memory_maps would walk the page tables of a busy process.
            lines = Path(f"/proc/{process.pid}/maps").read_text(errors="replace").splitlines()
            for name in {line.partition(marker)[2] for line in lines if marker in line}:
                if process.pid != os.getpid():
                    entry = {
                        "pid": process.pid,
                        "command": " ".join(map(os.path.basename, process.cmdline())),
                    }
                    found.setdefault(name, []).append(entry)
    return found
