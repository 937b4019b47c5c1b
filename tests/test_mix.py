"""Batches from several buffers."""

import threading
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import shmreplay as sr

from .processes import PATIENCE, run
from .support import add_steps, assert_distributed, assert_same, everything, passed_on


@pytest.fixture
def members(make):
    """Member i has observations from 100 i. The last two have priorities."""
    buffers = [
        make(priority=p, seed=i) for i, p in enumerate([None, sr.Proportional(1, 1), sr.Rank()])
    ]
    for i, buffer in enumerate(buffers):
        priority = range(1, 11) if i else None
        buffer.add_episode(100 * i + np.arange(11), range(10), np.ones(10), True, priority=priority)
    return buffers


def test_counts_are_rounded_without_bias_and_rows_are_shuffled(members):
    mix = sr.Mix(members, [1, 3, 4])
    assert mix.shares == (0.125, 0.375, 0.5)
    sources = np.array([mix.sample(10, fields=()).source for _ in range(1500)])
    assert set((sources == 2).sum(1)) == {5}
    assert_distributed((sources == 0).sum(1), [0, 0.75, 0.25])
    for position in (0, -1):
        assert_distributed(sources[:, position], mix.shares)
    mix.shares = [0, 0, 2]
    assert set(mix.sample(10, beta=1).source) == {2}


def test_each_member_draws_and_weights_in_its_own_way(members):
    batch = sr.Mix(members[:2], balance=False).sample(20_000, beta=0.5)
    assert_same(batch.source, (batch.obs // 100).astype(batch.source.dtype))
    uniform, weighted = batch[batch.source == 0], batch[batch.source == 1]
    assert_distributed(uniform.action, np.ones(10))
    assert_distributed(weighted.action, np.arange(1, 11))
    assert set(uniform.weight) == {1}
    np.testing.assert_allclose(weighted.weight, (weighted.action + 1) ** -0.5, rtol=1e-4)
    with pytest.raises(ValueError, match="no priorities"):
        sr.Mix(members[:1]).sample(1, beta=0.5)


def test_updates_reach_only_the_rows_that_were_drawn(members):
    mix = sr.Mix(members)
    batch = mix.sample(12, future="final")
    assert mix.update_priorities(batch.key, batch.obs) == 8
    assert mix.update(batch.future_key, reward=-batch.source - 1) == 12
    for i, member in enumerate(members):
        assert everything(member).reward.tolist() == [1] * 9 + [-i - 1]
    for i in (1, 2):
        expected, own = np.arange(1, 11, dtype="f4"), batch[batch.source == i]
        expected[own.action] = own.obs
        assert_same(members[i].priorities(range(10)), expected)


def test_keys_of_a_mix_and_of_its_members_are_not_confused(members):
    mix, member = sr.Mix(members), members[1]
    keys = mix.sample(6).key
    assert (
        member.update_priorities(keys, np.zeros(6)) == member.update(keys, reward=np.zeros(6)) == 0
    )
    assert member.stats().stale_updates == 12
    with pytest.raises(ValueError, match="not this mix's"):
        mix.update_priorities([3], [1])
    with pytest.raises(ValueError, match="finite"):
        mix.update_priorities(keys, [0, 0, 0, 0, 0, np.nan])
    for each in members[1:]:
        assert each.priorities(range(10)).tolist() == list(range(1, 11))


@pytest.mark.parametrize("across_episodes", [False, True])
def test_windows_have_one_source_each_and_can_be_written_back(members, across_episodes):
    mix = sr.Mix(members)
    windows = mix.sample_windows(30, 4, across_episodes=across_episodes, start_fields=["obs"])
    assert (windows[:, 2].source == windows.start_obs // 100).all()
    assert_same(windows.start_key, windows.key[:, 0])
    assert_same(windows.key == -1, ~windows.mask)
    assert (windows.returns(1, last_value=0)[:, 0] == windows.mask.sum(1)).all()
    assert mix.update(windows.key, reward=-windows.obs) == windows.mask.sum()
    for rows in map(everything, members):
        assert ((rows.reward == -rows.obs) == np.isin(rows.obs, windows.obs[windows.mask])).all()


def test_other_options_pass_through(members):
    mix = sr.Mix(members)
    batch = mix.sample_bootstrap(6, 2, n_step=2, gamma=1, newest=9, fields=iter(["obs", "reward"]))
    assert batch.source.shape == (2, 6)
    assert (batch.source == batch.obs // 100).all()
    assert (batch.reward == np.minimum(2, 10 - batch.obs % 100)).all()
    assert len(set(mix.sample(30, method="uniform", replace=False).key)) == 30
    out = mix.sample(3)
    obs = out.obs
    assert mix.sample(3, method="uniform", newest=1, out=out) is out
    assert sorted(obs) == [9, 109, 209]
    with pytest.raises(ValueError, match="same options"):
        mix.sample(4, out=out)
    with pytest.raises(ValueError, match="copy=False"):
        mix.sample(4, copy=False)


def test_a_member_with_too_few_rows_is_named_or_waited_for(make, members):
    empty = make()
    mix = sr.Mix([members[0], empty], [1, 1e-9])
    with pytest.raises(sr.NotEnoughData, match=f"buffer 1.*{empty.name}"):
        mix.sample(4, timeout=0.01)
    mix.shares = [1, 0]
    assert len(mix.sample(4)) == 4
    mix.shares = [1, 1]
    writer = threading.Timer(0.05, add_steps, (empty, 3))
    writer.start()
    assert mix.sample(4, timeout=PATIENCE).source.sum() == 2
    writer.join()
    with pytest.raises(sr.NotEnoughData, match=empty.name):
        mix.sample(4, min_size=4)
    with pytest.raises(ValueError, match="forever"):
        mix.sample(4, min_size=101, timeout=np.inf)


def write_back(mix, keys):
    assert mix.shares == (0, 1, 0)
    assert mix.update_priorities(keys, np.full(len(keys), 50)) == len(keys)


def test_a_mix_pickles_as_handles(members):
    mix = sr.Mix(members, [0, 1, 0])
    batch = mix.sample(3)
    assert len(ForkingPickler.dumps(mix)) < 2000
    run(write_back, mix, batch.key, method="spawn")
    assert members[1].priorities(batch.action).tolist() == [50] * 3


def test_bad_members_and_shares_are_refused(make, members):
    with pytest.raises(sr.SchemaError, match="same fields.*buffer 1"):
        sr.Mix([members[0], make(obs=sr.Field(2))])
    for buffers in ([], members[0], [members[0], "other"]):
        with pytest.raises(TypeError, match="list of ReplayBuffers"):
            sr.Mix(buffers)
    for shares in ([1, 1], [0, 0, 0], [1, 1, -1], [1, 1, np.nan]):
        with pytest.raises(ValueError, match="share"):
            sr.Mix(members, shares)


def test_an_extra_named_source_must_be_left_out(make):
    buffer = make(extras={"source": sr.Field()})
    add_steps(buffer, 1, source=[7])
    with pytest.raises(ValueError, match="'source'.*fields="):
        sr.Mix([buffer]).sample(1)
    assert sr.Mix([buffer]).sample(1, fields=["obs"]).source == 0


def test_another_mixs_keys_are_refused_and_mistakes_are_named(make):
    buffers = [make(priority=sr.Proportional(), seed=seed) for seed in range(3)]
    for buffer in buffers:
        add_steps(buffer, 5)
    mix, other = sr.Mix(buffers[:2]), sr.Mix(buffers[2:])
    with pytest.raises(ValueError, match="not this mix's"):
        mix.update_priorities(other.sample(4).key, np.ones(4))
    with pytest.raises(TypeError, match=r"^sample\(\).*'nstep'"):
        mix.sample(4, nstep=3)
    assert mix.sample_windows(64, None).mask.shape == (64, 5)
    assert len(buffers[2].extend(mix.sample(4))) == 4


def test_members_are_joined_by_name_at_every_depth(make):
    def member(order):
        tree = dict.fromkeys(order, sr.Field())
        buffer = make(obs=tree, extras=tree | {"inner": (tree,)})
        values = {"a": 1, "b": 2}
        for _ in range(9):
            buffer.add(values, 0, values, 0, True, **values, inner=(values,))
        return buffer

    mix = sr.Mix([member("ab"), member("ba")])
    for batch in (mix.sample(8), mix.sample_bootstrap(8, 1), mix.sample_windows(8, 1)):
        for tree in (batch, batch.obs, batch.next_obs, batch.inner[0]):
            assert (set(tree["a"].ravel()), set(tree["b"].ravel())) == ({1}, {2})
    batch = mix.sample(8, next_fields=["a"], future="final", future_fields=["b", "a"])
    assert (set(batch.future_a), set(batch.future_b)) == ({1}, {2})


def test_keys_do_not_pass_between_mixes_of_buffers_with_one_seed(make):
    buffers = [make(priority=sr.Proportional(), seed=0) for _ in range(4)]
    for buffer in buffers:
        add_steps(buffer, 5)
    mix, other = sr.Mix(buffers[:2]), sr.Mix(buffers[2:])
    keys = mix.sample(4).key
    with pytest.raises(ValueError, match="not this mix's"):
        other.update_priorities(keys, np.zeros(4))
    with pytest.raises(ValueError, match="not this mix's"):
        other.update(keys, reward=np.ones(4))
    with pytest.raises(ValueError, match="not this mix's"):
        mix.update([keys[0], keys[1] + 1000], reward=[1, 1])
    assert not any(everything(buffer).reward.any() for buffer in buffers)

    batch = mix.sample(2)
    sr.Mix(buffers[1::-1]).update(batch.key, reward=batch.source + 1)  # the same rows
    assert [everything(buffer).reward.sum() for buffer in buffers] == [1, 2, 0, 0]


@pytest.mark.parametrize("shares", [{0: 0.9, 1: 0.1}, {0.9, 0.1}, b"91", 0.5])
def test_shares_must_be_in_order(members, shares):
    with pytest.raises(TypeError, match="list.*order"):
        sr.Mix(members[:2], shares)
    with pytest.raises(TypeError, match="list.*order"):
        sr.Mix(members[:2]).shares = shares


def test_balance_gives_each_member_its_share_of_the_loss(members):
    plain, mix = sr.Mix(members, [2, 3, 3], balance=False), sr.Mix(members, [2, 3, 3])
    batch = plain.sample(80)
    assert batch.weight[batch.source == 0].sum() > 0.3 * batch.weight.sum()
    for batch in (passed_on(mix).sample(80), mix.sample_windows(80, 2)):
        assert batch.weight.dtype == np.float32
        np.testing.assert_allclose(np.bincount(batch.source, batch.weight), [20, 30, 30], 1e-5)
    own = (batch := mix.sample(80))[batch.source == 1]
    scaled = own.weight * (own.action + 1)
    np.testing.assert_allclose(scaled, scaled[0], 1e-4)
    assert (mix.sample_bootstrap(8, 2).weight == 1).all()


def test_the_field_that_differs_is_named(make):
    ours = {"arm": sr.Field(2), "eye": sr.Field(9)}
    for theirs, message in [
        (ours | {"arm": sr.Field(2, "f8")}, r"'obs.arm'.*float64.*float32.*like="),
        ({"arm": sr.Field(2)}, r"'obs.eye' is missing"),
    ]:
        with pytest.raises(sr.SchemaError, match=message) as caught:
            sr.Mix([make(obs=ours), make(obs=theirs)])
        assert "action" not in str(caught.value)


def test_a_pickle_keeps_shares_balance_and_keys(members):
    mix = sr.Mix([members[0].snapshot(), members[1]], [1, 3], balance=True)
    copy = passed_on(mix)
    batch = copy.sample(40)
    assert copy.shares == (0.25, 0.75)
    assert batch.weight[batch.source == 1].mean() == pytest.approx(1)
    assert_same(mix.get(batch.key).obs, batch.obs)


def test_an_extra_that_only_some_have_cannot_be_asked_for(make):
    add_steps(noted := make(extras={"note": sr.Field()}), 3, note=np.ones(3))
    add_steps(plain := make(), 3)
    mix = sr.Mix([noted, plain])
    keys = mix.sample(4).key
    for call in (
        lambda: mix.get(keys, offsets={"note": [0]}),
        lambda: mix.sample(1, next_fields=["note"]),
        lambda: mix.sample_windows(1, 2, pad_values={"note": 1}),
        lambda: mix.sample_windows(1, None, start_fields=["note"]),
        lambda: mix.update(keys, note=np.zeros(4)),
    ):
        pytest.raises(ValueError, call).match("note")
    assert everything(noted).note.all()


def test_a_lone_row_keeps_its_correction(members):
    mix = sr.Mix(members[1:2])
    for row in (mix.sample(1, beta=1) for _ in range(20)):
        np.testing.assert_allclose(row.weight, 1 / (row.action + 1), 1e-4)


@pytest.mark.parametrize("tasks", [["pick"], ["pick", "pour", "push"], None, ["pour", "pick"]])
def test_a_task_index_means_one_thing(make, tasks):
    extras = {"task_index": sr.Field((), "int64")}
    first, second = (make(extras=extras, metadata={"tasks": x}) for x in (["pick", "pour"], tasks))
    if tasks != ["pour", "pick"]:
        assert sr.Mix([first, second]).shares == (0.5, 0.5)
        return
    with pytest.raises(ValueError, match=r"task_index 0 is 'pour'.*'pick'.*like="):
        sr.Mix([first, second.dataset()])
    assert sr.Mix([first, make(metadata={"tasks": tasks})]).shares  # no row has a task_index


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("limit", "width"), [(100, 16), (12, 12)])
def test_padding_is_bounded_by_the_highest_limit(make, order, limit, width):
    members = [make(obs=sr.Field(None), max_length=x) for x in (3, limit)]
    for member, length in zip(members, (2, 9), strict=True):
        member.add([1] * length, length, [], 0, True)
    batch = sr.Mix(members[::order]).sample(4)
    assert (batch.obs.shape, batch.next_obs.shape) == ((4, width), (4, 1))
    assert batch.obs.sum(1).tolist() == batch.lengths["obs"].tolist() == batch.action.tolist()


def test_a_buffer_with_no_share_may_be_closed(members):
    mix = sr.Mix(members, [0, 1, 1])
    members[0].close()
    assert set(mix.sample(4).source) == {1, 2}


def test_an_update_that_is_too_long_for_one_member_changes_none(make):
    members = [make(extras={"said": sr.Field(None)}, max_length=x) for x in (9, 2)]
    for member in members:
        member.add(0, 0, 0, 0, True, said=[1])
    keys = (mix := sr.Mix(members)).sample(2).key
    pytest.raises(sr.SchemaError, mix.update, keys, said=[[2, 2, 2]] * 2)
    assert mix.get(keys).said.tolist() == [[1], [1]]
    assert mix.update(keys[0], said=[3, 3]) == 1
