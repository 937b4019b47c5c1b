"""A large read shares its copy among threads."""

import os
import threading

import numpy as np
import psutil
import pytest

import shmreplay as sr
from shmreplay._os import host

from ..processes import run
from ..support import assert_same
from ..systems import needs_fork, needs_native_linux

pytestmark = pytest.mark.system

SHAPE, ROWS = (4, 32, 32), 300
FRAMES = {
    "plain": None,
    "shared": sr.SharedFrames(stack=4, spare=1),
    "compressed": sr.SharedFrames(stack=4, compress=True, memory=2**23),
    "woven": sr.SharedFrames(stack=4, axis=-1, compress=True, memory=2**23),
}


def mixed(buffer):
    """Less its keys, which are unique to each buffer."""
    batch = sr.Mix([buffer, buffer.dataset()], [1, 1]).sample(2200)
    return {name: batch[name] for name in (*buffer.fields, "weight", "source")}


READS = {
    "sample": lambda x: x.sample(1100, n_step=3, gamma=0.9, n_frames=2),
    "offsets": lambda x: x.sample(700, offsets={"obs": [-9, 0, 400]}),
    "future": lambda x: x.sample(900, future="episode"),
    "bootstrap": lambda x: x.sample_bootstrap(400, 3),
    "two long windows": lambda x: x.sample_windows(2, 600),
    "mix": mixed,
}


def filled(make, frames=None):
    film = np.random.default_rng(0).integers(256, size=(ROWS + 4, *SHAPE[1:]), dtype="u1")
    film[:, 4:] = 0
    stacks = np.lib.stride_tricks.sliding_window_view(film, 4, axis=0)
    stacks = stacks if frames and frames.axis else np.moveaxis(stacks, -1, 1)
    field, steps = sr.Field(stacks.shape[1:], "u1"), np.arange(ROWS)
    buffer = make(ROWS, field, frames=frames, priority=sr.Rank(), seed=0)
    ends = steps % 70 == 69
    buffer.extend(stacks[:-1], steps, stacks[1:], steps, ends, priority=steps, consecutive=True)
    return buffer


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("frames", FRAMES.values(), ids=FRAMES)
def test_any_number_of_threads_gives_the_same_batch(make, monkeypatch, frames, read):
    batches, asked = [], []
    for cores in (1, 2, 99):
        monkeypatch.setattr(type(host), "usable_cores", lambda _, n=cores: asked.append(n) or n)
        batches.append(read(filled(make, frames)))
    assert set(asked) == {1, 2, 99}
    assert_same(batches[1], batches[0])
    assert_same(batches[2], batches[0])


def test_a_small_batch_does_not_even_ask_for_cores(make, monkeypatch):
    monkeypatch.setattr(type(host), "usable_cores", lambda _: 1 / 0)
    buffer = filled(make)
    assert len(buffer.sample(256)) == 256
    with pytest.raises(ZeroDivisionError):
        buffer.sample(1024)


def read_on_one_core(buffer):
    def watch():
        while not done.is_set():
            seen.append(process.num_threads())

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    process, done, seen = psutil.Process(), threading.Event(), []
    (watcher := threading.Thread(target=watch)).start()
    before = process.num_threads()
    for _ in range(20):
        buffer.sample(4096)
    done.set()
    watcher.join()
    assert max(seen) == before


@needs_native_linux("affinity")
def test_a_process_that_is_held_to_one_core_starts_none(make):
    run(read_on_one_core, filled(make))


def read_many(buffer):
    batch = buffer.sample(1024)
    assert_same(batch.obs, buffer.get(np.arange(ROWS)).obs[batch.key])


@needs_fork
def test_a_fork_during_a_copy_can_read(make, monkeypatch):
    monkeypatch.setattr(type(host), "usable_cores", lambda _: 3)
    buffer, done = filled(make), threading.Event()

    def keep_reading():
        while not done.is_set():
            buffer.sample(2048)

    (reader := threading.Thread(target=keep_reading)).start()
    try:
        for _ in range(5):
            run(read_many, buffer)
    finally:
        done.set()
        reader.join()
