"""Draws keep their distributions while other processes add, evict and update."""

import itertools
from functools import partial

import numpy as np
import pytest

import shmreplay as sr

from ..processes import running
from ..support import assert_distributed, assert_same, wait_until
from .deaths import stopped_at
from .stamps import (
    FUTURE_FIELDS,
    LARGE,
    assert_futures_whole,
    assert_whole,
    extend_stamped,
    shared_array,
    stamped_buffer,
    write_back,
)

DRAWS = {
    "uniform": lambda buffer: buffer.sample(32, method="uniform"),
    "distinct": lambda buffer: buffer.sample(32, method="uniform", replace=False),
    "stratified": lambda buffer: buffer.sample(32),
    "n-step": lambda buffer: buffer.sample(32, n_step=3, gamma=0),
    "bootstrap": lambda buffer: buffer.sample_bootstrap(16, 2),
    "windows": lambda buffer: buffer.sample_windows(32, 2)[:, 0],
    "by episode": lambda buffer: buffer.sample_windows(32, 2, by="episode", method="uniform")[:, 0],
    "across": lambda buffer: buffer.sample_windows(32, 3, across_episodes=True)[:, 0],
    "future": lambda buffer: buffer.sample(32, future="uniform", future_fields=FUTURE_FIELDS),
    "any step": lambda buffer: buffer.sample(32, future="episode", future_fields=FUTURE_FIELDS),
}
PRIORITIES = np.array([1, 2, 3, 4, 4, 3, 2, 1])  # for the steps of each episode


def filled(make, capacity, width=2, priority=None):
    buffer = stamped_buffer(make, capacity, width, priority=priority or sr.Proportional(1, 1, 0))
    extend_stamped(buffer, 0, capacity, priority=np.resize(PRIORITIES, capacity))
    return buffer


def keep_updating(buffer, rounds):
    newest = buffer.get(buffer.keys()[-8:])
    for rounds[0] in itertools.count():
        write_back(buffer, newest, rounds[0])


@pytest.mark.parametrize("priority", [sr.Rank(), sr.Proportional()], ids=["rank", "sum"])
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_updates_change_no_draw(make, priority, draw):
    busy, calm = (filled(make, 64, width, priority) for width in (LARGE, 2))
    rounds = shared_array(1)
    with running(keep_updating, busy, rounds):
        wait_until(rounds.any)
        for _ in range(40):
            batch, expected = draw(busy), draw(calm)
            assert_whole(batch)
            assert_same((batch.key, batch.weight), (expected.key, expected.weight))
            if expected.future_key is not None:
                assert_futures_whole(batch)
                assert_same(batch.future_key, expected.future_key)


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_only_the_rows_that_were_overwritten_are_drawn_anew(make, crash_points, draw):
    buffer, calm = filled(make, 64), filled(make, 64)
    expected, keys = draw(calm).key, shared_array(32)

    def read():
        # A fork draws with fresh entropy, so make a seeded handle.
        batch = draw(sr.ReplayBuffer.attach(buffer.name, seed=0))
        assert_whole(batch)
        assert_same(batch.action, batch.key)
        keys[:] = batch.key.ravel()

    with stopped_at("read:planned", read):
        extend_stamped(buffer, 64, 24, priority=np.resize(PRIORITIES, 24))
    kept = expected.ravel() >= 24
    assert 0 < kept.sum() < 32
    assert_same(keys[kept], expected.ravel()[kept])
    assert keys.min() >= 24
    assert draw is not DRAWS["distinct"] or len(set(keys)) == 32


def keep_adding_and_updating(buffer, rounds):
    """Whole episodes come and go, and the fourth step of each is updated."""
    for rounds[0] in itertools.count(buffer.capacity // 8):
        keys = extend_stamped(buffer, 8 * rounds[0], 8, priority=PRIORITIES)
        for version in range(8):
            write_back(buffer, buffer.get(keys[3] - 8 * np.arange(4)), version)


@pytest.mark.parametrize("kind", [kind for kind in DRAWS if kind != "bootstrap"])
def test_steps_keep_their_probabilities_beside_a_writer(make, scaled, kind):
    buffer, rounds = filled(make, 512, LARGE // 8), shared_array(1)
    by_priority = kind in ("stratified", "n-step", "windows", "across", "future", "any step")
    with running(keep_adding_and_updating, buffer, rounds):
        wait_until(rounds.any)
        draw = partial(DRAWS[kind], buffer)
        steps = [draw().key % 8 for _ in range(scaled(1000))]
    # The writer's timing is not seeded, so leave no room for a failure by chance.
    assert_distributed(steps, PRIORITIES if by_priority else np.ones(8), level=1e-9)


STEP = np.arange(8)
# Each has a number for each item, and the relative chances of 0, 1, ...
OUTCOMES = {
    "uniform future": (
        lambda b: b.sample(32, future="uniform").future_steps,
        [(PRIORITIES / (8 - STEP))[: 8 - ahead].sum() for ahead in STEP],
    ),
    "episode future": (lambda b: b.sample(32, future="episode").future_key % 8, np.ones(8)),
    "geometric future": (
        lambda b: b.sample(32, future="geometric", gamma=0.5).future_steps,
        [(PRIORITIES[: 7 - k].sum() / 2 + PRIORITIES[7 - k]) * 0.5**k for k in STEP],
    ),
    "strided by priority": (
        lambda b: b.sample_windows(32, 3, stride=2, pad=None, beta=1).start_key % 8,
        PRIORITIES * (STEP % 2 == 0) * (STEP <= 5),
    ),
    "newest": (lambda b: b.sample(32, newest=4, method="uniform").key % 8, STEP >= 4),
}


@pytest.mark.parametrize(("outcomes", "chances"), OUTCOMES.values(), ids=OUTCOMES)
def test_other_outcomes_keep_their_probabilities_beside_a_writer(make, scaled, outcomes, chances):
    buffer, rounds = filled(make, 512, LARGE // 8), shared_array(1)
    with running(keep_adding_and_updating, buffer, rounds):
        wait_until(rounds.any)
        drawn = [outcomes(buffer) for _ in range(scaled(500))]
    assert_distributed(drawn, chances, level=1e-9)


def test_whole_episodes_are_drawn_from_a_ring_that_a_writer_keeps_lapping(make, scaled):
    buffer, rounds = filled(make, 32, LARGE), shared_array(1)
    with running(keep_adding_and_updating, buffer, rounds):
        wait_until(rounds.any)
        for _ in range(scaled(100)):
            episodes = buffer.sample_episodes(4)
            assert (episodes.action == episodes.start_key[:, None] + STEP).all()
            assert_whole(episodes)
