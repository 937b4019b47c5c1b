"""N-step returns, frame stacks, windows and whole episodes, at the ends where they go wrong."""

import numpy as np
import pytest

import shmreplay as sr

from ..state import heartbeats
from ..support import (
    add_episode,
    add_steps,
    assert_distributed,
    assert_same,
    everything,
    interleave,
    window_from,
)


@pytest.fixture(params=[None, sr.SharedFrames(spare=2)], ids=["plain", "shared"])
def make(make, request):
    return lambda *args, **options: make(*args, frames=request.param, **options)


def test_a_truncated_episode_keeps_its_last_observation(make):
    buffer = make()
    add_episode(buffer, [0, 1, 2], "truncated")
    add_episode(buffer, [100, 101], None)
    row = buffer.get(1)
    assert (row.obs, row.next_obs, row.terminated, row.truncated) == (1, 2, False, True)


@pytest.mark.parametrize(
    ("end", "discount"),
    [("truncated", [1 / 8, 1 / 8, 1 / 4, 1 / 2]), ("terminated", [1 / 8, 0, 0, 0])],
)
def test_n_step_stops_at_an_episodes_end(make, end, discount):
    buffer = make()
    keys = add_episode(buffer, range(5), end, rewards=[1, 2, 4, 8])
    add_episode(buffer, range(4, 9))
    rows = buffer.get(keys, n_step=3, gamma=0.5)
    assert_same(rows.reward, np.float32([3, 6, 8, 8]))
    assert_same(rows.discount, np.float32(discount))
    assert (rows.next_obs.tolist(), rows.n_steps.tolist()) == ([3, 4, 4, 4], [3, 3, 2, 1])
    assert rows[end].tolist() == [False, True, True, True]


def test_n_step_stops_at_the_write_position(make):
    buffer = make(4)
    add_steps(buffer, 6)
    rows = everything(buffer, n_step=3, gamma=1)
    assert (rows.n_steps.tolist(), rows.next_obs.tolist()) == ([3, 3, 2, 1], [5, 6, 6, 6])


def test_next_fields_come_from_the_step_after_next_obs(make):
    buffer = make()
    add_episode(buffer, range(5))
    add_episode(buffer, range(3), None)
    rows = everything(buffer, n_step=2, gamma=1, next_fields=["action"])
    assert rows.next_action.tolist() == [2, 3, 0, 0, 0, 0]
    assert rows.has_next.tolist() == [True, True, False, False, False, False]


@pytest.mark.parametrize(("padding", "pad"), [("repeat", 10), ("zero", 0)])
def test_a_stack_is_padded_at_an_episodes_start(make, padding, pad):
    buffer = make()
    add_episode(buffer, [1, 2, 3], "truncated")
    [key] = add_episode(buffer, [10, 11], None)
    row = buffer.get(key, n_frames=3, padding=padding)
    assert (row.obs.tolist(), row.next_obs.tolist()) == ([pad, pad, 10], [pad, 10, 11])


def test_a_step_whose_earlier_frames_are_gone_is_not_drawn(make):
    buffer = make(5)
    add_episode(buffer, range(1, 9), None)
    assert set(map(tuple, buffer.sample(99, n_frames=3).obs)) == {(3, 4, 5), (4, 5, 6), (5, 6, 7)}
    assert set(buffer.sample(3, n_frames=3, replace=False).key) == {4, 5, 6}
    with pytest.raises(sr.StaleKeyError):
        buffer.get([3], n_frames=3)
    with pytest.raises(sr.NotEnoughData):
        buffer.sample(1, n_frames=6)


def add_episodes(buffer, lengths):
    for number, length in enumerate(lengths):
        add_episode(buffer, 100 * number + np.arange(length + 1))


def test_unpadded_windows_come_only_from_episodes_that_fit(make):
    buffer = make()
    add_episodes(buffer, [2, 1, 3, 3])
    windows = buffer.sample_windows(99, 3, pad=None)
    assert set(map(tuple, windows.obs)) == {(200, 201, 202), (300, 301, 302)}
    with pytest.raises(sr.NotEnoughData):
        buffer.sample_windows(1, 4, pad=None)


def test_windows_skip_the_stub_of_an_overwritten_episode(make):
    buffer = make(10)
    add_episodes(buffer, [9, 9])
    assert_distributed(buffer.sample_windows(6000, 4, pad=None).start_key, [0] * 9 + [1] * 6)


def test_a_rare_window_is_still_drawn_fairly(make):
    buffer = make(600)
    add_episodes(buffer, [1] * 300 + [4] + [1] * 290)
    starts = [buffer.sample_windows(4, 3, pad=None).start_key for _ in range(500)]
    assert_distributed(starts, [0] * 300 + [1, 1])
    assert_distributed([batch[0] for batch in starts], [0] * 300 + [1, 1])


def test_writers_that_take_turns_are_never_mixed(make):
    buffer = make(30)
    writers = [buffer.writer(), buffer.writer()]
    for step in range(20):
        for number, writer in enumerate(writers):
            writer.add(step, number, step + 1, 0, False)
    windows = buffer.sample_windows(200, 5, pad=None)
    assert (windows.action == windows.action[:, :1]).all()
    assert (np.diff(windows.obs) == 1).all()


def test_padding_and_missing_burn_in_are_masked(make):
    buffer = make(extras={"probs": sr.Field(2)})
    add_steps(buffer, 3, probs=np.ones((3, 2)))
    window = window_from(buffer, 1, 3, burn_in=2, pad_values={"probs": 0.25})
    assert window.key.tolist() == [-1, 0, 1, 2, -1]
    assert window.mask.tolist() == [False, True, True, True, False]
    assert window.next_obs.tolist() == [0, 1, 2, 3, 0]
    assert window.probs[:, 1].tolist() == [0.25, 1, 1, 1, 0.25]


def test_absorbing_padding_follows_only_a_terminated_step(make):
    buffer = make()
    add_episode(buffer, [1, 2, 3], "terminated")
    add_episode(buffer, [5, 6], "truncated")
    window = window_from(buffer, 0, 4, pad="absorbing")
    assert [column.tolist() for column in window.astuple()] == [
        [1, 2, 3, 3], [0, 1, 1, 1], [2, 3, 3, 3], [1, 1, 0, 0], [False, True, True, True],
    ]  # fmt: skip
    assert window.mask.tolist() == [True, True, False, False]
    assert window_from(buffer, 2, 2, pad="absorbing").next_obs.tolist() == [6, 0]


@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({}, [0, 1, 1, 1, 1, 1, 1, 1, 1]),
        ({"stride": 2}, [0, 0, 1, 0, 1, 1, 1, 0, 1]),
        ({"by": "episode"}, [0, 3, 3, 3, 3, 12, 4, 4, 4]),
        ({"by": "episode", "pad": None}, [0, 2, 2, 2, 0, 0, 3, 3, 0]),
        ({"by": "episode", "pad": None, "stride": 2}, [0, 0, 1, 0, 0, 0, 1, 0, 0]),
    ],
)
def test_starts_have_the_stated_probabilities(make, options, chances):
    buffer = make(8)
    add_episodes(buffer, [5, 1])
    add_episode(buffer, range(4), None)
    assert_distributed(buffer.sample_windows(20_000, 2, **options).start_key, chances)


def test_windows_without_a_length_run_to_the_end(make):
    buffer = make()
    add_episodes(buffer, [2, 4])
    windows = buffer.sample_windows(100, None, burn_in=1)
    assert windows.mask.shape == (100, 5)
    assert_same(windows.mask[:, 1:].sum(1), np.array([2, 1, 4, 3, 2, 1])[windows.start_key])


@pytest.mark.parametrize("length", [2, None])
def test_windows_are_drawn_by_their_starts_priority(make, length):
    buffer = make(priority=sr.Proportional(1, 1, 0))
    add_steps(buffer, 3, priority=[1, 2, 5])
    windows = buffer.sample_windows(800, length)
    assert np.bincount(windows.start_key).tolist() == [100, 200, 500]
    np.testing.assert_allclose(windows.weight, np.array([1, 0.5, 0.2])[windows.start_key])


@pytest.mark.parametrize(
    ("options", "starts"), [({"pad": None}, [1] * 8 + [0]), ({"stride": 2}, [1, 0] * 4 + [1])]
)
def test_restricted_windows_are_drawn_by_priority_too(make, options, starts):
    buffer, priorities = make(priority=sr.Proportional(1, 1, epsilon=0)), np.arange(1, 10)
    add_steps(buffer, 9, priority=priorities)
    windows = buffer.sample_windows(9000, 2, **options)
    assert_distributed(windows.start_key, priorities * starts)
    np.testing.assert_allclose(windows.weight, 1 / priorities[windows.start_key], 1e-6)
    assert set(buffer.sample_windows(20, 2, method="uniform", **options).weight) == {1}


def test_a_draw_by_episode_must_say_that_it_is_uniform(make):
    add_steps(buffer := make(priority=sr.Proportional()), 9)
    with pytest.raises(ValueError, match='method="uniform"'):
        buffer.sample_windows(20, 2, by="episode")
    for source, method in ((buffer, "uniform"), (buffer.dataset(), None)):
        assert set(source.sample_windows(20, 2, by="episode", method=method).weight) == {1}


@pytest.mark.parametrize("options", [{}, {"pad": None}, {"by": "episode"}, {"stride": 4}])
def test_a_hundred_times_the_rows_is_no_more_work(make, options):
    def work(size):
        buffer, obs = make(size), np.arange(size + 1)
        buffer.extend(obs[:-1], obs[1:], obs[1:], obs[1:], obs[1:] % 20 == 0, consecutive=True)
        return heartbeats(buffer, lambda _: buffer.sample_windows(256, 8, **options))

    assert 0 < work(2_000_000) < 1.5 * work(20_000)


def test_an_error_names_the_one_cause_that_applies(make):
    buffer, ranked = make(5), make(priority=sr.Rank())
    add_steps(buffer, 7)
    for call, message in [
        (lambda: buffer.get(buffer.sample_windows(99, 2).key), "-1 marks padding"),
        (lambda: buffer.get(1), "key 1 has been overwritten"),
        (lambda: buffer.get(7), "not one that this buffer has given out"),
        (lambda: buffer.get(2, n_frames=2), "frames before key 2"),
        (lambda: buffer.sample(1, min_size=6), "holds 5 rows, and this call needs 6"),
        (lambda: buffer.sample(1, n_frames=6), "5 earlier frames.*lower n_frames"),
        (lambda: buffer.sample_windows(1, 6, pad=None), "6 stored steps.*lower length"),
        (lambda: buffer.sample_windows(1, 2, stride=9), "multiple of 9; lower stride"),
        (buffer.sample_episode, "a complete episode"),
        (lambda: buffer.sample_windows(1, 2, beta=1), "no priorities"),
        (lambda: ranked.sample_windows(1, 2, beta=1, by="episode"), 'pass by="step"'),
        (lambda: ranked.sample_windows(1, 2, beta=1, method="uniform"), "leave out method"),
    ]:
        with pytest.raises((sr.ShmReplayError, ValueError), match=message):
            call()


def test_episodes_are_found_across_runs_and_the_rings_end(make, monkeypatch):
    monkeypatch.setattr("shmreplay._read.episodes.RUN_ROWS", 7)
    buffer = make(100)
    streams = interleave(buffer, [60, 50, 43], episode_length=5)
    whole = [keys[at : at + 5] for keys in streams for at in range(0, len(keys) - 4, 5)]
    expected = sorted(keys.tolist() for keys in whole if keys[0] >= 53)
    assert [episode.key.tolist() for episode in buffer.episodes()] == expected
