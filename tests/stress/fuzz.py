"""Fuzzers for the parsers. They mend checksums, so that damage gets past them.

python -m tests.stress.fuzz header|load|frames|lengths|jpeg SECONDS [FIRST_SEED]
"""

import io
import itertools
import json
import os
import random
import sys
import tempfile
import time
import warnings
import zipfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import shmreplay as sr
from shmreplay._os import files
from shmreplay._store.header import ALIGNMENT, PREFIX

from ..systems import segment_bytes, segment_path
from .fuzz_frames import fuzz_frames, fuzz_jpeg, fuzz_lengths

DATA = Path(__file__).parents[1] / "compat"
SAVED = [
    *sorted(DATA.glob("*.npz")),
    DATA / "format-3/compressed.npz",
    DATA / "0.4.0/lengths.npz",
]
VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    7,
    19,
    21,
    0.5,
    1e308,
    float("nan"),
    2**31,
    2**63,
    10**30,
    "",
    "x",
]
VALUES += [
    "O",
    "f8",
    "bool",
    "i4,(",
    "reject",
    "Rank",
    [],
    [0],
    [2, 2],
    [-1],
    [[]],
    {},
    {"tuple": []},
]
TOKENS = [
    b"\0",
    b"\xff",
    b"9",
    b"-",
    b"(",
    b",",
    b"'|O'",
    b"'>i2'",
    b"True",
    b"9" * 19,
    b"\xff" * 8,
]


def mutate_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        token = rng.choice([*TOKENS, rng.randbytes(1), bytes([rng.randrange(4)])])
        content[at : at + rng.choice([len(token)] * 8 + [0, 50, 10**6])] = token
    return bytes(content)


def mutate_json(rng, node):
    if not isinstance(node, (dict, list)) or not node or rng.random() < 0.08:
        return rng.choice(VALUES)
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if rng.random() < 0.04:
        del node[key]
    else:
        node[key] = mutate_json(rng, node[key])
    return node


def mutate_text(rng, text):
    if rng.random() < 0.2:
        return mutate_bytes(rng, text)
    return json.dumps(mutate_json(rng, json.loads(text))).encode()


@cache
def sample_segments():
    segments = []
    for path in SAVED:
        with sr.ReplayBuffer.load(path) as buffer:
            segments.append(segment_bytes(buffer))
    return segments


def fuzz_header(rng, folder):
    segment = rng.choice(sample_segments())
    magic, flags, version, length, _ = PREFIX.unpack_from(segment)
    if rng.random() < 0.2:
        header = mutate_bytes(rng, segment[: PREFIX.size + length])
    else:
        text = mutate_text(rng, segment[PREFIX.size :][:length])
        header = PREFIX.pack(magic, flags, version, len(text), zlib.crc32(text)) + text
    path = segment_path(f"fuzz-{os.getpid()}")
    path.write_bytes(header.ljust(ALIGNMENT, b"\0") + segment[ALIGNMENT:])
    try:
        with suppress(sr.FormatError, sr.OutOfSharedMemory):
            sr.ReplayBuffer.load(path).close()
        with suppress(sr.FormatError), sr.ReplayBuffer.attach(path.name) as buffer:
            # A header can be sound and yet describe other contents, which only a check can see.
            with suppress(sr.ShmReplayError):
                buffer.check()
                exercise(buffer)
            return True
    finally:
        files.remove(str(path), None)
    return False


@cache
def sample_files():
    foreign, obs = io.BytesIO(), np.asfortranarray(np.arange(24.0).reshape(12, 2))
    flags = np.arange(11) % 4 == 3
    np.savez_compressed(
        foreign,
        obs=obs[:-1],
        action=flags * 1,
        next_obs=obs[1:],
        reward=obs[1:, 0],
        terminated=flags,
    )
    return [foreign.getvalue(), *(path.read_bytes() for path in SAVED)]


def mutate_member(rng, name, content):
    if name != "_shmreplay.npy" or rng.random() < 0.1:
        return mutate_bytes(rng, content)
    result = io.BytesIO()
    np.save(result, mutate_text(rng, np.load(io.BytesIO(content)).item()))
    return result.getvalue()


def fuzz_load(rng, folder):
    content, path = rng.choice(sample_files()), folder / "fuzzed.npz"
    if rng.random() < 0.25:
        path.write_bytes(mutate_bytes(rng, content))
    else:
        with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(path, "w") as target:
            names = source.namelist()
            chosen = rng.choice(names + [name for name in names if name[0] == "_"] * 3)
            for name in names:
                if name != chosen:
                    target.writestr(name, source.read(name))
                elif rng.random() < 0.95:
                    target.writestr(name, mutate_member(rng, name, source.read(name)))
    name = f"fuzz-{os.getpid()}"  # a segment left behind would make the next load fail
    options = {"name": name, "capacity": rng.choice([None, None, 5])}
    with (
        suppress(sr.FormatError, sr.OutOfSharedMemory),
        sr.ReplayBuffer.load(path, **options) as buffer,
    ):
        buffer.check()
        exercise(buffer)
        return True
    return False


def exercise(buffer):
    for read in (
        lambda: buffer.sample(8, n_step=3, gamma=0.5, n_frames=3),
        lambda: buffer.sample_windows(
            8, 3, by="episode", method="uniform", stride=2, burn_in=2, pad="absorbing"
        ),
        lambda: buffer.sample_windows(8, None),
        lambda: buffer.sample_windows(8, 9, across_episodes=True, n_frames=2, burn_in=2, pad=None),
        lambda: buffer.sample(8, future="episode", n_frames=2),
        buffer.sample_episode,
        lambda: list(buffer.episodes()),
    ):
        with suppress(sr.NotEnoughData):
            read()
    rows = buffer.snapshot()[:]
    with suppress(sr.SchemaError, sr.BufferFull):
        buffer.extend(**{name: rows[name] for name in buffer.fields})
    buffer.check()


def refuse_large(size):
    if size > 2**24:
        raise sr.OutOfSharedMemory


def fuzz(target, seeds):
    """Returns how many inputs were tried, and how many were accepted."""
    cases = {"header": fuzz_header, "load": fuzz_load, "frames": fuzz_frames}
    case = (cases | {"lengths": fuzz_lengths, "jpeg": fuzz_jpeg})[target]
    outcomes = []
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("shmreplay._store.shm.names.check_room", refuse_large),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        for seed in seeds:
            try:
                outcomes.append(case(random.Random(seed), Path(folder)))
            except Exception as error:
                raise AssertionError(f"{target} fails with seed {seed}") from error
    return len(outcomes), sum(outcomes)


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[2])
    seeds = itertools.count(int(sys.argv[3]) if sys.argv[3:] else 0)
    tried, accepted = fuzz(
        sys.argv[1], itertools.takewhile(lambda _: time.monotonic() < deadline, seeds)
    )
    print(f"{sys.argv[1]}: {tried:,} inputs, {accepted:,} accepted, no failure")
