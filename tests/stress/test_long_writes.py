"""A write of more than 4 MB, which shares the lock with readers as it goes."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pytest

import shmreplay as sr

from ..processes import PATIENCE, running
from ..support import PRIORITIES, assert_same, everything, wait_until
from .deaths import die_at, stopped_at
from .long_writes import BEFORE, CAPACITY, LONG, assert_one_stream, started, write_and_share
from .stamps import add_stamped, assert_whole, extend_stamped, first_stamp, learn_once, shared_array


@contextmanager
def half_written(buffer, count=LONG):
    with stopped_at("lock:shared", partial(write_and_share, buffer, count)) as writer:
        yield writer


def exclusive_calls(buffer, path):
    return [
        partial(add_stamped, buffer, 999),
        partial(buffer.update, [0], reward=[1]),
        buffer.clear,
        partial(buffer.save, path),
        lambda **wait: buffer.paused(**wait).__enter__(),
    ]


@pytest.mark.parametrize("priority", PRIORITIES)
def test_readers_go_on_and_all_else_waits(make, crash_points, tmp_path, priority):
    buffer = started(make, priority=priority)
    with ThreadPoolExecutor(1) as pool, half_written(buffer) as writer:
        snapshot = pool.submit(buffer.snapshot)
        assert_one_stream(buffer, BEFORE + 1)
        assert_whole(batch := buffer.sample(16, n_step=3, gamma=0))
        if priority:
            assert buffer.update_priorities(batch.key, range(16)) == 16
        buffer.check()
        for call in exclusive_calls(buffer, tmp_path / "rows"):
            with pytest.raises(sr.LockTimeout, match=f"process {writer.pid} .*long write"):
                call(timeout=0.001)
        assert not snapshot.done()
    assert_one_stream(buffer, BEFORE + LONG)
    assert_same(snapshot.result()[:], everything(buffer))


def test_one_that_is_stopped_is_named_after_lock_timeout(make, crash_points, tmp_path):
    buffer = started(make, lock_timeout=0.05)
    with half_written(buffer) as writer:
        for call in (*exclusive_calls(buffer, tmp_path / "rows"), buffer.snapshot):
            with pytest.raises(sr.LockTimeout, match=f"process {writer.pid} .*no progress"):
                call()
    assert_one_stream(buffer, BEFORE + LONG)


@pytest.mark.system
def test_it_goes_on_after_a_reader_dies_with_the_lock(make, crash_points):
    buffer = started(make, priority=sr.Rank(exact=True), frames=sr.SharedFrames(spare=1))
    with half_written(buffer):
        assert die_at(1, buffer.stats) == "lock:taken"
    assert_one_stream(buffer, BEFORE + LONG)
    assert buffer.stats().recoveries == 1


def test_a_buffer_that_rejects_takes_all_of_it_or_none(make, crash_points):
    buffer = started(make, on_full="reject")
    with pytest.raises(sr.BufferFull):
        write_and_share(buffer, CAPACITY - BEFORE + 1)
    assert_one_stream(buffer, BEFORE)
    with ThreadPoolExecutor(1) as pool, half_written(buffer, CAPACITY - BEFORE):
        intruder = pool.submit(add_stamped, buffer, 999, timeout=PATIENCE)
    assert isinstance(intruder.exception(), sr.BufferFull)
    assert_one_stream(buffer, CAPACITY)


def test_its_keys_are_consecutive_beside_a_learner_and_another_writer(make, scaled):
    buffer, progress = started(make, priority=sr.Rank(exact=True)), shared_array(2)

    def learn():
        for round_number in itertools.count():
            progress[0] += learn_once(buffer, round_number, 8)

    def add():
        for stamp in itertools.count(first_stamp(1)):
            progress[1] = add_stamped(buffer, stamp)

    with ExitStack() as stack:
        others = [stack.enter_context(running(role)) for role in (learn, add)]
        for first in range(BEFORE, scaled(20) * 2 * LONG, 2 * LONG):
            before = progress.copy()
            assert (np.diff(extend_stamped(buffer, first, 2 * LONG)) == 1).all()
            wait_until(lambda seen=before: (progress > seen).all() or others[0].exitcode)
        assert all(other.is_alive() for other in others)
