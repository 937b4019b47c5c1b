"""N-step returns, frame stacks, windows and whole episodes, at the ends where they go wrong."""

import numpy as np
import pytest

import shmreplay as sr

from ..support import (
    add_episode,
    add_steps,
    assert_distributed,
    assert_same,
    everything,
    heartbeats,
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


def window_from(buffer, start, *args, **options):
    windows = buffer.sample_windows(200, *args, **options)
    return windows[np.flatnonzero(windows.start_key == start)[0]]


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


@pytest.mark.parametrize("options", [{"pad": None}, {"by": "episode"}, {"stride": 2}])
def test_restricted_windows_are_uniform_by_default_and_say_so_once(make, options):
    buffer = make(priority=sr.Proportional())
    add_steps(buffer, 9, priority=range(9))
    assert set(buffer.sample_windows(20, 2, method="uniform", **options).weight) == {1}
    with pytest.warns(UserWarning, match='method="uniform"') as caught:
        assert set(buffer.sample_windows(20, 2, **options).weight) == {1}
    assert caught[0].filename == __file__
    assert set(buffer.sample_windows(20, 2, **options).weight) == {1}


def test_windows_by_episode_cannot_be_drawn_by_priority(make):
    buffer = make(priority=sr.Proportional())
    add_steps(buffer, 9)
    for options in ({"method": "stratified"}, {"beta": 0.5}):
        with pytest.raises(ValueError, match='by="step"'):
            buffer.sample_windows(1, 2, by="episode", **options)


def test_only_complete_episodes_are_given(make):
    buffer = make(12)
    add_episodes(buffer, [3, 1, 7])
    with pytest.raises(sr.NotEnoughData):
        make().sample_episode()
    add_episode(buffer, range(3), None)
    assert [episode.key.tolist() for episode in buffer.episodes()] == [[3], list(range(4, 11))]
    assert_distributed([len(buffer.sample_episode()) == 7 for _ in range(1000)], [1, 1])
    episode = buffer.sample_episode()
    assert_same(episode, buffer.get(episode.key))


def test_episodes_skips_those_evicted_meanwhile(make):
    buffer = make(6)
    add_episodes(buffer, [2, 2, 2])
    episodes = buffer.episodes()
    assert next(episodes).key[0] == 0
    add_steps(buffer, 3)
    assert [episode.key[0] for episode in episodes] == [4]


def test_by_time_gives_views_of_each_step(make):
    buffer = make()
    add_steps(buffer, 9)
    windows = buffer.sample_windows(4, 3)
    steps = windows.by_time()
    assert len(steps) == 3
    assert_same((steps[2].mask, steps[2].weight), (windows.mask[:, 2], windows.weight))
    assert np.shares_memory(steps[1].obs, windows.obs)
    with pytest.raises(ValueError, match="sample_windows"):
        buffer.sample(4).by_time()


def test_windows_can_be_indexed_along_time(make):
    buffer = make()
    add_steps(buffer, 3)
    windows = buffer.sample_windows(5, 2, burn_in=1)
    assert_same(windows[:, 1:].start_key, windows.start_key)
    assert windows[2][1].key == windows.start_key[2]
    steps = windows[windows.mask]
    assert_same(steps.start_key, windows.start_key.repeat(windows.mask.sum(1)))


def test_a_scan_for_long_windows_honours_the_stride(make):
    buffer = make(4000)
    add_episodes(buffer, [500, 604, 599, 600])
    chances = np.zeros(1604)
    chances[[500, 502, 504]] = 1
    starts = buffer.sample_windows(400, 600, pad=None, stride=2, fields=()).start_key
    assert_distributed(starts, [*chances, *[0] * 99, 1])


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
