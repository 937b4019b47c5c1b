import itertools

import numpy as np
import pytest

import shmreplay as sr

from ..support import PRIORITIES, add_steps, assert_distributed
from .priorities import assert_stale_update_is_dropped

both_kinds = pytest.mark.parametrize(
    "priority", [sr.Rank(), sr.Proportional()], ids=["rank", "sum"]
)


def assert_weights(batch, probabilities, beta):
    expected = np.asarray(probabilities)[batch.key] ** -beta
    np.testing.assert_allclose(batch.weight, expected / expected.max(), rtol=1e-5)


@pytest.mark.parametrize("order", list(itertools.permutations([4, 3, 2, 1])))
@pytest.mark.system
def test_rank_has_the_known_probabilities_whatever_the_order(make, order):
    buffer = make(priority=sr.Rank(alpha=1, beta=1))
    add_steps(buffer, 4, priority=order)
    buffer.rebalance()
    batch = buffer.sample(100)
    priorities = buffer.priorities(batch.key)
    assert [np.sum(priorities == p) for p in (4, 3, 2, 1)] == [48, 24, 16, 12]
    np.testing.assert_allclose(batch.weight, (5 - priorities) / 4)


@pytest.mark.parametrize("alpha", [0, 0.7, 1, 1 + 1e-12, 1.2])
def test_rank_follows_its_formula_far_down_the_heap(make, alpha):
    size = 3000
    buffer = make(size, priority=sr.Rank(alpha))
    ranks = np.random.default_rng(0).permutation(size) + 1
    add_steps(buffer, size, priority=1 / ranks)
    probabilities = ranks ** -float(alpha)
    assert_distributed([buffer.sample(50, fields=()).key for _ in range(20_000)], probabilities)
    assert_weights(buffer.sample(256, beta=0.3), probabilities, 0.3)
    # So many strata leave no room for chance: each count is within two of its expectation.
    counts = np.bincount(buffer.sample(2_000_000, fields=()).key, minlength=size)
    np.testing.assert_allclose(counts, probabilities / probabilities.sum() * 2e6, atol=2)


@pytest.mark.parametrize("capacity", [1, 8, 9, 600])
@pytest.mark.system
def test_proportional_follows_its_formula(make, capacity):
    buffer = make(capacity, priority=sr.Proportional(0.6, 0.4, epsilon=0.05))
    errors = np.random.default_rng(0).normal(size=capacity + 5)
    buffer.update_priorities(add_steps(buffer, capacity + 5), errors)
    probabilities = (np.abs(errors) + 0.05) ** 0.6
    probabilities[:5] = 0
    if capacity > 1:
        assert_distributed([buffer.sample(7).key for _ in range(10_000)], probabilities)
    assert_weights(buffer.sample(64), probabilities, 0.4)


@both_kinds
@pytest.mark.parametrize("size", [1, 31, 150, 1_000_000])
def test_every_row_can_be_drawn(make, priority, size):
    buffer = make(size, priority=priority)
    add_steps(buffer, size)
    assert len(buffer.sample(32)) == 32
    assert np.bincount(buffer.sample(8 * size, fields=()).key, minlength=size).all()
    assert len(set(buffer.sample(size, method="uniform", replace=False, fields=()).key)) == size


@both_kinds
def test_a_new_row_takes_the_largest_priority_now_stored(make, priority):
    buffer = make(priority=priority)
    keys = [buffer.add(0, 0, 0, 0, False, priority=p) for p in (None, -5, 3)]
    assert buffer.priorities(keys).tolist() == [1, 5, 3]
    buffer.update_priorities(keys[1], 1)
    assert buffer.priorities(buffer.add(0, 0, 0, 0, False)) == 3
    buffer.clear()
    assert buffer.priorities(add_steps(buffer, 2)).tolist() == [1, 1]
    assert buffer.priorities(add_steps(buffer, 2, priority=4)).tolist() == [4, 4]


def test_equal_priorities_get_half_each(make):
    buffer = make(priority=sr.Proportional())
    add_steps(buffer, 2, priority=[1, 1])
    assert np.bincount(buffer.sample(1000).key).tolist() == [500, 500]


def test_zero_mass_is_never_drawn_unless_all_rows_have_it(make):
    buffer = make(priority=sr.Proportional(epsilon=0))
    add_steps(buffer, 3, priority=[0, 2, 0])
    assert set(buffer.sample(100).key) == {1}
    buffer.update_priorities([1], [0])
    batch = buffer.sample(99)
    assert (np.bincount(batch.key).tolist(), set(batch.weight)) == ([33, 33, 33], {1})


@both_kinds
def test_wild_updates_never_reach_an_empty_slot(make, priority):
    buffer, rng = make(1024, priority=priority), np.random.default_rng(0)
    add_steps(buffer, 3)
    for _ in range(2000):
        buffer.update_priorities(rng.integers(3, size=50), 10 ** rng.uniform(-6, 6, 50))
        batch = buffer.sample(64)
        assert batch.key.max() < 3
        assert ((batch.weight > 0) & (batch.weight <= 1)).all()


@both_kinds
def test_an_update_for_an_overwritten_row_is_dropped_and_counted(make, priority):
    assert_stale_update_is_dropped(make, priority)


@both_kinds
def test_the_rules_for_updates(make, priority):
    buffer = make(priority=priority)
    add_steps(buffer, 3)
    assert buffer.update_priorities([[0, -1], [1, 0]], [[[7], [np.nan]], [[-2], [3]]]) == 3
    for errors in ([5, np.nan], [5, -np.inf], [5, 1e39], [5], 5):
        with pytest.raises(ValueError):
            buffer.update_priorities([0, 1], errors)
    assert buffer.priorities([0, 1, 2]).tolist() == [3, 2, 1]
    assert buffer.stats().stale_updates == 0


@pytest.mark.parametrize(("every", "changes"), [(None, 20), (7, 7)])
def test_a_sample_sorts_the_heap_once_enough_has_changed(make, every, changes):
    buffer = make(200, priority=sr.Rank(1, 1, rebalance_every=every))
    add_steps(buffer, 200, priority=np.arange(200, 0, -1))
    buffer.rebalance()

    def ranks_are_exact():
        batch = buffer.sample(100_000)
        # Sorted or not, each weight undoes its row's true frequency.
        np.testing.assert_allclose(np.bincount(batch.key, batch.weight), 85, rtol=0.03)
        ranks = np.argsort(np.argsort(-buffer.priorities(buffer.keys()))) + 1
        return np.allclose(batch.weight, ranks[batch.key] / 200)

    buffer.update_priorities(range(200 - changes, 199), 1000 + np.arange(changes - 1))
    assert not ranks_are_exact()
    buffer.update_priorities(199, 5000)
    assert ranks_are_exact()


@both_kinds
def test_rows_whose_frames_are_gone_do_not_bend_the_weights(make, priority):
    buffer = make(12, priority=priority)
    priorities = np.arange(20.0, 0, -1)
    add_steps(buffer, 20, priority=priorities)
    buffer.rebalance()
    is_rank = isinstance(priority, sr.Rank)
    probabilities = np.maximum(np.arange(20.0) - 7, 1) ** -0.7 if is_rank else priorities**0.6
    for n_frames in (3, 11):  # by rejection, and by a scan
        probabilities[: 7 + n_frames] = 0
        batches = [buffer.sample(4, n_frames=n_frames) for _ in range(5000)]
        assert_distributed([batch.key for batch in batches], probabilities)
        for batch in batches[:50]:
            assert_weights(batch, probabilities, priority.beta)


def test_priorities_need_a_buffer_that_has_them(make):
    buffer = make()
    for call in (
        lambda: buffer.add(0, 0, 0, 0, False, priority=1),
        lambda: buffer.update_priorities([0], [1]),
        lambda: buffer.priorities([0]),
        buffer.rebalance,
    ):
        with pytest.raises(ValueError, match="no priorities"):
            call()


def test_a_schedule_is_linear_between_its_ends():
    schedule = sr.LinearSchedule(0.5, 1, steps=10, delay=5)
    assert [schedule(step) for step in (0, 5, 10, 15, 99)] == [0.5, 0.5, 0.75, 1, 1]
    assert [sr.LinearSchedule(1, 0, 0, delay=2)(step) for step in (1, 2)] == [1, 0]


def test_equal_ranks_are_in_random_order(make):
    buffer = make(100_000, priority=sr.Rank())
    add_steps(buffer, 100_000, priority=np.repeat([1, 2], 50_000))
    keys = buffer.sample(1_000_000, fields=()).key
    shares = np.bincount(keys // 10_000) / len(keys)
    top_half = (np.arange(1, 50_001) ** -0.7).sum() / (np.arange(1, 100_001) ** -0.7).sum()
    np.testing.assert_allclose(shares, np.repeat([1 - top_half, top_half], 5) / 5, rtol=0.15)


@pytest.mark.parametrize("priority", PRIORITIES[1:])
def test_a_new_row_takes_1_when_the_largest_is_0(make, priority):
    add_steps(buffer := make(priority=priority), 3, priority=[0, 0, 0])
    assert buffer.priorities(buffer.add(0, 0, 0, 0, False)) == 1
    buffer.update_priorities([3], [0.25])
    assert buffer.priorities(buffer.add(0, 0, 0, 0, False)) == 0.25


@pytest.mark.parametrize(
    "priority", [sr.Rank(rebalance_every=1), sr.Rank(exact=True), sr.Proportional(epsilon=0)]
)
def test_a_lone_rows_weight_is_against_the_least_likely_rows(make, priority):
    buffer, rng = make(12, priority=priority), np.random.default_rng(0)
    is_ranked = isinstance(priority, sr.Rank)
    add_steps(buffer, 1, priority=[1])
    for turn in range(300):
        if turn % 3:
            buffer.update_priorities(rng.choice(buffer.keys(), 2), rng.random(2))
        else:
            buffer.add(0, 0, 0, 0, False, priority=rng.random() * (is_ranked or turn % 4 < 3))
        own = buffer.priorities(keys := buffer.keys()).astype(float)
        masses = (1 / (1 + np.argsort(np.argsort(-own))) if is_ranked else own) ** priority.alpha
        row = buffer.sample(1, beta=0.5) if turn % 2 else buffer.sample_windows(1, 1, beta=0.5)
        expected = (masses[masses > 0].min() / masses[row.key.item() - keys[0]]) ** 0.5
        assert row.weight.item() == pytest.approx(expected, rel=1e-5)
