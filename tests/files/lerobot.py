"""Small folders in LeRobot's layouts. Step s of episode e has the id 100 e + s."""

import io
import json
from itertools import accumulate

import numpy as np
import pytest

import shmreplay as sr

from ..support import as_rgb, everything

pa, pq, av = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet", "av"))

LENGTHS = {0: 5, 1: 3, 2: 7, 4: 4, 10: 6}
TASKS, FPS, SIZE = ["pick", "stack é"], 30, (16, 24)
TEXTS = ['say "hi",\nthen \\ stop', "NaN", "007", "", "折りたたむ 🧺", "a\0b", "None"]
CAMERA = "observation.images.top"
both_versions = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


def ids_of(lengths=LENGTHS):
    return np.concatenate([100 * number + np.arange(steps) for number, steps in lengths.items()])


def picture(number, size=SIZE):
    return np.random.default_rng(number).integers(0, 256, (*size, 3), np.uint8)


def encoded(array, codec="png", layout="rgb24"):
    encoder = av.CodecContext.create(codec, "w")
    (encoder.height, encoder.width), encoder.pix_fmt = array.shape[:2], layout
    encoder.time_base = 1
    return bytes(encoder.encode(av.VideoFrame.from_ndarray(array, layout))[0])


def write_video(path, arrays, codec="libx264rgb", layout="rgb24", stamps=None, **options):
    """By default it is lossless."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, FPS, options=options or {"qp": "0", "g": "3"})
        (stream.height, stream.width), stream.pix_fmt = arrays[0].shape[:2], layout
        for i, array in enumerate(arrays):
            frame = av.VideoFrame.from_ndarray(array, "rgb24" if array.ndim == 3 else layout)
            frame.pts = stamps[i] if stamps else i
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def decoded(path, **size):
    with av.open(io.BytesIO(path.read_bytes())) as container:
        return as_rgb(container.decode(video=0), **size)


def write_table(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)


def write(root, version="v3.0", camera="video", lengths=LENGTHS, edit=lambda columns: None):
    """`camera` is "video", "bytes", "paths", "files" or `None`. `edit` changes a file's columns."""
    is_shared, numbers = version == "v3.0", list(lengths)
    dash, records = "-" if is_shared else "_", {x: {"episode_index": x} for x in numbers}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "total_frames": 1}
    # Shapes are declared with channels first, as some converters do.
    feature = {"dtype": "video" if camera == "video" else "image", "shape": [3, *SIZE]}
    info["features"] = {CAMERA: feature} if camera else {}
    if is_shared:
        name = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        info |= {
            "data_path": f"data/{name}.parquet",
            "video_path": f"videos/{{video_key}}/{name}.mp4",
        }
    else:
        chunk, name = "chunk-{episode_chunk:03d}", "episode_{episode_index:06d}"
        info["data_path"] = f"data/{chunk}/{name}.parquet"
        info["video_path"] = f"videos/{chunk}/{{video_key}}/{name}.mp4"

    def files(template, each):
        """Data files and videos are cut at different episodes."""
        for i, start in enumerate(range(0, len(numbers), each := each if is_shared else 1)):
            group, first = {x: lengths[x] for x in numbers[start:][:each]}, numbers[start]
            place = {"chunk_index": i // 2, "file_index": i % 2}
            own = {"episode_index": first, "episode_chunk": first // 2, "video_key": CAMERA}
            yield root / info[template].format(**place, **own), group, place

    for path, group, place in files("data_path", 2):
        ids = ids_of(group)
        columns = {
            "observation.state": [[i, -i] for i in ids.astype("f4")],
            "action": [[i / 2] * 3 for i in ids],
            "next.reward": ids / 4,
            "next.done": ids % 100 > 1,
            "timestamp": ids % 100 / FPS,
            "frame_index": ids % 100,
            "episode_index": ids // 100,
            "task_index": ids // 100 % 2,
        }
        folder = f"images/{CAMERA}/episode{dash}" if camera == "files" else "pictures/"
        names = [f"{folder}{i // 100:06d}/frame{dash}{i % 100:06d}.png" for i in ids]
        if camera == "bytes":
            columns[CAMERA] = [{"bytes": encoded(picture(i)), "path": "frame.png"} for i in ids]
        elif camera == "paths":
            columns[CAMERA] = [{"bytes": None, "path": name} for name in names]
        for i, name in zip(ids, names, strict=True) if camera in ("paths", "files") else ():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(encoded(picture(i)))
        edit(columns)
        write_table(path, columns, row_group_size=4)
        for number, steps in group.items():
            records[number] |= {"length": steps} | {f"data/{k}": x for k, x in place.items()}
    for path, group, place in files("video_path", 3) if camera == "video" else ():
        write_video(path, [picture(i) for i in ids_of(group)])
        for number, first in zip(group, [0, *accumulate(group.values())], strict=False):
            clip = place | {"from_timestamp": float(np.float32(first / FPS))}
            records[number] |= {f"videos/{CAMERA}/{k}": x for k, x in clip.items()}

    (root / "meta").mkdir(parents=True, exist_ok=True)
    (root / "meta/info.json").write_text(json.dumps(info, indent=2))
    rows, tasks = (
        list(records.values()),
        [{"task_index": 1, "task": TASKS[1]}, {"task_index": 0, "task": TASKS[0]}],
    )
    if is_shared:
        for i, part in enumerate(filter(None, (rows[:2], rows[2:]))):
            write_table(
                root / f"meta/episodes/chunk-00{i}/file-000.parquet", pa.Table.from_pylist(part)
            )
        write_table(
            root / "meta/tasks.parquet", {"task_index": [1, 0], "__index_level_0__": TASKS[::-1]}
        )
    else:
        for name, lines in {"episodes": rows, "tasks": tasks}.items():
            text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
            (root / f"meta/{name}.jsonl").write_text(text, "utf-8")
    return root


def edit_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tables(root, pattern, change, **options):
    """`change` takes a file's rows, as dicts, and gives its new ones."""
    for path in root.glob(pattern):
        table = pq.read_table(path)
        write_table(path, pa.Table.from_pylist(change(table.to_pylist())), **options)


def one(root, pattern, index=0):
    return sorted(root.glob(f"**/{pattern}"))[index]


def observed(root, **options):
    with sr.ReplayBuffer.load(root, **options) as buffer:
        return everything(buffer).obs


def assert_steps(root, ids, frames=None, **options):
    """Its rows are those steps, and have their own pictures, or those of `frames`."""
    obs = observed(root, **options)
    np.testing.assert_array_equal(obs["state"][:, 0], ids)
    pictures = [*map(picture, ids if frames is None else frames)]
    np.testing.assert_array_equal(obs["images"]["top"], pictures)
