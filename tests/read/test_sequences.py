"""Streams, whole episodes, and the laws by which windows are drawn."""

import pickle

import numpy as np
import pytest

import shmreplay as sr

from ..support import add_episode, add_steps, assert_distributed, assert_same, interleave


@pytest.mark.parametrize("newest", [None, 120])
@pytest.mark.parametrize(("stride", "pad", "n_frames"), [(1, "zero", 1), (3, None, 4)])
def test_windows_by_episode_in_long_partly_evicted_episodes(make, stride, pad, n_frames, newest):
    buffer, chances = make(200), np.zeros(270)
    for keys in interleave(buffer, [150, 90, 30]):
        steps = np.arange(len(keys))
        suits = (steps % stride == 0) & (keys[(steps - n_frames + 1).clip(0)] >= 70)
        suits &= (keys >= 270 - (newest or 200)) & (steps + (1 if pad else 5) <= len(keys))
        chances[keys[suits]] = 1 / suits.sum()
    options = {"stride": stride, "pad": pad, "n_frames": n_frames, "newest": newest}
    windows = buffer.sample_windows(50_000, 5, by="episode", fields=(), **options)
    assert_distributed(windows.start_key, chances)


@pytest.mark.parametrize("kind", [sr.Rank, sr.Proportional])
@pytest.mark.parametrize(
    ("own_stride", "stride", "pad", "options"),
    [
        (1, 3, None, {"method": "stratified"}),
        (1, 1, None, {"beta": 1}),
        (4, 4, None, {}),
        (4, 4, "zero", {}),
        (4, 1, "zero", {"beta": 1}),
        (2, 3, "absorbing", {"method": "stratified"}),
        (1, 29, None, {"beta": 1}),
    ],
)
def test_windows_are_drawn_by_their_starts_priority(make, kind, own_stride, stride, pad, options):
    buffer, steps = make(70, priority=kind(1, 1, stride=own_stride)), np.arange(90) % 45
    priorities = np.random.default_rng(0).permutation(90) + 1.0
    for part in np.split(priorities, 2):
        add_steps(buffer, 45, priority=part)
    ranked = (steps % own_stride == 0) & (np.arange(90) >= 20)
    masses = priorities
    if kind is sr.Rank:
        buffer.rebalance()
        masses = 1 / (1 + (priorities[ranked] > priorities[:, None]).sum(1))
    windows = buffer.sample_windows(30_000, 6, stride=stride, pad=pad, fields=(), **options)
    chances = masses * ranked * (steps % stride == 0) * (steps + (1 if pad else 6) <= 45)
    assert_distributed(windows.start_key, chances)
    drawn = chances[windows.start_key]
    np.testing.assert_allclose(windows.weight, drawn.min() / drawn, rtol=1e-4)


@pytest.mark.parametrize("priority", [sr.Rank(stride=4), sr.Proportional(epsilon=0, stride=4)])
def test_rows_between_strides_have_no_priority(make, priority):
    buffer = make(priority=priority)
    add_steps(buffer, 10)
    assert buffer.update_priorities(range(10), np.zeros(10)) == 3
    assert np.flatnonzero(~np.isnan(buffer.priorities(range(10)))).tolist() == [0, 4, 8]
    assert set(buffer.sample(200).key) == {0, 4, 8}
    assert set(buffer.sample(200, method="uniform").key) == set(range(10))
    assert set(buffer.sample_windows(200, 2).start_key) == {0, 4, 8}


def test_a_draw_by_priority_that_finds_no_row_with_one_says_so(make):
    buffer = make(3, priority=sr.Rank(stride=8))
    add_steps(buffer, 6)
    with pytest.raises(sr.NotEnoughData, match='priority.*multiple of 8.*method="uniform"'):
        buffer.sample(1)


def test_unpadded_windows_across_episodes_are_uniform_over_those_that_fit(make):
    buffer = make(150)
    streams = interleave(buffer, [110, 60, 10], episode_length=7)
    runs = [keys[i : i + 16] for keys in streams for i in range(len(keys) - 15) if keys[i] >= 30]
    expected = np.full((180, 16), -1)
    expected[[run[0] for run in runs]] = runs
    windows = buffer.sample_windows(20_000, 16, across_episodes=True, pad=None)
    assert_distributed(windows.start_key, expected[:, 0] >= 0)
    assert_same(windows.key, expected[windows.start_key])
    assert_same(windows.is_first, windows.action % 7 == 0)


def test_each_environment_of_a_vector_writer_is_a_stream(make):
    buffer = make()
    writer = buffer.vector_writer(2, "NextStep")
    writer.reset([0, 100])
    for t in range(1, 6):
        writer.step([t, t], [t, 100 + t], [0, 0], [t == 2, False], [False, False])
    writer.reset([50, 150])
    writer.step([6, 6], [51, 151], [0, 0], [False, False], [False, False])
    windows = buffer.get_windows([0, 1], 6, across_episodes=True)
    assert windows.next_obs.tolist() == [[1, 2, 4, 5, 51, 0], [101, 102, 103, 104, 105, 151]]
    assert windows.is_first.tolist() == [[1, 0, 1, 0, 1, 0], [1, 0, 0, 0, 0, 1]]


def test_returns_across_episodes_stop_at_a_termination_and_refuse_a_cut(make):
    buffer = make()
    for observations, end in [([0, 1, 2], "terminated"), ([5, 6, 7], None), ([0, 1], "terminated")]:
        add_episode(buffer, observations, end)
    window = buffer.get_windows([0], 4, across_episodes=True)
    assert window.returns(1, last_value=10).tolist() == [[2, 1, 12, 11]]
    with pytest.raises(ValueError, match="in order"):
        buffer.get_windows([0], 5, across_episodes=True).returns(1)


def test_start_fields_have_no_time_axis_however_the_batch_is_used(make):
    buffer = make(extras={"state": sr.Field(4)})
    add_steps(buffer, 9, state=np.arange(9)[:, None].repeat(4, 1))
    options = {"burn_in": 2, "fields": ["obs"], "start_fields": ["state"]}
    windows = buffer.get_windows([1, 5], 2, **options)
    assert "state" not in windows
    copied = pickle.loads(pickle.dumps(windows))
    refilled = buffer.get_windows([1, 5], 2, **options, out=buffer.sample_windows(2, 2, **options))
    joined = sr.TransitionBatch.concatenate([windows[:1], windows[1:]])
    for batch in (windows, windows[:, 2:], copied.by_time()[3], refilled[:, 0], joined[:, 1]):
        assert batch.start_state.tolist() == [[0] * 4, [3] * 4]


def test_given_windows_are_the_drawn_ones(make):
    buffer = make(extras={"note": sr.Field()})
    add_steps(buffer, 20, note=np.arange(20))
    for length in (4, None):
        options = {"burn_in": 1, "n_frames": 2, "pad_values": {"note": -1}}
        windows = buffer.sample_windows(30, length, **options)
        assert_same(buffer.get_windows(windows.start_key, length, **options), windows)


def test_given_starts_must_be_stored_and_fit(make):
    buffer = make(5)
    add_steps(buffer, 8)
    for key, options in [(2, {}), (3, {"n_frames": 2})]:
        with pytest.raises(sr.StaleKeyError):
            buffer.get_windows([key], 2, **options)
    with pytest.raises(sr.NotEnoughData, match="key 6.*pad"):
        buffer.get_windows([6], 3, pad=None)


def test_sample_episodes_draws_complete_ones_uniformly(make):
    buffer = make(60, priority=sr.Rank())
    with pytest.raises(sr.NotEnoughData):
        buffer.sample_episodes(1)
    ends = [(20, "terminated"), (1, "truncated"), (9, None), (30, "terminated"), (4, "truncated")]
    starts = [add_episode(buffer, range(length + 1), end)[0] for length, end in ends]
    episodes = buffer.sample_episodes(3000)
    assert_distributed(episodes.start_key, np.bincount([starts[1], starts[3], starts[4]]))
    lengths = np.select([episodes.start_key == 20, episodes.start_key == 30], [1, 30], 4)
    assert_same(episodes.mask, np.arange(30) < lengths[:, None])
    assert_same(
        episodes.key, np.where(episodes.mask, episodes.start_key[:, None] + np.arange(30), -1)
    )
    assert set(buffer.sample_episodes(2, fields=["obs"]).asdict()) == {
        "obs",
        "key",
        "mask",
        "start_key",
        "weight",
    }
    with pytest.raises(sr.NotEnoughData):
        buffer.sample_episodes(1, min_size=61, timeout=0)


@pytest.mark.parametrize(
    ("length", "options", "message"),
    [
        (2, {"across_episodes": True, "by": "episode"}, 'by="step"'),
        (None, {"across_episodes": True}, "a length"),
        (2, {"padding": "zero"}, "n_frames"),
        (2, {"start_fields": ["state"]}, "start_fields cannot have 'state'"),
        (2, {"across_episodes": True}, "is_first.*fields="),
        (2, {"start_fields": ["obs"]}, "start_obs.*fields="),
    ],
)
def test_bad_options_say_what_to_change(make, length, options, message):
    buffer = make(extras=dict.fromkeys(("is_first", "start_obs"), sr.Field()))
    add_steps(buffer, 2, is_first=[0, 0], start_obs=[0, 0])
    with pytest.raises(ValueError, match=message):
        buffer.sample_windows(1, length, **options)
