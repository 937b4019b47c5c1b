"""Reading some keys of an observation, and stacking some."""

import numpy as np
import pytest

import shmreplay as sr

from ..support import assert_same

OBS = {
    "eyes": {"left": sr.Field(2), "right": sr.Field(2)},
    "wrist": sr.Field(),
    "joints": sr.Field(3),
}
KEYS = [0, 1, 5]


@pytest.fixture(
    params=[None, sr.SharedFrames(only=["eyes.left", "wrist"])], ids=["plain", "shared"]
)
def buffer(make, request):
    buffer, rng = make(obs=OBS, frames=request.param), np.random.default_rng(0)
    eyes = {"left": rng.random((9, 2)), "right": rng.random((9, 2))}
    seen = {"eyes": eyes, "wrist": rng.random(9), "joints": rng.random((9, 3))}
    buffer.add_episode(seen, range(8), np.ones(8), True)
    return buffer


@pytest.mark.parametrize("padding", ["repeat", "zero"])
@pytest.mark.parametrize(
    ("read", "names"),
    [
        (lambda b, **o: b.get(KEYS, n_step=2, gamma=1, future="final", **o), ["future_next_obs"]),
        (
            lambda b, **o: b.get_windows(
                KEYS, 4, burn_in=1, pad="absorbing", start_fields=["obs"], **o
            ),
            ["start_obs"],
        ),
    ],
    ids=["rows", "windows"],
)
def test_each_key_has_its_own_stack(buffer, read, names, padding):
    two, three = (read(buffer, n_frames=k, padding=padding) for k in (2, 3))
    mixed, plain = read(buffer, n_frames={"eyes": 3, "wrist": 2}, padding=padding), read(buffer)
    for name in ("obs", "next_obs", *names):
        stacks = {"eyes": three[name]["eyes"], "wrist": two[name]["wrist"]}
        assert_same(mixed[name], plain[name] | stacks)


def test_fields_can_name_parts(buffer):
    whole, options = buffer.get(KEYS), {"fields": ("obs.eyes.left", "next_obs.wrist", "action")}
    for batch in (
        buffer.get(KEYS, **options),
        buffer.get(KEYS, **options, out=buffer.sample(3, **options)),
    ):
        assert_same(batch.obs, {"eyes": {"left": whole.obs["eyes"]["left"]}})
        assert_same(batch.next_obs, {"wrist": whole.next_obs["wrist"]})
        assert batch.reward is None
    assert set(buffer.sample_windows(2, 2, fields=["obs.eyes"]).obs["eyes"]) == {"left", "right"}
    assert set(buffer.sample_episode(fields=["obs.joints"]).obs) == {"joints"}
    with pytest.raises(ValueError, match="out must have"):
        buffer.sample(3, **options, out=whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": ["obs.nose"]}, "'obs.nose'.*obs.eyes.left"),
        ({"n_frames": {"nose": 2}}, "'nose'.*eyes.left"),
        ({"n_frames": {"eyes": 2, "eyes.left": 3}}, "two counts"),
        ({"n_frames": {"wrist": 0}}, "n_frames"),
    ],
)
def test_bad_parts_say_what_there_is(buffer, options, message):
    with pytest.raises(ValueError, match=message):
        buffer.sample(1, **options)
