"""A queue over several shards."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shmreplay as sr

from ...processes import PATIENCE
from ..loopback import RAY_MARKS
from .nodes import add_rows, scalars

pytestmark = RAY_MARKS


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
