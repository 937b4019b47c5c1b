"""Writers beside a shard, and on a node that has none."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import shmreplay as sr

from ...processes import PATIENCE
from ...support import exists, script, wait_until
from ..loopback import RAY_MARKS
from .nodes import NODE, other_node, rows_of, scalars

pytestmark = RAY_MARKS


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
