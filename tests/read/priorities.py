"""Checks of prioritized draws and updates, which the stress tests repeat."""

import numpy as np
import scipy

import shmreplay as sr

EXACT = sr.Rank(exact=True)


def chances(priorities, alpha=EXACT.alpha):
    """The mean of rank^-alpha over each row's tie, as a probability. NaN is no priority."""
    priorities = np.asarray(priorities, float)
    ranked = priorities[~np.isnan(priorities)]
    masses = scipy.stats.rankdata(-ranked, "ordinal") ** -float(alpha)
    ties = np.unique(ranked, return_inverse=True)[1]
    result = np.zeros(len(priorities))
    result[~np.isnan(priorities)] = (np.bincount(ties, masses) / np.bincount(ties))[ties]
    return result / masses.sum()


def assert_exact(buffer, priorities):
    """So many strata leave no room for chance: each count is within two of its expectation."""
    buffer.check()
    np.testing.assert_array_equal(buffer.priorities(keys := buffer.keys()), priorities)
    expected = chances(priorities, buffer.options.priority.alpha)
    batch = buffer.sample(4 * len(keys) + 200, beta=1, fields=())
    drawn = batch.key - keys[0]
    counts = np.bincount(drawn, minlength=len(keys))
    np.testing.assert_allclose(counts, expected * len(drawn), atol=2.01)
    np.testing.assert_allclose(batch.weight, expected[drawn].min() / expected[drawn], rtol=1e-5)


def assert_stale_update_is_dropped(make, priority):
    buffer = make(1, priority=priority)
    buffer.add(0, 0, 0, 0, False)
    old = buffer.sample(1).key
    buffer.add(1, 0, 0, 0, False, priority=2)
    new = buffer.sample(1).key
    assert buffer.update_priorities(old, [9]) == 0
    np.testing.assert_array_equal(buffer.priorities([old, new]), [[np.nan], [2]])
    assert buffer.stats().stale_updates == 1
