import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation

import shmreplay as sr

from ..support import add_episode, add_steps, assert_same, everything
from ..systems import skip_if_it_cannot_grow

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
    skip_if_it_cannot_grow(buffer)
    rng = np.random.default_rng(0)
    for _ in range(30):
        obs, next_obs = (
            {"a": rng.random((3, 2), "f4"), "b": rng.integers(9, size=3, dtype="u1")}
            for _ in range(2)
        )
        row = buffer.get(buffer.add(obs, 0, next_obs, 0, False))
        assert_same((row.obs, row.next_obs), (obs, next_obs))
    assert len(buffer) == 20


def test_short_episodes_make_old_rows_leave_early(make):
    buffer = make(10, frames=sr.SharedFrames(spare=0.1))
    for number in range(5):
        add_episode(buffer, [2 * number, 2 * number + 1])
    with pytest.warns(UserWarning, match="2.20 frames each.*spare=1.5") as caught:
        buffer.add(10, 0, 11, 1, True)
    assert caught[0].filename == __file__
    for number in (6, 7):  # it warns only once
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


CAMERAS = {
    "eyes": {"front": sr.Field((3, 2), "uint8")},
    "wrist": sr.Field(3),
    "joints": sr.Field(5),
}


def with_cameras(make, frames):
    buffer, rng = make(30, CAMERAS, frames=frames), np.random.default_rng(0)
    for _ in range(3):
        stacks = rng.integers(200, size=19)[np.arange(17)[:, None] + np.arange(3)]
        front, joints = stacks[..., None].repeat(2, -1), rng.random((17, 5))
        seen = {"eyes": {"front": front}, "wrist": -stacks, "joints": joints}
        buffer.add_episode(seen, np.arange(16), np.ones(16), True)
    return buffer


@pytest.mark.parametrize("only", [("eyes", "wrist"), ("eyes.front",), ("wrist",)])
def test_only_some_keys_can_be_shared(make, tmp_path, only):
    plain, shared = (with_cameras(make, x) for x in (None, sr.SharedFrames(3, 0.4, only=only)))
    shared.save(tmp_path / "saved")
    with sr.ReplayBuffer.load(tmp_path / "saved") as loaded:
        assert loaded.options == shared.options
        for buffer in (shared, loaded):
            assert_same(everything(buffer), everything(plain))
            options = {"n_step": 3, "gamma": 0.5, "n_frames": 2, "future": "final"}
            assert_same(*(each.get(range(25, 48), **options) for each in (buffer, plain)))
    view = shared.view()
    assert set(view.obs) == set(view.next_obs) == set(CAMERAS) - {x.split(".")[0] for x in only}
    assert_same(view.next_obs["joints"], plain.view().next_obs["joints"])
    with pytest.raises(sr.SchemaError, match="frames on the first axis of 'obs.joints'"):
        sr.ReplayBuffer.load(tmp_path / "saved", frames=sr.SharedFrames(3))


def test_a_jump_in_a_plain_key_cuts_the_episode(make):
    buffer = make(obs=dict.fromkeys("ab", sr.Field()), frames=sr.SharedFrames(only=["a"]))
    for step, b in enumerate([0, 1, 7]):
        buffer.add({"a": step, "b": b}, 0, {"a": step + 1, "b": b + 1}, 0, False)
    assert everything(buffer, n_step=3, gamma=1).n_steps.tolist() == [2, 1, 1]


def test_only_must_name_keys_that_are_stacks(make):
    for obs, only, message in [
        (CAMERAS, ["back"], "'back'.*eyes.front"),
        (CAMERAS, ["joints"], "first axis.*only="),
        (sr.Field(3), ["front"], "one array"),
    ]:
        with pytest.raises(sr.SchemaError, match=message):
            make(obs=obs, frames=sr.SharedFrames(3, only=only))
    with pytest.raises(ValueError, match="names no key"):
        sr.SharedFrames(only=[])
