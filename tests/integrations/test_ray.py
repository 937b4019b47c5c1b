"""On a real cluster of two nodes. They are skipped except under scripts/loopback-only."""

import copy
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import pytest

import shmreplay as sr

from .. import sized
from ..model import Model
from ..processes import PATIENCE
from ..programs import STRICT, blocks_of, save_tutorials
from ..reads import Member, Subject
from ..support import ROOT, assert_distributed, assert_same, exists, script, wait_until
from ..systems import is_alive
from .loopback import RAY_MARKS

pytestmark = RAY_MARKS
NODE = {
    "node_ip_address": "127.0.0.1",
    "include_dashboard": False,
    "num_cpus": 2,
    "object_store_memory": 10**8,
}


@pytest.fixture(scope="module")
def cluster():
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        with pytest.MonkeyPatch.context() as patch:  # hide GPUs, as earlier versions of Ray do
            patch.setenv("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "1")
            cluster.add_node(**NODE)
            cluster.add_node(**NODE)
        ray.init(address=cluster.address)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture
def sharded(cluster):
    from shmreplay.integrations.ray import ShardedBuffer

    return ShardedBuffer


def on_each_node(buffer, function):
    """`function(buffer, shard number)`, in a task on that shard's node."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Pinned

    task, members = ray.remote(function), buffer._cluster.members
    return ray.get(
        [
            task.options(scheduling_strategy=Pinned(m.node, False)).remote(buffer, i)
            for i, m in members.items()
        ]
    )


def add_rows(buffer, sizes):
    """Row n in all has obs n, and priority n + 1 if there are priorities. Returns the keys."""

    def add(buffer, shard):
        obs = np.arange(sum(sizes[:shard]), sum(sizes[: shard + 1]))
        priority = obs + 1 if buffer.local().options.priority else None
        return buffer.local().extend(
            obs, 0 * obs, obs + 1, obs, 0 * obs, consecutive=True, priority=priority
        )

    return np.concatenate(on_each_node(buffer, add))


def scalars(sharded, **options):
    return sharded(120, sr.Field(), sr.Field(), seed=0, **options)


def test_the_memory_of_compressed_frames_is_for_all_the_shards(sharded):
    with scalars(sharded, frames=sr.SharedFrames(compress=True, memory=2**16)) as buffer:
        memories = on_each_node(buffer, lambda buffer, _: buffer.local().options.frames.memory)
        assert memories == [2**15] * 2
        rows = buffer.get(add_rows(buffer, [30, 50]))
        assert (rows.obs.tolist(), rows.next_obs.tolist()) == ([*range(80)], [*range(1, 81)])


def test_local_is_the_shard_of_the_callers_own_node(sharded):
    import ray

    def where(buffer, shard):
        local = buffer.local()
        return ray.get_runtime_context().get_node_id(), local.name, local.add(0, 0, 0, 0, False)

    def owner(shard):
        return ray.get_runtime_context().get_node_id(), shard.buffer.name

    with scalars(sharded) as buffer:
        nodes, names, keys = zip(*on_each_node(buffer, where), strict=True)
        actors = [member.actor for member in buffer._cluster.members.values()]
        owners = ray.get([actor.__ray_call__.remote(owner) for actor in actors])
        assert owners == list(zip(nodes, names, strict=True))
        assert len(set(nodes)) == len(set(names)) == len(set(keys)) == 2
        assert buffer.stats() == sr.Stats(2, 120, 2, 0, 0, 0, 0)
    assert not any(map(exists, names))
    with pytest.raises(sr.BufferClosed):
        buffer.sample(1)


def test_nodes_chooses_where_shards_go(sharded, tmp_path):
    import ray

    here = ray.get_runtime_context().get_node_id()
    [other] = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["NodeID"] != here]
    with sharded.for_env("CartPole-v1", 50, nodes=iter([other]), metadata={"a": 1}) as buffer:
        assert on_each_node(buffer, lambda own, _: own.local().metadata) == [{"a": 1}]
        assert [member.node for member in buffer._cluster.members.values()] == [other]
        assert buffer.fill("CartPole-v1", workers=0, progress=False).transitions == 50
        with pytest.raises(sr.BufferNotFound, match=other):
            buffer.local()
        buffer.save(tmp_path)
    with sharded.load(tmp_path, nodes=[here], lock_timeout=7) as buffer:
        assert (len(buffer.local()), buffer.local()._store.lock_timeout) == (50, 7)
        assert buffer.metadata == {"a": 1}
    for nodes, error in [
        ([], ValueError),
        ([here] * 2, ValueError),
        (["head"], ValueError),
        (here, TypeError),
        (2, TypeError),
    ]:
        with pytest.raises(error, match="nodes"):
            scalars(sharded, nodes=nodes)


def test_keys_that_lost_their_high_bits_are_refused(sharded):
    with scalars(sharded, priority=sr.Proportional()) as buffer:
        add_rows(buffer, [10, 10])
        narrowed = buffer.sample(20).key.astype(np.int32)
        for handle in (buffer, buffer.local()):
            with pytest.raises(ValueError, match="int32"):
                handle.update_priorities(narrowed, np.ones(20))


def test_only_ray_passes_a_handle(sharded):
    with scalars(sharded) as buffer:
        add_rows(buffer, [10, 10])
        for keep in (pickle.dumps, copy.deepcopy):
            pytest.raises(TypeError, keep, {"replay": buffer}).match(r"save\(folder\)")
        copy.copy(buffer).close()
        assert len(buffer) == 20


def test_a_lone_rows_weight_is_against_the_least_likely_of_any_shard(sharded):
    with scalars(sharded, priority=sr.Proportional(1, 1, epsilon=0)) as buffer:
        add_rows(buffer, [2, 2])
        buffer.update_priorities([0, 1, 2**48, 2**48 + 1], [1, 2, 3, 4])
        for row in (buffer.sample(1) for _ in range(20)):
            np.testing.assert_allclose(row.weight, 1 / buffer.priorities(row.key), 1e-5)


def test_workers_see_the_gpus_and_their_policys_weights(sharded):
    def make_policy(weights, env, index, rng):
        sees_gpus = os.environ.get("CUDA_VISIBLE_DEVICES") != ""
        return lambda obs, info: int(sees_gpus and weights.fetch()[1][0])

    with sharded.for_env("CartPole-v1", 20) as buffer, sr.SharedWeights(np.ones(1)) as weights:
        buffer.fill("CartPole-v1", workers=1, policy=partial(make_policy, weights), progress=False)
        assert buffer.sample(200).action.all()


def test_every_handle_on_a_shard_keeps_lock_timeout(sharded):
    def of_fill(shard):
        job = new_job(shard.buffer._store.spec, "CartPole-v1")
        return Filling(shard.buffer, job, 0, 1)._handle._store.lock_timeout

    import ray

    from shmreplay._collect.arguments import new_job
    from shmreplay.integrations.ray._jobs import Filling

    with sharded.for_env("CartPole-v1", 10, lock_timeout=7) as buffer:
        assert on_each_node(buffer, lambda b, _: b.local()._store.lock_timeout) == [7, 7]
        assert ray.get(buffer._cluster.members[0].actor.__ray_call__.remote(of_fill)) == 7


def test_nothing_waits_forever_for_the_callers_own_pause(sharded, tmp_path):
    from shmreplay.integrations.torch import prefetch

    with scalars(sharded, limit=sr.RateLimit(1, tolerance=0)) as buffer:
        add_rows(buffer, [10, 10])
        with buffer.local().paused():
            buffer.sample(20)  # within the limit
            for call in (
                lambda: buffer.sample(20),
                lambda: next(prefetch(buffer, 20)),
                lambda: buffer.save(tmp_path),
                lambda: buffer.fill("CartPole-v1"),
            ):
                with pytest.raises(RuntimeError, match="paused"):
                    call()


def test_unequal_shards_are_drawn_from_as_one_buffer(sharded):
    with scalars(sharded, priority=sr.Proportional(alpha=1, beta=0.5, epsilon=0)) as buffer:
        with pytest.raises(sr.NotEnoughData):
            buffer.sample(1)
        keys, priorities = add_rows(buffer, [40, 4]), np.arange(1.0, 45)
        assert_distributed([buffer.sample(7, method="uniform").obs for _ in range(300)], [1] * 44)
        for _ in range(2):
            batches = [buffer.sample(7) for _ in range(300)]
            assert_distributed([batch.obs for batch in batches], priorities)
            assert_distributed(
                [batch.obs[0] >= 40 for batch in batches],
                [priorities[:40].sum(), priorities[40:].sum()],
            )
            for batch in batches:
                weights = priorities[batch.obs.astype(int)] ** -0.5
                np.testing.assert_allclose(batch.weight, weights / weights.max(), rtol=1e-5)
                assert_same(batch.key, keys[batch.obs.astype(int)])
            priorities[[3, 42]] = 50, 900
            assert buffer.update_priorities([keys[3], -1, keys[42]], [-50, np.nan, 900]) == 2
        with pytest.raises(ValueError, match="finite"):
            buffer.update_priorities(keys[[0, 43]], [5, np.inf])
        assert set(buffer.sample(44, method="uniform", replace=False).key) == set(keys)


def test_a_draw_takes_one_round_and_is_right_just_after_a_change(sharded, monkeypatch):
    with scalars(sharded) as buffer:
        add_rows(buffer, [10, 10])
        buffer.sample(80)
        add_rows(buffer, [50, 10])
        assert np.bincount(buffer.sample(80).key >> 48).tolist() == [60, 20]
        rounds, replies = [], buffer._cluster.replies
        monkeypatch.setattr(
            buffer._cluster, "replies", lambda requests: rounds.append(1) or replies(requests)
        )
        for _ in range(10):
            buffer.sample(33)
        assert len(rounds) == 10


def test_rank_weights_are_true_to_the_draw(sharded):
    with scalars(sharded, priority=sr.Rank(alpha=1, beta=1)) as buffer:
        add_rows(buffer, [12, 3])
        batch = buffer.sample(100_000)
        totals = np.bincount(batch.obs.astype(int), batch.weight)
        np.testing.assert_allclose(totals, totals.mean(), rtol=0.01)


def test_other_ways_of_reading_pass_through(sharded):
    with scalars(sharded) as buffer:
        add_rows(buffer, [30, 3])
        batch = buffer.sample(64, n_step=3, gamma=1, fields=["obs", "next_obs"])
        assert (batch.next_obs == np.minimum(batch.obs + 3, np.where(batch.obs < 30, 30, 33))).all()
        windows = buffer.sample_windows(16, 5, pad=None)  # only one shard has any
        assert (windows.obs.shape, (np.diff(windows.obs) == 1).all()) == ((16, 5), True)
        assert buffer.sample_bootstrap(16, 3).reward.shape == (3, 16)
        out = buffer.sample(64)
        assert buffer.sample(64, out=out) is out
        with pytest.raises(sr.NotEnoughData):
            buffer.sample_windows(1, 31, pad=None, timeout=0.05)
        with pytest.raises(ValueError, match="gamma"):
            buffer.sample(1, n_step=2)


def test_goals_streams_and_recent_rows_pass_through(sharded):
    def add(buffer, shard):  # episodes of 10 steps, from 0 and from 100
        obs = 100 * shard + np.arange(30)
        buffer.local().extend(obs, obs, obs + 1, obs, obs % 10 == 9, consecutive=True, priority=obs)

    with scalars(sharded, priority=sr.Proportional(stride=2)) as buffer:
        on_each_node(buffer, add)
        batch = buffer.sample(64, future="final", future_fields=["obs"], n_frames=2)
        assert (batch.future_obs[:, 1] == batch.action // 10 * 10 + 9).all()
        assert set(buffer.sample(400, method="uniform", newest=2).obs) == {28, 29, 128, 129}
        options = {"across_episodes": True, "pad": None, "stride": 2, "start_fields": ["obs"]}
        windows = buffer.sample_windows(64, 12, **options)
        assert (windows.is_first == (windows.obs % 10 == 0)).all()
        assert (windows[:, 3].start_obs == windows.obs[:, 11] - 11).all()
        assert windows.weight.min() < 1


@pytest.mark.filterwarnings("ignore:this buffer has priorities")
@pytest.mark.parametrize("turns", [23, pytest.param(1, marks=pytest.mark.long)])
def test_shards_with_extras_in_different_orders_give_the_models_rows(sharded, tmp_path, turns):
    from shmreplay._spec.schema import Schema
    from shmreplay._spec.spec import Spec
    from shmreplay._store import SHARD_KEYS
    from shmreplay.integrations.ray._shard import Shard

    members = []
    for i, extras in enumerate([("note", "tag", "rare"), ("rare", "note", "tag")]):
        model, shard = Model(32 - 8 * i, True, extras, 200 * i, priority=sr.Proportional()), Shard()
        schema = Schema(*model.spaces, model.options["extras"], None)
        shard.create(i, Spec(model.capacity, schema, sr.Options(model.priority), 0))
        with shard.buffer as own:
            model.play([own.writer() for _ in range(3)], 55)
            own.save(tmp_path / f"shard-{i}-of-2.npz")
        members.append(Member(model, i * SHARD_KEYS))
    with sharded.load(tmp_path, seed=0) as buffer:
        Subject(buffer, *members).check_all(0, turns)


def test_a_lost_shards_keys_are_stale(sharded):
    import ray

    with scalars(sharded, priority=sr.Proportional()) as buffer:
        keys = add_rows(buffer, [2, 3])
        ray.kill(buffer._cluster.members[0].actor)
        with pytest.warns(UserWarning, match="lost") as caught:
            wait_until(lambda: len(buffer.get([])) == 0 and buffer.capacity == 60)
            pytest.raises(sr.StaleKeyError, buffer.get, keys).match("lost")
            pytest.raises(sr.StaleKeyError, buffer.get_windows, keys, None).match("lost")
            assert buffer.update(keys, reward=np.arange(5) * 2) == 3
            np.testing.assert_array_equal(buffer.priorities(keys), [np.nan, np.nan, 3, 4, 5])
        assert len(caught) == 1
        assert buffer.get(keys[:1:-1]).reward.tolist() == [8, 6, 4]
        assert buffer.stats().stale_updates == 2


def test_the_shards_warning_of_unrelated_rows_reaches_the_driver_once(sharded):
    with scalars(sharded) as buffer:
        on_each_node(buffer, lambda own, _: own.local().extend(*np.zeros((5, 20))))
        buffer.sample(8)
        with pytest.warns(UserWarning, match="most rows are unrelated") as caught:
            for _ in range(3):
                buffer.sample(8, offsets={"action": [0, 1]})
        assert [each.filename for each in caught] == [__file__]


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


def test_prefetch_keeps_one_shards_part_while_it_waits_for_anothers_limit(sharded):
    from shmreplay.integrations.torch import prefetch

    with scalars(sharded, limit=sr.RateLimit(1, tolerance=0)) as buffer:
        add_rows(buffer, [10, 10])
        batches = prefetch(buffer, 2, depth=1)
        next(batches)
        for sizes in ([1, 0], [0, 1]):
            add_rows(buffer, sizes)
            time.sleep(0.2)
        assert sorted(next(batches).key.numpy() >> 48) == [0, 1]
        batches.close()  # while it waits again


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


@pytest.mark.long
def test_sampling_goes_on_when_a_node_is_lost(sharded, cluster):
    node = cluster.add_node(**NODE)
    with scalars(sharded, priority=sr.Proportional()) as buffer:
        keys = add_rows(buffer, [5, 5, 5])
        [(lost, name)] = [
            (i, m.name) for i, m in buffer._cluster.members.items() if m.node == node.node_id
        ]
        buffer.sample(30)
        cluster.remove_node(node, allow_graceful=False)
        with pytest.warns(UserWarning, match="lost") as caught:
            wait_until(lambda: set(buffer.sample(300).key) == set(keys[keys >> 48 != lost]))
            assert buffer.update_priorities(keys, np.ones(15)) == 10
        assert len(caught) == 1
        assert (len(buffer), buffer.stats().stale_updates) == (10, 5)
    wait_until(lambda: not exists(name))


def test_a_shard_that_the_memory_monitor_kills_is_lost(sharded, cluster, monkeypatch):
    with monkeypatch.context() as patch:  # this node is always short of memory
        patch.setenv("RAY_memory_usage_threshold", "0.0001")
        node = cluster.add_node(**NODE)
    try:
        with pytest.warns(UserWarning, match="lost") as caught, scalars(sharded) as buffer:
            wait_until(lambda: buffer.stats().capacity == 80)
            add_rows(buffer, [5, 5, 5])
            assert len(set(buffer.sample(300).key)) == 10
        assert "OutOfMemoryError" in str(caught.pop(UserWarning).message)
    finally:
        cluster.remove_node(node)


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


def test_take_gives_each_shards_unrolls_once(sharded, tmp_path):
    with scalars(sharded, queue=sr.Queue(3, depth=20)) as buffer:
        assert buffer.take(2, partial=True).obs.shape == (0, 3)
        add_rows(buffer, [19, 6])
        with pytest.raises(sr.NotEnoughData):
            buffer.take(9)
        first = buffer.take(4)
        assert np.bincount(first.start_key >> 48).tolist() == [3, 1]
        buffer.save(tmp_path)
    with sharded.load(tmp_path) as buffer:
        rest = buffer.take(9, partial=True, timeout=0.05)
        assert buffer.stats().queued == 0
    unrolls = sr.TransitionBatch.concatenate([first, rest])
    assert sorted(unrolls.obs[:, 0]) == [0, 3, 6, 9, 12, 15, 19, 22]
    assert (np.diff(unrolls.obs) == 1).all()


@pytest.mark.parametrize("options", [{}, {"fields": ["obs"], "burn_in": 1}])
def test_a_take_that_another_gets_ahead_of_loses_nothing(sharded, options):
    with scalars(sharded, queue=sr.Queue(3)) as buffer:
        add_rows(buffer, [9, 9])
        assert buffer.stats().queued == 6
        stolen = buffer.local().take(2)  # since the counts that the driver has
        with pytest.raises(sr.NotEnoughData):
            buffer.take(6)
        assert (buffer._reader.takes.held, buffer.stats().queued) == (3, 4)
        batches = [buffer.take(count, **options) for count in (1, 3)]
    starts = [*stolen.obs[:, 0], *(x for batch in batches for x in batch.obs[:, -3])]
    assert sorted(starts) == list(range(0, 18, 3))


def test_a_shards_drop_warns_the_taker_once(sharded):
    with scalars(sharded, queue=sr.Queue(3, None)) as buffer:
        add_rows(buffer, [66, 3])
        with pytest.raises(UserWarning, match="dropped"):
            buffer.take(2)
        assert (len(buffer.take(30, partial=True)), buffer.stats().dropped) == (21, 2)


def test_a_take_of_more_than_the_only_busy_shard_holds_loses_nothing(sharded):
    with scalars(sharded, queue=sr.Queue(3)) as buffer, ThreadPoolExecutor(1) as pool:
        local = buffer.local()
        adding = pool.map(lambda step: local.add(step, 0, step + 1, 0, False), range(180))
        batches = [buffer.take(30, timeout=PATIENCE) for _ in range(2)]
        assert len(list(adding)) == 180
    assert np.ravel([batch.obs for batch in batches]).tolist() == list(range(180))


def test_seeded_shards_draw_on_where_they_were_saved(sharded, tmp_path):
    with scalars(sharded, priority=sr.Rank()) as buffer:
        keys = np.concatenate([add_rows(buffer, sizes) for sizes in ([4, 3], [20, 9])])
        assert buffer.discard(keys[[1, 5]]) == 7
        buffer.sample(3)
        buffer.save(tmp_path)
        with sharded.load(tmp_path) as loaded:
            for _ in range(3):
                assert_same(batch := loaded.sample(16), buffer.sample(16))
                for each in (buffer, loaded):
                    each.update_priorities(batch.key, batch.key % 7)
            assert loaded.stats() == buffer.stats()


def test_varying_fields_and_jpeg_work_in_every_call(sharded, tmp_path):
    pytest.importorskip("simplejpeg")
    spaces, options = sized.form(jpeg=True)
    options |= {"priority": sr.Proportional(), "queue": sr.Queue(4), "seed": 0}
    with sharded(40, *spaces, **options) as buffer:
        keys = np.concatenate(on_each_node(buffer, lambda buffer, _: sized.play(buffer.local())))
        for batch in (
            buffer.sample(16),
            buffer.sample(16, method="uniform", replace=False),
            buffer.sample_bootstrap(4, 3),
            buffer.sample_windows(8, 3, pad=None),
            buffer.get(keys[::-1].reshape(4, 6)),
            buffer.take(1),
            buffer.take(5),
        ):
            sized.assert_played(batch)
        assert sr.summarize(buffer)["obs.things"].min.tolist() == [1, 1]
        assert buffer.update(keys[[20, 1]], said=[[1, 2, 3], []]) == 2
        assert buffer.update(keys[14], said=[4]) == 1
        assert buffer.get(keys[[1, 20, 14]]).said.tolist() == [[0, 0, 0], [1, 2, 3], [4, 0, 0]]
        pytest.raises(sr.SchemaError, buffer.update, keys[:1], said=[[1] * 4]).match("max_length")
        buffer.save(tmp_path)
        with sharded.load(tmp_path) as loaded:
            assert_same(loaded.get(keys), buffer.get(keys))


def other_node():
    import ray

    here = ray.get_runtime_context().get_node_id()
    return next(n["NodeID"] for n in ray.nodes() if n["Alive"] and n["NodeID"] != here)


def on_node(node, function, *args):
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Pinned

    return ray.get(
        ray.remote(function).options(scheduling_strategy=Pinned(node, False)).remote(*args)
    )


def rows_of(buffer):
    batch = buffer.sample(len(buffer), method="uniform", replace=False)
    return batch[np.argsort(batch.key)]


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


def test_a_far_writer_waits_for_a_queue_whose_shard_goes_on_answering(sharded):
    with scalars(sharded, queue=sr.Queue(3, depth=2), nodes=[other_node()]) as buffer:
        with buffer.writer() as writer:
            assert {writer.add(step, 0, step + 1, 0, False) for step in range(30)} == {None}
            pytest.raises(sr.SchemaError, writer.add, [1, 2], 0, 0, 0, False).match("'obs'")
            wait_until(lambda: len(buffer) == 6)
            pytest.raises(sr.RateLimited, writer.flush, 0.01).match("earlier rows")
            taken = [buffer.take(1, timeout=PATIENCE).obs for _ in range(10)]
        assert np.ravel(taken).tolist() == list(range(30))
        pytest.raises(sr.BufferClosed, writer.add, 0, 0, 0, 0, False)


def test_a_near_writer_goes_far_when_its_shard_is_lost(sharded):
    import ray

    with scalars(sharded, on_full="reject") as buffer, buffer.writer() as writer:
        writer.reset(0)
        assert writer.step(0, 1, 0, False) is None
        name = buffer.local().name
        assert len(buffer.local()) == 1
        ray.kill(next(m.actor for m in buffer._cluster.members.values() if m.name == name))
        wait_until(lambda: not exists(name))
        writer._cursor.stream._next_look = 0
        with pytest.warns(UserWarning, match="2 of its rows may be lost"):
            writer.step(0, 2, 0, False)
        with pytest.raises(sr.BufferFull, match="refused"):
            for step in range(2, 63):
                writer.step(0, step + 1, 0, False)
            writer.flush()
        with pytest.warns(UserWarning, match="lost"):
            assert rows_of(buffer).obs.tolist() == list(range(2, 62))


@pytest.mark.long
def test_a_near_writer_does_not_wait_forever_for_a_lost_shards_queue(sharded):
    import ray

    with scalars(sharded, queue=sr.Queue(1, depth=2)) as buffer, buffer.writer() as writer:
        name = buffer.local().name
        for step in range(2):
            writer.add(step, 0, step + 1, 0, False)
        pytest.raises(sr.RateLimited, writer.add, 2, 0, 3, 0, False, timeout=0)
        ray.kill(next(m.actor for m in buffer._cluster.members.values() if m.name == name))
        with pytest.warns(UserWarning, match="still waiting|lost") as caught:
            for step in range(2, 4):
                writer.add(step, 0, step + 1, 0, False)
            assert buffer.take(1, timeout=PATIENCE).obs.tolist() == [[3]]
        assert any("3 of its rows" in str(each.message) for each in caught)


@pytest.mark.long
def test_a_far_writer_goes_on_with_another_shard_until_there_is_none(sharded, cluster):
    import ray

    other, node = other_node(), cluster.add_node(**NODE)
    try:
        with scalars(sharded, nodes=[other, node.node_id]) as buffer:
            writer, members = buffer.writer(), dict(buffer._cluster.members)
            writer.extend(range(5), [0] * 5, range(1, 6), [0] * 5, [0] * 5, consecutive=True)
            writer.flush()
            first = members.pop(buffer.sample(1).key.item() >> 48)
            ray.kill(first.actor)
            wait_until(lambda: not exists(first.name))
            with pytest.warns(UserWarning, match="5 of its rows may be lost"):
                writer.add(5, 0, 6, 0, False)
                writer.flush()
            with pytest.warns(UserWarning, match="lost"):
                assert rows_of(buffer).obs.tolist() == [5]
            [last] = members.values()
            ray.kill(last.actor)
            wait_until(lambda: not exists(last.name))
            writer.add(6, 0, 7, 0, False)
            with pytest.warns(UserWarning, match="lost"):
                pytest.raises(sr.ShmReplayError, writer.flush).match("1 rows were not stored")
    finally:
        cluster.remove_node(node)


@pytest.mark.long
@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        ("pass", "closed with 4 rows not yet stored"),
        ("buffer.close()", "closed with 4 rows not yet stored"),
        ("with writer: raise KeyboardInterrupt", "closed with 4 rows not yet stored"),
        ("del writer; print([buffer.take(5, timeout=60) for _ in range(2)][1].obs[-1])", "[9.]"),
    ],
)
def test_rows_that_were_never_flushed_are_stored_or_told_of(cluster, ending, complaint):
    code = f"""
        import ray, warnings
        from shmreplay.integrations.ray import ShardedBuffer
        warnings.simplefilter("default")
        ray.init({cluster.address!r}, logging_level="ERROR")
        here = ray.get_runtime_context().get_node_id()
        nodes = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["NodeID"] != here][:1]
        buffer = ShardedBuffer(99, sr.Field(), sr.Field(), queue=sr.Queue(1, depth=6), nodes=nodes)
        writer = buffer.writer()
        for step in range(10):
            writer.add(step, 0, step + 1, 0, False)
        while len(buffer) < 6 or writer._cursor.stream._count_unsent() > 4:
            time.sleep(0.1)
        {ending}
    """
    done = subprocess.run([sys.executable, *script(code)[-2:]], capture_output=True, text=True)
    assert complaint in done.stdout + done.stderr
    assert done.returncode in ((1, -signal.SIGINT) if "Interrupt" in ending else (0,)), done.stderr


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
