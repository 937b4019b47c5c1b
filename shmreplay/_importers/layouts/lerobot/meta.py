"""What a recording says of itself, in `meta/`. Its totals and sizes are never used."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from ...._containers import parquet
from ...._containers.archive import parsing
from ...._containers.json_objects import read_json
from ...._errors import FormatError
from ...._util.checks import whole
from .paths import CAMERAS, Template

EPISODE, FILE = ("episode_index", "episode_chunk"), ("chunk_index", "file_index")
USUAL_PATHS = {
    "2": {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": (
            "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        ),
        "image_path": "images/{image_key}/episode_{episode_index:06d}/frame_{frame_index:06d}.png",
    },
    "3": {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "image_path": "images/{image_key}/episode-{episode_index:06d}/frame-{frame_index:06d}.png",
    },
}
PLACES = {
    "data_path": (*EPISODE, *FILE),
    "video_path": (*EPISODE, *FILE, *CAMERAS),
    "image_path": (*EPISODE, "frame_index", *CAMERAS),
}
MAX_TASKS = 2**20
Record = dict[str, Any]


class Meta:
    """If the caller `picks` episodes, a file that cannot be read may be of the others."""

    def __init__(self, root: Path, picks: bool) -> None:
        self.root, self.label, self.picks = root, repr(str(root)), picks
        self.unread: list[FormatError] = []  # why each file was passed over
        self.source = repr(str(path := root / "meta/info.json"))
        if len(objects := read_json(path)) != 1:
            raise FormatError(f"{self.source} is cut short or damaged: it must be one JSON object")
        self._info = info = objects[0]
        guess = "v3.0" if (root / "meta/episodes").is_dir() else "v2.0"
        self.version = str(info.get("codebase_version") or guess)
        if not (major := re.fullmatch(r"[vV]?([23])(\.[0-9]+)*", self.version)):
            raise FormatError(
                f"{self.source} has version {self.version!r}, and only LeRobot's v2 and v3 load; "
                "convert it with LeRobot's own script"
            )
        self.data, self.video, self.image = (
            Template(root, info.get(name) or usual, self.source, PLACES[name])
            for name, usual in USUAL_PATHS[major[1]].items()
        )
        tiffs = (info.get("image_path") or USUAL_PATHS[major[1]]["image_path"]).removesuffix(".png")
        self.tiff = Template(root, f"{tiffs}.tiff", self.source, PLACES["image_path"])  # of depths
        with parsing(self.source):
            self.features: dict[str, Record] = info.get("features") or {}
            filmed = {x.get(key) for _, x in self.video.existing() for key in CAMERAS}
            self.cameras = {k: x for k, x in self.features.items() if _is_camera(x) or k in filmed}
            self.unlisted_cameras = sorted(x for x in filmed if x and x not in self.features)
            self.depths = {k: found for k, x in self.cameras.items() if (found := _depth_info(x))}
            self.chunks_size = info.get("chunks_size") and number_in(info, "chunks_size")
        self.episodes: dict[int, Record] = {}
        for path in sorted(root.glob("meta/episodes/*/*.parquet")) or [
            root / "meta/episodes.jsonl"
        ]:
            try:
                with parsing(repr(str(path))):
                    for record in _records(path, _says_where):
                        self.episodes[number_in(record, "episode_index")] = record
            except FormatError as error:
                if not picks:
                    raise
                self.unread.append(error)

    def metadata(self, names: dict[str, list[str]]) -> dict[str, Any]:
        if isinstance(fps := self._info.get("fps"), str):
            fps = float(fps) if fps.replace(".", "", 1).isdecimal() else None
        known = {"fps": fps, "tasks": self._tasks(), "depths": self.depths, "names": names}
        known["robot_type"] = self._info.get("robot_type")
        return {name: value for name, value in known.items() if value}

    def _tasks(self) -> list[str | None]:
        """By their `task_index`."""
        path = self.root / "meta/tasks.parquet"
        path, tasks = path if path.exists() else path.with_suffix(".jsonl"), {}
        with parsing(repr(str(path))):
            for line, record in enumerate(_records(path, lambda name: True)):
                # pandas saves an index that has no name as `__index_level_0__`.
                texts = (x for x in (record.get("task"), *record.values()) if isinstance(x, str))
                index = number_in({"task_index": line} | record, "task_index", MAX_TASKS)
                tasks[index] = next(texts, None)
        return [tasks.get(index) for index in range(max(tasks, default=-1) + 1)]


def value_in(record: Record, name: str) -> Any:
    value = record[name]
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def number_in(record: Record, name: str, high: int = 2**62) -> int:
    value = value_in(record, name)
    return whole(name, int(value) if isinstance(value, str) else value, 0, high)


def _says_where(name: str) -> bool:
    ends = ("/chunk_index", "/file_index", "/from_timestamp", "/to_timestamp")
    return name in ("episode_index", "length") or name.endswith(ends)


def _records(path: Path, wanted: Callable[[str], bool]) -> list[Record]:
    if not path.is_file() or path.name.startswith("."):
        return []
    if path.suffix != ".parquet":
        return [{k: x for k, x in record.items() if wanted(k)} for record in read_json(path)]
    with closing(parquet.File(path, repr(str(path)))) as file:
        names = list(filter(wanted, file.types))
        rows = zip(*map(file.values, names), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]


def _is_camera(feature: Record) -> bool:
    """Converters make up dtypes for cameras, such as "depth" and "uint8"."""
    has_three_axes = isinstance(shape := feature.get("shape"), list) and len(shape) == 3
    return has_three_axes or bool(re.search("(?i)video|image", str(feature.get("dtype"))))


def _depth_info(feature: Record) -> Record:
    info = (feature.get("video_info") or {}) | (feature.get("info") or {})
    return info if info.get("is_depth_map") or info.get("video.is_depth_map") else {}
