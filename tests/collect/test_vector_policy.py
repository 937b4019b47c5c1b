"""One call to the policy for all of a worker's environments, and extras from `info`."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import shmreplay as sr

from ..envs import Counter
from ..processes import PATIENCE, START_METHODS
from ..support import assert_same, everything
from ..systems import die
from .clocks import CLOCKS, WAYS, Clock, Clocks, answering
from .filling import fill, filled

each_clock = pytest.mark.parametrize("env", CLOCKS.values(), ids=CLOCKS)
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
COST = {"extras": {"cost": sr.Field()}}


def acting(act):
    return lambda envs, index, rng: act


def clock_rows(env, size=101, buffer_options=(), **options):
    return filled(
        env, size, buffer_options=buffer_options, **{"workers": 0, "num_envs": 4} | options
    )[0]


@each_clock
@pytest.mark.parametrize(("size", "num_envs"), [(1, 5), (101, 1), (203, 5)])
def test_each_stored_action_answered_the_stored_obs(env, size, num_envs):
    rows = clock_rows(env, size, workers=2, num_envs=num_envs, vector_policy=answering)
    assert (rows.action == rows.obs[:, 0] + 1).all()
    assert (rows.next_obs == rows.obs + 1).all()
    assert (rows.reward == 11 * rows.action).all()


@each_clock
def test_the_factory_gets_the_native_version_if_there_is_one(env):
    calls = []

    def factory(envs, index, rng):
        calls.append((envs, index, rng))
        return answering(envs, index, rng)

    clock_rows(env, vector_policy=factory)
    [(envs, index, rng)] = calls
    assert isinstance(envs, SyncVectorEnv if env is Clock else Clocks)
    assert (envs.num_envs, index, type(rng)) == (4, 0, np.random.Generator)


@each_clock
def test_first_marks_a_reset_and_reward_is_the_one_just_earned(env):
    seen = []

    def act(obs, info, first, reward):
        seen.append((obs[:, 0].copy(), first, reward))
        return obs[:, 0].astype(int) + 1

    clock_rows(env, vector_policy=acting(act))
    time, first, reward = map(np.array, zip(*seen, strict=True))
    assert first[1:].any()
    np.testing.assert_array_equal(first, time == 0, strict=True)
    np.testing.assert_array_equal(reward, 11 * time)


@each_clock
def test_an_act_carries_extras_and_priorities(make, env):
    def act(obs, info, first, reward):
        return sr.Act([0] * len(obs), seen=obs, began=first, priority=obs[:, 0] + 1)

    extras = {"seen": sr.Field(1), "began": sr.Field((), bool)}
    buffer = make(obs=sr.Field(1), extras=extras, priority=sr.Proportional(epsilon=1e-9))
    fill(buffer, env, workers=0, num_envs=3, vector_policy=acting(act))
    rows = everything(buffer)
    assert_same((rows.seen, rows.began), (rows.obs, rows.obs[:, 0] == 0))
    np.testing.assert_allclose(buffer.priorities(rows.key), rows.obs[:, 0] + 1, rtol=1e-6)


@each_clock
def test_a_column_of_actions_reaches_the_environment_in_its_own_shape(env):
    rows = clock_rows(env, vector_policy=acting(lambda obs, *_: obs.astype(int) + 1))
    assert (rows.reward == 11 * (rows.obs[:, 0] + 1)).all()


def test_an_environment_cannot_change_the_policys_array():
    class Halving(Counter):
        def step(self, action):
            action /= 2
            return super().step(action)

    ones = np.ones((4, 2), np.float32)
    env = Halving(action_space=spaces.Box(0, 1, (2,)))
    assert (clock_rows(env, vector_policy=acting(lambda *_: ones)).action == 1).all()


@pytest.mark.extras
def test_actions_and_extras_may_be_tensors():
    torch = pytest.importorskip("torch")
    gain = torch.full((1,), 0.25, requires_grad=True)

    def act(obs, info, first, reward):
        push = torch.from_numpy(obs) * gain
        return sr.Act({"push": push, "gear": torch.ones(4).long()}, cost=push[:, 0].bfloat16())

    env = Counter(action_space=spaces.Dict(push=spaces.Box(0, 1, (1,)), gear=spaces.Discrete(2)))
    rows = clock_rows(env, buffer_options=COST, vector_policy=acting(act))
    assert_same(rows.action, {"push": rows.obs / 4, "gear": np.ones(101, np.int64)})
    assert_same(rows.cost, rows.obs[:, 0] / 4)


@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1"])
def test_a_seed_fixes_the_environments_the_rng_and_the_action_space(env):
    def factory(envs, index, rng):
        return lambda *_: envs.action_space.sample() * (rng.random(4) < 0.9)

    first, again, other = (clock_rows(env, vector_policy=factory, seed=s) for s in (1, 1, 2))
    assert_same(first, again)
    assert (first.action != other.action).any()


@pytest.mark.parametrize("method", START_METHODS)
def test_each_worker_has_its_index(method):
    def factory(envs, index, rng):
        return lambda *_: np.full(envs.num_envs, index)

    rows = clock_rows(Clock, workers=2, vector_policy=factory, start_method=method)
    assert np.bincount(rows.action).tolist() == [51, 50]


@each_clock
def test_a_killed_worker_is_replaced_and_the_count_is_exact(env, tmp_path):
    def act(obs, *_):
        if obs.max() == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            die()
        return obs[:, 0].astype(int) + 1

    rows, result = filled(env, 203, workers=1, num_envs=4, vector_policy=acting(act))
    assert result.restarts == 1
    assert (rows.action == rows.obs[:, 0] + 1).all()
    assert (rows.next_obs == rows.obs + 1).all()


@each_clock
def test_a_collector_takes_the_last_slots_of_a_buffer_that_rejects(make, env):
    buffer, options = make(obs=sr.Field(1), on_full="reject"), {"env_kwargs": {"lengths": (9,)}}
    with sr.Collector(buffer, env, 2, num_envs=16, vector_policy=answering, **options) as collector:
        for _ in range(2):
            rows = buffer.sample(100, min_size=100, timeout=PATIENCE)
            assert (rows.action == rows.obs[:, 0] + 1).all()
            buffer.clear()
    assert collector.result().transitions == buffer.stats().added


@each_clock
@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (sr.Act(0, cost=[0, 0]), r"'action' expects shape \(2,\)"),
        (sr.Act([0, 0, 0], cost=[0, 0]), r"'action' expects shape \(2,\)"),
        (sr.Act([0.5, 0], cost=[0, 0]), "'action' expects whole numbers"),
        (None, "'action' expects"),
        ([0, 0], "'cost' is missing"),
        (sr.Act([0, 0], cost=[0, 0, 0]), r"'cost' expects shape \(2,\)"),
        (sr.Act([0, 0], cost=[0, 0], value=[0, 0]), "'value' is not a field"),
    ],
)
def test_a_wrong_answer_names_the_field_and_stores_nothing(make, env, answer, message):
    buffer = make(obs=sr.Field(1), **COST)
    with pytest.raises(sr.WorkerError, match=message):
        fill(buffer, env, workers=0, num_envs=2, vector_policy=acting(lambda *_: answer))
    assert buffer.stats().added == 0


def test_mistaken_options_are_refused_before_any_worker_starts(make):
    buffer = make(obs=sr.Field(1))
    with pytest.raises(ValueError, match="only one"):
        sr.Collector(buffer, Clock, policy=answering, vector_policy=answering)
    with pytest.raises(TypeError, match=r"factory.*act\(obs, info, first, reward\)"):
        sr.Collector(buffer, Clock, vector_policy=lambda obs, info, first, reward: 0)
    with pytest.raises(sr.SchemaError, match="'cost', which is not an extra"):
        sr.Collector(buffer, Clock, from_info=("cost",))


@each_way
@pytest.mark.parametrize("lengths", [(2, 3, 4, 5), (3,), (1,)], ids=["apart", "together", "always"])
def test_from_info_is_the_steps_own_wherever_episodes_end(way, lengths):
    options = {"from_info": ("cost",), "env_kwargs": {"lengths": lengths}}
    rows = clock_rows(buffer_options=COST, **way, **options)
    assert_same(rows.cost, rows.next_obs[:, 0] / 2)


@each_clock
def test_the_default_policy_leaves_from_info_alone(env):
    extras = {"cost": sr.Field(), "log_prob": sr.Field()}
    rows = clock_rows(env, buffer_options={"extras": extras}, from_info="cost")
    assert_same(rows.cost, rows.next_obs[:, 0] / 2)
    np.testing.assert_allclose(rows.log_prob, -np.log(10), rtol=1e-6)


@each_way
def test_from_info_may_be_nested(way):
    def info(time):
        return {"cost": {"time": time, "both": np.float32([time, -time])}}

    extras = {"cost": {"time": sr.Field(), "both": sr.Field(2)}}
    rows = clock_rows(
        buffer_options={"extras": extras}, from_info="cost", env_kwargs={"info": info}, **way
    )
    assert_same(
        rows.cost, {"time": rows.next_obs[:, 0], "both": rows.next_obs * np.float32([1, -1])}
    )


@each_way
@pytest.mark.parametrize("lacking", [1, 3])
def test_a_step_that_lacks_a_key_names_it_and_is_not_stored(make, way, lacking):
    def info(time):
        return {"other": 1} if time == lacking else {"cost": 1}

    buffer = make(obs=sr.Field(1), **COST)
    with pytest.raises(sr.WorkerError, match="from_info has 'cost', but"):
        fill(buffer, workers=0, num_envs=8, from_info="cost", env_kwargs={"info": info}, **way)
    assert set(everything(buffer).next_obs[:, 0]) == set(range(1, lacking))


@each_way
@pytest.mark.parametrize(
    "times", [(), (2, 3), (1, 2, 3, 4, 5)], ids=["never", "at times", "always"]
)
def test_an_action_in_info_replaces_the_policys(way, times):
    def info(time):
        return {"cost": 0} | ({"action": 9 - time} if time in times else {})

    options = {"from_info": ("action", "cost"), "env_kwargs": {"info": info}}
    rows = clock_rows(buffer_options=COST, **way, **options)
    time = rows.next_obs[:, 0].astype(np.int64)
    assert_same(rows.action, np.where(np.isin(time, times), 9 - time, time))


@each_way
def test_a_wrong_action_in_info_is_not_stored(make, way):
    buffer, kwargs = make(obs=sr.Field(1)), {"info": lambda _: {"action": np.ones(2)}}
    with pytest.raises(sr.WorkerError, match="'action' expects shape"):
        fill(buffer, workers=0, num_envs=2, from_info="action", env_kwargs=kwargs, **way)
    assert len(buffer) == 0


def test_an_extra_comes_from_info_or_the_policy_but_not_both(make):
    buffer, policy = make(obs=sr.Field(1), **COST), acting(lambda *_: sr.Act([0], cost=[0]))
    with pytest.raises(sr.WorkerError, match="'cost' is in from_info"):
        fill(buffer, Clock, workers=0, vector_policy=policy, from_info="cost")
    assert len(buffer) == 0


@each_way
def test_a_vector_reward_is_stored_and_its_return_is_the_sum(make, way):
    buffer, scale = make(120, obs=sr.Field(1), reward=sr.Field(2)), np.array([1.0, 2.0])
    result = fill(
        buffer, workers=0, num_envs=4, env_kwargs={"scale": scale, "lengths": (2,)}, **way
    )
    rows = everything(buffer)
    np.testing.assert_array_equal(rows.reward, 11 * rows.next_obs * scale)
    assert result.mean_return == (11 + 22) * 3


@each_clock
def test_a_policy_sees_the_whole_of_a_vector_reward(make, env):
    buffer = make(obs=sr.Field(1), reward=sr.Field(2), extras={"earned": sr.Field(2)})
    policy = acting(lambda obs, info, first, reward: sr.Act([0] * 3, earned=reward))
    scale = np.array([1.0, 2.0])
    fill(buffer, env, workers=0, num_envs=3, vector_policy=policy, env_kwargs={"scale": scale})
    rows = everything(buffer)
    np.testing.assert_array_equal(rows.earned, 10 * rows.obs * scale)


@each_way
def test_a_scalar_is_not_spread_over_a_vector_reward(make, way):
    buffer = make(obs=sr.Field(1), reward=sr.Field(2))
    with pytest.raises(sr.WorkerError, match="'reward' expects shape"):
        fill(buffer, workers=0, num_envs=2, **way)
    assert len(buffer) == 0
