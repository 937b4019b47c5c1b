import pickle

import numpy as np
import pytest

import shmreplay as sr

from .support import add_episode, add_steps, window_from


@pytest.fixture(params=[None, sr.SharedFrames(spare=2)], ids=["plain", "shared"])
def make(make, request):
    return lambda *args, **options: make(*args, frames=request.param, **options)


def test_returns_bootstrap_only_where_a_sequence_does_not_terminate(make):
    buffer = make()
    add_episode(buffer, range(4), "terminated", rewards=[1, 2, 4])
    add_episode(buffer, range(3), "truncated", rewards=[1, 2])
    terminated, truncated = buffer.episodes()
    assert terminated.returns(0.5).tolist() == terminated.returns(0.5, 99).tolist() == [3, 4, 4]
    assert truncated.returns(0.5, last_value=8).tolist() == [4, 6]
    with pytest.raises(ValueError, match="last_value"):
        truncated.returns(0.5)
    windows = sr.TransitionBatch.stack(
        [window_from(buffer, key, 2, burn_in=1) for key in (0, 2, 4)]
    )
    assert windows.returns(0.5, [4, 4, 8]).tolist() == [[0, 3, 4], [4, 4, 0], [4, 6, 0]]


def test_returns_refuses_rows_that_are_not_in_order(make):
    buffer = make()
    add_steps(buffer, 50)
    with pytest.raises(ValueError, match="in order"):
        buffer.sample(20).returns(0.9, last_value=0)


def test_returns_of_chosen_rows_never_cross_a_cut_or_a_gap(make):
    buffer = make()
    add_episode(buffer, [np.nan, np.nan, 2, 3], "terminated")
    add_episode(buffer, [10, 11, 12], None)
    add_episode(buffer, [20, 21], "terminated")
    assert buffer.get([0, 1, 2, 3, 4]).returns(1, last_value=7).tolist() == [3, 2, 1, 9, 8]
    for keys in ([3, 4, 5], [0, 2], [[0, 1], [4, 5]]):
        with pytest.raises(ValueError, match="episodes"):
            buffer.get(keys).returns(1, last_value=0)
    with pytest.raises(ValueError, match="n_step"):
        buffer.get([0, 1, 2], n_step=2, gamma=1).returns(1)
    episode = next(buffer.episodes())
    episode.obs += 1  # as when normalizing
    assert episode.returns(1).tolist() == [3, 2, 1]


FLAGS_ONLY = ("reward", "terminated", "truncated")


@pytest.mark.parametrize(
    "read",
    [
        lambda buffer, keys: buffer.get(keys),
        lambda buffer, keys: buffer.get(keys, fields=FLAGS_ONLY),
        lambda buffer, keys: buffer.get(keys, out=buffer.get([0] * len(keys))),
        lambda buffer, keys: buffer.get(buffer.keys(), fields=FLAGS_ONLY)[keys],
        lambda buffer, keys: pickle.loads(pickle.dumps(buffer.get(keys))),
        lambda buffer, keys: sr.TransitionBatch.stack(buffer.get(key) for key in keys),
        lambda buffer, keys: buffer.dataset()[keys],
        lambda buffer, keys: buffer.snapshot()[keys],
        lambda buffer, keys: buffer.view()[keys],
    ],
)
def test_links_and_not_bytes_decide_what_returns_may_add(make, read):
    buffer = make()
    writer, other = buffer.writer(), buffer.writer()
    for each in (writer, other, writer, None, writer, writer):  # every observation is the same
        each.add(0, 0, 0, 1, False) if each else writer.reset(0)
    for keys in ([0, 2], [3, 4]):
        assert read(buffer, keys).returns(1, last_value=0).tolist() == [2, 1]
    for keys in ([0, 1], [2, 3], [0, 2, 3]):
        with pytest.raises(ValueError, match="in order"):
            read(buffer, keys).returns(1, last_value=0)


def test_returns_refuses_a_window_with_steps_left_out(make):
    buffer = make()
    add_steps(buffer, 4)
    windows = buffer.sample_windows(1, 4, pad=None)
    assert windows[:, 1:3].returns(1, last_value=5).tolist() == [[5, 5]]
    with pytest.raises(ValueError, match="in order"):
        windows[:, ::2].returns(1, last_value=0)
