"""Storing a batch, or a whole episode, in one call."""

import numpy as np
import pytest

import shmreplay as sr

from ..support import add_steps, assert_same, everything

SPACES = {"obs": {"a": sr.Field(2), "b": (sr.Field(),)}, "extras": {"source": sr.Field()}}


def episode(steps, observations=None):
    seen = np.arange(steps + 1 if observations is None else observations)
    return {"a": np.c_[seen, -seen], "b": (seen,)}, np.arange(steps), np.ones(steps)


@pytest.fixture(params=["buffer", "writer"])
def writing(request):
    return lambda buffer: buffer if request.param == "buffer" else buffer.writer()


def test_a_batch_is_stored_with_its_flags_and_extras(make, writing):
    first, second = make(**SPACES), make(**SPACES, priority=sr.Rank())
    for terminated in (True, False):
        first.add_episode(*episode(3), terminated, source=[4, 5, 6])
    keys = writing(second).extend(everything(first), consecutive=True, priority=range(6))
    assert keys.tolist() == second.priorities(keys).tolist() == list(range(6))
    assert_same(everything(second, n_step=2, gamma=1), everything(first, n_step=2, gamma=1))
    keys = writing(second).extend(first.get([4, 2]))
    assert (keys.tolist(), second.get(keys).source.tolist()) == ([6, 7], [5, 6])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda b: b.sample(2, n_step=2, gamma=1), "plain rows"),
        (lambda b: b.sample_windows(2, 2), "plain rows"),
        (lambda b: b.sample(2, fields=["obs", "action"]), "lacks"),
        (lambda b: b.sample(2, n_frames=2), "shape"),
        (lambda b: b.sample(2, future="final"), "future"),
        (lambda b: b.sample_bootstrap(2, 2), "shape"),
    ],
)
def test_only_plain_rows_can_be_stored(make, draw, message):
    buffer = make()
    add_steps(buffer, 9)
    with pytest.raises(sr.SchemaError, match=message):
        buffer.extend(draw(buffer))
    assert len(buffer) == 9


def test_the_options_of_a_batch_are_keywords(make):
    buffer = make()
    add_steps(buffer, 2)
    with pytest.raises(TypeError, match="keywords"):
        buffer.extend(everything(buffer), True)


@pytest.mark.parametrize("terminated", [True, False])
def test_an_episode_ends_with_one_flag_and_joins_nothing(make, writing, terminated):
    buffer = make(priority=sr.Proportional())
    writer = writing(buffer)
    writer.add(0, 0, 1, 0, False)
    keys = writer.add_episode([1, 2, 3], [7, 8], [0.5, 1], terminated, priority=[3, 4])
    writer.add(3, 0, 4, 0, False)
    [stored] = buffer.episodes()
    assert_same(stored.key, keys)
    assert (stored.obs.tolist(), stored.next_obs.tolist()) == ([1, 2], [2, 3])
    assert stored.terminated.tolist() == [False, terminated]
    assert stored.truncated.tolist() == [False, not terminated]
    assert buffer.priorities(keys).tolist() == [3, 4]
    assert everything(buffer, n_step=4, gamma=1).n_steps.tolist() == [1, 2, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "source", "error", "message"),
    [
        ((*episode(3, 3), True), [0] * 3, sr.SchemaError, "3 steps has 4 observations"),
        ((*episode(0), True), [], sr.SchemaError, "at least one step"),
        ((*episode(3), True), [0] * 4, sr.SchemaError, "source"),
        ((*episode(3), [False, False, True]), [0] * 3, sr.SchemaError, "terminated"),
        ((*episode(6), True), [0] * 6, sr.BufferFull, "full|room"),
    ],
)
def test_an_episode_is_all_or_nothing(make, writing, arguments, source, error, message):
    buffer = make(5, **SPACES, on_full="reject")
    with pytest.raises(error, match=message):
        writing(buffer).add_episode(*arguments, source=source)
    assert len(buffer) == 0


def test_extras_may_share_the_names_of_an_episodes_arguments(make):
    buffer = make(extras=dict.fromkeys(("observations", "rewards"), sr.Field()))
    buffer.add_episode([0, 1], [0], [1], True, observations=[2], rewards=[3])
    assert (buffer.get(0).observations, buffer.get(0).rewards) == (2, 3)


def test_a_size_may_be_a_whole_float(make):
    buffer = make(1e2)
    add_steps(buffer, 20)
    assert (buffer.capacity, len(buffer.sample(1e1, newest=1e1, min_size=1e1))) == (100, 10)
    with pytest.raises((TypeError, ValueError), match="capacity"):
        make(10.5)


def test_an_episode_that_is_longer_than_the_buffer_is_refused(make):
    buffer = make(2)
    with pytest.raises(sr.BufferFull, match="3 steps"):
        buffer.add_episode(np.arange(4), [0] * 3, [0] * 3, True)
    assert len(buffer) == 0
