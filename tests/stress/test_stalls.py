"""Calls that must not keep others waiting, or be kept waiting, for longer than their work takes."""

import re
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import shmreplay as sr
from shmreplay import _core

from ..processes import PATIENCE
from ..state import heartbeats, live_state
from ..support import add_steps, assert_distributed, interleave, run_script, wait_until
from ..systems import needs_native_linux
from .deaths import die_at, stopped_at


def one_step_episodes(make, streams, steps):
    buffer, zeros = make(streams * steps), np.zeros(steps, int)
    for _ in range(streams):
        buffer.writer().extend(zeros, zeros, zeros, zeros, zeros + 1, consecutive=True)
    return buffer


def test_looking_for_a_window_across_episodes_takes_one_scan(make):
    def fail(buffer):
        with pytest.raises(sr.NotEnoughData):
            buffer.sample_windows(1, len(buffer) // 2 + 1, across_episodes=True, pad=None)

    assert heartbeats(one_step_episodes(make, 2, 30_000), fail) < 1.1 * 60_000


@pytest.mark.parametrize("newest", [None, 150])
def test_the_few_windows_that_fit_across_episodes_are_equally_likely(make, newest):
    buffer = make(200)
    streams = interleave(buffer, [110, 100, 20], episode_length=2)
    floor = 230 - (newest or 200)
    fitting = [key for keys in streams for key in keys[:-59] if key >= floor]
    windows = buffer.sample_windows(3000, 60, across_episodes=True, pad=None, newest=newest)
    assert windows.mask.all()
    assert_distributed(windows.start_key, np.isin(range(230), fitting))


CLEARED = {
    "plain": {},
    "heap": {"priority": sr.Rank()},
    "exact ranks": {"priority": sr.Rank(exact=True)},
    "sum tree": {"priority": sr.Proportional(epsilon=0, stride=2)},
    "queue": {"queue": sr.Queue(3, None)},
    "frames": {"frames": sr.SharedFrames(spare=0.1)},
    "growing frames": {"frames": sr.SharedFrames()},
}


@pytest.mark.filterwarnings("ignore:.*[fF]rames")
@pytest.mark.parametrize("options", CLEARED.values(), ids=CLEARED)
def test_clearing_takes_a_time_that_follows_the_rows(make, either_home, options):
    buffer = make(100_000, **options)
    for count in (50, 130_000, 0, 50):
        priorities = {"priority": np.arange(count) % 3} if "priority" in options else {}
        add_steps(buffer, count, **priorities)
        beats = heartbeats(buffer, sr.ReplayBuffer.clear)
        assert beats == 1 if count <= 50 else 1 < beats < 100
        buffer.check()
        assert (len(buffer), buffer._store.counts().frame_bytes) == (0, 0)


def a_write_is_waiting(buffer):
    return live_state(buffer)["held_back.at"].any()


WRITES = {
    "update": lambda buffer: buffer.update([99], reward=[1]),
    "extend": partial(add_steps, count=50),
    "clear": lambda buffer: buffer.clear(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_copy_does_not_overtake_a_waiting_write(make, write):
    buffer = make()
    add_steps(buffer, 100)
    with ThreadPoolExecutor(2) as pool:
        with (pin := _core.Pin(buffer._store.core, None, False)):
            writing = pool.submit(write, buffer)
            wait_until(partial(a_write_is_waiting, buffer))
            pin.move_to(20)
            copying = pool.submit(buffer.snapshot)
            for _ in range(10):  # writes that pass do not make it forget
                buffer.add(0, 0, 0, 0, False, timeout=0)
                time.sleep(0.005)
            assert len(buffer.snapshot()) == 100  # this thread would be waiting for itself
        writing.result(PATIENCE)
        rows = copying.result(PATIENCE)[:]
    assert rows.key.tolist() == buffer.keys().tolist()
    assert rows.reward.sum() == (write is WRITES["update"])


def test_a_copy_that_stands_still_keeps_no_other_waiting(make):
    buffer = make(lock_timeout=0.05)
    add_steps(buffer, 100)
    with ThreadPoolExecutor(2) as pool, _core.Pin(buffer._store.core, None, False):
        pool.submit(buffer.clear)
        wait_until(partial(a_write_is_waiting, buffer))
        assert len(pool.submit(buffer.snapshot).result(PATIENCE)) == 100


def test_a_reader_sees_a_repair_that_began_during_its_copy(make, crash_points):
    buffer = make()
    keys = buffer.add_episode(np.arange(6), np.zeros(5, int), np.ones(5), True)

    def read():
        assert buffer.get(keys).returns(1).tolist() == [5, 4, 3, 2, 1]

    with stopped_at("read:planned", read):
        assert die_at(1, buffer.stats, "lock:taken")
        assert die_at(1, buffer.stats, "recover:unlinked")


def test_closing_frees_the_batches_that_a_handle_kept(make):
    buffer = make(obs=sr.Field(10_000))
    buffer.add(np.zeros(10_000), 0, np.zeros(10_000), 0, False)
    kept = weakref.ref(buffer.sample(8).obs)
    assert kept() is not None
    buffer.close()
    assert kept() is None


@needs_native_linux("a limit on the address space")
def test_a_batch_that_does_not_fit_in_memory_says_its_size():
    printed = run_script("""
        import psutil, resource
        buffer = sr.ReplayBuffer(10, sr.Field(), sr.Field())
        buffer.add(0, 0, 0, 0, True)
        size = psutil.Process().memory_info().vms + 2**29
        resource.setrlimit(resource.RLIMIT_AS, (size, size))
        for count in (2**24, 2**26):
            try:
                buffer.sample_episodes(count)
            except MemoryError as error:
                print(error)
    """)
    assert [bool(re.search(r"[\d.] Mi?B", line)) for line in printed.splitlines()] == [True, True]
