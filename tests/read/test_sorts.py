"""The heap's sort, which merges the rows that changed with the rest; and the powers in a mass."""

import copy

import numpy as np
import pytest

import shmreplay as sr

from ..support import add_steps, assert_distributed, assert_same
from .priorities import assert_exact

NEVER = 2**40  # as `rebalance_every`


def best_first(buffer):
    """With alpha near 0, a draw has every row, and its weight shows the row's rank."""
    count = int((~np.isnan(buffer.priorities(buffer.keys()))).sum())
    batch = buffer.sample(3 * count, beta=1, fields=())
    keys, firsts = np.unique(batch.key, return_index=True)
    assert len(keys) == count
    return keys[batch.weight[firsts].argsort()]


@pytest.mark.parametrize("capacity", [1, 31, 33, 700])
@pytest.mark.parametrize("values", [3, 2**20], ids=["ties", "distinct"])
@pytest.mark.parametrize("stride", [1, 3])
def test_a_merge_gives_what_a_whole_sort_does(make, capacity, values, stride):
    rng = np.random.default_rng(capacity)
    buffer = make(capacity, priority=sr.Rank(0.05, rebalance_every=NEVER, stride=stride))
    for turn in range(40):
        if turn == 25:
            buffer.clear()
        count = int(rng.integers(1, capacity // rng.choice([1, 3, 20]) + 2))
        add_steps(buffer, count, priority=rng.integers(values, size=count))
        keys = rng.choice(buffer.keys(), rng.integers(capacity // 8 + 1))
        buffer.update_priorities(keys, rng.integers(values, size=len(keys)))
        buffer.check()
        buffer.rebalance()
        if np.isnan(buffer.priorities(buffer.keys())).all():
            continue
        with copy.deepcopy(buffer) as rebuilt:
            order = best_first(buffer)
            assert_same(order, best_first(rebuilt))
        assert (np.diff(buffer.priorities(order)) <= 0).all()


def test_each_sort_shuffles_ties_whether_or_not_they_changed(make):
    buffer = make(40, priority=sr.Rank(0.05, rebalance_every=NEVER), seed=0)
    add_steps(buffer, 40, priority=np.r_[[5] * 6, np.linspace(0, 1, 34)])
    best = []
    for _ in range(900):
        buffer.update_priorities([2], [5])
        buffer.rebalance()
        best.append(best_first(buffer)[0])
    assert_distributed(np.array(best), np.ones(6) / 6)


def test_a_tree_of_any_size_is_built_whole_and_can_change(make):
    rng = np.random.default_rng(0)
    for size in [*range(1, 100), 383, 384, 385, 767, 768, 769, 800, 18_433]:
        buffer = make(size, priority=sr.Rank(exact=True))
        add_steps(buffer, size, priority=(priorities := rng.integers(50, size=size) * 1.0))
        with buffer, copy.deepcopy(buffer) as rebuilt:
            assert_exact(rebuilt, priorities)
            rebuilt.update_priorities(rebuilt.keys(), priorities := np.sort(priorities))
            assert_exact(rebuilt, priorities)


@pytest.mark.parametrize("alpha", [0, 1e-9, 0.6, 1, 2.5, 7])
@pytest.mark.parametrize("epsilon", [0, 5e-324, 1e-6])
def test_masses_are_true_over_every_float(make, alpha, epsilon):
    """`check` holds each to a part in 10^12 of the C library's power."""
    rng = np.random.default_rng(0)
    priorities = rng.integers(0, 0x7F000000, 20_000, np.uint32).view("f4")
    priorities[:4] = 0, 1, 1e-45, np.sqrt(0.5)
    buffer = make(len(priorities), priority=sr.Proportional(alpha, epsilon=epsilon))
    add_steps(buffer, len(priorities), priority=priorities)
    buffer.check()
    buffer.update_priorities(buffer.keys(), priorities[::-1])
    buffer.check()
    batch = buffer.sample(500, beta=0.4, fields=())
    masses = (buffer.priorities(batch.key).astype(float) + epsilon) ** alpha
    np.testing.assert_allclose(batch.weight, (masses.min() / masses) ** 0.4, 2e-7, 1e-44)


@pytest.mark.parametrize("alpha", [0, 0.7, 1 - 1e-13, 1, 1 + 1e-9, 1.5, 7])
def test_ranks_past_the_table_have_their_shares_at_any_alpha(make, alpha):
    buffer = make(6000, priority=sr.Rank(alpha))
    add_steps(buffer, 6000, priority=(priorities := np.arange(6000.0)))
    assert_exact(buffer, priorities)
