"""The forms in which same-step environments give an episode's last observation."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import shmreplay as sr
from shmreplay._util.tree import map_leaves

from ..envs import Counter
from ..support import assert_same, everything, passed_on
from .nested import ENDED, NESTED, observations


def row(i):
    return map_leaves(lambda array: array[i], observations([11, 12, 13]))


def started(buffer):
    writer = buffer.vector_writer(num_envs=3, autoreset_mode="same_step")
    writer.reset(observations([1, 2, 3]))
    return writer


def step(writer, info, after=(21, 22, 23)):
    return writer.step([0] * 3, observations(after), [0] * 3, ENDED, False, info)


@pytest.mark.parametrize(
    "info",
    [
        {"final_obs": observations([11, 12, 13])},
        {"final_obs": observations([11, 0, 13]), "_final_obs": ENDED},
        {"final_obs": observations([11, np.nan, 13], float), "_final_obs": ENDED},
        {"final_obs": np.array([row(0), None, row(2)], object), "_final_obs": ENDED},
        {"final_obs": [row(0), None, row(2)]},
        [{"final_obs": row(0)}, {}, {"final_obs": row(2)}],
        {"final_observation": observations([11, 0, 13]), "_final_observation": ENDED},
    ],
    ids=["batched", "masked", "masked floats", "objects", "list", "list of infos", "ManiSkill"],
)
def test_only_the_ended_take_their_final_obs(make, info):
    buffer = make(obs=NESTED)
    step(writer := started(buffer), info)
    writer.step([0] * 3, observations([31, 32, 33]), [0] * 3, [False] * 3)
    rows = everything(buffer)
    assert_same(rows.obs, observations([1, 2, 3, 21, 22, 23]))
    assert_same(rows.next_obs, observations([11, 22, 13, 31, 32, 33]))


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({}, "environment 0 ended"),
        ({"final_obs": observations([11, 12, 13]), "_final_obs": [1, 1, 0]}, "environment 2 ended"),
        ({"final_obs": np.array([row(0), None, None], object)}, "environment 2 ended"),
        ({"final_obs": observations([11, 13])}, "'next_obs.pose' expects shape"),
        ({"final_obs": observations([11, 12, 13]) | {"pose": np.ones((3, 1))}}, "'next_obs.pose'"),
        ({"final_obs": observations([11, 12, 99])}, "'next_obs.parts.0' expects values"),
        ({"final_obs": observations([11, 12, 13.5], float)}, "'next_obs.parts.0' expects whole"),
        ({"final_obs": {"pose": np.ones((3, 2))}}, "'next_obs' expects a dict"),
    ],
)
def test_a_missing_or_wrong_final_obs_stores_nothing(make, info, message):
    buffer = make(obs=NESTED)
    with pytest.raises(ValueError, match=message):
        step(started(buffer), info)
    assert len(buffer) == 0


@pytest.mark.parametrize("final", [observations([11, 12, 13]), [row(0), None, row(2)]])
def test_a_wrong_first_obs_of_the_next_episode_stores_nothing(make, final):
    buffer = make(obs=NESTED)
    with pytest.raises(sr.SchemaError, match="expects values from 1 to 50, but got 99"):
        step(started(buffer), {"final_obs": final}, after=(21, 22, 99))
    assert len(buffer) == 0


def test_a_step_that_was_stored_just_before_a_close_gives_its_keys(make):
    buffer, info = make(obs=NESTED), {"final_obs": observations([11, 12, 13])}
    writer = started(handle := passed_on(buffer))
    reset = writer.reset

    def close_and_reset(*arguments):
        handle.close()
        reset(*arguments)

    writer.reset = close_and_reset
    assert step(writer, info).tolist() == [0, 1, 2]
    with pytest.raises(sr.BufferClosed):
        step(writer, info)
    assert len(buffer) == 3


def play(make, env, steps):
    envs = SyncVectorEnv([lambda: env], autoreset_mode=AutoresetMode.SAME_STEP)
    buffer = make(obs=sr.Field(1))
    writer = buffer.vector_writer(envs)
    writer.reset(envs.reset()[0])
    for _ in range(steps):
        writer.step([0], *envs.step([0]))
    return everything(buffer).next_obs[:, 0].tolist()


def test_a_final_obs_that_the_reset_overwrote_is_an_error(make):
    with pytest.raises(ValueError, match="reuses its observation array.*return a copy"):
        play(make, Counter(2), 3)


def test_an_episode_may_end_where_the_next_begins(make):
    assert play(make, TransformObservation(Counter(2), lambda x: x % 2, None), 5) == [1, 0, 1, 0, 1]
    still = np.ones(1, np.float32)
    assert play(make, TransformObservation(Counter(2), lambda _: still, None), 5) == [1] * 5


@pytest.mark.parametrize("mode", ["next_step", "disabled"])
def test_a_final_obs_shows_a_wrong_autoreset_mode(make, mode):
    buffer = make(obs=NESTED)
    writer = buffer.vector_writer(num_envs=3, autoreset_mode=mode)
    writer.reset(observations([1, 2, 3]))
    with pytest.raises(ValueError, match="pass autoreset_mode='same_step'"):
        step(writer, {"final_obs": observations([11, 12, 13])})
    assert len(buffer) == 0
    for harmless in (observations([21, 12, 23]), "something else"):
        writer.reset(observations([1, 2, 3]))
        assert step(writer, {"final_obs": harmless}).min() >= 0
