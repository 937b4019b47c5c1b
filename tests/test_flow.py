"""The rate limit, and collecting in the background."""

import math
import multiprocessing
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shmreplay as sr

from .envs import Counter
from .support import PATIENCE, START_METHODS, add_steps, run_script, script, wait_until
from .test_fill import fail_at_ten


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


def test_fill_never_waits_for_the_limit(make):
    buffer = make(obs=sr.Field(1), limit=sr.RateLimit(1, tolerance=0))
    buffer.add([0], 0, [0], 0, False)
    buffer.sample(1)
    assert sr.fill(buffer, Counter, workers=1, progress=False).reached


@pytest.mark.parametrize("method", START_METHODS)
def test_a_collector_keeps_pace_with_the_learner(make, method):
    buffer = make(obs=sr.Field(1), limit=sr.RateLimit(4, tolerance=64))
    with sr.Collector(buffer, Counter, workers=2, seed=0, start_method=method) as collector:
        buffer.sample(32, min_size=50, timeout=PATIENCE)
        before = buffer.stats().added
        for _ in range(100):
            batch = buffer.sample(32, timeout=PATIENCE)
            assert (batch.next_obs == batch.obs + 1).all()
        assert collector.result().transitions > 0
    assert buffer.stats().added - before == pytest.approx(800, abs=45)
    result = collector.result()
    assert (result.transitions, result.mean_return, result.restarts) == (buffer.stats().added, 3, 0)
    assert not multiprocessing.active_children()


def test_a_collector_replaces_a_killed_worker(make):
    buffer = make(obs=sr.Field(1))
    with sr.Collector(buffer, Counter, workers=1) as collector:
        buffer.sample(1, timeout=PATIENCE)
        os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)
        wait_until(lambda: collector.result().restarts == 1)
        buffer.clear()
        buffer.sample(1, min_size=100, timeout=PATIENCE)


def test_a_collector_waits_for_room_in_a_buffer_that_rejects(make):
    buffer = make(obs=sr.Field(4), on_full="reject")
    with sr.Collector(buffer, "CartPole-v1", num_envs=16):
        for _ in range(3):
            buffer.sample(1, min_size=100, timeout=PATIENCE)
            buffer.clear()


def test_a_workers_error_ends_a_waiting_sample_and_the_block(make):
    buffer, seen = make(obs=sr.Field(1)), []
    with (
        pytest.raises(sr.WorkerError, match="fell over"),
        sr.Collector(buffer, Counter(on_step=fail_at_ten)),
    ):
        for options in ({"min_size": 100, "timeout": math.inf}, {}):
            with pytest.raises(sr.WorkerError) as caught:
                buffer.sample(1, **options)
            seen.append(str(caught.value))
    assert ["in fail_at_ten" in message for message in seen] == [True, True]
    assert len(buffer.sample(1)) == 1


def test_a_new_learner_carries_on_from_a_killed_one_while_the_actors_never_stop(make, name):
    buffer = make(5000, sr.Field(1), priority=sr.Proportional(), name=name, persist=True)
    learner = f"""
        buffer = sr.ReplayBuffer.attach({name!r})
        for step in range(STEPS):
            batch = buffer.sample(64, n_step=2, gamma=1, timeout=60)
            assert (batch.next_obs[:, 0] == batch.obs[:, 0] + batch.n_steps).all()
            buffer.update_priorities(batch.key, batch.reward + step)
    """
    with sr.Collector(buffer, Counter) as collector:
        with subprocess.Popen(script(learner.replace("STEPS", "10**9"))) as first:
            wait_until(lambda: buffer.stats().sampled > 10_000)
            first.kill()
        before = buffer.stats()
        run_script(learner.replace("STEPS", "100"))
        assert buffer.stats().sampled == before.sampled + 6400
        wait_until(lambda: buffer.stats().added > before.added + 5000)
    assert collector.result().restarts == 0
    assert np.isfinite(buffer.priorities(buffer.keys())).all()


@pytest.mark.parametrize("method", START_METHODS)
def test_a_policy_follows_shared_weights(make, method):
    buffer, weights = make(obs=sr.Field(1)), multiprocessing.RawArray("i", 1)

    def policy(env, index, rng):
        return lambda obs, info: weights[0]

    with sr.Collector(buffer, Counter, 1, policy=policy, start_method=method):
        assert buffer.sample(1, timeout=PATIENCE).action == 0
        weights[0] = 2
        wait_until(lambda: buffer.sample(1).action == 2)
