"""Episodes with every kind of end, and their advantages by the definition."""

import numpy as np

import shmreplay as sr

from .support import add_episode

GAMMA, LAM = 0.9, 0.75
EPISODES = [(3, "terminated"), (4, "truncated"), (1, "terminated"), (5, None), (7, None)]
EPISODE_OF = np.repeat(range(len(EPISODES)), [steps for steps, _ in EPISODES])


def played(make, shape=()):
    buffer, rng = make(queue=sr.Queue(5), reward=sr.Field(shape)), np.random.default_rng(0)
    for steps, end in EPISODES:
        add_episode(buffer, range(steps + 1), end, rng.normal(size=(steps, *shape)))
    return buffer


def case(windows):
    """Values, with NaN wherever they must not be used, and their advantages."""
    values, next_values = np.random.default_rng(1).normal(size=(2, *windows.reward.shape))
    values[~windows.mask] = next_values[~windows.mask | windows.terminated] = np.nan
    expected = np.zeros_like(values)
    for b, t in zip(*np.nonzero(windows.mask), strict=True):
        keys = windows.key[b]
        for u in range(t, len(keys)):
            if keys[u] >= 0 and EPISODE_OF[keys[u]] == EPISODE_OF[keys[t]]:
                then = 0 if windows.terminated[b, u] else next_values[b, u]
                error = windows.reward[b, u] + GAMMA * then - values[b, u]
                expected[b, t] += (GAMMA * LAM) ** (u - t) * error
    assert np.isfinite(expected).all()
    return values, next_values, expected
