import tracemalloc
from functools import reduce

import numpy as np
import pytest

import shmreplay as sr

from ..support import passed_on

SPACES = sr.Field(2), sr.Field()
METADATA = {"env": "Hopper-v5", "tasks": ["pick", "把它放下"], "args": {"fps": 29.97, "seed": None}}


def test_every_handle_and_copy_has_it(tmp_path):
    with sr.ReplayBuffer(4, *SPACES, metadata=METADATA) as buffer:
        buffer.add([0, 1], 0, [1, 2], 0, True)
        buffer.save(tmp_path / "saved.npz")
        for rows in (buffer.dataset().split(0)[0], buffer.snapshot()):
            assert rows.metadata == passed_on(rows).metadata == METADATA
        for other in (
            sr.ReplayBuffer.attach(buffer.name),
            passed_on(buffer),
            sr.ReplayBuffer.load(tmp_path / "saved.npz", capacity=9),
            sr.ReplayBuffer.load(tmp_path / "saved.npz", like={"obs": sr.Field(2, "float64")}),
        ):
            with other:
                assert other.metadata == METADATA


def test_a_buffer_file_keeps_it(tmp_path):
    sr.ReplayBuffer.for_env("CartPole-v1", 4, path=tmp_path / "b", metadata=METADATA).close()
    with sr.ReplayBuffer.attach(path=tmp_path / "b") as again:
        assert again.metadata == METADATA
    with sr.ReplayBuffer.load(tmp_path / "b") as copy:
        assert copy.metadata == METADATA


def test_it_is_fixed_at_creation():
    given = {"tasks": ["pick"]}
    with sr.ReplayBuffer(4, *SPACES, metadata=given) as buffer:
        for holder in (given, buffer.metadata, buffer.dataset().metadata):
            holder["tasks"].append("place")
        with pytest.raises(AttributeError):
            buffer.metadata = {}
        assert buffer.metadata == {"tasks": ["pick"]}


def test_load_replaces_what_was_saved(tmp_path):
    with sr.ReplayBuffer(4, *SPACES, metadata=METADATA) as buffer:
        buffer.save(tmp_path / "saved.npz")
    for given, expected in [(None, METADATA), ({}, {}), ({"run": 2}, {"run": 2})]:
        with sr.ReplayBuffer.load(tmp_path / "saved.npz", metadata=given) as loaded:
            assert loaded.metadata == expected


def test_numpy_values_and_tuples_become_what_json_has():
    given = {np.str_("n"): np.int64(2**62), "mean": np.float32([0.5]), "size": (np.True_, "\ud800")}
    with sr.ReplayBuffer(4, *SPACES, metadata=given) as buffer:
        expected = repr({"n": 2**62, "mean": [0.5], "size": [True, "\ud800"]})
        with sr.ReplayBuffer.attach(buffer.name) as other:
            assert repr(buffer.metadata) == repr(other.metadata) == expected


def circle():
    held = []
    held.append(held)
    return {"a": held}


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([], TypeError, "must be a dict, not a list"),
        ({"a": [0, {1: "x"}]}, TypeError, r"metadata\['a'\]\[1\] has the key 1"),
        ({"a": b"x"}, TypeError, r"metadata\['a'\] is a bytes"),
        ({"a": {1}}, TypeError, "is a set"),
        ({"a": np.array([1, np.nan])}, ValueError, r"metadata\['a'\]\[1\] is nan"),
        (circle(), ValueError, "holds itself"),
    ],
)
def test_what_json_lacks_is_refused(given, error, message):
    with pytest.raises(error, match=message):
        sr.ReplayBuffer(4, *SPACES, metadata=given)


def test_the_limit_is_a_mebibyte_of_utf8(tmp_path):
    fits = {"a": "é" * (2**19 - 4)}
    with sr.ReplayBuffer(4, *SPACES, metadata=fits) as buffer:
        buffer.save(tmp_path / "saved.npz")
    with sr.ReplayBuffer.load(tmp_path / "saved.npz") as loaded:
        assert loaded.metadata == fits
    with pytest.raises(ValueError, match=r"at most 1,048,576 bytes.*not 1,048,577"):
        sr.ReplayBuffer(4, *SPACES, metadata={"ab": fits["a"]})


@pytest.mark.parametrize(
    "large",
    [
        lambda: np.broadcast_to(np.uint8(0), (400, 480, 640, 3)),
        lambda: np.zeros((10**9, 0)),
        lambda: np.broadcast_to(np.array("x" * 10**5), 10**5),
        lambda: ["x" * 10**5] * 10**5,
        lambda: [{"x" * 10**5: 0}] * 10**5,
        lambda: [10**4000] * 10**5,
        lambda: reduce(lambda inner, _: [inner] * 10**4, range(9), None),
    ],
    ids=["pictures", "empty rows", "an array of texts", "texts", "keys", "integers", "lists"],
)
def test_what_is_far_too_large_is_refused_before_it_is_expanded(large):
    given = {"small": 1, "large": large()}
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"at most 1,048,576 bytes.*metadata\['large'\]"):
            sr.ReplayBuffer(4, *SPACES, metadata=given)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "array", [np.zeros(2**19 - 4, int), np.full((2, 500), "é", "U1000"), np.zeros((0, 10**9))]
)
def test_an_array_fits_if_its_json_does(array):
    with sr.ReplayBuffer(4, *SPACES, metadata={"a": array}) as buffer:
        assert buffer.metadata == {"a": array.tolist()}


def test_an_extra_may_have_its_name(tmp_path):
    with sr.ReplayBuffer(4, *SPACES, extras={"metadata": sr.Field()}, metadata=METADATA) as buffer:
        buffer.update(buffer.add([0, 1], 0, [1, 2], 0, True, metadata=1), metadata=2)
        buffer.save(tmp_path / "saved.npz")
    with sr.ReplayBuffer.load(tmp_path / "saved.npz") as loaded:
        assert (loaded.sample(1).metadata.tolist(), loaded.metadata) == ([2], METADATA)
