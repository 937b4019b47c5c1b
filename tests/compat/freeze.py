"""Store a sample of everything that the installed release can store, with what it reads back.

At each release, with every extra installed: python -m tests.compat.freeze
A folder that exists is never made again, since its worth is that older code wrote it.
"""

import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium import spaces

import shmreplay as sr

from .. import sized
from ..systems import segment_bytes
from .contents import buffer_contents, plain

# Legal names for extras, which later features may want for themselves.
TEMPTING_NAMES = [
    *("is_first", "source", "future", "future_key", "future_steps", "future_next_obs", "newest"),
    *("state", "start_state", "stream", "to_jax", "relabel", "batch", "observations", "rewards"),
    *("path", "force", "first", "env"),
]
BUFFERS = {
    "plain": {"on_full": "overwrite", "limit": sr.RateLimit(2, 1e9)},
    "rank": {"priority": sr.Rank(0.6, 0.3, rebalance_every=5)},
    "proportional": {"priority": sr.Proportional(0.5, 0.2, 0.01)},
    "frames": {"frames": sr.SharedFrames(2, 0.5), "priority": sr.Proportional()},
    "growing": {"frames": sr.SharedFrames(2)},
    "queue": {"queue": sr.Queue(3, None)},
    "names": {"extras": dict.fromkeys(TEMPTING_NAMES, sr.Field())},
}


def varied(extras=None, **options):
    """Nested fields, two writers, a clear, an update, an unrelated row, and a wrapped ring."""
    obs = {"pixels": sr.Field((2, 3), "uint8"), "parts": (sr.Field(2, "float64"),)}
    extras = extras or {"log_prob": sr.Field()}
    buffer = sr.ReplayBuffer(13, obs, spaces.Discrete(50), extras=extras, seed=0, **options)
    writers = [buffer.writer(), buffer.writer()]

    def observe(t):
        return {"pixels": [[t] * 3, [t + 2] * 3], "parts": ([t / 4, (t + 2) / 4],)}

    for t in range(27):
        if t == 3:
            buffer.clear()
        values = {name: t + 100 * i for i, name in enumerate(extras)}
        priority = t % 11 + t / 64 if buffer.options.priority else None
        flags = (t % 7 == 4, t % 11 == 1)
        writers[t % 2].add(observe(t), t, observe(t + 2), t, *flags, priority=priority, **values)
    last = buffer.get([26])
    buffer.extend(*last.astuple(), **{name: last[name] for name in extras})
    buffer.update([20], reward=[-1])
    return buffer


def filmed(**options):
    """Compressed frames with every kind of section, on a wrapped ring."""
    obs = {"eye": sr.Field((6, 17, 2), "uint8"), "depth": sr.Field((2, 9), "int16")}
    frames = sr.SharedFrames(2, axis=-1, only=["eye"], compress=True, memory=4000)
    buffer = sr.ReplayBuffer(13, obs, spaces.Discrete(50), frames=frames, seed=0, **options)
    writers = [buffer.writer(), buffer.writer()]

    def picture(t):
        plain = np.full((6, 17), 7, np.uint8)
        plain[t % 6, t % 17] = t
        return np.random.default_rng(t).integers(256, size=(6, 17)) if t == 15 else plain

    def observe(t):
        return {"eye": np.stack([picture(t), picture(t + 2)], -1), "depth": np.full((2, 9), -t)}

    for t in range(22):
        writers[t % 2].add(observe(t), t, observe(t + 2), t, t % 7 == 4)
    return buffer


def worded(**options):
    """Text of both kinds among numbers, in compressed frames and outside them, with metadata."""
    obs = {"lines": sr.Field((2, 3), "U5"), "x": sr.Field(2, "float64")}
    options |= {"frames": sr.SharedFrames(2, compress=True, memory=4000), "seed": 0}
    options |= {"extras": {"code": sr.Field((), "S3")}, "metadata": {"tasks": ["放下", None, 0.5]}}
    buffer = sr.ReplayBuffer(13, obs, spaces.Text(3), **options)

    def observe(t):
        return {"lines": [[f"é{t + i}", "again", "again"] for i in (0, 1)], "x": [t, t + 1]}

    for t in range(17):
        buffer.add(observe(t), "🙂" * (t % 4), observe(t + 1), t, t % 5 == 4, code=str(t))
    return buffer


def with_lengths(jpeg, **options):
    """Lengths in pages and in records, on a wrapped ring."""
    buffer = sized.played(sr.ReplayBuffer, jpeg, 15, seed=0, **options)
    sized.play(buffer)
    return buffer


def corrected(**options):
    """An episode discarded, another ended afterwards, and draws to resume."""
    buffer = varied(**BUFFERS["rank"], **BUFFERS["queue"], frames=sr.SharedFrames(2), **options)
    buffer.discard(20)
    buffer.update(26, truncated=True, action=3)
    buffer.sample(3)
    return buffer


def rows_to_pickle(buffer):
    return {"snapshot": buffer.snapshot(), "windows": buffer.get_windows([10, 14], 3)}


def values_to_pickle(buffer, named):
    return {
        "batch": buffer.sample(4, n_step=2, gamma=0.5, next_fields=["action"]),
        "windows": buffer.sample_windows(3, 2, burn_in=1),
        "episode": max(buffer.episodes(), key=len),
        "names": named.sample(2),
        "made by hand": sr.TransitionBatch(*np.arange(10).reshape(5, 2), note=np.ones(2)),
        "options": [sr.Options(**{**BUFFERS["frames"], **BUFFERS["plain"]}), BUFFERS["rank"]],
        "schedule": sr.LinearSchedule(0.4, 1, 100, delay=5),
        "fields": buffer.fields,
        "snapshot": buffer.snapshot(),
        "iterator": sr.TransitionIterator(buffer.snapshot(), 8),
        "results": [buffer.stats(), sr.FillResult(9, 2, 4.5, 0.25, 0, True), sr.Act(1, note=2)],
        "later": [sr.Queue(3, 8), sr.SharedFrames(compress=True), sr.summarize(buffer, ["reward"])],
        "chunks": buffer.sample(2, offsets={"action": range(-1, 3)}),
        "error": sr.StaleKeyError("gone"),
    }


def sb3_buffer():
    from shmreplay.integrations.sb3 import SharedReplayBuffer

    box = spaces.Box(0, 99, (2,))
    buffer = SharedReplayBuffer(12, box, spaces.Discrete(9), "cpu", 2, n_steps=2, gamma=0.5)
    for t in range(8):
        obs, done = np.float32([[t, 0], [t, 50]]), np.array([t == 3, t == 5])
        infos = [{}, {"TimeLimit.truncated": True}]
        buffer.add(obs, obs + np.float32([1, 0]), np.array([t, 8 - t]), obs[:, 0], done, infos)
    return buffer


def main():
    folder = Path(__file__).with_name(sr.__version__)
    folder.mkdir()
    makers = {name: partial(varied, **options) for name, options in BUFFERS.items()}
    makers |= {"compressed": partial(filmed, priority=sr.Proportional()), "text": worded}
    makers |= {"lengths": partial(with_lengths, False), "jpeg": partial(with_lengths, True)}
    makers["corrected"] = corrected
    buffers, contents = {name: make() for name, make in makers.items()}, {}
    for name in ("queue", "growing", "compressed", "text", "jpeg", "corrected"):
        makers[name](path=folder / f"{name}.buffer").close()
    for name, buffer in buffers.items():
        buffer.save(folder / f"{name}.npz", compress=name != "plain")
        (folder / f"{name}.segment").write_bytes(segment_bytes(buffer))
        contents[name] = buffer_contents(buffer)
    values, sb3 = values_to_pickle(buffers["rank"], buffers["names"]), sb3_buffer()
    rows = rows_to_pickle(buffers["jpeg"])
    for name, value in {"values": values, "sb3": sb3, "jpeg-rows": rows}.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    contents |= {
        "values": plain(values),
        "jpeg-rows": plain(rows),
        "sb3": buffer_contents(sb3.buffer),
    }
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in contents.items())
    (folder / "contents.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
