"""Reads that span steps refuse a buffer whose episodes were stored in pieces, and no other."""

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr

from ..support import add_episode, add_steps

JOINING_READS = {
    "n_step": lambda buffer: buffer.sample(4, n_step=3, gamma=0.9),
    "n_frames": lambda buffer: buffer.get(buffer.keys()[-5:], n_frames=4),
    "offsets": lambda buffer: buffer.dataset(offsets={"action": [0, 99]})[:3],
    "windows": lambda buffer: buffer.sample_windows(4, 3),
    "mix": lambda buffer: sr.Mix([buffer]).sample(4, future="final"),
}
joining_reads = pytest.mark.parametrize("read", JOINING_READS.values(), ids=JOINING_READS)
WAYS_OUT = r"writer\(\).*vector_writer.*consecutive"


def steps_of(env_id, seed, limit=None):
    """Endless. A `limit` resets the environment without a flag."""
    env = gym.make(env_id)
    env.action_space.seed(seed)
    obs, age = env.reset(seed=seed)[0], 0
    while True:
        next_obs, *outcome, _ = env.step(action := env.action_space.sample())
        yield obs, action, next_obs, *outcome
        obs, age = next_obs, age + 1
        if any(outcome[1:]) or age == limit:
            obs, age = env.reset()[0], 0


def for_env(make, env_id, capacity=3000):
    env = gym.make(env_id)
    return make(capacity, env.observation_space, env.action_space)


def in_turn(write, env_id, each, rows):
    envs = [steps_of(env_id, seed) for seed in range(3)]
    for row in range(rows):
        write(*next(envs[row // each % 3]))


@joining_reads
@pytest.mark.parametrize("each", [1, 4, 20])
def test_environments_that_share_a_stream_are_refused_every_time(make, read, each):
    in_turn((buffer := for_env(make, "CartPole-v1")).add, "CartPole-v1", each, 240)
    for _ in range(2):
        pytest.raises(ValueError, read, buffer).match(WAYS_OUT)
    assert len(buffer.sample(4, gamma=0.9)) == 4
    buffer.clear()
    in_turn(buffer.add, "CartPole-v1", 999, 240)
    assert len(read(buffer))


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Taxi-v4", "CliffWalking-v1"])
@pytest.mark.parametrize("each", [1, 4])
def test_so_are_those_with_few_states(make, env_id, each):
    env_id = env_id if env_id in gym.registry else "Taxi-v3"
    in_turn((buffer := for_env(make, env_id)).add, env_id, each, 3000)
    pytest.raises(ValueError, buffer.sample_windows, 4, 3).match(WAYS_OUT)


@joining_reads
@pytest.mark.parametrize(("envs", "steps"), [(1, 50), (3, 50), (4096, 5)])
def test_so_are_vector_steps_in_a_plain_extend(make, read, envs, steps):
    buffer, zeros = make(30_000), np.zeros(envs, int)
    for step in range(steps):
        buffer.extend(obs := 1000 * np.arange(envs) + step, zeros, obs + 1, zeros, zeros)
    pytest.raises(ValueError, read, buffer).match(WAYS_OUT)


def test_pieces_of_episodes_are_not_listed_or_split_as_whole_ones(make):
    in_turn((buffer := for_env(make, "CartPole-v1")).add, "CartPole-v1", 1, 240)
    pytest.raises(ValueError, buffer.episodes).match(WAYS_OUT)
    pytest.raises(ValueError, buffer.dataset().split, 0.1, "episode").match(WAYS_OUT)
    assert len(buffer.dataset().split(0.1)[1]) == 24


def test_so_is_a_new_writer_for_each_step(make):
    buffer = for_env(make, "CartPole-v1")
    in_turn(lambda *step: buffer.writer().add(*step), "CartPole-v1", 999, 100)
    pytest.raises(ValueError, buffer.sample_windows, 4, 3).match(WAYS_OUT)


@pytest.mark.parametrize(("before", "after"), [(60, 0), (0, 100_000)])
def test_they_are_found_beside_sound_rows(make, before, after):
    add_steps(buffer := make(200_000), before)
    assert not before or len(buffer.sample_windows(4, 3))
    for step in range(1000):
        buffer.add(obs := -1000 * (step % 3 + 1) + step // 3, 0, obs + 1, 0, False)
    add_steps(buffer, after)
    pytest.raises(ValueError, buffer.sample_windows, 4, 3).match(WAYS_OUT)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1", "Taxi-v4", "CliffWalking-v1"])
@pytest.mark.parametrize("limit", [2, 3, 10])
def test_a_loop_that_only_omits_its_time_limits_is_sound(make, env_id, limit):
    env_id = env_id if env_id in gym.registry else "Taxi-v3"
    for seed in range(3):
        buffer, steps = for_env(make, env_id, 700), steps_of(env_id, seed, limit)
        for _ in range(300):
            for _ in range(4):
                buffer.add(*next(steps))
            assert len(buffer.sample_windows(1, 3))


@joining_reads
def test_so_are_cuts_on_purpose_and_runs_that_resume(make, read):
    cut, resumed = make(1000), make(1000)
    writer = cut.writer()
    for step in range(200):
        if step % 5 == 0:
            writer.reset(step)
        writer.step(0, step + 1, 0, False)
    for first in range(0, 200, 50):
        for env in range(4):
            add_episode(resumed.writer(), 1000 * env + first + np.arange(51), end=None)
    assert len(read(cut))
    assert len(read(resumed))


@joining_reads
def test_so_are_short_episodes_and_young_streams(make, read):
    ended, young, zeros = make(), make(), np.zeros(64, int)
    for number in range(50):
        add_episode(ended, [number, -1], "terminated" if number % 2 else "truncated")
    writer = young.vector_writer(64, "next_step")
    writer.reset(zeros)
    writer.step(zeros, zeros, zeros, zeros)
    assert len(read(ended))
    assert len(read(young))


@joining_reads
def test_rows_that_nothing_continues_get_one_warning(make, read):
    buffer, obs, zeros = make(1000), np.arange(0, 200, 2), np.zeros(100, int)
    with pytest.warns(UserWarning, match="unrelated") as caught:
        for first in (0, 1000):
            buffer.extend(first + obs, zeros, first + obs + 1, zeros, zeros)
            read(buffer)
    assert [warning.filename for warning in caught] == [__file__]
