"""Writes that are allowed, but are seldom what was meant."""

import re
import warnings

import numpy as np
import pytest

import shmreplay as sr


def separate_rows(count, start=0):
    obs, zeros = 2.0 * np.arange(start, start + count), np.zeros(count, int)
    return obs, zeros, obs + 1, zeros, zeros


@pytest.mark.parametrize("count", [1, 3, 8, 30])
@pytest.mark.parametrize("consecutive", [False, True])
def test_a_write_whose_warning_is_an_error_stores_nothing(make, count, consecutive):
    buffer, added = make(20, frames=sr.SharedFrames(spare=0.1)), 0
    with pytest.raises(UserWarning, match="shared frames"):
        while added < 100:
            added += len(buffer.extend(*separate_rows(count, added), consecutive=consecutive))
    assert buffer.stats().added == len(buffer) == added == 11 // count * count
    assert buffer.extend(*separate_rows(count, added))[0] == added


@pytest.mark.parametrize("count", [1, 7, 40, 200])
def test_a_pool_that_is_just_large_enough_gets_no_warning(make, count):
    buffer = make(40, sr.Field(4), frames=sr.SharedFrames(4, spare=0.1))
    stacks, zeros = np.arange(801.0)[:, None] + np.arange(4), np.zeros(count, int)
    for at in range(0, 800 - count, count):
        obs, next_obs = stacks[at : at + count], stacks[at + 1 : at + count + 1]
        buffer.extend(obs, zeros, next_obs, zeros, zeros, consecutive=True)
    assert len(buffer) == 40


def sliding(frames, size):
    """Observations, each a stack of frames of this shape."""
    film = np.random.default_rng(0).random((300, *size), "f4")
    return film[np.arange(200)[:, None] + np.arange(frames)]


def advice_for(make, observations, frames, length=199):
    is_dict = isinstance(observations, dict)
    parts = observations if is_dict else {"": observations}
    fields = {key: sr.Field(x.shape[1:]) for key, x in parts.items()}
    buffer = make(100, fields if is_dict else fields[""], frames=frames)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for t in range(199):
            obs, next_obs = ({key: x[at] for key, x in parts.items()} for at in (t, t + 1))
            if not is_dict:
                obs, next_obs = obs[""], next_obs[""]
            (buffer if (t + 1) % length else buffer.writer()).add(obs, 0, next_obs, 0, False)
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("observations", "stack", "advice"),
    [
        (sliding(3, (3, 5)).reshape(200, 9, 5), 9, "; pass stack=3, axis=0"),
        (sliding(4, (5,))[:, ::-1], 4, r"oldest first.*stack=4"),
        (sliding(3, (4, 5)).transpose(0, 2, 3, 1), 4, "; pass stack=3, axis=2"),
        (sliding(1, (3, 5))[:, 0], 3, r"SharedFrames\(\)"),
        ({"eye": sliding(3, (50,)), "arm": sliding(1, (3,))[:, 0]}, 3, r"only=\('eye',\)"),
    ],
)
def test_a_stack_that_does_not_slide_is_told_the_cheapest_way(make, observations, stack, advice):
    message = advice_for(make, observations, sr.SharedFrames(stack, 0.1))
    assert re.search(advice, message)
    assert "spare" not in message


def test_short_episodes_are_told_a_spare_that_is_enough(make):
    observations = sliding(4, (5,))
    spare = re.search(
        r"spare=([\d.]*\d)", advice_for(make, observations, sr.SharedFrames(4, 0.1), 8)
    )
    assert float(spare[1]) < 1.5
    assert not advice_for(make, observations, sr.SharedFrames(4, float(spare[1])), 8)
