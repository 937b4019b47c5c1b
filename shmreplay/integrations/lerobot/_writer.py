"""Filling a recording's folder, an episode at a time."""

from __future__ import annotations

import json
from contextlib import ExitStack
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._batch import TransitionBatch
from ..._checkpoint.tasks import INDEX
from ..._containers.chunks import bar_if_slow
from ..._importers.layouts.lerobot import exported
from ..._importers.layouts.lerobot.meta import USUAL_PATHS
from ..._read.base import Keys
from ..._read.options import rows_with
from ..._util.checks import is_text
from ..._util.tree import dotted
from .._moment import Moment
from . import _files
from ._columns import Column, said_of
from ._files import Cells, Tables, Videos, as_png
from ._plan import ExportPlan
from ._stats import ColumnStats
from ._tasks import write_tasks

DATA_PATH, VIDEO_PATH = (USUAL_PATHS["3"][name] for name in ("data_path", "video_path"))
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
PICTURE_AXES = ("height", "width", "channels")


class FolderWriter(ExitStack):
    def __init__(self, root: Path, plan: ExportPlan, moment: Moment) -> None:
        super().__init__()
        self._root, self._plan, self._moment = root, plan, moment
        self._columns = [*plan.stored, *plan.made]
        self._data = self.enter_context(Tables(root, DATA_PATH, self._columns))
        self._episodes = self.enter_context(Tables(root, EPISODES_PATH))
        self._ends = self.enter_context(Tables(root, exported.ENDS))
        self._videos = {
            x.name: self.enter_context(Videos(root, VIDEO_PATH, x.name, x.shape, plan.rate))
            for x in plan.filmed
        }
        numeric = (x for x in self._columns if not is_text(x.field.dtype))
        self._stats = {x.name: ColumnStats(x, len(moment.keys)) for x in numeric}
        self._request = rows_with(tuple(x for x in plan.spec.schema.fields if x != "next_obs"))
        self._rows = 0  # so far

    def write(self) -> None:
        (meta := self._root / "meta").mkdir()
        write_tasks(meta / "tasks.parquet", self._plan.tasks)
        with bar_if_slow("save", len(self._moment.keys), " rows") as self._bar:
            for number, keys in enumerate(self._moment.episodes()):
                self._add_episode(number, keys)
                self._add_end(keys)
        stats = {name: x.of_all() for name, x in self._stats.items()}
        own = exported.described(self._plan.spec, {x.path: x.name for x in self._plan.stored})
        files = {"meta/info.json": self._info(), "meta/stats.json": stats, exported.FIELDS: own}
        for path, contents in files.items():
            (self._root / path).parent.mkdir(exist_ok=True)
            text = json.dumps(contents, indent=4, default=np.ndarray.tolist)
            (self._root / path).write_bytes(text.encode())

    def _add_episode(self, number: int, keys: Keys) -> None:
        places = {"data": self._data.begin(), "meta/episodes": self._episodes.begin()}
        places |= {f"videos/{name}": videos.begin() for name, videos in self._videos.items()}
        for stats in self._stats.values():
            stats.begin(len(keys))
        first, tasks = self._rows, dict[int, None]()
        for rows in self._moment.chunks_of(self._request, keys):
            values = self._made(rows, number, first)
            tasks |= dict.fromkeys(values[INDEX].tolist())
            self._add_rows(values | {x.name: _values_in(rows, x) for x in self._plan.stored})
            self._rows += len(rows)
            self._bar.update(len(rows))

        record = {"episode_index": number, "length": len(keys)}
        record |= {"dataset_from_index": first, "dataset_to_index": self._rows}
        for name, videos in self._videos.items():
            places[f"videos/{name}"]["to_timestamp"] = videos.seconds()
        places |= {f"stats/{name}": stats.end() for name, stats in self._stats.items()}
        record |= {f"{at}/{name}": x for at, parts in places.items() for name, x in parts.items()}
        texts = list(dict.fromkeys(self._plan.tasks[index] for index in tasks))
        self._episodes.add({name: np.array([x]) for name, x in record.items()} | {"tasks": [texts]})

    def _made(self, rows: TransitionBatch, episode: int, first: int) -> dict[str, NDArray[Any]]:
        indices = self._rows + np.arange(len(rows), dtype=np.int64)
        tasks = rows[INDEX].reshape(-1) if self._plan.is_indexed else np.zeros(len(rows))
        return {
            "next.done": rows.terminated | rows.truncated,
            "next.truncated": rows.truncated,
            "timestamp": self._plan.seconds(indices - first).astype(np.float32),
            "frame_index": indices - first,
            "episode_index": np.full_like(indices, episode),
            "index": indices,
            INDEX: tasks.astype(np.int64),
        }

    def _add_rows(self, values: dict[str, NDArray[Any]]) -> None:
        for name, stats in self._stats.items():
            stats.add(values[name])
        for name, videos in self._videos.items():
            videos.add(values[name])
        in_tables = (x for x in self._columns if x.name not in self._videos)
        self._data.add({x.name: _cells(x, values[x.name]) for x in in_tables})

    def _add_end(self, keys: Keys) -> None:
        request = rows_with(("next_obs", "terminated", "truncated"), "episode")
        last = self._moment.reader.read(request, keys[-1:])
        end: Cells = {"length": np.array([len(keys)]), "unrelated": last["_episode"] < 0}
        end |= {"terminated": last.terminated, "truncated": last.truncated}
        for column in (x for x in self._plan.stored if x.path[0] == "obs"):
            if column.channels is not None and last.terminated[0]:  # no learner looks at it
                end[column.name] = [{"bytes": b"", "path": ""}]
            else:
                end[column.name] = _cells(column, _values_in({"obs": last.next_obs}, column))
        self._ends.add(end)

    def _info(self) -> dict[str, Any]:
        plan, episodes = self._plan, len(self._moment.lengths)
        robot = plan.spec.metadata.get("robot_type")
        return {
            "codebase_version": "v3.0",
            "robot_type": robot if isinstance(robot, str) else None,
            "total_episodes": episodes,
            "total_frames": self._rows,
            "total_tasks": len(plan.tasks),
            "chunks_size": _files.FILES_A_CHUNK,
            "data_files_size_in_mb": _files.TABLE_MB,
            "video_files_size_in_mb": _files.VIDEO_MB,
            "fps": plan.fps,
            "splits": {"train": f"0:{episodes}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if self._videos else None,
            "features": {column.name: self._feature(column) for column in self._columns},
        }

    def _feature(self, column: Column) -> dict[str, Any]:
        metadata, dtype, shape = self._plan.spec.metadata, column.field.dtype, column.shape
        if column.channels is None:
            names = said_of(metadata, "names", dotted(column.path))
            names = names if isinstance(names, list) and (len(names),) == shape else None
            kind = "string" if is_text(dtype) else dtype.name
            return {"dtype": kind, "shape": shape, "names": names}
        feature: dict[str, Any] = {"dtype": "image", "shape": shape, "names": PICTURE_AXES}
        if column.name in self._videos:
            feature |= {"dtype": "video", "info": self._videos[column.name].info(self._plan.fps)}
        elif column.is_depth:
            known = said_of(metadata, "depths", column.name) or {}
            feature["info"] = known | {"is_depth_map": True}
        return feature


def _values_in(rows: Any, column: Column) -> NDArray[Any]:
    return column.values(reduce(getitem, column.path, rows))


def _cells(column: Column, values: NDArray[Any]) -> Any:
    if column.channels is None:
        return values
    return [{"bytes": as_png(picture), "path": "frame.png"} for picture in values]
