import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr

from ..support import assert_same, everything

NESTED = spaces.Dict(
    image=spaces.Box(0, 255, (2, 3), np.uint8),
    parts=spaces.Tuple((spaces.Discrete(3, start=-1), spaces.Dict(bits=spaces.MultiBinary(5)))),
    choices=spaces.MultiDiscrete([2, 7]),
    precise=spaces.Box(-1, 1, (3,), np.float64),
)


@pytest.mark.parametrize("frames", [None, sr.SharedFrames()])
def test_nested_spaces_keep_their_nesting_and_dtypes(make, frames):
    NESTED.seed(0)
    buffer = make(
        obs=NESTED, action=(sr.Field(2, "float16"),), extras={"goal": NESTED}, frames=frames
    )
    obs, next_obs, goal = NESTED.sample(), NESTED.sample(), NESTED.sample()
    key = buffer.add(dict(reversed(obs.items())), ([1, 2],), next_obs, 1, False, goal=goal)
    row = buffer.get(key)
    assert_same((row.obs, row.next_obs, row.goal), (obs, next_obs, goal))
    assert_same(row.action, (np.float16([1, 2]),))
    assert buffer.fields["obs"]["parts"] == (sr.Field((), "int64"), {"bits": sr.Field(5, "int8")})
    assert buffer.fields["reward"] == sr.Field((), np.float32)


@pytest.mark.parametrize("space", [spaces.OneOf([spaces.Text(5)]), [sr.Field()]])
def test_other_spaces_are_refused_by_name(make, space):
    with pytest.raises(sr.SchemaError, match=f"'obs.x' is a {type(space).__name__}"):
        make(obs={"x": space})


@pytest.mark.parametrize(
    "extra",
    ["reward", "key", "mask", "stack", "returns", "priority", "info", "_x", "next_x", "", 3],
)
def test_reserved_names_are_refused(make, extra):
    with pytest.raises(sr.SchemaError):
        make(extras={extra: sr.Field()})


def test_every_name_of_a_batch_is_reserved_except_those_that_extras_could_always_have(make):
    legal = {
        "to_jax",
        "pin_memory",
        "is_first",
        "is_pad",
        "lengths",
        "source",
        "future_key",
        "future_steps",
    }
    for extra in set(dir(sr.TransitionBatch)) - legal:
        with pytest.raises(sr.SchemaError):
            make(extras={extra: sr.Field()})
    for extra in legal:
        buffer = make(extras={extra: sr.Field()})
        buffer.add(0, 0, 0, 0, False, **{extra: 7})
        assert buffer.sample(1)[extra] == buffer.sample_windows(1, 1)[extra] == 7


@pytest.mark.system
def test_numbers_come_back_exactly(make):
    buffer = make(obs=sr.Field(2, "int64"), action=sr.Field((), "uint64"))
    buffer.add([2**53 + 1, 1.0], 2**64 - 1, np.array([2**53 + 1, 0]), 0, False)
    buffer.add([0, 0], 0, [0, 0], 0.5, False)
    rows = everything(buffer)
    assert rows.obs[0, 0] == rows.next_obs[0, 0] == 2**53 + 1
    assert rows.action[0] == 2**64 - 1
    assert rows.reward.tolist() == [0, 0.5]


@pytest.mark.parametrize(
    "obs",
    [
        [[1, 2], [3, 4]],
        np.array([[1, 2], [3, 4]], ">f4"),
        np.array([[1, 3], [2, 4]], np.float32).T,
        np.array([[4, 3], [2, 1]], np.float64)[::-1, ::-1],
        np.frombuffer(b"\0" + np.float32([1, 2, 3, 4]).tobytes(), "f4", offset=1).reshape(2, 2),
        np.array([[1, 2], [3, 4]], object),
    ],
)
def test_any_form_of_an_array_is_accepted(make, obs):
    buffer = make(obs=sr.Field((2, 2)))
    assert buffer.get(buffer.add(obs, 0, obs, 0, False)).obs.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "one", [1, 1.0, True, np.uint8(1), np.float64(1), np.array(1), [1], np.ones(1)]
)
def test_any_form_of_a_scalar_is_accepted(make, one):
    buffer = make()
    assert buffer.get(buffer.add(one, one, one, one, one, one)).astuple() == (1, 1, 1, 1, True)


def test_box_bounds_and_nan_are_not_checked(make):
    buffer = make(obs=spaces.Box(0, 1, (2,)))
    row = buffer.get(buffer.add([np.nan, 5], 0, [np.inf, 0], np.nan, False))
    assert_same(row.obs, np.float32([np.nan, 5]))
    assert row.next_obs[0] == np.inf


GOOD = {
    "obs": {"pixels": [1, 2]},
    "action": 2,
    "next_obs": {"pixels": [3, 4]},
    "reward": 0.0,
    "terminated": False,
    "choices": [1, 4],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": {"pixels": [1]}}, r"'obs.pixels' expects shape \(2,\), but got \(1,\)"),
        ({"obs": {"pixels": 1}}, "shape"),
        ({"obs": {"pixels": [[1], [2, 3]]}}, "obs.pixels"),
        ({"obs": {"pixels": ["1", "2"]}}, "uint8"),
        ({"obs": {"pixels": [1, 2], "more": 0}}, "more"),
        ({"obs": [1, 2]}, "dict"),
        ({"next_obs": {"pixels": [0, 300]}}, "next_obs.pixels.*0 to 255.*300"),
        ({"next_obs": {"pixels": np.array([0, -1])}}, "-1"),
        ({"next_obs": {"pixels": [0.5, 1]}}, "whole.*0.5"),
        ({"next_obs": {"pixels": np.array([np.nan, 1])}}, "nan"),
        ({"action": 3}, "'action' expects values from 0 to 2, but got 3"),
        ({"action": np.int64(-1)}, "-1"),
        ({"action": 2**70}, "action"),
        ({"choices": np.array([2, 4])}, "choices.*got 2"),
        ({"reward": None}, "reward"),
        ({"reward": 1j}, "complex"),
        ({"reward": 10**400}, "reward"),
        ({"terminated": 2}, "terminated"),
        ({"truncated": {}}, "truncated"),
        ({"choice": 1}, "'choice' is not a field"),
    ],
)
def test_a_refused_add_names_the_field_and_changes_nothing(make, change, message):
    extras = {"choices": spaces.MultiDiscrete([2, 5])}
    buffer = make(1, {"pixels": sr.Field(2, "uint8")}, spaces.Discrete(3), extras=extras)
    buffer.add(**GOOD)
    before = everything(buffer)
    with pytest.raises(sr.SchemaError, match=message):
        buffer.add(**GOOD | change)
    assert_same(buffer.sample(1), before)


def test_a_missing_extra_is_named(make):
    with pytest.raises(sr.SchemaError, match="'log_prob' is missing"):
        make(extras={"log_prob": sr.Field()}).add(0, 0, 0, 0, False)


def test_a_list_of_tuple_rows_is_not_read_transposed(make):
    buffer = make(obs=(sr.Field(), sr.Field()))
    rows = [(1, 2), (3, 4)]
    with pytest.raises(sr.SchemaError, match="tuple of 2"):
        buffer.extend(rows, [0, 0], rows, [0, 0], [0, 0])


def test_limits_on_a_row_are_stated(make):
    deep = sr.Field()
    for _ in range(40):
        deep = (deep,)
    for obs, message in [
        (deep, "32 deep"),
        ((sr.Field(),) * 300, "512"),
        (sr.Field(2**29), "bytes"),
    ]:
        with pytest.raises(sr.SchemaError, match=message):
            make(obs=obs)


@pytest.mark.parametrize("priority", [None, sr.Rank(), sr.Proportional()])
@pytest.mark.parametrize("width", [1, 4, 6, 17, 100])
def test_a_row_costs_at_most_112_bytes_beyond_its_data(make, priority, width):
    buffer = make(100_000, sr.Field(width), sr.Field(6), priority=priority)
    assert buffer.nbytes / buffer.capacity <= 8 * width + 30 + 112
