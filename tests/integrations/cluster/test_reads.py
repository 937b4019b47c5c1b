"""Shards are read as one buffer."""

import time

import numpy as np
import pytest

import shmreplay as sr

from ... import sized
from ...model import Model
from ...reads import Member, Subject
from ...support import assert_distributed, assert_same
from ..loopback import RAY_MARKS
from .nodes import add_rows, on_each_node, scalars

pytestmark = RAY_MARKS


def test_a_lone_rows_weight_is_against_the_least_likely_of_any_shard(sharded):
    with scalars(sharded, priority=sr.Proportional(1, 1, epsilon=0)) as buffer:
        add_rows(buffer, [2, 2])
        buffer.update_priorities([0, 1, 2**48, 2**48 + 1], [1, 2, 3, 4])
        for row in (buffer.sample(1) for _ in range(20)):
            np.testing.assert_allclose(row.weight, 1 / buffer.priorities(row.key), 1e-5)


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


def test_the_shards_warning_of_unrelated_rows_reaches_the_driver_once(sharded):
    with scalars(sharded) as buffer:
        on_each_node(buffer, lambda own, _: own.local().extend(*np.zeros((5, 20))))
        buffer.sample(8)
        with pytest.warns(UserWarning, match="most rows are unrelated") as caught:
            for _ in range(3):
                buffer.sample(8, offsets={"action": [0, 1]})
        assert [each.filename for each in caught] == [__file__]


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
