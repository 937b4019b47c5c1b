"""Draws from the newest rows."""

import numpy as np
import pytest

import shmreplay as sr

from ..support import add_steps, assert_distributed

DRAWS = {
    "uniform": lambda b, k: b.sample(5000, newest=k).key,
    "stratified": lambda b, k: [b.sample(7, newest=k, method="stratified").key for _ in range(300)],
    "distinct": lambda b, k: [b.sample(3, newest=k, replace=False).key for _ in range(500)],
    "n-step": lambda b, k: b.sample(5000, newest=k, n_step=3, gamma=0.9).key,
    "windows": lambda b, k: b.sample_windows(5000, 3, newest=k, burn_in=2).start_key,
    "to the end": lambda b, k: b.sample_windows(5000, None, newest=k).start_key,
}


@pytest.fixture
def buffer(make):
    buffer = make(50)
    add_steps(buffer, 80)
    return buffer


@pytest.mark.parametrize("newest", [12, 1000])
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_starts_are_uniform_over_the_newest_rows(buffer, draw, newest):
    assert_distributed(draw(buffer, newest), np.arange(80) >= 80 - min(newest, 50))


def test_a_bootstrap_keeps_each_members_resample(buffer):
    everywhere = buffer.sample_bootstrap(400_000, 2, fields=()).key
    for recent, keys in zip(
        buffer.sample_bootstrap(5000, 2, newest=20).key, everywhere, strict=True
    ):
        copies = np.bincount(keys, minlength=80)[60:]
        copies = np.round(copies / copies[copies > 0].min())
        assert_distributed(recent - 60, copies)


def test_earlier_steps_may_be_older(buffer):
    assert buffer.sample(1, newest=1, n_frames=3).obs.tolist() == [[77, 78, 79]]
    assert buffer.sample_windows(1, 1, newest=1, burn_in=1).key.tolist() == [[78, 79]]
    assert set(buffer.sample(50, newest=2, copy=False).key) == {78, 79}


def test_what_newest_rules_out_is_an_error(make, buffer):
    with pytest.raises(ValueError, match="newest"):
        buffer.sample(1, newest=0)
    with pytest.raises(ValueError, match="replace=False.*newest"):
        buffer.sample(5, newest=4, replace=False)
    with pytest.raises(sr.NotEnoughData, match="raise newest"):
        buffer.sample_windows(1, 5, newest=4, pad=None)
    ranked = make(priority=sr.Rank())
    add_steps(ranked, 9)
    for draw in (
        ranked.sample,
        lambda *args, **options: ranked.sample_windows(*args, 1, **options),
    ):
        with pytest.raises(ValueError, match='priority.*method="uniform"'):
            draw(1, newest=4)
        assert set(draw(99, newest=4, method="uniform").key.ravel()) == {5, 6, 7, 8}
