"""A reward with several components behaves as that many scalar rewards."""

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr

from ..cli.command import as_json
from ..envs import Counter
from ..support import add_episode, assert_same, everything

REWARDS = np.random.default_rng(0).integers(-9, 9, (12, 3))


def holding(make, rewards):
    buffer = make(reward=sr.Field(rewards.shape[1:]))
    add_episode(buffer, range(8), rewards=rewards[:7])
    buffer.add_episode(range(6), range(5), rewards[7:], False)
    return buffer


@pytest.mark.parametrize(
    "read",
    [
        lambda b: everything(b, n_step=3, gamma=0.5).reward,
        lambda b: b.sample_bootstrap(5, 2, n_step=2, gamma=0.5).reward,
        lambda b: everything(b, future="final", future_fields=["reward"]).future_reward,
        lambda b: b.get_windows([0, 5, 9], 4, burn_in=1, pad="absorbing").reward,
        lambda b: b.get_windows([0, 5, 9], 3).returns(0.5, last_value=2),
        lambda b: next(b.episodes()).returns(0.5),
    ],
)
def test_each_component_is_read_as_a_scalar_reward_is(make, read):
    components = [read(holding(make, column)) for column in REWARDS.T]
    assert_same(read(holding(make, REWARDS)), np.stack(components, -1))


def test_flags_stay_scalar_and_last_values_have_components(make):
    buffer = holding(make, REWARDS)
    rows = everything(buffer, n_step=2, gamma=0.5)
    assert rows.terminated.shape == rows.discount.shape == (12,)
    values = np.arange(6).reshape(2, 3)
    returns = buffer.get_windows([0, 11], 1).returns(1, last_value=values)
    assert (returns[:, 0] == REWARDS[[0, 11]] + values).all()


def test_rewards_can_be_updated_and_are_checked(make):
    buffer = holding(make, REWARDS)
    buffer.update([1], reward=[[1, 2, 3]])
    assert buffer.get(1).reward.tolist() == [1, 2, 3]
    for reward in (1.0, [1, 2]):
        with pytest.raises(sr.SchemaError, match="reward"):
            buffer.add(0, 0, 0, reward, False)
    for field in (sr.Field(3, "float64"), {"a": sr.Field()}):
        with pytest.raises(sr.SchemaError, match="float32"):
            make(reward=field)


def test_files_keep_the_components_and_info_sums_them(make, tmp_path):
    buffer = holding(make, REWARDS)
    buffer.save(tmp_path / "saved.npz")
    with sr.ReplayBuffer.load(tmp_path / "saved.npz") as loaded:
        assert_same(everything(loaded), everything(buffer))
    for target in (buffer.name, tmp_path / "saved.npz"):
        returns = as_json("info", target)["returns"]
        assert [returns["min"], returns["max"]] == sorted([REWARDS[:7].sum(), REWARDS[7:].sum()])


def two_objectives():
    return gym.wrappers.TransformReward(Counter(), lambda reward: np.array([reward, 10 * reward]))


@pytest.mark.parametrize("num_envs", [1, 2])
def test_fill_stores_the_components_and_reports_their_sum(num_envs):
    with sr.ReplayBuffer.for_env(two_objectives, 12, reward=sr.Field(2)) as buffer:
        result = sr.fill(buffer, two_objectives, workers=0, num_envs=num_envs, progress=False)
        assert everything(buffer).reward.tolist() == [[1, 10]] * 12
    assert result.mean_return == 33
