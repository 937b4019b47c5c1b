"""Loading a LeRobot folder and drawing from it, against decoding its video with PyAV."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from av.video.reformatter import VideoReformatter
from bulk import private_megabytes
from results import Cost, Results, Speedup, figure
from timing import compare, interleave, seconds_for

import shmreplay as sr

EPISODES, STEPS, FPS, BATCH = 4, 150, 30, 64
HEIGHT, WIDTH, SIZE = 480, 640, (96, 128)
ROWS, CAMERA = EPISODES * STEPS, "observation.images.top"
VIDEO = f"videos/{CAMERA}/chunk-000/file-000.mp4"
CODECS = {
    "AV1": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
    "H.264": ("libx264", {"g": "2", "crf": "30", "preset": "veryfast"}),
}


def pictures():
    rng = np.random.default_rng(0)
    coarse = av.VideoFrame.from_ndarray(rng.integers(16, 240, (60, 130, 3), np.uint8), "rgb24")
    scene = coarse.to_ndarray(height=HEIGHT, width=WIDTH + ROWS)
    noise = rng.integers(0, 8, (7, HEIGHT, WIDTH, 3), np.uint8)
    return (scene[:, row : row + WIDTH] + noise[row % len(noise)] for row in range(ROWS))


def write_video(path, codec, options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, FPS, options=options)
        stream.height, stream.width, stream.pix_fmt = HEIGHT, WIDTH, "yuv420p"
        for picture in pictures():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())


def write_folder(root, codec, options):
    joints = np.random.default_rng(0).random((ROWS, 6)).tolist()
    rows = {"observation.state": joints, "action": joints, "next.reward": np.zeros(ROWS)}
    episodes = {"episode_index": np.arange(EPISODES)}
    episodes[f"videos/{CAMERA}/from_timestamp"] = np.arange(EPISODES) * STEPS / FPS
    episodes |= {f"videos/{CAMERA}/{name}_index": [0] * EPISODES for name in ("chunk", "file")}
    tables = {"data": rows | {"episode_index": np.arange(ROWS) // STEPS}, "meta/episodes": episodes}
    for folder, columns in tables.items():
        (root / folder / "chunk-000").mkdir(parents=True)
        pq.write_table(pa.table(columns), root / folder / "chunk-000/file-000.parquet")
    info = {"codebase_version": "v3.0", "fps": FPS, "features": {CAMERA: {"dtype": "video"}}}
    (root / "meta/info.json").write_text(json.dumps(info))
    (root / VIDEO).parent.mkdir(parents=True)
    # Under root, SVT-AV1 makes its caller's thread real-time for good, and so that one's children.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(write_video, root / VIDEO, codec, options).result()


def scale(reformatter, frame):
    return reformatter.reformat(frame, SIZE[1], SIZE[0], "rgb24").to_ndarray()


def decode_through(root):
    with av.open(str(root / VIDEO)) as container:
        container.streams.video[0].thread_type, reformatter = "AUTO", VideoReformatter()
        for frame in container.decode(video=0):
            scale(reformatter, frame)


def seek_rows(container, reformatter, rng):
    stream, pictures = container.streams.video[0], []
    for row in rng.integers(ROWS, size=BATCH).tolist():
        container.seek(stamp := round(row / FPS / stream.time_base), stream=stream)
        frame = next(frame for frame in container.decode(stream) if frame.pts >= stamp)
        pictures.append(scale(reformatter, frame))
    return np.stack(pictures)


def time_batches(root):
    with (
        sr.ReplayBuffer.load(root, image_size=SIZE) as buffer,
        av.open(str(root / VIDEO)) as single,
        av.open(str(root / VIDEO)) as threaded,
    ):
        single.streams.video[0].thread_count, threaded.streams.video[0].thread_type = 1, "AUTO"
        calls = {"ours": partial(buffer.sample, BATCH)}
        for container in (single, threaded):
            rng = np.random.default_rng(0)
            calls[container] = partial(seek_rows, container, VideoReformatter(), rng)
        ours, *theirs = compare(calls, rounds=3).values()
    return ours, min(theirs)


def robots():
    os.environ["SVT_LOG"] = "1"
    loading = ["load, s", "decode, s", "factor", "extra MB"]
    table = [[f"{ROWS} frames", *loading, "batch, ms", "seek and decode, ms", "times as fast"]]
    ratios = []
    for name, encoding in CODECS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_folder(root := Path(folder), *encoding)

            def load(root):
                sr.ReplayBuffer.load(root, image_size=SIZE).close()

            megabytes = private_megabytes(partial(load, root))
            rounds = {f: partial(seconds_for, f, root) for f in (load, decode_through)}
            loaded, decoded = interleave(rounds, rounds=5).values()
            drawn, sought = time_batches(root)
        cells = (loaded, decoded, loaded / decoded, megabytes, 1e3 * drawn, 1e3 * sought)
        table.append([name, *map(figure, (*cells, sought / drawn))])
        ratios.append(Cost(f"load, {name}", "decoding straight through", loaded / decoded, 1.3))
        ratios.append(Speedup(f"batch of 64, {name}", "seeking each row", sought / drawn, 50))
    return Results(table, ratios)
