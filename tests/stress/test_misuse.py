"""Any value for any public argument gives a result or a proper exception, never a crash."""

import functools
import inspect
import warnings
from contextlib import contextmanager, suppress

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import shmreplay as sr

from ..envs import Counter
from ..support import add_steps, exists

INTEGERS = [
    -(2**70),
    -(2**63),
    -1,
    0,
    1,
    2,
    3,
    7,
    2**31 + 1,
    2**32,
    2**63 - 1,
    2**63,
    2**64,
    10**400,
]
WORDS = ["", "obs", "action", "note", "uniform", "stratified", "zero", "absorbing", "episode", "\0"]


def restride(array, how):
    if array.ndim == 0:
        return array
    unaligned = (
        np.frombuffer(b"\0" + array.tobytes(), array.dtype, array.size, 1) if array.size else array
    )
    return [array, array[::-1], array.T, np.broadcast_to(array, (2, *array.shape)), unaligned][how]


any_array = st.builds(
    restride,
    arrays.arrays(
        arrays.scalar_dtypes() | st.just(np.dtype("U2")),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
    st.integers(0, 4),
).filter(lambda array: array.ndim or array.dtype.kind not in "iu" or abs(int(array)) < 1000)
atoms = (
    st.sampled_from([None, True, False, ..., b"x", 1j, *INTEGERS, *WORDS]) | st.floats() | any_array
)
atoms |= st.builds(
    lambda depth: functools.reduce(lambda x, _: (x,), range(depth), sr.Field()),
    st.sampled_from([0, 3, 40, 150]),
)
anything = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2)
    ),
    max_leaves=4,
)

ROW = {"obs": 0, "action": 0, "next_obs": 0, "reward": 0, "terminated": False, "note": 0}
ROWS = {name: [value] * 2 for name, value in ROW.items()}


def without(row, *names):
    return {name: value for name, value in row.items() if name not in names}


def started(writer, obs):
    writer.reset(obs)
    return writer


def emptied(buffer):
    buffer.clear()
    return buffer


def noting(env, index, rng):
    return lambda obs, info: sr.Act(0, note=0)


def entering(make_context):
    @functools.wraps(make_context)
    def call(**arguments):
        with make_context(**arguments):
            pass

    return call


def prefetching(buffer):
    pytest.importorskip("torch")
    from shmreplay.integrations.torch import prefetch

    def call(buffer=buffer, depth=2, **arguments):
        next(prefetch(buffer, depth=depth, **arguments))

    return call


def for_sb3(buffer):
    pytest.importorskip("stable_baselines3")
    from shmreplay.integrations.sb3 import SharedReplayBuffer

    @functools.wraps(SharedReplayBuffer)
    def call(**arguments):
        with suppress(NotImplementedError):  # how Stable-Baselines3 itself refuses a space
            return SharedReplayBuffer(**arguments).buffer

    return call


@functools.wraps(sr.ReplayBuffer.load)
def load(source, **options):
    """With a source that can be named, as every other argument can."""
    return sr.ReplayBuffer.load(source, **options)


def saved(buffer):
    buffer.save("ours")
    return load


def saved_by_numpy(buffer):
    np.savez("theirs.npz", **ROWS)
    return load


SPACES = {"observation_space": sr.Field(), "action_space": sr.Field()}
OPTIONS = {"priority": None, "limit": None, "on_full": "overwrite", "seed": 0, "lock_timeout": 1}
NAMING = {"name": "", "persist": True}
WORKERS = {"env": Counter, "policy": noting}

# For each call: how to reach it from a buffer, and arguments with which it works.
CALLS = {
    "ReplayBuffer": (lambda b: sr.ReplayBuffer, {"capacity": 2, **SPACES, **NAMING}),
    "for_env": (
        lambda b: sr.ReplayBuffer.for_env,
        {"env": "CartPole-v1", "capacity": 2, **OPTIONS, **NAMING},
    ),
    "load": (saved, {"source": "ours", **OPTIONS, **NAMING}),
    "load another tool's": (
        saved_by_numpy,
        {"source": "theirs.npz", "frames": None, **OPTIONS, **NAMING},
    ),
    "save": (lambda b: b.save, {"path": "ours"}),
    "fill": (
        lambda b: functools.partial(sr.fill, buffer=emptied(b)),
        {**WORKERS, "workers": 0, "progress": False},
    ),
    "Collector": (
        lambda b: functools.partial(entering(sr.Collector), buffer=b),
        {**WORKERS, "workers": 1},
    ),
    "attach": (lambda b: functools.partial(sr.ReplayBuffer.attach, name=b.name), {}),
    "add": (lambda b: b.add, ROW),
    "extend": (lambda b: b.extend, ROWS),
    "update": (lambda b: b.update, {"keys": [5, 6], "note": [0, 0], "reward": [0, 0]}),
    "step": (lambda b: started(b.writer(), 0).step, without(ROW, "obs")),
    "reset": (lambda b: b.writer().reset, {"obs": 0}),
    "append": (lambda b: b.writer().append, without(ROW, "next_obs")),
    "vector_writer": (lambda b: b.vector_writer, {"envs": 2, "autoreset_mode": "SameStep"}),
    "vector reset": (lambda b: b.vector_writer(2, "Disabled").reset, {"obs": [0, 0]}),
    "vector step": (
        lambda b: started(b.vector_writer(2, "SameStep"), [0, 0]).step,
        without(ROWS, "obs", "action")
        | {"actions": [0, 0], "terminated": [0, 1], "info": {"final_obs": [0, 0]}},
    ),
    "sample": (lambda b: b.sample, {"batch_size": 2, "gamma": 0.5}),
    "sample_bootstrap": (lambda b: b.sample_bootstrap, {"batch_size": 2, "ensemble_size": 2}),
    "sample_windows": (lambda b: b.sample_windows, {"batch_size": 2, "length": 2}),
    "sample_episode": (lambda b: b.sample_episode, {}),
    "sample_episodes": (lambda b: b.sample_episodes, {"batch_size": 2}),
    "get_windows": (lambda b: b.get_windows, {"start_keys": [5, 6], "length": 2}),
    "Mix": (lambda b: functools.partial(sr.Mix, buffers=[b, b]), {}),
    "mix update": (
        lambda b: functools.partial(sr.Mix([b]).update_priorities, keys=sr.Mix([b]).sample(2).key),
        {"td_errors": [1, 2]},
    ),
    "get": (lambda b: b.get, {"keys": [5, 6]}),
    "update_priorities": (lambda b: b.update_priorities, {"keys": [5, 6], "td_errors": [1, 2]}),
    "priorities": (lambda b: b.priorities, {"keys": [5, 6]}),
    "clear": (lambda b: b.clear, {}),
    "split": (lambda b: b.dataset().split, {"val_ratio": 0.5}),
    "returns": (lambda b: b.sample_windows(2, 2).returns, {"gamma": 0.5, "last_value": 0}),
    "gather": (lambda b: b.sample(2, copy=False).gather, {}),
    "stack": (lambda b: functools.partial(sr.TransitionBatch.stack, batches=[b.sample(2)]), {}),
    "concatenate": (
        lambda b: functools.partial(sr.TransitionBatch.concatenate, batches=[b.sample(2)]),
        {},
    ),
    "add_new_batch_dim": (lambda b: b.sample(2).add_new_batch_dim, {"b": 2}),
    "TransitionBatch": (lambda b: sr.TransitionBatch, ROW),
    "TransitionIterator": (
        lambda b: functools.partial(sr.TransitionIterator, data=b.dataset()),
        {"batch_size": 2},
    ),
    "schedule": (lambda b: sr.LinearSchedule(0, 1, 9), {"step": 1}),
    "BootstrapIterator": (
        lambda b: functools.partial(sr.BootstrapIterator, data=b.dataset()),
        {"batch_size": 2, "ensemble_size": 2},
    ),
    "Field": (lambda b: sr.Field, {}),
    "Rank": (lambda b: sr.Rank, {}),
    "Proportional": (lambda b: sr.Proportional, {}),
    "SharedFrames": (lambda b: sr.SharedFrames, {}),
    "RateLimit": (lambda b: sr.RateLimit, {"samples_per_insert": 1, "tolerance": 1}),
    "LinearSchedule": (lambda b: sr.LinearSchedule, {"start": 0, "end": 1, "steps": 1}),
    "prefetch": (prefetching, {"batch_size": 2, "device": "cpu", "timeout": 0, "min_size": 1}),
    "SharedReplayBuffer": (
        for_sb3,
        {"buffer_size": 2, **dict.fromkeys(SPACES, Counter.observation_space), **NAMING},
    ),
}
EXTRAS = dict.fromkeys(["prefetch", "SharedReplayBuffer"], pytest.mark.extras)


PROPER = (sr.ShmReplayError, ValueError, TypeError, MemoryError)
# What the system, Gymnasium and torch raise for a bad value of these arguments.
PASSED_ON = {"path": OSError, "env": gym.error.Error, "device": RuntimeError}
BUFFERS = [
    {"priority": sr.Rank()},
    {"priority": sr.Proportional(), "frames": sr.SharedFrames(spare=1)},
]


@contextmanager
def small_buffer(options):
    spaces = (sr.Field(), sr.Field((), "uint8"))
    with sr.ReplayBuffer(8, *spaces, extras={"note": sr.Field()}, seed=0, **options) as buffer:
        add_steps(buffer, 10, note=np.zeros(10))
        buffer.add(0, 0, 0, 0, True, note=0)
        yield buffer
        buffer.check()


def try_call(function, arguments, name):
    """Any name is put under ours, so that no other program's segment is touched."""
    if isinstance(arguments.get("name"), str):
        name = arguments["name"] = name + arguments["name"]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = function(**arguments)
        if isinstance(result, sr.ReplayBuffer):
            result.unlink()
            result.close()
    finally:
        assert not exists(name)


@pytest.mark.parametrize("call", [pytest.param(x, marks=EXTRAS.get(x, ())) for x in CALLS])
def test_any_argument_gives_a_result_or_an_exception(scaled, name, tmp_path, monkeypatch, call):
    reach, good = CALLS[call]
    monkeypatch.chdir(tmp_path)  # any word may be a path
    with small_buffer(BUFFERS[0]) as buffer:
        try_call(reach(buffer), dict(good), name)  # or every refusal below could be for this

    @settings(max_examples=scaled(120))
    @given(st.data(), st.sampled_from(BUFFERS[:1] if call == "gather" else BUFFERS))
    def misuse(data, options):
        with small_buffer(options) as buffer:
            function = reach(buffer)
            names = st.sampled_from(sorted({*good, *inspect.signature(function).parameters}))
            bad = data.draw(st.dictionaries(names, anything, min_size=1, max_size=2))
            if "timeout" in bad and call.startswith(("sample", "prefetch")):
                bad = {"timeout": bad["timeout"]}  # a wait for what never comes would be right
            with suppress(*PROPER, *(PASSED_ON[x] for x in bad if x in PASSED_ON)):
                try_call(function, good | bad, name)

    misuse()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda b: b.sample(2**31 + 1), ValueError),
        (lambda b: b.sample_bootstrap(2**31, 2**31), ValueError),
        (lambda b: b.sample_windows(2**20, 2**20), ValueError),
        (lambda b: b.sample(2**31), MemoryError),
        (lambda b: b.get(np.zeros([1] * 9, int)), ValueError),
        (lambda b: sr.ReplayBuffer(2**31, sr.Field(2**26), sr.Field()), sr.OutOfSharedMemory),
    ],
)
def test_sizes_beyond_the_limits_are_refused(make, call, error):
    with pytest.raises(error):
        call(make(obs=sr.Field(10_000)))
