"""The data that every contender is given, and our buffers full of it."""

import itertools
from typing import NamedTuple

import numpy as np

import shmreplay as sr

CAPACITY, BATCH, EPISODE = 1_000_000, 256, 1000
PIXEL_CAPACITY, PIXEL_BATCH = 20_000, 32


class Rows(NamedTuple):
    obs: np.ndarray
    action: np.ndarray
    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    def first(self, count):
        return Rows(*(np.ascontiguousarray(column[:count]) for column in self))

    def one(self):
        """A step as an environment gives it."""
        return Rows(
            self.obs[0].copy(), self.action[0].copy(), self.next_obs[0].copy(), 1.0, False, False
        )


def _episodes(obs, action):
    count = len(action)
    ends = np.arange(count) % EPISODE == EPISODE - 1
    return Rows(obs[:-1], action, obs[1:], np.ones(count, "f4"), ends, np.zeros(count, bool))


def vector_rows(count=CAPACITY):
    rng = np.random.default_rng(0)
    return _episodes(rng.random((count + 1, 17), "f4"), rng.random((count, 6), "f4"))


def pixel_rows():
    frames = np.random.default_rng(0).integers(256, size=(PIXEL_CAPACITY + 4, 84, 84), dtype="u1")
    stacks = np.moveaxis(np.lib.stride_tricks.sliding_window_view(frames, 4, axis=0), -1, 1)
    return _episodes(stacks, np.zeros(PIXEL_CAPACITY, "i8"))


def td_errors():
    """An endless supply, so that updates really move rows about."""
    return itertools.cycle(np.random.default_rng(1).exponential(size=(997, BATCH)).astype("f4"))


def first_priorities(count):
    return np.random.default_rng(2).exponential(size=count)


def full_buffer(rows, repeats=1, **options):
    spaces = (sr.Field(column.shape[1:], column.dtype) for column in rows[:2])
    buffer = sr.ReplayBuffer(len(rows.obs) * repeats, *spaces, seed=0, **options)
    for _ in range(repeats):
        for start in range(0, len(rows.obs), EPISODE):
            buffer.extend(*(column[start : start + EPISODE] for column in rows), consecutive=True)
    if options.get("priority"):
        buffer.update_priorities(buffer.keys(), first_priorities(len(buffer)))
    return buffer


def learner_step(buffer):
    errors = td_errors()
    return lambda: buffer.update_priorities(buffer.sample(BATCH).key, next(errors))
