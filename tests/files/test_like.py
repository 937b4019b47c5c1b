"""Loading into other dtypes and shapes."""

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr

from ..support import assert_same, everything, exists
from .foreign import drq

load = sr.ReplayBuffer.load


def log(**changes):
    obs = np.arange(14).reshape(7, 2) + 0.1
    rows = np.arange(6)
    arrays = {"obs": obs[:-1], "action": rows[:, None] % 3.0, "next_obs": obs[1:], "reward": rows}
    return arrays | {"terminated": rows == 3, "truncated": rows == 5} | changes


def as_npz(path, arrays):
    np.savez(path, **arrays)


def as_our_own(path, arrays, **options):
    spec = {name: sr.Field(x.shape[1:], x.dtype) for name, x in arrays.items()}
    extras = {name: spec[name] for name in list(spec)[6:]}
    with sr.ReplayBuffer(9, spec["obs"], spec["action"], extras=extras, **options) as buffer:
        buffer.extend(**arrays, consecutive=True)
        buffer.save(path)


def with_shared_frames(path, arrays):
    as_our_own(path, arrays, frames=sr.SharedFrames(spare=1))


@pytest.fixture(params=[as_npz, as_our_own, with_shared_frames])
def write(request):
    return request.param


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_log_takes_the_fields_of_a_buffer(make, path, write, dtype):
    write(path, log())
    online = make(10, sr.Field(2, dtype), spaces.Discrete(3))
    online.add([0, 0], 1, [0, 1], 0, True)
    for like in (online, online.fields):
        with load(path, like=like, priority=None, capacity=8) as demos:
            assert demos.fields == online.fields
            rows = everything(demos)
            assert_same(rows.next_obs, log()["next_obs"].astype(dtype))
            assert_same(rows.action, np.arange(6) % 3)
            assert [len(episode) for episode in demos.episodes()] == [4, 2]
            assert len(sr.Mix([demos, online], [1, 1]).sample(4)) == 4
            with pytest.raises(sr.SchemaError, match="from 0 to 2"):
                demos.add([0, 0], 3, [0, 1], 0, True)


def test_extras_are_those_that_the_file_has(make, path, write):
    write(path, log(cost=np.arange(6.0)))
    online = make(
        10, sr.Field(2), sr.Field(1), extras={"q": sr.Field(), "cost": sr.Field((), "u1")}
    )
    rows = everything(demos := load(path, like=online))
    assert_same(rows.cost, np.arange(6, dtype="u1"))
    assert "q" not in demos.fields


def test_what_like_does_not_name_is_as_without_it(path):
    as_npz(path, log(c=np.arange(6), reward=np.ones((6, 2))))
    like = {"action": spaces.Discrete(3), "reward": sr.Field(2)}
    rows = everything(load(path, like=like, fields={"cost": "c"}))
    assert (rows.obs.dtype, rows.action.shape, rows.reward.shape) == (np.float32, (6,), (6, 2))
    assert_same(rows.cost, np.arange(6))


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"action": spaces.Discrete(2)}, "'action' expects values from 0 to 1"),
        ({"obs": sr.Field(2, "i4")}, "obs' expects whole numbers"),
        ({"obs": sr.Field(3)}, r"'obs' expects shape \(3,\)"),
        ({"obs": {"x": sr.Field(2)}}, "'obs.x'"),
    ],
)
def test_what_add_would_refuse_is_refused(path, name, write, like, message):
    write(path, log())
    with pytest.raises(sr.FormatError, match=f"rows é.*{message}"):
        load(path, like=like, name=name, persist=True)
    assert not exists(name)


@pytest.mark.parametrize(
    ("like", "error", "message"),
    [
        ("online", TypeError, "like must be a buffer"),
        ({"obs": 3}, sr.SchemaError, "'obs' is a int"),
        ({"terminated": sr.Field()}, sr.SchemaError, "terminated"),
        ({"obs": sr.Field(2), "next_obs": sr.Field(2, "f8")}, sr.SchemaError, "next_obs"),
        ({"actions": sr.Field()}, sr.SchemaError, "actions"),
    ],
)
def test_a_like_that_no_buffer_could_have_is_refused(path, like, error, message):
    as_npz(path, log())
    with pytest.raises(error, match=message):
        load(path, like=like)


@pytest.mark.parametrize("only", [None, ["image"], ["image", "arm"], ["arm"]])
def test_a_checkpoint_loses_keys_of_its_observation_and_nothing_else(make, path, only):
    obs = {"image": sr.Field((2, 3), "u1"), "arm": sr.Field(2, "f8")}
    frames = only and sr.SharedFrames(stack=2, only=only, spare=9)
    saved = make(4, obs, sr.Field(), priority=sr.Proportional(), frames=frames)
    for i in range(6):
        seen = [{"image": np.full((2, 3), j), "arm": [j, j + 1]} for j in (i, i + 1)]
        saved.add(seen[0], i, seen[1], i, i == 4, priority=i + 1)
    saved.save(path)
    with load(path, like={"obs": {"arm": sr.Field(2, "i2")}}) as loaded:
        rows, before = everything(loaded), everything(saved)
        assert_same(rows.next_obs, {"arm": before.next_obs["arm"].astype("i2")})
        assert_same(rows.key, before.key)
        assert_same(loaded.priorities(rows.key), saved.priorities(rows.key))


def test_a_folder_takes_it(tmp_path):
    np.savez(tmp_path / "a.npz", **drq(0, 3, True), cost=np.arange(4.0))
    like = {"obs": sr.Field(9), "action": spaces.Discrete(4), "cost": sr.Field((), "f8")}
    rows = everything(load(tmp_path, like=like))
    assert_same((rows.action, rows.cost), (np.arange(1, 4), np.arange(1.0, 4)))
    assert rows.obs.dtype == np.float32


def test_values_that_overflow_are_refused(path, name, write):
    write(path, log(action=np.full((6, 1), 7e4), cost=np.full(6, np.inf)))
    with pytest.raises(sr.FormatError, match=r"rows é.*'action'.*65504, but got 70000"):
        load(path, like={"action": sr.Field(1, "f2")}, name=name, persist=True)
    assert not exists(name)
    assert np.isinf(everything(load(path, like={"cost": sr.Field((), "f2")})).cost).all()


def test_a_reward_that_overflows_cannot_be_kept(path):
    as_npz(path, log(reward=np.full(6, 1e300)))
    pytest.raises(sr.FormatError, load, path).match("'reward'.*scale or clip them$")


def test_float64_that_overflows_can_be_kept(path, name):
    as_npz(path, log(action=np.full((6, 1), -1e300)))
    with pytest.raises(sr.FormatError, match="'action'.*like="):
        load(path, name=name, persist=True)
    assert not exists(name)
    assert everything(load(path, like={"action": sr.Field(1, "f8")})).action.max() == -1e300


def test_a_buffer_file_takes_it_into_another(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    frames, obs = sr.SharedFrames(spare=3), sr.Field(2, "f8")
    with sr.ReplayBuffer(9, obs, sr.Field(1), path=old, frames=frames) as buffer:
        buffer.extend(**log(), consecutive=True)
    load(old, path=new, like={"obs": sr.Field(2), "action": spaces.Discrete(3)}).close()
    with sr.ReplayBuffer.attach(path=new) as buffer:
        rows = everything(buffer)
    assert_same((rows.obs, rows.action), (log()["obs"].astype("f4"), np.arange(6) % 3))


def test_like_a_buffer_whose_observations_vary(make, tmp_path):
    obs, flags = np.arange(30, dtype="f4").reshape(5, 3, 2), np.arange(5) == 4
    arrays = {"obs": obs, "next_obs": obs + 6, "action": flags * 1, "reward": flags * 1.0}
    np.savez(path := tmp_path / "other.npz", **arrays, terminated=flags, truncated=flags * 0)
    with sr.ReplayBuffer.load(path, like=make(obs=sr.Field((None, 2)), max_length=3)) as buffer:
        (rows,) = buffer.episodes()
    assert (rows.obs.tolist(), rows.lengths["obs"].tolist()) == (obs.tolist(), [3] * 5)
    for shape, words in ((None, 2), "length 3, and its max_length is 2"), ((None, 4), "shape"):
        with pytest.raises(sr.FormatError, match=f"'obs' .*{words}"):
            sr.ReplayBuffer.load(path, like=make(obs=sr.Field(shape), max_length=2))
