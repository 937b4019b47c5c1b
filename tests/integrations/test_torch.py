import contextlib
import itertools
import threading

import numpy as np
import pytest

import shmreplay as sr

from ..envs import Counter
from ..processes import PATIENCE
from ..sized import assert_played, played
from ..support import add_steps, run_script, wait_until

pytestmark = pytest.mark.extras


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def prefetch(torch):
    from shmreplay.integrations.torch import prefetch

    return prefetch


@pytest.fixture(params=["cpu", "cuda"])
def device(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


def is_prefetching():
    return any(thread.name == "shmreplay-prefetch" for thread in threading.enumerate())


def test_to_torch_shares_memory_and_keeps_nesting(make, torch):
    buffer = make(obs={"a": (sr.Field(2, "uint8"),)})
    buffer.add({"a": ([1, 2],)}, 0, {"a": ([3, 4],)}, 0, False)
    batch = buffer.sample(2)
    tensors = batch.to_torch("cpu")
    assert tensors.obs["a"][0].data_ptr() == batch.obs["a"][0].ctypes.data
    assert (tensors.terminated.dtype, tensors.discount) == (torch.bool, None)
    assert batch.to_torch("meta").next_obs["a"][0].device.type == "meta"
    buffer.view().to_torch().reward += 1  # a tensor is writable, so it must not be the segment
    assert buffer.view().reward == 0


def test_tensors_are_accepted_as_input(make, torch, device):
    buffer = make(obs=sr.Field(2), priority=sr.Rank())
    obs = torch.ones(2, requires_grad=True, device=device)
    key = buffer.add(obs, torch.tensor(3), (obs * 2).bfloat16(), obs[0], torch.tensor(True))
    assert [x.tolist() for x in buffer.get(key).astuple()] == [[1, 1], 3, [2, 2], 1, True]
    buffer.update_priorities(torch.tensor([key], device=device), -obs[:1] * 5)
    assert buffer.priorities(key) == 5


def test_held_batches_are_never_overwritten(make, prefetch, device):
    buffer = make(50, sr.Field(10_000))
    obs = np.arange(50.0)[:, None].repeat(10_000, 1)
    buffer.extend(obs, np.arange(50), obs, obs[:, 0], np.zeros(50))
    batches = prefetch(buffer, 4, device=device, gamma=0.5, fields=iter(["obs"]))
    held = [(batch.obs[1:], batch.key[1:]) for batch in itertools.islice(batches, 60)]
    batches.close()
    for obs, keys in held:
        assert obs.device.type == device
        assert (obs == keys[:, None]).all()


def test_the_thread_runs_ahead_by_depth_and_stops_with_the_loop(make, prefetch):
    buffer = make()
    add_steps(buffer, 9)
    for _ in prefetch(buffer, 10, depth=3):
        wait_until(lambda: buffer.stats().sampled == 40)
        assert is_prefetching()
        break
    assert (is_prefetching(), buffer.stats().sampled) == (False, 40)


def test_leaving_ends_a_wait_for_the_rate_limit(make, prefetch):
    buffer = make(limit=sr.RateLimit(1, 0))
    add_steps(buffer, 9)
    batches = prefetch(buffer, 4)
    next(batches)
    add_steps(buffer, 4)
    next(batches)
    batches.close()
    assert not is_prefetching()


@pytest.mark.parametrize("drawn_before", [0, 1])
def test_inside_ones_own_pause_the_rate_limit_is_waived_as_for_sample(make, prefetch, drawn_before):
    buffer = make(limit=sr.RateLimit(1, 0))
    add_steps(buffer, 9)
    batches = prefetch(buffer, 4, fields=["obs"])
    list(itertools.islice(batches, drawn_before))
    with buffer.paused():
        for batch in itertools.islice(batches, 10):
            assert (batch.obs == batch.key).all()
            assert batch.reward is None
    add_steps(buffer, 1)
    batches.close()
    assert not is_prefetching()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, sr.NotEnoughData),
        ({"timeout": 0.12}, sr.NotEnoughData),
        ({"n_step": 2}, ValueError),
        ({"copy": False}, ValueError),
        ({"timeout": np.inf, "min_size": 101}, ValueError),
        ({"timeout": np.inf, "batch_size": 101, "replace": False}, ValueError),
    ],
)
def test_errors_reach_the_consumer(make, prefetch, options, error):
    with pytest.raises(error):
        next(prefetch(make(), **{"batch_size": 4} | options))
    assert not is_prefetching()


def test_it_waits_for_rows_and_notices_a_close(make, prefetch):
    buffer = make()
    threading.Timer(0.15, add_steps, (buffer, 5)).start()
    with pytest.raises(sr.BufferClosed):
        for _ in prefetch(buffer, 4, timeout=PATIENCE):
            buffer.close()


def test_forked_workers_can_use_torch_after_the_learner_has(make, torch):
    torch.ones(512, 512).mm(torch.ones(512, 512))  # starts its thread pool

    def policy(env, index, rng):
        return lambda obs, info: int(torch.rand(512, 512).mm(torch.ones(512, 512)).argmax(0)[0]) % 3

    buffer = make(20, sr.Field(1))
    assert sr.fill(buffer, Counter, workers=2, policy=policy, progress=False).reached


def test_a_generator_that_is_never_closed_is_stopped_before_the_exit(torch):
    code = """
        import atexit, threading
        from shmreplay.integrations.torch import prefetch
        atexit.register(lambda: print(threading.active_count()))
        buffer = sr.ReplayBuffer(100, sr.Field(), sr.Field())
        buffer.extend(*np.zeros((5, 50)))
        batches = prefetch(buffer, 8)
        next(batches)
    """
    assert run_script(code) == "1"


def test_prefetch_takes_a_mix_and_passes_on_the_options_of_goals(make, prefetch, device):
    members = [make(priority=sr.Rank(), seed=seed) for seed in range(2)]
    for member, count in zip(members, (10, 20), strict=True):
        add_steps(member, count)
    mix = sr.Mix(members, [1, 3])
    options = {"future": "final", "future_fields": iter(["obs"]), "newest": 2, "method": "uniform"}
    for batch in itertools.islice(prefetch(mix, 8, device=device, **options), 4):
        assert batch.source.sum() == 6
        assert (batch.future_obs == 9 + 10 * batch.source).all()
        assert (batch.future_obs - batch.obs <= 1).all()
        assert mix.update_priorities(batch.key, batch.obs) == 8


@pytest.mark.parametrize("name", ["mps", "mps:0"])
def test_float64_for_apples_gpu_is_refused_with_the_fix(make, torch, prefetch, name):
    buffer = make(obs={"joints": sr.Field(2, "float64")})
    buffer.add({"joints": [1, 2]}, 0, {"joints": [3, 4]}, 0, False)
    for convert in (
        lambda: buffer.sample(1).to_torch(name),
        lambda: buffer.sample(1).to_torch().to_torch(torch.device(name)),
        lambda: next(prefetch(buffer, 1, device=name)),
    ):
        with pytest.raises(TypeError, match="'obs.joints' is float64.*float32"):
            convert()


def test_a_functions_batches_come_in_order_and_then_its_error(make, prefetch, device):
    add_steps(buffer := make(), 9)
    keys = iter(range(5))
    batches = prefetch(lambda: buffer.get_windows([next(keys)], 2), device=device)
    assert [next(batches).obs.tolist() for _ in range(5)] == [[[i, i + 1]] for i in range(5)]
    pytest.raises(RuntimeError, next, batches).match("StopIteration")
    pytest.raises(sr.StaleKeyError, next, prefetch(lambda: buffer.get([99])))
    pytest.raises(TypeError, next, prefetch(dict)).match("TransitionBatch")
    pytest.raises(TypeError, prefetch, buffer.sample, 4).match("inside it")
    pytest.raises(TypeError, prefetch, buffer.sample, beta=1).match("inside it")
    pytest.raises(TypeError, prefetch, buffer).match("batch_size")
    assert not is_prefetching()


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: x.dataset(), lambda x: sr.Mix([x])])
def test_a_function_that_a_rate_limit_holds_yields_to_a_pause_and_a_close(make, prefetch, wrap):
    add_steps(buffer := make(limit=sr.RateLimit(1, 0)), 9)
    source = wrap(buffer)
    batches = prefetch(lambda: source.sample_windows(2, 2, pad=None))
    with buffer.paused():
        assert [next(batches).mask.sum() for _ in range(6)] == [4] * 6
    batches.close()
    assert not is_prefetching()


def test_offsets_that_are_an_iterator_last_for_every_batch(make, prefetch, device):
    add_steps(buffer := make(), 9)
    batches = prefetch(buffer.dataset([8]), 1, device=device, offsets={"obs": iter([-1, 1])})
    for batch in itertools.islice(batches, 4):
        assert (batch.obs.tolist(), batch.is_pad["obs"].tolist()) == ([[7, 8]], [[False, True]])
    batches.close()


def test_text_stays_a_numpy_array(make, torch, prefetch, device):
    buffer = make(obs={"x": sr.Field(), "word": sr.Field((), "U3")}, action=sr.Field((), "S2"))
    buffer.add_episode({"x": range(4), "word": [*"0123"]}, [*"abc"], [0] * 3, True)
    rows = buffer.dataset()
    with contextlib.closing(prefetch(buffer, 3, replace=False, device=device)) as ahead:
        batches = [rows[:].to_torch(device), *itertools.islice(ahead, 5)]
    batches += [*torch.utils.data.DataLoader(rows, 3)]
    for batch in batches:
        assert (type(batch.obs["word"]), type(batch.action)) == (np.ndarray, np.ndarray)
        both = sr.TransitionBatch.concatenate([batch, batch])
        assert both[both.obs["x"].argsort()[::2]].obs["word"].tolist() == [*"012"]
        assert batch[batch.obs["x"] == 1].action.tolist() == [b"b"]
        assert batch[batch.obs["x"].argmax()[None]].action.tolist() == [b"c"]
        buffer.extend(batch)
    assert rows[1].to_torch().action == b"b"


def test_varying_fields_and_jpeg_are_prefetched(make, torch, prefetch, device):
    pytest.importorskip("simplejpeg")
    with contextlib.closing(prefetch(played(make, jpeg=True), 3, device=device)) as batches:
        joined = sr.TransitionBatch.concatenate(itertools.islice(batches, 6))
    assert joined.lengths["said"].device.type == joined.obs["camera"].device.type == device
    assert_played(joined.to_torch("cpu"))


def test_pinned_memory_is_not_filled_again_where_lengths_vary(make, torch):
    """This is how the thread draws for a GPU."""
    from shmreplay.integrations.torch import _sampling

    draw = _sampling(played(make), 3, {})
    assert_played(draw(draw(None)))
