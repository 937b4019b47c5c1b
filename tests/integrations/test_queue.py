"""The queue, with `prefetch` and Stable-Baselines3."""

import itertools
import math

import numpy as np
import pytest

import shmreplay as sr

from ..support import add_steps, wait_until

pytestmark = pytest.mark.extras


@pytest.fixture
def prefetch():
    pytest.importorskip("torch")
    from shmreplay.integrations.torch import prefetch

    return prefetch


def test_prefetched_unrolls_come_in_order_and_closing_gives_back_those_ahead(make, prefetch):
    buffer = make(queue=sr.Queue(2))
    add_steps(buffer, 40)

    def take_and_change():
        unrolls = buffer.take(2, timeout=math.inf)
        unrolls.obs += 100
        return unrolls

    batches = prefetch(take_and_change, depth=3)
    loops = [[x.key.ravel().tolist() for x in itertools.islice(batches, 2)] for _ in range(2)]
    assert loops == [[[0, 1, 2, 3], [4, 5, 6, 7]], [[8, 9, 10, 11], [12, 13, 14, 15]]]
    wait_until(lambda: buffer.stats().queued <= 6)
    batches.close()
    assert buffer.stats().queued == 12
    buffer.extend(*np.ones((5, 60), int))
    buffer.extend(*np.ones((5, 28), int))  # over their rows
    assert buffer.take(1).obs.tolist() == [[16, 17]]
    assert buffer.take(11).obs.ravel().tolist() == list(range(18, 40))


def test_an_error_after_a_take_gives_back_its_unrolls(make, prefetch):
    add_steps(buffer := make(queue=sr.Queue(2)), 4)
    pytest.raises(TypeError, next, prefetch(lambda: buffer.take(1).obs))
    assert buffer.take(2).start_key.tolist() == [0, 2]


def test_closing_ends_a_take_that_waits_and_leaves_its_unrolls(make, prefetch):
    buffer = make(queue=sr.Queue(2))
    add_steps(buffer, 6)
    batches = prefetch(lambda: buffer.take(2, timeout=math.inf))
    next(batches)
    batches.close()
    assert buffer.take(1).key.tolist() == [[4, 5]]


def test_sb3_refuses_a_queue_since_its_model_would_wait_for_itself():
    sb3 = pytest.importorskip("stable_baselines3")
    from shmreplay.integrations.sb3 import SharedReplayBuffer

    options = {"queue": sr.Queue(4, depth=2)}
    with pytest.raises(ValueError, match="queue cannot be used"):
        sb3.DQN(
            "MlpPolicy",
            "CartPole-v1",
            buffer_size=10,
            replay_buffer_class=SharedReplayBuffer,
            replay_buffer_kwargs=options,
        )
