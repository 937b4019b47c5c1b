"""The rate limit, and collecting in the background."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import shmreplay as sr

from ..processes import PATIENCE
from ..support import add_steps


def add(buffer):
    buffer.add(0, 0, 0, 0, False, timeout=0)


def times_allowed(call, most=50):
    for count in range(most):
        try:
            call()
        except sr.RateLimited:
            return count
    return math.inf


def test_the_balance_decides_who_waits(make):
    buffer = make(limit=sr.RateLimit(2, tolerance=4))
    assert times_allowed(lambda: add(buffer)) == math.inf  # warm-up
    assert times_allowed(lambda: buffer.sample(2, timeout=0)) == 3  # the balance is now -6
    buffer.get([0]), buffer.snapshot(), buffer.view(), list(buffer.episodes())
    assert times_allowed(lambda: add(buffer)) == 6  # 6
    assert len(buffer.sample(1000, timeout=0)) == 1000  # -994
    add_steps(buffer, 600, timeout=0)  # 206
    assert times_allowed(lambda: add(buffer)) == 0
    assert buffer.stats().added == 656


def test_every_kind_of_draw_counts_its_rows(make):
    buffer = make(limit=sr.RateLimit(1, tolerance=1000))
    add_steps(buffer, 50)
    buffer.sample_bootstrap(4, 3)
    buffer.sample(5, copy=False)
    real_steps = buffer.sample_windows(3, 40).mask.sum() + buffer.sample_windows(2, None).mask.sum()
    assert buffer.stats().sampled == 17 + real_steps


@pytest.mark.parametrize(
    "restart",
    [
        lambda buffer: buffer.clear(),
        lambda buffer: pytest.raises(sr.NotEnoughData, buffer.sample, 1, min_size=99),
        lambda buffer: pytest.raises(sr.NotEnoughData, buffer.sample_windows, 1, 99, pad=None),
        lambda buffer: pytest.raises(sr.NotEnoughData, buffer.sample_episode),
    ],
)
def test_the_count_starts_afresh_when_a_draw_lacks_rows(make, restart):
    buffer = make(limit=sr.RateLimit(1, tolerance=0))
    add(buffer)
    buffer.sample(1)
    assert times_allowed(lambda: add(buffer)) == 2
    restart(buffer)
    assert times_allowed(lambda: add(buffer)) == math.inf


def test_a_pausing_thread_does_not_wait_for_the_writers_that_it_holds_back(make):
    buffer = make(limit=sr.RateLimit(1, tolerance=0))
    add(buffer)
    with buffer.paused():
        assert times_allowed(lambda: buffer.sample(1, timeout=0)) == math.inf


@pytest.mark.parametrize(("ratio", "rows", "batch"), [(0.01, 1, 3), (100, 7, 1000), (1, 300, 2)])
def test_no_sizes_make_writer_and_learner_wait_for_each_other(make, ratio, rows, batch):
    buffer = make(limit=sr.RateLimit(ratio, tolerance=0))
    add(buffer)
    buffer.sample(batch)

    def write():
        with pytest.raises(sr.BufferClosed):
            while True:
                add_steps(buffer, rows)

    with ThreadPoolExecutor(1) as pool, buffer:
        writer = pool.submit(write)
        for _ in range(200):
            buffer.sample(batch, timeout=PATIENCE)
        stats = buffer.stats()
    writer.result()
    assert -batch - 1e-6 <= (stats.added - 1) * ratio - stats.sampled <= rows * ratio + 1e-6


def test_draws_do_not_wait_for_writes_that_have_no_room(make):
    buffer = make(10, limit=sr.RateLimit(1, 0), on_full="reject")

    def draws_allowed():
        return times_allowed(lambda: buffer.sample(1, timeout=0))

    add_steps(buffer, 8)
    assert draws_allowed() == 1
    with pytest.raises(sr.BufferFull):
        add_steps(buffer, 3)
    assert draws_allowed() == math.inf
    add(buffer)
    assert draws_allowed() == 0
    add(buffer)  # the last slot
    assert draws_allowed() == math.inf
    buffer.clear()
    add(buffer)
    assert draws_allowed() == 1
