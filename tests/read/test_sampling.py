import gc
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy

import shmreplay as sr

from ..processes import PATIENCE
from ..support import add_episode, add_steps, assert_distributed, assert_same, passed_on


@pytest.mark.parametrize("method", ["uniform", "stratified"])
def test_every_live_row_is_equally_likely(make, method):
    buffer = make(37)
    add_steps(buffer, 50)
    batches = [buffer.sample(10, method=method) for _ in range(4000)]
    assert_distributed([batch.key for batch in batches], [0] * 13 + [1] * 37)
    assert_distributed([batch.key[0] for batch in batches], [0] * 13 + [1] * 37)  # shuffled
    assert_same(batches[0].weight, np.ones(10, np.float32))
    assert_same(batches[0].obs, batches[0].key.astype(np.float32))
    assert buffer.stats().sampled == 40_000


def test_stratified_takes_one_row_of_each_age(make):
    buffer = make()
    add_steps(buffer, 100)
    assert sorted(buffer.sample(10, method="stratified").key // 10) == list(range(10))


@pytest.mark.parametrize("size", [3, 19, 20])
def test_without_replacement_rows_are_distinct_and_uniform(make, size):
    buffer = make(20)
    add_steps(buffer, 20)
    keys = np.array([buffer.sample(size, replace=False).key for _ in range(3000)])
    assert all(len(set(row)) == size for row in keys)
    assert_distributed(keys[:, 0], [1] * 20)
    assert_distributed(keys[:, -1], [1] * 20)
    with pytest.raises(sr.NotEnoughData):
        buffer.sample(21, replace=False)


def test_a_seed_repeats_draws_but_copies_of_a_handle_do_not(make):
    buffers = [make(1000, seed=seed) for seed in (1, 1, 2)]
    for buffer in buffers:
        add_steps(buffer, 1000)
    buffers += [passed_on(buffers[0]) for _ in range(2)]
    draws = [
        (*buffer.sample(20).key, *buffer.sample_bootstrap(9, 2).key.flat) for buffer in buffers
    ]
    assert draws[0] == draws[1]
    assert len(set(draws)) == 4


def resample_counts(buffer, members, draws=200_000):
    """How many times each member holds each row, as the rows' shares of many draws reveal it."""
    keys = buffer.sample_bootstrap(draws, members, fields=()).key
    counts = np.array([np.bincount(row, minlength=buffer.keys()[-1] + 1) for row in keys])
    once = [np.median(row[(row > 0) & (row < 1.5 * row[row > 0].min())]) for row in counts]
    return np.rint(counts / np.array(once)[:, None]).astype(int), keys


def test_a_bootstrap_member_draws_from_a_fixed_poisson_resample(make):
    buffer = make(200, priority=sr.Proportional())
    add_steps(buffer, 200, priority=np.arange(200))
    copies, _ = resample_counts(buffer, 10)
    poisson = scipy.stats.poisson(1)
    assert_distributed(np.minimum(copies, 4), [*poisson.pmf(range(4)), poisson.sf(3)])
    assert len({row.tobytes() for row in copies}) == 10
    with sr.ReplayBuffer.attach(buffer.name, seed=5) as other:
        batch = other.sample_bootstrap(20_000, 3)
    assert batch.obs.shape == batch.weight.shape == (3, 20_000)
    for member in range(3):
        assert_distributed(batch.key[member], copies[member])


def test_a_bootstrap_member_with_no_rows_is_not_enough_data(make):
    buffer = make()
    add_steps(buffer, 1)
    with pytest.raises(sr.NotEnoughData, match="resample"):
        buffer.sample_bootstrap(4, 50)


def test_too_few_rows_raise_at_once_or_after_the_timeout(make):
    buffer = make()
    for options in [{}, {"timeout": 0}, {"timeout": 0.02}]:
        with pytest.raises(sr.NotEnoughData, match="0 rows"):
            buffer.sample(1, **options)
    add_steps(buffer, 4)
    with pytest.raises(TimeoutError):
        buffer.sample(1, min_size=5)
    with pytest.raises(ValueError, match="forever"):
        buffer.sample(1, min_size=101, timeout=math.inf)
    with pytest.raises(ValueError, match="forever"):
        buffer.sample_windows(1, 101, pad=None, timeout=math.inf)


def test_a_waiting_sample_returns_once_rows_arrive(make):
    buffer = make()
    timer = threading.Timer(0.05, add_steps, (buffer, 5))
    timer.start()
    assert len(buffer.sample(8, min_size=5, timeout=math.inf)) == 8
    timer.join()


def test_get_gives_the_keys_shape_and_refuses_stale_ones(make):
    buffer = make(4)
    add_steps(buffer, 6)
    assert buffer.get([[5, 2], [2, 3]]).obs.tolist() == [[5, 2], [2, 3]]
    assert buffer.get([]).obs.shape == (0,)
    for key in (1, 6, -1):
        with pytest.raises(sr.StaleKeyError, match=f"key {key} "):
            buffer.get([3, key])
    with pytest.raises(TypeError, match="integers"):
        buffer.get([2.0])
    assert buffer.stats().sampled == 0


def test_fields_gathers_only_those(make):
    buffer = make(extras={"state": sr.Field()})
    add_steps(buffer, 3, state=[0, 0, 0])
    batch = buffer.sample(2, fields=["action", "obs"])
    assert list(batch.asdict()) == ["obs", "action", "key", "weight"]
    assert batch.reward is batch.state is None
    with pytest.raises(ValueError, match="'observation'"):
        buffer.sample(2, fields=["observation"])


@pytest.mark.parametrize("width", [1, 20_000])
def test_a_kept_batch_or_view_of_one_never_changes(make, width):
    buffer = make(50, sr.Field(width))
    obs = np.arange(50.0)[:, None].repeat(width, 1)
    buffer.extend(obs, np.arange(50), obs, obs[:, 0], np.zeros(50))
    kept = [(batch.obs[1:], batch.key[1:]) for batch in (buffer.sample(4) for _ in range(40))]
    for obs, keys in kept:
        assert (obs == keys[:, None]).all()


def test_large_arrays_are_used_again_once_let_go_and_freed_on_close(make):
    buffer = make(2, sr.Field(20_000))
    buffer.add(np.ones(20_000), 0, np.ones(20_000), 0, False)
    first = weakref.ref(buffer.sample(4).obs)
    batch = buffer.sample(4)
    assert first() is batch.obs or first() is batch.next_obs
    del batch
    buffer.close()
    assert first() is None


def test_out_is_filled_in_place(make):
    buffer = make(obs={"a": sr.Field(), "b": (sr.Field(),)})
    obs = {"a": np.arange(50), "b": (-np.arange(50),)}
    buffer.extend(obs, obs["a"], obs, obs["a"], np.zeros(50))
    batch = buffer.sample(8)
    array, keys = batch.obs["b"][0], batch.key.copy()
    assert buffer.sample(8, out=batch) is batch
    assert batch.obs["b"][0] is array
    assert (batch.key != keys).any()
    assert_same(batch, buffer.get(batch.key))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda batch: batch[:4],
        lambda batch: batch[::-1],
        lambda batch: vars(batch).update(next_obs=batch.obs),
        lambda batch: vars(batch).update(reward=np.zeros(8)),
        lambda batch: vars(batch).update(reward=[0] * 8),
        lambda batch: vars(batch).update(reward=None),
        lambda batch: vars(batch).update(discount=batch.reward.copy()),
        lambda batch: batch.key.setflags(write=False),
    ],
)
def test_an_unsuitable_out_is_refused(make, spoil):
    buffer = make()
    add_steps(buffer, 9)
    batch = buffer.sample(8)
    with pytest.raises(ValueError, match="out"):
        buffer.sample(8, out=spoil(batch) or batch)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "prioritized"},
        {"method": "uniform", "beta": 0.5},
        {"replace": False},
        {"n_step": 2},
        {"gamma": 1.5},
        {"padding": "zero"},
        {"next_fields": ["reward"]},
        {"copy": False, "gamma": 0.9},
        {"copy": False, "n_frames": 2},
        {"copy": False, "next_fields": ["action"]},
        {"timeout": -1},
        {"timeout": math.nan},
    ],
)
def test_options_that_cannot_work_are_refused(make, options):
    buffer = make(priority=sr.Rank())
    add_steps(buffer, 9)
    with pytest.raises(ValueError, match=list(options)[-1]):
        buffer.sample(2, **options)


def test_view_is_the_segment_in_slot_order(make):
    buffer = make(4)
    add_steps(buffer, 3)
    assert buffer.view().key.tolist() == [0, 1, 2]
    add_steps(buffer, 2)
    view = buffer.view()
    assert (view.key.tolist(), view.obs.tolist()) == ([4, 1, 2, 3], [1, 1, 2, 0])
    buffer.update([2], reward=[7])
    assert view.reward[2] == 7
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.obs.setflags(write=True)
    buffer.clear()
    assert view.key.tolist() == [-1] * 4
    assert len(buffer.view()) == 0


def test_a_batch_view_copies_nothing_and_knows_when_it_is_stale(make):
    buffer = make(4, priority=sr.Proportional())
    add_steps(buffer, 6, priority=np.arange(6))
    drawn = buffer.sample(64, copy=False)
    assert_same(buffer.view().key[drawn.index], drawn.key)
    assert np.shares_memory(drawn[3].obs, buffer.view().obs)
    assert drawn[3].obs == drawn.key[3]
    assert drawn.valid().all()
    gathered = drawn.gather()
    assert_same((gathered.obs, gathered.weight), (drawn.key.astype("f4"), drawn.weight))

    buffer.update([4], reward=[1])
    buffer.add(0, 0, 0, 0, False)
    assert_same(drawn.valid(), (drawn.key == 3) | (drawn.key == 5))
    with pytest.raises(sr.StaleKeyError):
        drawn.gather()


def test_a_bootstrap_view_has_a_member_axis(make):
    buffer = make()
    add_steps(buffer, 50)
    drawn = buffer.sample_bootstrap(8, 3, copy=False, fields=["obs"])
    assert drawn.valid().shape == drawn.gather().obs.shape == (3, 8)
    assert (drawn[2, 7].obs, drawn[2, 7].reward) == (drawn.key[2, 7], None)


def test_views_outlive_the_buffer():
    buffer = sr.ReplayBuffer(4, sr.Field(), sr.Field())
    add_steps(buffer, 4)
    obs = buffer.view().obs
    buffer.close()
    del buffer
    gc.collect()
    assert obs.tolist() == [0, 1, 2, 3]


def test_a_pause_holds_back_writes_only(make):
    buffer = make(priority=sr.Rank())
    add_steps(buffer, 3)
    writes = [
        lambda **wait: buffer.add(0, 0, 0, 0, False, **wait),
        lambda **wait: add_steps(buffer, 1, **wait),
        lambda **wait: buffer.update([0], reward=[1], **wait),
        buffer.clear,
    ]
    with ThreadPoolExecutor(1) as pool:
        with buffer.paused():
            with buffer.paused():
                pass
            for write in writes:
                with pytest.raises(RuntimeError, match="paused"):
                    write()
                with pytest.raises(sr.LockTimeout, match="with a pause"):
                    pool.submit(write, timeout=0.01).result()
            assert pool.submit(buffer.update_priorities, buffer.sample(2).key, [1, 2]).result() == 2
            waiting = pool.submit(writes[0])
            assert len(buffer) == 3
        assert waiting.result(PATIENCE) == 3


class Counting:
    """Like a tensor, it is an index that can change, and that is hashed by identity."""

    value = 1

    def __index__(self):
        return self.value


@pytest.mark.parametrize("option", ["n_step", "n_frames"])
def test_an_option_counts_by_its_present_value(make, option):
    buffer, number = make(), Counting()
    add_steps(buffer, 9)
    for number.value in (1, 4):
        expected = buffer.get([4], gamma=1, **{option: number.value})
        for value in (number, np.array(number.value), float(number.value)):
            assert_same(buffer.get([4], gamma=1, **{option: value}), expected)


def test_a_size_may_be_a_whole_float(make):
    buffer = make(1e3, sr.Field(2.0))
    buffer.add([0, 0], 0, [0, 0], 0, False)
    assert (buffer.capacity, buffer.sample(np.float32(8), min_size=1.0).obs.shape) == (1000, (8, 2))
    for size in (2.5, np.nan, np.inf):
        with pytest.raises(TypeError, match="integer"):
            buffer.sample(size)


def test_narrow_keys_are_refused_once_real_keys_do_not_fit(make):
    buffer, keys = make(priority=sr.Rank()), np.int8([127])
    calls = [
        lambda: buffer.get(keys),
        lambda: buffer.priorities(keys),
        lambda: buffer.update(keys, reward=[1]),
        lambda: buffer.update_priorities(keys, [1]),
    ]
    add_steps(buffer, 128)
    assert all(call() for call in calls)
    add_steps(buffer, 1)
    for call in calls:
        with pytest.raises(ValueError, match="do not fit in int8"):
            call()


@pytest.mark.parametrize("n_step", [1, 2])
def test_a_draw_of_next_fields_passes_over_rows_whose_target_would_be_wrong(make, n_step):
    buffer, options = make(), {"next_fields": ("action",), "n_step": n_step, "gamma": 0.5}
    keys = [add_episode(buffer, range(5), end) for end in ("truncated", "terminated", None)]
    batch = buffer.sample(500, **options)
    assert set(batch.key) == {*keys[0][:-n_step], *keys[1], *keys[2][:-n_step]}
    assert (batch.has_next == (batch.discount > 0)).all()
    assert not buffer.get(keys[0][-1], **options).has_next
    with pytest.raises(sr.NotEnoughData, match="next step.*next_fields"):
        buffer.dataset(keys[0][-1:]).sample(1, **options)
