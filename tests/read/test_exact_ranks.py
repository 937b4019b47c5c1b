"""`Rank(exact=True)`, against a sorted list."""

import numpy as np
import pytest

import shmreplay as sr

from ..state import heartbeats
from ..support import add_steps, assert_distributed
from .priorities import EXACT, assert_exact, chances


# The tree's nodes hold 16 to 32 entries, so these have from one level of branches to three.
@pytest.mark.parametrize("capacity", [1, 33, 1100, 34_000])
@pytest.mark.parametrize("values", [3, 300, 2**24], ids=["long ties", "ties", "distinct"])
def test_ranks_are_exact_after_every_kind_of_change(make, tmp_path, capacity, values):
    buffer, rng = make(capacity, priority=EXACT), np.random.default_rng(0)
    model = []  # of the live rows' priorities

    def extend(priorities):
        add_steps(buffer, len(priorities), priority=priorities)
        model[:] = [*model, *priorities][-capacity:]
        assert_exact(buffer, model)

    def update(rows, priorities):
        buffer.update_priorities(buffer.keys()[rows], priorities)
        for row, priority in zip(rows.tolist(), priorities.tolist(), strict=True):
            model[row] = priority
        assert_exact(buffer, model)

    for _ in range(2):  # the second evicts
        extend(rng.integers(values, size=capacity * 2 // 3 + 1).tolist())
    update(rng.integers(capacity, size=capacity + 3), rng.integers(values, size=capacity + 3))
    # Every row leaves one end of the tree for the other, and then comes back.
    update(np.argsort(model), values + np.arange(capacity) * 2)
    update(np.argsort(model)[::-1], np.arange(capacity)[::-1] % values)

    buffer.add(0, 0, 0, 0, False)
    model[:] = [*model[1:], max(model) or 1]
    assert_exact(buffer, model)
    buffer.save(tmp_path / "rows")
    with sr.ReplayBuffer.load(tmp_path / "rows", seed=0) as loaded:
        assert loaded.options.priority == EXACT
        assert_exact(loaded, model)
    buffer.clear()
    model.clear()
    extend(rng.integers(values, size=capacity // 2 + 1).tolist())


def test_the_tree_shrinks_and_grows_as_rows_with_a_priority_come_and_go(make):
    size, stride, rng = 3000, 1000, np.random.default_rng(0)
    buffer, model = make(size, priority=sr.Rank(exact=True, stride=stride)), []
    for are_starts in [True, True, False, False] * 3:
        priorities, zeros = rng.integers(500, size=size // 2), np.zeros(size // 2, int)
        ends = zeros + are_starts
        buffer.writer().extend(*[zeros] * 4, ends, priority=priorities, consecutive=True)
        has_one = are_starts | (np.arange(size // 2) % stride == 0)
        model = [*model, *np.where(has_one, priorities, np.nan)][-size:]
        assert_exact(buffer, model)


@pytest.mark.parametrize("alpha", [0, 0.7, 1, 1.2])
def test_small_batches_fit_the_law(make, alpha):
    buffer = make(1500, priority=sr.Rank(alpha, exact=True))
    priorities = np.random.default_rng(0).integers(1000, size=1500)
    add_steps(buffer, 1500, priority=priorities)
    draws = [buffer.sample(50, fields=()).key for _ in range(4000)]
    assert_distributed(draws, chances(priorities, alpha))
    assert_exact(buffer, priorities)


def test_a_tie_shares_its_ranks_equally(make):
    buffer = make(priority=sr.Rank(alpha=1, beta=1, exact=True))
    add_steps(buffer, 4, priority=[2, 7, -2, 0])
    batch = buffer.sample(100)
    assert np.bincount(batch.key).tolist() == [20, 48, 20, 12]
    np.testing.assert_allclose(batch.weight, np.array([0.6, 0.25, 0.6, 1])[batch.key], rtol=1e-6)
    buffer.clear()
    add_steps(buffer, 100)
    batch = buffer.sample(700)
    assert (set(np.bincount(batch.key - 4)), set(batch.weight)) == ({7}, {1})


@pytest.mark.parametrize("n_frames", [3, 57], ids=["rejection", "scan"])
def test_rows_that_do_not_suit_bend_no_others_chance(make, n_frames):
    buffer = make(60, priority=EXACT)
    priorities = np.r_[np.arange(99, 39, -1), 3, 2, 2, 2, 1]
    add_steps(buffer, 65, priority=priorities)
    expected = np.r_[np.zeros(5), chances(priorities[5:])]
    expected[: 4 + n_frames] = 0
    batches = [buffer.sample(4, n_frames=n_frames, beta=1) for _ in range(3000)]
    assert_distributed([batch.key for batch in batches], expected)
    for batch in batches[:50]:
        drawn = expected[batch.key]
        np.testing.assert_allclose(batch.weight, drawn.min() / drawn, rtol=1e-5)


def test_it_never_sorts(make):
    with pytest.raises(ValueError, match="leave out rebalance_every"):
        sr.Rank(rebalance_every=5, exact=True)
    buffer = make(2**16, priority=EXACT)
    add_steps(buffer, 2**16, priority=np.random.default_rng(0).random(2**16))
    assert heartbeats(buffer, lambda _: (buffer.rebalance(), buffer.sample(1))) < 16


@pytest.mark.parametrize("old", [sr.Rank(), sr.Proportional()])
def test_another_kind_of_priorities_loads_as_exact_ranks(make, tmp_path, old):
    buffer, priorities = make(priority=old), np.arange(90) % 37
    add_steps(buffer, 90, priority=priorities)
    buffer.save(tmp_path / "rows")
    with sr.ReplayBuffer.load(tmp_path / "rows", priority=EXACT, seed=0) as loaded:
        assert_exact(loaded, priorities)


def test_a_row_costs_at_most_112_bytes_beyond_its_values(make):
    buffer = make(100_000, priority=EXACT)
    values = sum(field.dtype.itemsize for field in buffer.fields.values())
    assert buffer.nbytes / buffer.capacity - values <= 112
