import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation

import shmreplay as sr

from ..support import add_episode, add_steps, assert_same, everything

paddings = pytest.mark.parametrize(("ours", "theirs"), [("repeat", "reset"), ("zero", "zero")])


def stacked_steps(padding, count=120):
    env = FrameStackObservation(gym.make("CartPole-v1"), 4, padding_type=padding)
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for _ in range(count):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        yield obs, action, next_obs, reward, terminated, truncated
        obs = env.reset()[0] if terminated else next_obs


@paddings
@pytest.mark.parametrize("frames", [None, sr.SharedFrames()])
def test_stacks_equal_gymnasiums(make, ours, theirs, frames):
    stacks, singles = make(200, sr.Field((4, 4))), make(200, sr.Field(4), frames=frames)
    for obs, action, next_obs, *rest in stacked_steps(theirs):
        stacks.add(obs, action, next_obs, *rest)
        singles.add(obs[-1], action, next_obs[-1], *rest)
    assert stacks.stats().episodes > 2
    for options in ({}, {"n_step": 3, "gamma": 0.9}, {"n_step": 6, "gamma": 0.9}):
        assert_same(
            everything(singles, n_frames=4, padding=ours, **options), everything(stacks, **options)
        )


@paddings
def test_sliding_stacks_come_back_exactly_from_about_one_frame_a_row(make, ours, theirs):
    plain = make(100, sr.Field((4, 4)))
    shared = make(100, sr.Field((4, 4)), frames=sr.SharedFrames(4, spare=0.2))
    for step in stacked_steps(theirs, 350):
        plain.add(*step)
        shared.add(*step)
    assert len(shared) == 100
    assert_same(everything(shared), everything(plain))


def test_stacks_that_do_not_slide_are_still_lossless(make):
    buffer = make(20, {"a": sr.Field((3, 2)), "b": sr.Field(3, "uint8")}, frames=sr.SharedFrames(3))
    rng = np.random.default_rng(0)
    for _ in range(30):
        obs, next_obs = (
            {"a": rng.random((3, 2), "f4"), "b": rng.integers(9, size=3, dtype="u1")}
            for _ in range(2)
        )
        row = buffer.get(buffer.add(obs, 0, next_obs, 0, False))
        assert_same((row.obs, row.next_obs), (obs, next_obs))
    assert len(buffer) == 22 // 6


def test_short_episodes_make_old_rows_leave_early(make):
    buffer = make(10, frames=sr.SharedFrames())
    for number in range(8):
        add_episode(buffer, [2 * number, 2 * number + 1])
    assert everything(buffer).next_obs.tolist() == [7, 9, 11, 13, 15]
    view = buffer.view()
    assert view.key.tolist() == [-1, -1, -1, 3, 4, 5, 6, 7]
    assert view.obs is view.next_obs is None
    with pytest.raises(ValueError, match="SharedFrames"):
        buffer.sample(1, copy=False)


def test_a_full_pool_rejects_a_whole_call(make):
    buffer = make(10, frames=sr.SharedFrames(spare=0), on_full="reject")
    with pytest.raises(sr.BufferFull):
        add_steps(buffer, 10)
    add_steps(buffer, 8)
    buffer.add(8, 0, 9, 0, False)
    with pytest.raises(sr.BufferFull):
        buffer.add(9, 0, 10, 0, False)
    assert len(buffer) == 9


def test_a_stack_must_be_the_first_axis(make):
    with pytest.raises(sr.SchemaError, match="first axis"):
        make(obs=sr.Field((84, 84, 4)), frames=sr.SharedFrames(4))
