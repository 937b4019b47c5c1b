"""Where shards go, their options, and their handles."""

import copy
import pickle

import numpy as np
import pytest

import shmreplay as sr

from ...support import assert_same, exists
from ..loopback import RAY_MARKS
from .nodes import add_rows, on_each_node, scalars

pytestmark = RAY_MARKS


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


def test_only_ray_passes_a_handle(sharded):
    with scalars(sharded) as buffer:
        add_rows(buffer, [10, 10])
        for keep in (pickle.dumps, copy.deepcopy):
            pytest.raises(TypeError, keep, {"replay": buffer}).match(r"save\(folder\)")
        copy.copy(buffer).close()
        assert len(buffer) == 20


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


def test_keys_that_lost_their_high_bits_are_refused(sharded):
    with scalars(sharded, priority=sr.Proportional()) as buffer:
        add_rows(buffer, [10, 10])
        narrowed = buffer.sample(20).key.astype(np.int32)
        for handle in (buffer, buffer.local()):
            with pytest.raises(ValueError, match="int32"):
                handle.update_priorities(narrowed, np.ones(20))
