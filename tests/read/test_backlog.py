"""A queue with no `depth` given loses no unroll: writers wait, or are told that they cannot."""

import copy
import math
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shmreplay as sr

from ..processes import PATIENCE, run, running
from ..support import add_episode, add_steps, assert_same, wait_until
from ..systems import needs_fork

ROW = (0, 0, 1, 0, False)


def in_another_thread(function, *args, **options):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args, **options).result()


def write(buffer, number, steps):
    for step in range(steps):
        buffer.add(step, number, step + 1, 0, False)


def test_a_write_that_would_wait_for_itself_is_refused(make, either_home):
    buffer = make(10, queue=sr.Queue(3))
    assert buffer.options.queue.depth == "auto"
    write(buffer, 0, 10)
    for first in (0, 3):  # as its maker, and then as its taker
        pytest.raises(sr.BufferFull, buffer.add, *ROW).match("depth=None")
        assert buffer.take(1).start_key == first
        pytest.raises(sr.BufferFull, add_steps, buffer, 4)
        add_steps(buffer, 3)
    assert (buffer.stats().added, buffer.stats().dropped) == (16, 0)


def test_a_copy_or_a_reopened_file_does_not_wait_for_the_old_taker(make, tmp_path):
    buffer = make(9, queue=sr.Queue(3), path=tmp_path / "buffer")
    in_another_thread(buffer.take, 1, partial=True)
    add_steps(buffer, 9)
    with copy.deepcopy(buffer) as twin:
        pytest.raises(sr.BufferFull, twin.add, *ROW, timeout=0)
    buffer.close()
    with sr.ReplayBuffer.attach(path=tmp_path / "buffer") as reopened:
        pytest.raises(sr.BufferFull, reopened.add, *ROW, timeout=0)


def test_any_other_waits(make):
    add_steps(buffer := make(9, queue=sr.Queue(3)), 9)
    pytest.raises(sr.RateLimited, in_another_thread, buffer.add, *ROW, timeout=0.001)
    in_another_thread(buffer.take, 1)
    add_steps(buffer, 3, timeout=0)
    pytest.raises(sr.RateLimited, buffer.add, *ROW, timeout=0.001)


def test_a_taker_that_found_too_few_is_waited_for(make):
    buffer = make(9, queue=sr.Queue(3))
    pytest.raises(sr.NotEnoughData, in_another_thread, buffer.take, 1)
    add_steps(buffer, 9)
    pytest.raises(sr.RateLimited, buffer.add, *ROW, timeout=0)


@pytest.mark.system
@pytest.mark.parametrize("frames", [None, sr.SharedFrames(spare=0.5)])
def test_an_actor_that_outruns_the_learner_loses_nothing(make, frames):
    buffer, options = make(60, queue=sr.Queue(5), frames=frames), {"n_frames": 3, "burn_in": 2}
    with running(write, buffer, 0, 1000):
        wait_until(lambda: len(buffer) == 60)
        batches = [buffer.take(2, timeout=PATIENCE, **options) for _ in range(100)]
    unrolls = sr.TransitionBatch.concatenate(batches)
    assert unrolls.obs[:, 2:, -1].ravel().tolist() == list(range(1000))
    assert (unrolls.mask[1:].all(), buffer.stats().dropped) == (True, 0)


def test_the_write_that_has_waited_longest_goes_first(make):
    add_steps(buffer := make(4, queue=sr.Queue(1)), 4)
    (first := threading.Thread(target=buffer.add, args=(7, 7, 7, 0, True))).start()
    wait_until(lambda: buffer._store.counts().is_jammed)
    in_another_thread(buffer.take, 2)
    assert buffer.add(*ROW, timeout=PATIENCE) == 5
    first.join()


def test_writers_never_wait_for_a_take_that_waits_for_them(make):
    """A slow stream's unroll begins at the ring's tail, and no other is waiting."""
    buffer = make(12, queue=sr.Queue(3))
    add_episode(slow := buffer.writer(), [100, 101], end=None)
    add_steps(buffer, 9)
    buffer.take(3)
    add_episode(slow, [101, 102, 103], end=None)
    with running(write, buffer, 1, 6):
        assert buffer.take(3, timeout=PATIENCE).obs[:, 0].tolist() == [100, 0, 3]
    assert buffer.stats().dropped == 0


def held_by_a_jam(make):
    add_episode((buffer := make(6, queue=sr.Queue(2))).writer(), [5, 6, 7], end=None)
    buffer.extend(*np.ones((5, 4), int))
    pytest.raises(sr.BufferFull, buffer.add, *ROW)
    pytest.raises(sr.NotEnoughData, buffer.take, 2).match("1 unrolls are waiting")
    assert (buffer.stats().queued, buffer._store.counts().queued) == (1, 0)
    return buffer


def test_what_a_handle_holds_is_given_first_with_any_options(make):
    out = (buffer := held_by_a_jam(make)).get_windows([0, 0], 2, across_episodes=True)
    add_steps(buffer, 2)
    pytest.raises(ValueError, buffer.take, 2, out=out[:1])
    assert buffer.take(2, out=out).obs.tolist() == out.obs.tolist() == [[5, 6], [0, 1]]
    buffer = held_by_a_jam(make)
    assert_same(
        buffer.take(1, n_frames=2), buffer.get_windows([0], 2, across_episodes=True, n_frames=2)
    )


@pytest.mark.parametrize("lose", [sr.ReplayBuffer.clear, lambda buffer: buffer.add(*ROW)])
def test_what_it_cannot_give_is_counted(make, lose):
    lose(buffer := held_by_a_jam(make))
    assert len(buffer.take(1, partial=True, fields=("obs",))) == 0
    assert (buffer.stats().queued, buffer.stats().dropped) == (0, 1)


@needs_fork
def test_a_fork_does_not_give_it_again(make):
    buffer = held_by_a_jam(make)
    run(pytest.raises, sr.NotEnoughData, buffer.take, 1)
    assert len(buffer.take(1)) == 1


def test_what_could_never_fit_is_an_error_at_once(make):
    buffer, zeros = make(20, queue=sr.Queue(5)), np.zeros(5, int)
    pytest.raises(ValueError, buffer.take, 5, timeout=PATIENCE).match("25 rows.*capacity is 20")
    pytest.raises(sr.BufferFull, in_another_thread, add_steps, buffer, 21).match("21 rows.*depth")
    (writer := buffer.vector_writer(5, "next_step")).reset(zeros)
    pytest.raises(sr.BufferFull, writer.step, *[zeros] * 4).match("25 rows")
    assert len(buffer) == 0
    add_steps(buffer, 20)
    assert len(buffer.take(4)) == 4


def test_a_partial_take_needs_memory_only_for_what_waits(make):
    buffer = make(4, sr.Field(2**20, "uint8"), queue=sr.Queue(2))
    buffer.add_episode(np.zeros((5, 2**20), "uint8"), [0] * 4, [0] * 4, True)
    assert len(buffer.take(10**6, partial=True)) == 2


def test_the_rate_limit_holds_no_draw_while_writers_wait_for_a_take(make):
    buffer = make(4, queue=sr.Queue(2), limit=sr.RateLimit(1, tolerance=1))
    add_steps(buffer, 4)
    buffer.sample(9)
    pytest.raises(sr.RateLimited, buffer.sample, 1, timeout=0)
    pytest.raises(sr.BufferFull, buffer.add, *ROW)
    assert len(buffer.sample(1, timeout=0)) == 1


def test_a_long_wait_says_once_what_it_is_for(make):
    """They wait side by side, so that the test takes one wait's time."""
    add_steps(full := make(2, queue=sr.Queue(1)), 2)
    add_steps(deep := make(queue=sr.Queue(1, depth=1)), 1)
    empty, ahead, behind = make(queue=sr.Queue(1)), *(make(limit=sr.RateLimit(1, 1)) for _ in "ab")
    for buffer, rows in ((ahead, 9), (behind, 1)):
        add_steps(buffer, 1)
        buffer.sample(10 - rows)
        add_steps(buffer, rows)
    waits = {
        "write .* room in the queue.*depth": lambda: full.add(*ROW),
        "draw .* rows.*queue is full": lambda: deep.sample(1, min_size=5, timeout=math.inf),
        "take .* queue": lambda: empty.take(1, timeout=math.inf),
        "write .* rate limit": lambda: ahead.add(*ROW),
        "draw .* rate limit": lambda: behind.sample(1),
    }
    with pytest.warns(UserWarning, match="still waiting") as caught, ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(wait) for wait in waits.values()]
        wait_until(lambda: len(caught) >= len(waits))
        full.take(1), deep.take(1), add_steps(deep, 5), add_steps(empty, 1)
        ahead.sample(20), add_steps(behind, 20)
        assert all(call.result() is not None for call in calls)
    assert len(caught) == len(waits)
    for pattern in waits:
        assert any(re.search(pattern, str(warning.message)) for warning in caught), pattern
