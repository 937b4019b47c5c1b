"""What `offsets` takes and refuses. Its rows are checked in test_sources.py."""

import itertools

import numpy as np
import pytest

import shmreplay as sr

from ..support import add_episode, add_steps, assert_same


@pytest.fixture
def buffer(make):
    add_episode(buffer := make(8), range(10, 15))
    return buffer


def test_steps_may_be_any_sequence_of_integers(buffer):
    for steps in (range(2, -3, -2), np.int8([2, 0, -2]), (2, 0, -2), iter([2, 0, -2])):
        batch = buffer.get(1, offsets={"obs": steps})
        assert batch.obs.tolist() == [13, 11, 10]
        assert_same(batch.is_pad, {"obs": np.array([False, False, True])})
    assert_same(buffer.get([1], offsets={}), buffer.get([1]))


def test_a_list_that_is_changed_gives_its_new_steps(buffer):
    steps = [0]
    dataset = buffer.dataset(offsets={"obs": steps})
    buffer.get(0, offsets={"obs": steps})
    steps[0] = 2
    assert (buffer.get(0, offsets={"obs": steps}).obs, dataset[0].obs) == ([12], [10])


@pytest.mark.parametrize(
    ("offsets", "error"),
    [
        ([0, 1], TypeError),
        *(({"obs": x}, TypeError) for x in (3, None, "01", {0, 1}, [0.5], [[0, 1]], np.array(3))),
        ({"obs": [True]}, TypeError),
        ({"obs": b"01"}, TypeError),
        ({"obs": []}, ValueError),
        ({"obs": range(10**30)}, ValueError),
        *(({name: [0]}, sr.SchemaError) for name in ("actions", "obs.eye", "key", "", 0)),
    ],
    ids=str,
)
def test_bad_offsets_are_named(buffer, offsets, error):
    pytest.raises(error, buffer.sample, 1, offsets=offsets).match("offset")


def test_calls_that_cannot_take_them_say_so(buffer, make):
    offsets = {"offsets": {"obs": [0]}}
    pytest.raises(TypeError, buffer.sample_windows, 1, 2, **offsets).match("offsets")
    pytest.raises(ValueError, buffer.sample, 1, copy=False, **offsets).match("copy=False.*offsets")
    nested = make(obs={"eye": sr.Field()})
    pytest.raises(ValueError, nested.get, [], offsets={"obs": [0], "obs.eye": [1]}).match("two")


def test_huge_offsets_reach_the_episodes_ends(make):
    add_steps(buffer := make(50_000), 40_000)
    offsets = {"obs": [-(10**30), 2**63, 39_000, -(2**31)]}
    batch = buffer.get([0, 39_999], offsets=offsets)
    assert batch.obs.tolist() == [[0, 39_999, 39_000, 0], [0, 39_999, 39_999, 0]]
    assert batch.is_pad["obs"].tolist() == [[True, True, False, True], [True] * 4]


def test_an_episode_that_fills_the_buffer_is_padded_just_beyond_its_ends(make):
    add_steps(buffer := make(4), 4)
    pads = buffer.get([0, 3], offsets={"obs": [-99, -3, 3, 99]}).is_pad["obs"]
    assert pads.tolist() == [[True, True, False, True], [True, False, True, True]]


def test_a_batch_counts_as_its_rows(make):
    add_steps(buffer := make(), 30)
    buffer.sample(5, offsets={"action": range(-3, 9)})
    buffer.sample_bootstrap(5, 2, offsets={"obs": [-1, 0]})
    buffer.get([0, 1], offsets={"obs": [-1, 0]})
    assert buffer.stats().sampled == 15


def test_an_extra_named_is_pad_is_refused_only_beside_offsets(make):
    buffer = make(extras={"is_pad": sr.Field()})
    add_steps(buffer, 4, is_pad=np.arange(4))
    for source in (buffer, buffer.dataset(), buffer.snapshot(), sr.Mix([buffer])):
        rows, windows = source.sample(9), source.sample_windows(9, 2, pad=None)
        assert source.update(rows.key, is_pad=rows.obs) == 9
        for batch in (rows, windows):
            assert_same(batch.is_pad, batch.obs)
        assert windows.returns(1, 0).shape == (9, 2)
        pytest.raises(ValueError, source.sample, 1, offsets={"obs": [0]}).match("is_pad.*fields")
        assert not source.sample(1, offsets={"obs": [0]}, fields=["obs"]).is_pad["obs"].any()


def test_returns_are_refused_only_if_they_would_be_wrong(buffer):
    assert buffer.get(range(4), offsets={"obs": [-1]}).returns(1).tolist() == [4, 3, 2, 1]
    pytest.raises(ValueError, buffer.get(range(4), offsets={"reward": [1]}).returns, 1)


@pytest.mark.parametrize("steps", [itertools.count(), range(2**24), range(2**16 + 1)])
def test_too_many_are_refused_before_they_are_all_read(buffer, steps):
    pytest.raises(ValueError, buffer.sample, 1, offsets={"action": steps}).match("65,536")


def test_the_steps_between_offsets_cost_nothing(make):
    add_steps(buffer := make(2_000_000), 1_500_000)
    offsets = {"obs": [-(10**6), 0, 10**6]}
    batch = buffer.sample(100_000, offsets=offsets, fields=("obs",))
    wanted = batch.key[:, None] + offsets["obs"]
    assert_same(batch.obs, wanted.clip(0, 1_499_999).astype("f4"))
    assert_same(batch.is_pad["obs"], batch.obs != wanted)
