"""What several test files need."""

import os
import pickle
import shutil
import subprocess
import sys
import textwrap
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import scipy  # which loads `stats` on first use, so that a child does not wait for it

import shmreplay as sr
from shmreplay._util.tree import walk

from .processes import PATIENCE
from .systems import SYSTEM, segment_path

ROOT = Path(__file__).parent.parent
PRIORITIES = [None, sr.Rank(), sr.Proportional(), sr.Rank(exact=True)]


def new_buffer(capacity=100, obs=None, action=None, **options):
    """Seeded, and by default of scalars. Tests use it through the fixture `make`."""
    obs, action = (
        sr.Field() if obs is None else obs,
        sr.Field((), "int64") if action is None else action,
    )
    return sr.ReplayBuffer(capacity, obs, action, **{"seed": 0} | options)


def add_one(buffer):
    return buffer.add(0, 0, 0, 0, False)


def add_episode(writer, observations, end="terminated", rewards=None):
    """One transition for each neighbouring pair. Its action is its step number."""
    keys = []
    for step in range(len(observations) - 1):
        last = step == len(observations) - 2
        reward = 1.0 if rewards is None else rewards[step]
        flags = (last and end == "terminated", last and end == "truncated")
        keys.append(writer.add(observations[step], step, observations[step + 1], reward, *flags))
    return keys


def add_steps(buffer, count, **options):
    """One open episode whose observations count up from 0."""
    obs, zeros = np.arange(count + 1.0), np.zeros(count, int)
    return buffer.extend(obs[:-1], zeros, obs[1:], zeros, zeros, consecutive=True, **options)


def interleave(buffer, lengths, episode_length=None):
    """Writers take turns at random. Each one's action counts its steps. Returns each one's keys."""
    turns = np.random.default_rng(0).permutation(np.repeat(range(len(lengths)), lengths))
    writers, keys = [buffer.writer() for _ in lengths], [[] for _ in lengths]
    for i in turns:
        step = len(keys[i])
        ended = bool(episode_length) and (step + 1) % episode_length == 0
        keys[i].append(writers[i].add(1000 * i + step, step, 1000 * i + step + 1, 0, ended))
    return [np.array(each) for each in keys]


def passed_on(value):
    """As another process would get it."""
    return pickle.loads(ForkingPickler.dumps(value))


def everything(buffer, **options):
    return buffer.get(buffer.keys(), **options)


def window_from(buffer, start, *args, **options):
    windows = buffer.sample_windows(200, *args, **options)
    return windows[np.flatnonzero(windows.start_key == start)[0]]


def assert_same(actual, expected):
    """Two batches, or trees of arrays, are equal in nesting, dtypes, shapes and bytes."""
    actual, expected = (
        dict(walk(x.asdict() if isinstance(x, sr.TransitionBatch) else x))
        for x in (actual, expected)
    )
    assert actual.keys() == expected.keys()
    for path, array in expected.items():
        np.testing.assert_array_equal(actual[path], array, strict=True, err_msg=str(path))


def assert_distributed(draws, probabilities, level=1e-4):
    """A chi-squared test that values 0, 1, ... were drawn with these relative probabilities."""
    probabilities = np.asarray(probabilities, float) / np.sum(probabilities)
    counts = np.bincount(np.ravel(draws).astype(int), minlength=len(probabilities))
    possible = probabilities > 0
    assert not counts[~possible].any()
    expected = probabilities[possible] * counts.sum()
    assert scipy.stats.chisquare(counts[possible], expected).pvalue > level


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)


def exists(name):
    return segment_path(name).exists()


def script(code):
    preamble = "import os, sys, time, numpy as np, shmreplay as sr\n"
    return [
        sys.executable,
        "-W",
        "error",
        "-W",
        "ignore::DeprecationWarning",
        "-c",
        preamble + textwrap.dedent(code),
    ]


def run_script(code, prefix=(), **options):
    """Run code in an unrelated process, which must succeed silently. Returns what it printed."""
    command = [*prefix, *script(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def with_private_names(folder):
    """Options of `run_script`, with which it sees no buffer but its own."""
    if sys.platform != "linux":
        return {"env": os.environ | dict.fromkeys(("HOME", "LOCALAPPDATA"), str(folder))}
    return {"prefix": _with_own_shm("16m")}


def with_private_shm(size):
    """A command prefix that gives a process a /dev/shm of its own, or a skip if none can."""
    if SYSTEM != "linux":
        pytest.skip("only Linux's build keeps its names and its memory in /dev/shm")
    return _with_own_shm(size)


def _with_own_shm(size):
    prefix = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    prefix += ["sh", "-c", f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"', "sh"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*prefix, "true"], capture_output=True).returncode
    ):
        pytest.skip("this system does not allow a private mount namespace")
    return prefix


def as_rgb(frames, **size):
    """PyAV's own scaler keeps its threads, and a later fork from another thread would hang."""
    from av.video.reformatter import VideoReformatter

    scaler = VideoReformatter()
    return np.array([scaler.reformat(x, format="rgb24", **size).to_ndarray() for x in frames])
