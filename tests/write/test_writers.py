from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shmreplay as sr
from shmreplay._read.options import rows_with

from ..envs import Counter
from ..processes import run
from ..support import add_episode, add_steps, assert_same, everything, passed_on


def steps_left(buffer):
    """For each row, how many steps of its episode are stored from it on."""
    return everything(buffer, n_step=99, gamma=1).n_steps.tolist()


def test_keys_grow_and_are_never_reused(make):
    buffer = make(3)
    assert add_episode(buffer, range(6)) == [0, 1, 2, 3, 4]
    assert buffer.keys().tolist() == [2, 3, 4]
    buffer.clear()
    assert (len(buffer), buffer.add(0, 0, 0, 0, False)) == (0, 5)
    assert buffer.stats() == sr.Stats(
        1, 3, added=6, sampled=0, episodes=1, stale_updates=0, recoveries=0
    )


def test_input_is_copied(make):
    buffer, obs = make(obs=sr.Field(2)), np.float32([1, 2])
    buffer.add(obs, 0, obs, 0, False)
    obs[:] = 9
    buffer.add(obs, 0, obs, 0, False)
    assert everything(buffer).next_obs.tolist() == [[1, 2], [9, 9]]
    assert steps_left(buffer) == [1, 1]


def test_an_episode_needs_matching_observations_and_no_flag(make):
    buffer = make()
    for obs, next_obs, flags in [
        (0, 1, ()),
        (1, 2, ()),
        (7, 8, (1, 0)),
        (8, 9, (0, 1)),
        (9, 10, ()),
    ]:
        buffer.add(obs, 0, next_obs, 0, *(flags or (0, 0)))
    assert steps_left(buffer) == [2, 1, 1, 1, 1]


def test_forks_copies_threads_and_clear_start_new_episodes(make):
    buffer = make()
    row = (5, 0, 5, 0, False)
    buffer.add(*row)
    run(buffer.add, *row)
    passed_on(buffer).add(*row)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(buffer.add, *row).result()
    buffer.add(*row)
    assert steps_left(buffer) == [2, 1, 1, 1, 1]
    buffer.clear()
    buffer.add(5, 0, 6, 0, True)
    assert len(buffer.sample_episode()) == 1


def test_consecutive_extend_is_adding_one_by_one(make):
    obs, next_obs, flags = [0, 1, 2, 3, 9, 10], [1, 2, 3, 4, 10, 11], [0, 0, 1, 0, 0, 0]
    columns = (obs, [0] * 6, next_obs, [[1]] * 6, flags)
    one_by_one, at_once = make(), make()
    for row in zip(*columns, strict=True):
        one_by_one.add(*row)
    at_once.extend(*(column[:1] for column in columns), consecutive=True)
    at_once.extend(*(column[1:5] for column in columns), consecutive=True)
    at_once.add(*(column[5] for column in columns))
    assert steps_left(at_once) == steps_left(one_by_one) == [3, 2, 1, 1, 2, 1]


def test_extend_never_joins_one_environments_row_to_anothers(make):
    envs = gym.make_vec("FrozenLake-v1", 8, "sync")
    buffer = make(400, envs.single_observation_space, envs.single_action_space)
    envs.action_space.seed(0)
    obs, _ = envs.reset(seed=0)
    for _ in range(50):
        actions = envs.action_space.sample()
        next_obs, *outcome, _ = envs.step(actions)
        buffer.extend(obs, actions, next_obs, *outcome)
        obs = next_obs
    pytest.raises(ValueError, steps_left, buffer).match("vector_writer")
    links = buffer._reader.read(rows_with((), "episode", "to_next"), buffer.keys())
    assert (links["_episode"] < 0).all()
    assert not links["_to_next"].any()
    assert everything(buffer).terminated.any()


def test_extend_is_all_or_nothing(make):
    buffer = make(4, on_full="reject", priority=sr.Rank())
    add_steps(buffer, 2)
    with pytest.raises(sr.BufferFull):
        add_steps(buffer, 3)
    with pytest.raises(sr.SchemaError):
        buffer.extend([0, 1], [0, 0.5], [1, 2], [0, 0], [0, 0])
    with pytest.raises(ValueError, match="NaN"):
        add_steps(buffer, 2, priority=[1, np.nan])
    assert len(buffer) == 2
    add_steps(buffer, 2)
    with pytest.raises(sr.BufferFull):
        buffer.add(0, 0, 0, 0, False)


def test_extend_takes_no_rows_or_more_than_fit(make):
    buffer = make(4, sr.Field(2))
    assert buffer.extend([], [], [], [], []).tolist() == []
    buffer = make(4)
    assert add_steps(buffer, 11).tolist() == list(range(11))
    assert everything(buffer).obs.tolist() == [7, 8, 9, 10]


def test_step_needs_a_reset_at_first_after_a_flag_and_after_an_error(make):
    buffer, env = make(obs=sr.Field(1)), Counter(2)
    writer = buffer.writer()
    for _ in range(2):
        with pytest.raises(ValueError, match="reset"):
            writer.step(0, [1], 0, False)
        writer.reset(env.reset()[0])
        writer.step(0, *env.step(0))
        writer.step(1, *env.step(1))
    writer.reset([5])
    writer.step(0, [6], 0, False)
    with pytest.raises(sr.SchemaError):
        writer.step(0, [7], 0, False, unknown=1)
    with pytest.raises(ValueError, match="reset"):
        writer.step(0, [7], 0, False)
    writer.add([6], 0, [7], 0, False)
    assert everything(buffer).obs.ravel().tolist() == [0, 1, 0, 1, 5, 6]
    assert steps_left(buffer) == [2, 1, 2, 1, 1, 1]


def test_reset_cuts_even_at_the_same_observation(make):
    buffer = make()
    writer = buffer.writer()
    for _ in range(2):
        writer.reset(0)
        writer.step(0, 0, 0, False)
    assert steps_left(buffer) == [1, 1]


def test_append_pairs_each_action_with_the_next_calls_reward(make):
    buffer = make(extras={"state": sr.Field(1)})
    writer, state, keys = buffer.writer(), np.zeros(1, np.float32), []
    for obs, flag in [(0, False), (1, False), (2, True), (7, True), (10, False), (11, False)]:
        state[:] = obs
        keys.append(writer.append(obs, obs + 100, obs / 2, flag, state=state))
    assert keys == [None, 0, 1, None, None, 2]
    rows = everything(buffer)
    assert [column.tolist() for column in rows.astuple()] == [
        [0, 1, 10], [100, 101, 110], [1, 2, 11], [0.5, 1, 5.5], [False, True, False],
    ]  # fmt: skip
    assert rows.state.ravel().tolist() == [0, 1, 10]


def test_append_starts_from_its_own_last_observation(make):
    buffer = make()
    writer, obs = buffer.writer(), np.zeros((), "f4")
    writer.append(obs, 7, 0, False)
    obs += 1
    writer.add(50, 0, 51, 0, False)
    writer.append(obs, 8, 0, False)
    rows = everything(buffer, n_step=2, gamma=1)
    assert [x.tolist() for x in rows.astuple()[:3]] == [[50, 0], [0, 7], [51, 1]]


def test_a_refused_append_stores_nothing_and_cuts(make):
    buffer = make()
    writer = buffer.writer()
    writer.append(0, 0, 0, False)
    with pytest.raises(sr.SchemaError, match="action"):
        writer.append(1, 0.5, 0, False)
    assert writer.append(2, 0, 0, False) is None
    assert writer.append(3, None, 0, True) == 0
    assert everything(buffer).obs.tolist() == [2]


def nested(env):
    space = spaces.Dict(a=spaces.Tuple((env.observation_space,)))
    return gym.wrappers.TransformObservation(env, lambda obs: {"a": (obs.copy(),)}, space)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_every_autoreset_mode_stores_the_same_transitions(make, mode):
    makers = [lambda: nested(Counter(2)), lambda: nested(Counter(3, start=10))]
    envs = SyncVectorEnv(makers, copy=False, autoreset_mode=mode)
    buffer = make(obs=envs.single_observation_space)
    writer, actions, keys = buffer.vector_writer(envs), np.zeros(2, int), []
    writer.reset(envs.reset()[0])
    for _ in range(12):
        result = envs.step(actions)
        keys.append(writer.step(actions, *result))
        if mode == AutoresetMode.DISABLED and (ended := result[2].copy()).any():
            writer.reset(envs.reset(options={"reset_mask": ended})[0], ended)
    for lane, episode in zip(np.transpose(keys), ([0, 1], [10, 11, 12]), strict=True):
        rows = buffer.get(lane[lane >= 0])
        obs = rows.obs["a"][0].ravel()
        assert obs.tolist() == (episode * 6)[: len(rows)]
        assert_same(rows.next_obs["a"][0].ravel(), obs + 1)
        assert_same(rows.terminated, obs == episode[-1])
    assert {len(episode) for episode in buffer.episodes()} == {2, 3}
    assert (np.min(keys) == -1) == (mode == AutoresetMode.NEXT_STEP)


def test_final_obs_may_be_a_plain_batch_with_no_mask(make):
    buffer = make()
    writer = buffer.vector_writer(2, autoreset_mode=AutoresetMode.SAME_STEP)
    writer.reset([0, 10])
    writer.step([0, 0], [50, 11], [0, 0], [1, 0], [0, 0], {"final_obs": np.array([1, -1])})
    writer.step([0, 0], [51, 12], [0, 0], [0, 0])
    assert everything(buffer).obs.tolist() == [0, 10, 50, 11]
    assert everything(buffer).next_obs.tolist() == [1, 11, 51, 12]


def test_a_vector_writer_refuses_to_guess(make):
    buffer = make()
    with pytest.raises(ValueError, match="autoreset_mode"):
        buffer.vector_writer(2)
    ending = ([0, 0], [1, 1], [0, 0], [True, False])
    same_step = buffer.vector_writer(2, autoreset_mode="SameStep")
    with pytest.raises(ValueError, match="reset"):
        same_step.step(*ending)
    same_step.reset([0, 0])
    with pytest.raises(ValueError, match="final_obs"):
        same_step.step(*ending)
    disabled = buffer.vector_writer(num_envs=2, autoreset_mode="Disabled")
    disabled.reset([0, 0])
    disabled.step(*ending)
    with pytest.raises(ValueError, match=r"\[0\] have no episode"):
        disabled.step(*ending)
    assert len(buffer) == 2


def test_a_vector_writer_finds_its_place_again_after_an_error(make):
    buffer = make()
    writer = buffer.vector_writer(1, autoreset_mode="NextStep")
    writer.reset([0])
    writer.step([0], [1], [0], [0])
    with pytest.raises(sr.SchemaError):
        writer.step([0.5], [2], [0], [0])
    assert writer.step([0], [3], [0], [0]).tolist() == [-1]
    writer.step([0], [4], [0], [0])
    assert everything(buffer).obs.tolist() == [0, 3]
    assert steps_left(buffer) == [1, 1]


def test_update_writes_back_reward_and_extras(make):
    buffer = make(3, extras={"state": {"h": sr.Field(2)}, "other": sr.Field()})
    add_steps(buffer, 4, state={"h": np.zeros((4, 2))}, other=np.arange(4))
    keys, values = np.array([[0, 1], [-1, 3]]), np.arange(8).reshape(2, 2, 2)
    assert buffer.update(keys, state={"h": values}, reward=values[..., 0]) == 2
    rows = everything(buffer)
    assert rows.state["h"].tolist() == [[2, 3], [0, 0], [6, 7]]
    assert (rows.reward.tolist(), rows.other.tolist()) == ([2, 0, 6], [1, 2, 3])
    assert buffer.stats().stale_updates == 1
    for fields in [{}, {"obs": [1]}, {"terminated": [2]}, {"reward": [9], "other": [1, 2]}]:
        with pytest.raises(sr.SchemaError):
            buffer.update([1], **fields)
    assert_same(everything(buffer), rows)


def test_a_view_of_the_slot_being_overwritten_can_be_added(make):
    buffer = make(1, sr.Field(2))
    buffer.add([1, 1], 0, [2, 2], 0, False)
    view = buffer.view()
    buffer.add(view.next_obs[0], 0, view.obs[0], 0, False)
    assert (view.obs.tolist(), view.next_obs.tolist()) == ([[2, 2]], [[1, 1]])


def step_with_ids(writer, ids, step):
    """Environment i observes 10 i + step."""
    obs, zeros = 10.0 * np.array(ids) + step, np.zeros(len(ids), int)
    return writer.step(zeros, obs, zeros, zeros, zeros, {"env_id": np.int32(ids)})


@pytest.mark.parametrize("ids", [[0, 1], [2, 3], [1, 0]])
def test_asynchronous_environments_are_refused_and_never_mixed(make, ids):
    buffer = make()
    writer = buffer.vector_writer(num_envs=2, autoreset_mode="next_step")
    writer.reset([0, 10])
    for step in (1, 2, 3):
        step_with_ids(writer, ids, step)
    for others in ([3, 0], [0]):
        with pytest.raises(ValueError, match="asynchronous.*writer"):
            step_with_ids(writer, others, 4)
    rows = everything(buffer)
    assert len(rows) == (6 if ids == [0, 1] else 4)
    assert_same(rows.next_obs, rows.obs + 1)


def test_an_environments_own_env_id_is_only_information(make):
    writer, zeros = make().vector_writer(num_envs=2, autoreset_mode="next_step"), np.zeros(2, int)
    writer.reset(zeros)
    for task in (5, 6):
        info = {"env_id": zeros + task, "_env_id": np.ones(2, bool)}
        assert writer.step(zeros, zeros, zeros, zeros, zeros, info).min() >= 0


def test_infos_may_be_a_list(make):
    def stored(wrap):
        options = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        envs = wrap(gym.make_vec("CartPole-v1", 2, "sync", vector_kwargs=options))
        buffer, actions = make(obs=sr.Field(4)), np.zeros(2, int)
        writer = buffer.vector_writer(envs)
        writer.reset(envs.reset(seed=0)[0])
        for _ in range(30):
            writer.step(actions, *envs.step(actions))
        return everything(buffer)

    rows = stored(gym.wrappers.vector.DictInfoToList)
    assert rows.terminated.any()
    assert_same(rows, stored(lambda envs: envs))
