"""The rate limit, and collecting in the background."""

import math
import multiprocessing
import subprocess

import numpy as np
import pytest

import shmreplay as sr

from ..envs import Counter
from ..processes import PATIENCE, START_METHODS
from ..support import run_script, script, wait_until, with_private_shm
from .filling import fail_at_ten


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


@pytest.mark.system
def test_a_collector_replaces_a_killed_worker(make):
    buffer = make(obs=sr.Field(1))
    with sr.Collector(buffer, Counter, workers=1) as collector:
        buffer.sample(1, timeout=PATIENCE)
        multiprocessing.active_children()[0].kill()
        wait_until(lambda: collector.result().restarts == 1)
        buffer.clear()
        buffer.sample(1, min_size=100, timeout=PATIENCE)


def test_a_collector_waits_for_room_in_a_buffer_that_rejects(make):
    buffer = make(obs=sr.Field(4), on_full="reject")
    with sr.Collector(buffer, "CartPole-v1", num_envs=16):
        for _ in range(3):
            buffer.sample(1, min_size=100, timeout=PATIENCE)
            buffer.clear()


@pytest.mark.system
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


@pytest.mark.system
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


def test_a_collector_works_without_room_for_its_reports():
    code = """
        buffer = sr.ReplayBuffer.for_env("CartPole-v1", 100)
        with sr.Collector(buffer, "CartPole-v1", 1) as collector:
            buffer.sample(1, timeout=60)
        try:
            collector.episodes()
        except sr.OutOfSharedMemory as error:
            print(error)
    """
    assert "reports" in run_script(code, with_private_shm("4m"))
