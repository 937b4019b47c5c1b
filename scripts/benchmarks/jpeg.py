"""Cameras as JPEG: their size and error, and a batch against decoding its frames or a video."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
import simplejpeg
from av.video.reformatter import VideoReformatter
from results import Cost, Gain, Results, Speedup, figure
from robots import CODECS, write_video
from timing import compare, interleave, seconds_for

import shmreplay as sr
from shmreplay._os import host

SIDE, QUALITY, MOST_FRAMES, BATCH = 224, 90, 600, 64
SOUGHT = 16  # frames of a batch, whose time stands for all of them


def scaled(reformatter, frame):
    return reformatter.reformat(frame, SIDE, SIDE, "rgb24").to_ndarray()


def read_film(path):
    """Its first frames, by their time stamps. A repeat is left out, since we decode it once."""
    with av.open(str(path)) as container:
        reformatter, codec = VideoReformatter(), container.streams.video[0].codec_context
        frames = islice(container.decode(video=0), MOST_FRAMES)
        stamps = {scaled(reformatter, frame).tobytes(): frame.pts for frame in frames}
        about = f"{codec.codec.canonical_name}, {codec.height} x {codec.width}"
    film = np.frombuffer(b"".join(stamps), np.uint8).reshape(-1, SIDE, SIDE, 3)
    if len(film) <= BATCH:
        raise ValueError(f"{path} has {len(film)} different frames; give a longer video")
    return film, list(stamps.values()), about


def holding(film, **options):
    steps, frames = len(film) - 1, sr.SharedFrames(**options)
    buffer = sr.ReplayBuffer(steps, sr.Field(film.shape[1:], "uint8"), sr.Field(), frames=frames)
    buffer.add_episode(film, np.zeros(steps), np.zeros(steps), True)
    return buffer


def decibels(buffer, film):
    rows = zip(buffer.get(buffer.keys(), fields=["obs"]).obs, film, strict=False)
    return 10 * np.log10(255**2 / np.mean([np.square(x - y.astype("f4")).mean() for x, y in rows]))


def time_batches(buffer, film):
    """The baseline's threads and memory are ready, and each thread has its share of the frames."""
    encoded = [simplejpeg.encode_jpeg(picture, QUALITY, "RGB", "444") for picture in film]
    out, cores, rng = np.zeros_like(film[:BATCH]), host.usable_cores(), np.random.default_rng(0)

    def decode_share(rows, first):
        for at in range(first, BATCH, cores):
            simplejpeg.decode_jpeg(encoded[rows[at]], buffer=out[at])

    with ThreadPoolExecutor(cores) as pool:

        def decode():
            rows = rng.choice(len(film), BATCH, replace=False).tolist()
            list(pool.map(partial(decode_share, rows), range(cores)))

        draw = partial(buffer.sample, BATCH, replace=False, fields=["obs"])
        return compare({"ours": draw, "theirs": decode}, rounds=9).values()


def time_seeks(path, stamps):
    def seek(container, reformatter, rng):
        stream = container.streams.video[0]
        for stamp in rng.choice(stamps, SOUGHT).tolist():
            container.seek(stamp, stream=stream)
            scaled(reformatter, next(x for x in container.decode(stream) if x.pts >= stamp))

    with av.open(str(path)) as single, av.open(str(path)) as threaded:
        single.streams.video[0].thread_count, threaded.streams.video[0].thread_type = 1, "AUTO"
        rounds = {
            x: partial(seconds_for, seek, x, VideoReformatter(), np.random.default_rng(0))
            for x in (single, threaded)
        }
        return min(interleave(rounds, rounds=3).values()) * BATCH / SOUGHT


def measure(path):
    name, (film, stamps, about) = path.name, read_film(path)
    with holding(film) as shared, holding(film, jpeg=QUALITY) as buffer:
        smaller = shared.stats().frame_bytes / buffer.stats().frame_bytes
        quality, (drawn, decoded) = decibels(buffer, film), time_batches(buffer, film)
    sought = time_seeks(path, stamps)
    cells = (smaller, quality, 1e3 * drawn, 1e3 * decoded, drawn / decoded, 1e3 * sought)
    return [f"{name} ({about})", *map(figure, (*cells, sought / drawn))], [
        Gain(f"size, {name}", "shared frames", smaller, 10, "times smaller"),
        Gain(f"PSNR, {name}", "the pictures given", quality, 35, "dB"),
        Cost(f"batch, {name}", "decoding its frames", drawn / decoded, 1.2),
        Speedup(f"batch, {name}", "seeking each row", sought / drawn, 10),
    ]


def jpeg(videos=()):
    """The targets are for a robot's video, so a synthetic one has none."""
    with tempfile.TemporaryDirectory() as folder:
        if not videos:
            write_video(synthetic := Path(folder, "synthetic.mp4"), *CODECS["H.264"])
        rows, ratios = zip(*map(measure, videos or [synthetic]), strict=True)
    heading = ["video", "times smaller", "PSNR, dB", "batch, ms", "decode, ms", "factor"]
    heading += ["seek and decode, ms", "times as fast"]
    return Results([heading, *rows], [ratio for each in ratios for ratio in each if videos])
