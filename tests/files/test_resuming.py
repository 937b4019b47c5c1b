"""A seeded run that is saved and loaded goes on as one that never stopped."""

import copy
import json

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._checkpoint.truth import METADATA

from ..support import PRIORITIES, add_steps, assert_same

DRAWS = [
    lambda x: x.sample(8, n_step=3, gamma=0.9),
    lambda x: x.sample(1),
    lambda x: x.sample(8, method="uniform", replace=False, newest=30),
    lambda x: x.sample(8, future="geometric", gamma=0.5, n_frames=2),
    lambda x: x.sample_bootstrap(4, 3),
    lambda x: x.sample_windows(4, 5, across_episodes=True),
    lambda x: x.sample_windows(4, 3, by="episode", method="uniform"),
    lambda x: x.sample_episodes(3),
    lambda x: x.dataset().sample(5),
    lambda x: x.take(3, partial=True, burn_in=1),
]


def train(buffer, steps):
    """Each batch, with the counts. What it does depends only on the step and the draws."""
    for step in steps:
        key = buffer.add(step, 0, step + 1, 1, step % 7 == 6 or step % 31 == 0)
        if step % 53 == 52:
            buffer.discard(key - 20)
        if step > 40:
            batch = DRAWS[step % len(DRAWS)](buffer)
            if buffer.options.priority:
                buffer.update_priorities(batch.key, batch.key * step % 5)
            yield batch, buffer.stats()


def assert_same_runs(one, other):
    for (batch, stats), (expected, expected_stats) in zip(one, other, strict=True):
        assert_same(batch, expected)
        assert vars(stats) | {"frame_bytes": 0} == vars(expected_stats) | {"frame_bytes": 0}


@pytest.mark.parametrize("priority", [*PRIORITIES, sr.Rank(rebalance_every=99, stride=2)])
@pytest.mark.parametrize("frames", [None, sr.SharedFrames(compress=True)])
@pytest.mark.parametrize("stop", [pytest.param(60, marks=pytest.mark.system), 333])
def test_what_follows_a_save_is_what_a_run_that_never_saved_draws(
    make, tmp_path, priority, frames, stop
):
    options = {"priority": priority, "frames": frames, "queue": sr.Queue(4, None), "seed": 5}
    unbroken, saver = make(100, **options), make(100, **options)
    for buffer in (unbroken, saver):
        list(train(buffer, range(stop)))
    saver.save(tmp_path / "run.npz")
    expected = list(train(unbroken, rest := range(stop, stop + 200)))
    assert_same_runs(train(saver, rest), expected)
    with sr.ReplayBuffer.load(tmp_path / "run.npz") as loaded:
        assert_same_runs(train(loaded, rest[:50]), expected[:50])
        loaded.save(tmp_path / "run.npz")
    with sr.ReplayBuffer.load(tmp_path / "run.npz", path=tmp_path / "buffer") as again:
        assert_same_runs(train(again, rest[50:]), expected[50:])


def test_a_mix_draws_on_as_its_first_buffer_does(make):
    buffers = [make(seed=seed) for seed in (1, 2)]
    for buffer in buffers:
        add_steps(buffer, 50)
    (mix := sr.Mix(buffers, [1, 2])).sample(7)
    twin = sr.Mix(map(copy.deepcopy, buffers), [1, 2])
    for one, other in [(mix.sample(7), twin.sample(7)) for _ in range(5)]:
        assert_same((one.obs, one.source), (other.obs, other.source))


def test_the_rate_limit_keeps_its_balance(make):
    buffer = make(limit=sr.RateLimit(1, 10))
    add_steps(buffer, 5)
    buffer.sample(11)
    with sr.ReplayBuffer.load(buffer) as exact, sr.ReplayBuffer.load(buffer, seed=1) as afresh:
        pytest.raises(sr.RateLimited, exact.sample, 1, timeout=0)
        assert len(afresh.sample(1, timeout=0)) == 1


def test_the_unrolls_that_a_handle_holds_are_saved(make, tmp_path):
    buffer = make(8, queue=sr.Queue(2), seed=None)
    add_steps(buffer, 6)
    buffer.extend([0, 0], [0, 0], [0, 0], [0, 0], [0, 0])
    pytest.raises(sr.BufferFull, buffer.add, 0, 0, 0, 0, False)
    pytest.raises(sr.NotEnoughData, buffer.take, 4)
    buffer.save(tmp_path / "saved")
    with sr.ReplayBuffer.load(tmp_path / "saved") as loaded:
        assert_same(loaded.take(3), buffer.take(3))
    with sr.ReplayBuffer.load(tmp_path / "saved", queue=sr.Queue(3)) as longer:
        assert (len(longer.take(3, partial=True)), longer.stats().dropped) == (0, 3)


@pytest.mark.parametrize(("saved", "given"), [(None, None), (0, 1)])
def test_without_a_saved_seed_or_with_a_new_one_it_draws_afresh(make, tmp_path, saved, given):
    add_steps(buffer := make(seed=saved), 100)
    buffer.save(tmp_path / "saved")
    with sr.ReplayBuffer.load(tmp_path / "saved", seed=given) as loaded:
        assert loaded.sample(50).key.tolist() != buffer.sample(50).key.tolist()


@pytest.mark.parametrize("name", ["_ranks", "_episode_order"])
@pytest.mark.parametrize("damage", [lambda x: x[1:], lambda x: x + 500, lambda x: x.astype(float)])
def test_a_damaged_order_is_refused(make, tmp_path, name, damage):
    add_steps(buffer := make(priority=sr.Rank()), 9)
    buffer.save(path := tmp_path / "saved.npz")
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {name: damage(arrays[name])})
    pytest.raises(sr.FormatError, sr.ReplayBuffer.load, path)


@pytest.mark.parametrize("seed", [np.int64(3), 2**128])
def test_any_seed_can_be_saved(make, tmp_path, seed):
    add_steps(buffer := make(seed=seed), 50)
    buffer.save(tmp_path / "saved")
    with sr.ReplayBuffer.load(tmp_path / "saved") as loaded:
        assert_same(loaded.sample(9), buffer.sample(9))


@pytest.mark.parametrize("handle", [None, 1, {"lanes": [[2, 1, 2, 99]], "held": [], "dropped": 0}])
def test_a_damaged_place_is_refused(make, tmp_path, handle):
    add_steps(buffer := make(queue=sr.Queue(2)), 3)
    buffer.save(path := tmp_path / "saved.npz")
    with np.load(path) as file:
        arrays = dict(file)
    about = json.loads(arrays[METADATA].item()) | {"handle": handle}
    np.savez(path, **arrays | {METADATA: np.array(json.dumps(about).encode())})
    pytest.raises(sr.FormatError, sr.ReplayBuffer.load, path)


@pytest.mark.parametrize("priority", [sr.Rank(), sr.Proportional()])
def test_a_vector_writer_that_is_reset_after_the_save(make, path, priority):
    def play(buffer, writer, first):
        writer.reset(np.arange(3) + first)
        for step in range(first, first + 20):
            writer.step([0, 1, 2], np.arange(3) + step + 1, np.ones(3), np.zeros(3, bool))
        return buffer.sample(64, n_step=3, gamma=0.5)

    buffer = make(100, priority=priority, seed=0)
    lanes = {"num_envs": 3, "autoreset_mode": "next_step"}
    play(buffer, writer := buffer.vector_writer(**lanes), 0)
    buffer.save(path)
    with sr.ReplayBuffer.load(path) as resumed:
        again = play(resumed, resumed.vector_writer(**lanes), 50)
    assert_same(again, play(buffer, writer, 50))
