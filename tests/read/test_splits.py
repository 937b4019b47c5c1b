"""A dataset's options reach its draws, and its parts stay apart."""

import numpy as np
import pytest

import shmreplay as sr

from ..support import add_episode, assert_same, passed_on

CHUNKS = {"offsets": {"action": [0, 1], "obs": [-1, 0]}, "padding": "zero"}


@pytest.fixture
def buffer(make):
    buffer = make()
    for first in range(0, 1000, 100):
        add_episode(buffer, range(first, first + 6))
    return buffer


@pytest.mark.parametrize("wrap", [lambda x: x, passed_on, lambda x: sr.Mix([x, x.split(0)[0]])])
def test_a_draw_has_the_options_that_it_can_take(buffer, wrap):
    options = CHUNKS | {"n_step": 2, "gamma": 0.5}
    source = wrap(buffer.dataset(**options))
    for batch in (source.sample(9), source.sample_bootstrap(9, 2)[0]):
        assert_same(batch.obs, source.get(batch.key, **options).obs)
        assert (batch.action.shape, batch.discount.shape) == ((9, 2), (9,))
    assert source.sample_windows(9, 3).obs.shape == (9, 3)
    stacks = wrap(buffer.dataset(n_frames=4, future="final", future_fields=("obs",)))
    assert stacks.sample_windows(9, 3).obs.shape == (9, 3, 4)
    assert stacks.sample_episodes(9).obs.shape == (9, 5, 4)
    assert stacks.sample(9, future=None).future_key is None


def test_its_own_options_come_first(buffer):
    dataset = buffer.dataset(**CHUNKS, gamma=0.5)
    assert dataset.sample(9, offsets={"action": range(3)}).action.shape == (9, 3)
    plain = dataset.sample(9, offsets=None)
    assert (plain.action.shape, plain.is_pad, plain.discount.max()) == ((9,), None, 0.5)
    assert list(dataset.sample(9, fields=("action",)).is_pad) == ["action"]


def test_a_mix_cannot_follow_datasets_that_disagree(buffer):
    mix = sr.Mix([buffer.dataset(n_frames=2), buffer.dataset(n_frames=3), buffer])
    pytest.raises(ValueError, mix.sample, 9).match("pass n_frames=")
    assert mix.sample(9, n_frames=4).obs.shape == (9, 4)
    assert sr.Mix([buffer, buffer.dataset(n_frames=2)]).sample(9).obs.shape == (9, 2)


@pytest.mark.parametrize(
    "options", [{"n_frames": 3}, {"offsets": {"obs": [0, 1]}}, {"n_step": 2, "gamma": 0.5}]
)
def test_options_that_span_steps_split_by_episode(buffer, options):
    train, val = buffer.dataset(**options).split(0.2, seed=0)
    assert (len(train), len(val)) == (40, 10)
    assert not np.intersect1d(train[:].obs, val[:].obs).size


def test_parts_refuse_reads_that_would_reach_each_other(buffer):
    dataset = buffer.dataset(gamma=0.5)
    train, val = dataset.split(0.1, seed=0)
    assert (len(train), len(val), len(val.sample(3))) == (45, 5, 3)
    for part in (train, passed_on(val), sr.Mix([val]), train.split(0.5, "episode")[0]):
        pytest.raises(ValueError, part.sample, 3, n_frames=2).match('by="episode"')
        pytest.raises(ValueError, part.sample_windows, 3, 2).match('by="episode"')
    episodes = dataset.split(0.1, "episode")[0]
    pytest.raises(ValueError, episodes.sample_windows, 3, 2, across_episodes=True).match("by=")
    assert len(episodes.sample_windows(3, 2)) == 3
    assert len(dataset.split(0.1, "step")[0].sample_windows(3, 2, across_episodes=True)) == 3


def test_a_part_with_a_share_is_never_empty(buffer):
    dataset, one = buffer.dataset(n_frames=2), buffer.dataset(range(5), n_frames=2)
    sizes = [tuple(map(len, dataset.split(ratio))) for ratio in (0, 0.01, 0.9999999999, 1)]
    assert sizes == [(50, 0), (45, 5), (5, 45), (0, 50)]
    pytest.raises(ValueError, one.split, 0.5).match('only 1 .* by="step"')
    assert tuple(map(len, one.split(0.5, "step"))) == (3, 2)


@pytest.mark.parametrize("n_step", [1, 2])
def test_an_epoch_has_no_row_that_would_bootstrap_from_a_missing_step(make, n_step):
    buffer = make()
    for first, end in ((0, "truncated"), (10, "terminated"), (20, None)):
        add_episode(buffer, range(first, first + 4), end)
    rows = buffer.dataset(next_fields=("action",), n_step=n_step, gamma=0.5)[:]
    assert rows.obs.tolist() == {1: [0, 1, 10, 11, 12, 20, 21], 2: [0, 10, 11, 12, 20]}[n_step]
    assert (rows.has_next | (rows.discount == 0)).all()
