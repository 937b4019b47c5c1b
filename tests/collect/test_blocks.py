"""`fill`'s workers store their steps in blocks."""

import time

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._collect import step_writers

from ..envs import Counter
from ..state import live_state
from ..support import assert_same, everything
from ..systems import die, needs_fork
from .filling import fill, filled

OWNED = {"extras": {"owner": sr.Field()}}
ENDLESS = 10**6  # steps in an episode


@pytest.mark.parametrize("workers", [0, 2])
def test_the_lock_is_taken_at_most_once_in_32_steps(workers):
    with sr.ReplayBuffer.for_env("CartPole-v1", 20_000) as buffer:
        assert fill(buffer, "CartPole-v1", workers=workers).transitions == len(buffer) == 20_000
        assert 20_000 / step_writers.BLOCK_ROWS < live_state(buffer)["turns"] <= 20_000 / 32


def test_episodes_run_on_from_block_to_block(make):
    buffer = make(3001, sr.Field(1))
    result = fill(buffer, Counter(300), num_envs=2, policy=lambda *_: lambda *_: 0)
    episodes = [episode.obs[:, 0].tolist() for episode in buffer.episodes()]
    assert episodes == [list(range(300))] * 8
    assert (result.transitions, result.episodes, result.mean_return) == (3001, 8, 300)


@needs_fork
def test_where_blocks_end_does_not_change_what_a_seed_gives(monkeypatch):
    def policy(env, index, rng):
        return lambda obs, info: sr.Act(np.random.randint(2), owner=index)  # noqa: NPY002

    def streams(seconds):
        monkeypatch.setattr(step_writers.BlockWriter, "seconds", seconds)
        options = {"policy": policy, "num_envs": 3, "start_method": "fork"}
        rows, _ = filled("CartPole-v1", 2003, buffer_options=OWNED, **options)
        return [(rows.obs[rows.owner == i], rows.action[rows.owner == i]) for i in range(6)]

    first = streams(np.inf)
    assert sorted(len(obs) for obs, _ in first) == [333] + [334] * 5
    for seconds in (0, 1e-4):
        assert_same(tuple(streams(seconds)), tuple(first))


def test_a_kill_loses_only_a_block_and_that_is_made_good():
    def die_at_500(step):
        if step == 500:
            die()

    options = {"workers": 1}
    whole, _ = filled(Counter(ENDLESS), 1200, **options)
    rows, result = filled(Counter(ENDLESS, on_step=die_at_500), 1200, **options)
    lives = np.split(rows.obs[:, 0], np.flatnonzero(rows.obs[:, 0] == 0)[1:])
    assert (result.restarts, len(lives)) == (2, 3)
    assert all(life.tolist() == list(range(len(life))) for life in lives)
    assert all(500 * 7 / 8 <= len(life) < 500 for life in lives[:2])
    assert_same(rows[: len(lives[0])], whole[: len(lives[0])])
    assert rows.action[len(lives[0]) :][:99].tolist() != rows.action[:99].tolist()


def test_a_slow_environments_rows_appear_at_once(make):
    buffer, stored = make(1000, sr.Field(1)), []

    def slow_down(step):
        if step > 995:
            stored.append(len(buffer))
            time.sleep(1.5 * step_writers.BLOCK_SECONDS)

    fill(buffer, lambda: Counter(on_step=slow_down), workers=0)
    assert stored[1:] == [996, 997, 998, 999]


def giving(priority_of):
    def act(obs, info):
        priority = priority_of(int(obs[0]))
        return 0 if priority is None else sr.Act(0, priority=priority)

    return lambda env, index, rng: act


@pytest.mark.parametrize("period", [1, 2, 7, 100])
def test_a_policy_may_give_priorities_to_some_steps(make, period):
    buffer = make(600, sr.Field(1), priority=sr.Rank(exact=True))
    fill(buffer, Counter(ENDLESS), workers=0, policy=giving(lambda t: None if t % period else -t))
    steps = np.arange(600)  # one with none takes the largest so far, or 1 if that is 0
    assert buffer.priorities(steps).tolist() == [0, *np.maximum(steps - steps % period, 1)[1:]]


def fail_at(step):
    return 1 / (step != 500)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("env", "policy", "message"),
    [
        (Counter(ENDLESS, on_step=lambda step: fail_at(step - 1)), None, "ZeroDivisionError"),
        (Counter(ENDLESS), giving(fail_at), "ZeroDivisionError"),
        (Counter(ENDLESS), giving(lambda t: np.nan if t == 500 else 1), "finite"),
        (Counter(ENDLESS), giving(lambda t: [1, 2] if t == 500 else 1), "priority"),
        (Counter(ENDLESS), lambda *_: lambda o, _: sr.Act(0, x=1) if o == 500 else 0, "'x'"),
    ],
    ids=["environment", "policy", "priority", "shape", "extra"],
)
def test_the_steps_before_an_error_are_kept(make, workers, env, policy, message):
    buffer = make(1000, sr.Field(1), priority=sr.Proportional())
    with pytest.raises(sr.WorkerError, match=message):
        fill(buffer, env, workers=workers, policy=policy)
    assert everything(buffer).obs[:, 0].tolist() == list(range(500))


def test_a_buffer_that_rejects_is_filled_to_its_last_slot():
    filled(Counter, 1001, buffer_options={"on_full": "reject"})
