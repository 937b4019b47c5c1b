"""Workers that collect fields of varying length, and cameras as JPEG."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

import shmreplay as sr
from shmreplay._collect.infos import BatchedInfos

from ..envs import Sprite
from ..processes import START_METHODS
from ..ragged import LIMIT, SPACES, Ragged, assert_steps, leaves, sample, stored
from ..support import assert_same, everything

each_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
fill = partial(sr.fill, workers=0, progress=False, seed=0)


def echo(env, index, rng):
    return lambda obs, info: sr.Act(obs, seen=obs)


def echo_all(envs, index, rng):
    return lambda obs, *_: sr.Act(obs, seen=obs)


def plain_echo(env, index, rng):
    return lambda obs, *_: obs


@each_space
@pytest.mark.parametrize("how", [{"policy": echo}, {"vector_policy": echo_all}], ids=["one", "all"])
def test_a_policy_gives_actions_and_extras_that_vary(make, space, how):
    buffer = make(9, space, space, extras={"seen": space}, max_length=LIMIT)
    assert fill(buffer, partial(Ragged, space), num_envs=2, **how).transitions == 9
    assert_steps(buffer, space, action=-1, seen=-1)


@each_space
@pytest.mark.parametrize("how", ["policy", "vector_policy"])
def test_actions_and_extras_that_vary_come_from_info(make, space, how):
    buffer = make(9, space, space, extras={"seen": space}, max_length=LIMIT)
    env = partial(Ragged, space, with_info=True)
    fill(buffer, env, num_envs=2, from_info=("seen", "action"), **{how: plain_echo})
    assert_steps(buffer, space, action=0, seen=0)


@each_space
def test_a_native_info_may_be_batched_as_observations_are(make, space):
    values = [sample(space, number) for number in (0, 2)]
    info = {"seen": concatenate(space, values, create_empty_array(space, 2))}
    buffer = make(9, space, max_length=LIMIT)
    value = BatchedInfos(2).value(info, "seen", buffer.fields["obs"], 1, False)
    row = buffer.get(buffer.add(value, 0, value, 0, False))
    assert stored(row, "obs") == leaves(space, values[1], "obs")


@pytest.mark.parametrize("kind", ["points", "stacked dicts", "pairs", "a pair"])
@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_random_sequences_stay_within_their_limit(make, kind, mode):
    def native(num_envs):
        return SyncVectorEnv([single] * num_envs, autoreset_mode=mode)

    space = SPACES[kind]
    single, buffer = partial(Ragged, space), make(30, space, space, max_length=3)
    spec = gym.envs.registration.EnvSpec(
        "Ragged-v0", single, vector_entry_point=mode and native, disable_env_checker=True
    )
    fill(buffer, spec, num_envs=2)
    assert_steps(buffer, space)
    lengths = next(x for name, x in everything(buffer).lengths.items() if "action" in name)
    assert set(lengths.tolist()) == {1, 2, 3}


def test_what_workers_cannot_do_is_refused(make):
    graph, pairs, pair = SPACES["graph"], SPACES["pairs"], SPACES["a pair"]
    buffer = make(9, graph, graph, max_length=LIMIT)
    pytest.raises(ValueError, fill, buffer, Ragged(graph)).match("pass a policy")
    buffer = make(9, pairs, pairs, extras={"log_prob": sr.Field()}, max_length=LIMIT)
    pytest.raises(ValueError, fill, buffer, Ragged(pairs)).match("not 'log_prob'")
    pytest.raises(sr.SchemaError, fill, buffer, Ragged(pair)).match("'obs.0' in another way")
    with pytest.raises(sr.WorkerError, match="'log_prob', but a step's info has only"):
        fill(buffer, Ragged(pairs), from_info="log_prob")
    buffer = make(9, pairs, pairs, extras={"seen": pairs}, max_length=LIMIT)
    with pytest.raises(sr.WorkerError, match="'seen', but environment 0 gave none"):
        fill(buffer, Ragged(pairs), from_info="seen", vector_policy=plain_echo)
    with pytest.raises(sr.WorkerError, match="obs.0' has length ., and its max_length is 1"):
        fill(make(9, pairs, pairs, max_length=1), Ragged(pairs))


@pytest.mark.parametrize("method", START_METHODS[:2])
def test_a_collector_feeds_a_queue(make, method):
    space = gym.spaces.Tuple([SPACES["pairs"], SPACES["graph"]])
    buffer = make(60, space, space, extras={"seen": space}, max_length=LIMIT, queue=sr.Queue(3))
    with sr.Collector(buffer, partial(Ragged, space), 1, policy=echo, start_method=method):
        unrolls = buffer.take(2, timeout=60)
    assert unrolls.lengths["obs.1.nodes"].shape == (2, 3)
    assert_steps(buffer, space, action=-1, seen=-1)


def stay(envs, index, rng):
    return lambda *_: np.zeros(envs.num_envs, int)


@pytest.mark.extras
@pytest.mark.parametrize(
    "how", [{}, {"vector_policy": stay}, {"workers": 1}], ids=["one", "all", "apart"]
)
def test_a_worker_encodes_each_frame_once_from_the_picture_itself(make, monkeypatch, how):
    simplejpeg = pytest.importorskip("simplejpeg")
    given, encode = [], simplejpeg.encode_jpeg
    monkeypatch.setattr(
        simplejpeg, "encode_jpeg", lambda *x: given.append(x[0].tobytes()) or encode(*x)
    )
    buffer, direct = (
        make(48, Sprite.observation_space, frames=sr.SharedFrames(jpeg=50)) for _ in range(2)
    )
    fill(buffer, Sprite, num_envs=2, **how)
    assert len(given) == len(set(given))
    assert bool(given) != ("workers" in how)
    rows = everything(buffer)
    for reward in rows.reward.astype(int):
        obs, next_obs = (Sprite.picture(*divmod(at, 40)) for at in (reward - 1, reward))
        direct.add(obs, 0, next_obs, 0, False)
    assert_same((rows.obs, rows.next_obs), (everything(direct).obs, everything(direct).next_obs))
    assert [len(episode) for episode in buffer.episodes()] == [12] * 4
