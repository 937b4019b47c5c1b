"""A finite number never becomes infinity."""

import numpy as np
import pytest

import shmreplay as sr

from ..support import assert_same, everything


def vector_step(buffer, x):
    writer = buffer.vector_writer(num_envs=1, autoreset_mode="same_step")
    writer.reset([0])
    writer.step([0], [1], [0], [False], value=[x])


def step(buffer, x):
    writer = buffer.writer()
    writer.reset(0)
    writer.step(0, 1, 0, False, value=x)


def append(buffer, x):
    writer = buffer.writer()
    writer.append(0, 0, 0, False, value=x)
    writer.append(1, 0, 0, True)


WRITES = {
    "add": lambda buffer, x: buffer.add(0, 0, 1, 0, False, value=x),
    "add an array": lambda buffer, x: buffer.add(0, 0, 1, 0, False, value=np.array(x)),
    "extend": lambda buffer, x: buffer.extend(*[[0] * 3] * 5, value=np.array([np.nan, np.inf, x])),
    "add_episode": lambda buffer, x: buffer.add_episode([0, 1], [0], [0], True, value=[x]),
    "update": lambda buffer, x: buffer.update([0], value=[x]),
    "step": step,
    "append": append,
    "vector_writer": vector_step,
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize(
    ("dtype", "too_large"),
    [
        *(("float16", x) for x in (7e4, -70_000, 65520.0, np.float32(7e4), np.uint32(70_000))),
        *(("float32", x) for x in (1e300, np.float64(-1e39), 10**40)),
    ],
)
def test_every_write_refuses_a_number_that_overflows(make, write, dtype, too_large):
    buffer = make(extras={"value": sr.Field((), dtype)})
    buffer.add(0, 0, 1, 0, True, value=0)
    before = everything(buffer)
    for _ in range(2):
        with pytest.raises(sr.SchemaError, match=f"'value' expects {dtype} values.*wider") as error:
            write(buffer, too_large)
    assert float(str(error.value).split("got ")[1].split(";")[0]) == float(too_large)
    assert_same(everything(buffer), before)

    largest = float(np.finfo(dtype).max)
    for given, stored in [(-np.inf, -np.inf), (largest * (1 + 1e-9), largest), (1e-300, 0)]:
        write(buffer, given)
        assert everything(buffer).value[-1] == stored


def test_a_reward_is_not_advised_a_dtype_that_it_cannot_have(make):
    with pytest.raises(sr.SchemaError, match=r"'reward'.*got 1e\+300; scale or clip them$"):
        make().add(0, 0, 1, 1e300, False)


def test_an_integer_beyond_any_float_is_refused_after_an_overflow(make):
    with pytest.raises(sr.SchemaError, match="'obs' expects float32"):
        make(obs=sr.Field(2)).add([10**40, 10**400], 0, [0, 0], 0, False)
