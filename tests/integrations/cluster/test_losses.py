"""A shard or a node dies."""

import numpy as np
import pytest

import shmreplay as sr

from ...support import exists, wait_until
from ..loopback import RAY_MARKS
from .nodes import NODE, add_rows, scalars

pytestmark = RAY_MARKS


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
