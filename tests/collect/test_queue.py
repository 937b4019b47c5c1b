"""Workers that feed a queue."""

import math
import multiprocessing
import time

import numpy as np
import pytest

import shmreplay as sr

from ..envs import Counter
from ..processes import PATIENCE
from ..support import wait_until
from .clocks import WAYS, Clock
from .filling import fail_at_ten


def clock_buffer(make, capacity, queue, **options):
    return make(capacity, Clock.observation_space, Clock.action_space, queue=queue, **options)


def assert_consecutive(unrolls):
    """A clock's time goes on from step to step, but for the reset after each end."""
    ended = unrolls.terminated | unrolls.truncated
    assert (unrolls.obs[:, 1:, 0] == (unrolls.next_obs[..., 0] * ~ended)[:, :-1]).all()
    assert (unrolls.is_first == (unrolls.obs[..., 0] == 0)).all()


@pytest.mark.parametrize("way", ["single", "same_step"])
def test_fill_never_waits_for_a_taker(make, way):
    buffer = clock_buffer(make, 120, sr.Queue(5, depth=1))
    assert sr.fill(buffer, workers=2, num_envs=2, progress=False, **WAYS[way]).reached
    assert (buffer.stats().queued, buffer.stats().dropped) == (24, 0)
    assert_consecutive(sr.TransitionBatch.concatenate([buffer.take(1) for _ in range(24)]))


@pytest.mark.parametrize(
    ("way", "limit"), [*((way, None) for way in WAYS), ("single", sr.RateLimit(4, tolerance=2))]
)
def test_a_collector_gives_each_step_once_and_stops_while_it_waits(make, way, limit):
    buffer = clock_buffer(make, 1000, sr.Queue(5, depth=4), limit=limit)
    with sr.Collector(buffer, workers=2, num_envs=2, seed=0, **WAYS[way]) as collector:
        batches = [buffer.take(4, timeout=PATIENCE) for _ in range(10)]
        if not limit:
            wait_until(lambda: buffer.stats().queued >= 4)
        workers = multiprocessing.active_children()
    assert [worker.exitcode for worker in workers] == [0, 0]  # so none had to be killed
    stats = buffer.stats()
    assert (collector.result().transitions, stats.dropped) == (stats.added, 0)
    assert stats.queued <= 5  # a vector step may finish two at once
    assert_consecutive(unrolls := sr.TransitionBatch.concatenate(batches))
    assert len(np.unique(unrolls.key)) == 200
    assert 0 <= stats.added - 200 - 5 * stats.queued <= 4 * 4


def test_a_finished_unroll_is_never_held_back(make):
    def stall(steps):
        if steps > 100:
            time.sleep(10 * PATIENCE)

    buffer = make(obs=sr.Field(1), queue=sr.Queue(4))
    with sr.Collector(buffer, Counter(on_step=stall), workers=1):
        assert buffer.take(25, timeout=PATIENCE).key.ravel().tolist() == list(range(100))


def test_the_depth_bounds_how_old_an_unrolls_weights_are(make):
    buffer = clock_buffer(make, 100, sr.Queue(3, depth=2))

    def factory(envs, index, rng):
        return lambda *seen: weights.fetch()[1]

    with (
        sr.SharedWeights(np.zeros(2, int)) as weights,
        sr.Collector(buffer, Clock, 1, num_envs=2, vector_policy=factory),
    ):
        for version in range(9):
            assert buffer.take(2, timeout=PATIENCE).action.min() >= version - 3
            weights.publish(np.full(2, version + 1))


def test_a_workers_error_ends_a_waiting_take(make):
    buffer = make(obs=sr.Field(1), queue=sr.Queue(4))
    with (
        pytest.raises(sr.WorkerError, match="fell over"),
        sr.Collector(buffer, Counter(on_step=fail_at_ten), workers=1),
    ):
        pytest.raises(sr.WorkerError, buffer.take, 3, timeout=math.inf)
    assert len(buffer.take(3, partial=True)) == 2
