"""Exporting to LeRobot, against encoding the same frames with PyAV."""

import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
from bulk import private_megabytes
from results import Cost, Results, figure
from robots import FPS, HEIGHT, WIDTH, pictures
from timing import interleave, seconds_for

import shmreplay as sr
from shmreplay.integrations.lerobot import save
from shmreplay.integrations.lerobot._files import CODEC, OPTIONS

EPISODES, STEPS = 2, 150
SIZES = [(HEIGHT, WIDTH), (224, 224)]


def recorded(frames):
    obs = {"images": {"top": sr.Field(frames.shape[1:], "uint8")}, "state": sr.Field(6)}
    options = {"frames": sr.SharedFrames(only="images.top"), "metadata": {"fps": FPS}}
    buffer = sr.ReplayBuffer(len(frames), obs, sr.Field(6), **options)
    joints = np.random.default_rng(0).random((STEPS + 1, 6))
    for episode in range(EPISODES):
        seen = {"images": {"top": frames[episode * STEPS :][: STEPS + 1]}, "state": joints}
        buffer.add_episode(seen, joints[1:], joints[1:, 0], episode % 2 == 0)
    return buffer


def export_all(buffer):
    with tempfile.TemporaryDirectory() as folder:
        save(buffer, Path(folder, "data"))


def encode(frames):
    with tempfile.TemporaryDirectory() as folder, av.open(f"{folder}/top.mp4", "w") as container:
        stream = container.add_stream(CODEC, FPS, options=dict(OPTIONS))
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "yuv420p"
        for picture in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())


def export():
    rows = EPISODES * STEPS
    table, ratios = [[f"{rows} frames", "export, s", "encode, s", "factor", "extra MB"]], []
    for height, width in SIZES:
        frames = np.array([x[:height, :width] for x in islice(pictures(), rows + 1)])
        with recorded(frames) as buffer:
            megabytes = private_megabytes(partial(export_all, buffer))
            work = {export_all: buffer, encode: frames[:rows]}
            rounds = {call: partial(seconds_for, call, given) for call, given in work.items()}
            ours, theirs = interleave(rounds, rounds=3).values()
        name = f"{height} x {width}"
        table.append([name, *map(figure, (ours, theirs, ours / theirs, megabytes))])
        ratios.append(Cost(f"export, {name}", "encoding its video", ours / theirs, 1.3))
    return Results(table, ratios)
