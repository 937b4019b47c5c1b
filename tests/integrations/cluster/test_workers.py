"""Fills, collectors and weights on every node."""

import os
import re
import signal
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import pytest

import shmreplay as sr

from ...processes import PATIENCE
from ...programs import STRICT, blocks_of, save_tutorials
from ...support import ROOT, assert_same, exists, script, wait_until
from ...systems import is_alive
from ..loopback import RAY_MARKS
from .nodes import on_node, other_node, rows_of, scalars

pytestmark = RAY_MARKS


def test_workers_see_the_gpus_and_their_policys_weights(sharded):
    def make_policy(weights, env, index, rng):
        sees_gpus = os.environ.get("CUDA_VISIBLE_DEVICES") != ""
        return lambda obs, info: int(sees_gpus and weights.fetch()[1][0])

    with sharded.for_env("CartPole-v1", 20) as buffer, sr.SharedWeights(np.ones(1)) as weights:
        buffer.fill("CartPole-v1", workers=1, policy=partial(make_policy, weights), progress=False)
        assert buffer.sample(200).action.all()


def test_fill_prefetch_save_and_load(sharded, tmp_path):
    from shmreplay.integrations.torch import prefetch

    with sharded.for_env("CartPole-v1", 1001, priority=sr.Proportional()) as buffer:
        result = buffer.fill("CartPole-v1", 700, workers=1, seed=0, progress=False)
        assert (result.transitions, result.reached, len(buffer)) == (700, True, 700)
        saved = rows_of(buffer)
        assert len(np.unique(saved.obs, axis=0)) == 700
        for _, batch in zip(range(5), prefetch(buffer, 32), strict=False):
            assert buffer.update_priorities(batch.key, batch.reward) == 32
        buffer.save(tmp_path / "saved")
    assert sorted(os.listdir(tmp_path / "saved")) == ["shard-0-of-2.npz", "shard-1-of-2.npz"]
    with sharded.load(tmp_path / "saved") as loaded:
        assert_same(rows_of(loaded), saved)
        assert (loaded.capacity, loaded.update_priorities(saved.key, saved.reward)) == (1001, 700)
        assert len({member.node for member in loaded._cluster.members.values()}) == 2


def test_a_failed_fill_stops_on_every_node(sharded, tmp_path):
    def first_fails():
        import gymnasium

        try:
            (tmp_path / "first").touch(exist_ok=False)
        except FileExistsError:
            return gymnasium.make("Acrobot-v1")
        raise OSError("no licence")

    with sharded.for_env("Acrobot-v1", 2_000_000) as buffer:
        with pytest.raises(sr.WorkerError, match="no licence"):
            buffer.fill(first_fails, workers=1, progress=False)
        assert len(users_of([member.name for member in buffer._cluster.members.values()])) == 2


def test_changes_to_an_instance_reach_every_node(sharded):
    class Remade(gym.Env, gym.utils.EzPickle):
        observation_space = action_space = gym.spaces.Discrete(1)
        reward = 1.0

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, self.reward, True, False, {}

    env = Remade()
    env.reward = 5.0
    with sharded.for_env(env, 10) as buffer:
        assert buffer.fill(env, workers=1, progress=False).mean_return == 5


def users_of(names):
    from shmreplay._store.discovery import attached_processes

    by_path = attached_processes(names).values()
    return [psutil.Process(user["pid"]) for users in by_path for user in users]


@pytest.mark.long
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_a_drivers_end_leaves_no_segment_and_no_worker(cluster, ending):
    code = f"""
        import ray
        from shmreplay.integrations.ray import ShardedBuffer
        ray.init({cluster.address!r}, logging_level="ERROR")
        with ShardedBuffer.for_env("Acrobot-v1", 2_000_000) as buffer:
            print(*(member.name for member in buffer._cluster.members.values()), flush=True)
            buffer.fill("Acrobot-v1", workers=1, progress=False)
    """
    with subprocess.Popen(
        [sys.executable, *script(code)[-2:]], stdout=subprocess.PIPE, text=True
    ) as driver:
        try:
            # Ray prints its own news to a driver's standard output.
            names = next(line for line in driver.stdout if line.startswith("shmreplay-")).split()
            wait_until(lambda: len(users_of(names)) == 4)  # an actor and a worker on each node
            processes = users_of(names)
        finally:
            driver.send_signal(getattr(signal, ending))
    wait_until(lambda: not any(map(exists, names)) and not any(map(is_alive, processes)))


@pytest.mark.long
def test_the_code_in_the_docs_runs(cluster, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks_of(ROOT / "docs/guides/ray.md")))
    save_tutorials("agent.py", tmp_path)
    environment = STRICT | {"RAY_ADDRESS": cluster.address}
    subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, check=True, timeout=3 * PATIENCE
    )


def test_a_collectors_workers_are_distinct_follow_the_weights_and_fail_a_draw(sharded):
    def make_actor(weights, envs, index, rng):
        def act(obs, info, first, reward):
            version, state = weights.fetch()
            assert state["w"][0] == version
            if version == 4 and index == 1:
                raise OSError("diverged")
            return sr.Act(
                np.zeros(2, int), worker=[index] * 2, version=[version] * 2, own=[own] * 2
            )

        own = rng.random()
        return act

    def newest(name):
        return set(buffer.sample(64, newest=2, min_size=4, timeout=PATIENCE)[name].tolist())

    extras, reports = dict.fromkeys(("worker", "version", "own"), sr.Field()), []
    with sharded.for_env("CartPole-v1", 10_000, extras=extras) as buffer:
        pytest.raises(ValueError, buffer.collector, "CartPole-v1", 0).match("workers")
        pytest.raises(sr.SchemaError, buffer.collector, "CartPole-v1", from_info=["cost"])
        weights = buffer.weights({"w": np.zeros(2)})
        options = {"num_envs": 2, "vector_policy": partial(make_actor, weights), "seed": 0}
        collector = buffer.collector("CartPole-v1", 1, **options).start()
        wait_until(lambda: newest("worker") == {0, 1})
        assert len(newest("own")) == 2
        assert [weights.publish({"w": np.full(2, float(n))}) for n in (1, 2, 3)] == [1, 2, 3]
        wait_until(lambda: newest("version") == {3})
        wait_until(
            lambda: reports.extend(collector.episodes()) or len({x.env for x in reports}) > 3
        )
        assert {report.env for report in reports} == {0, 1, 2, 3}
        names = on_node(other_node(), lambda own: own.name, weights), weights.name

        weights.publish({"w": np.full(2, 4.0)})
        with pytest.raises(sr.WorkerError, match="(?s)worker 1 failed.*diverged"):
            wait_until(lambda: not len(buffer.sample(1)))
        pytest.raises(sr.WorkerError, collector.stop).match("diverged")
        result, stats = collector.result(), buffer.stats()
        assert (result.transitions, result.episodes) == (stats.added, stats.episodes)
        assert len(buffer.sample(8)) == 8
        assert collector.episodes()
        assert not collector.episodes()
        pytest.raises(RuntimeError, collector.start).match("once")
    assert len(set(names)) == 2
    assert not any(map(exists, names))


@pytest.mark.long
def test_a_worker_that_fails_at_once_ends_a_waiting_draw(sharded):
    def make_policy(env, index, rng):
        raise OSError("no licence")

    with sharded.for_env("CartPole-v1", 1000, queue=sr.Queue(4)) as buffer:
        collector = buffer.collector("CartPole-v1", 1, policy=make_policy, progress=True).start()
        for wait in (buffer.take, partial(buffer.sample, min_size=100)):
            pytest.raises(sr.WorkerError, wait, 1, timeout=PATIENCE).match("no licence")
        pytest.raises(sr.WorkerError, collector.stop)


@pytest.mark.long
def test_a_fills_indices_are_unique_across_nodes(sharded):
    def make_policy(env, index, rng):
        return lambda obs, info: sr.Act(0, env=index)

    with sharded.for_env("CartPole-v1", 4000, extras={"env": sr.Field()}) as buffer:
        buffer.fill("CartPole-v1", workers=0, num_envs=3, policy=make_policy, progress=False)
        assert set(rows_of(buffer).env) == set(range(6))


@pytest.mark.long
def test_weights_have_every_member_on_a_node_with_no_shard(sharded):
    import ray

    def use(weights):
        version, state = weights.fetch()
        try:
            weights.publish([np.zeros(3)])
        except sr.SchemaError:
            return version, state[0][0], weights.publish([state[0] + 1]), weights.version

    with scalars(sharded, nodes=[ray.get_runtime_context().get_node_id()]) as buffer:
        with buffer.weights([np.zeros(50_000)]) as weights:
            for _ in range(5):
                weights.publish([np.full(50_000, 7.0)])
            assert on_node(other_node(), use, weights) == (5, 7, 6, 6)
            assert on_node(other_node(), use, weights) == (6, 8, 7, 7)
            version, (array,) = weights.fetch()
            assert (version, set(array)) == (7, {9})
        pytest.raises(sr.BufferClosed, weights.fetch)


@pytest.mark.long
@pytest.mark.parametrize(
    ("example", "arguments", "least"),
    [("apex_dqn", "--goal 200", 150), ("impala", "--updates 150", 60)],
)
def test_an_example_learns_on_the_cluster(cluster, example, arguments, least):
    pytest.importorskip("torch")
    command = [f"scripts/examples/{example}.py", "--ray", cluster.address, *arguments.split()]
    output = subprocess.check_output([sys.executable, *command], cwd=ROOT, text=True)
    assert int(re.search(r"mean return (\d+)", output)[1]) >= least
