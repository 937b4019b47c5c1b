"""Tables without rewards."""

import json
import re

import numpy as np
import pytest

import shmreplay as sr

from ..support import assert_same, everything

load = sr.ReplayBuffer.load
pytestmark = pytest.mark.filterwarnings("ignore:.* has no next observations")

OBS = np.arange(24, dtype="f4").reshape(12, 2)
PAIRS = {"observations": OBS, "actions": OBS[:, :1] / 2}


def load_warned(path, **options):
    with pytest.warns(UserWarning, match="has no rewards, so each is NaN|not used|no next obs"):
        return load(path, **options)


def test_plain_pairs_are_unrelated_and_terminated(path):
    np.savez(path, **PAIRS)
    with pytest.warns(UserWarning, match="has no rewards, so each is NaN"):
        rows = everything(load(path), n_step=3, gamma=0.9)
    assert_same((rows.obs, rows.next_obs, rows.reward), (OBS, OBS, np.full(12, np.nan, "f4")))
    assert rows.terminated.all()
    assert (rows.n_steps == 1).all()


@pytest.mark.parametrize(
    "options",
    [{"fields": {"truncated": "terminals"}}, {"max_episode_steps": 4}, {"ends": "truncated"}],
)
def test_ogbenchs_terminals_are_a_lone_done(path, options):
    np.savez(path, **PAIRS, terminals=np.arange(12) % 4 == 3, qpos=OBS)
    with pytest.raises(sr.FormatError, match="'terminals', which may mean"):
        load(path)
    rows = everything(load_warned(path, **options))
    kept = np.flatnonzero(np.arange(12) % 4 < 3)
    assert_same(
        (rows.obs, rows.next_obs, rows.truncated), (OBS[kept], OBS[kept + 1], kept % 4 == 2)
    )
    assert not rows.terminated.any()


def test_marks_that_say_why_need_no_option(path):
    np.savez(path, **PAIRS, terminals=np.arange(12) == 3, timeouts=np.arange(12) == 11)
    assert [(len(x), x.terminated[-1]) for x in load_warned(path).episodes()] == [(4, 1), (7, 0)]


@pytest.mark.parametrize("gain", [OBS[:, 0], OBS[:, :1].astype(int)])
def test_an_array_that_could_be_the_reward_must_be_named(path, gain):
    np.savez(path, **PAIRS, gain=gain, terminated=np.arange(12) == 11)
    with pytest.raises(sr.FormatError, match="'gain' could be it.*fields="):
        load(path)
    assert_same(everything(load(path, fields={"reward": "gain"})).reward, OBS[:, 0])
    assert np.isnan(everything(load_warned(path, fields={"cost": "gain"})).reward).all()


def test_a_tables_pictures_are_scaled_but_its_episodes_have_no_numbers(path):
    pictures = np.arange(12 * 36, dtype="u1").reshape(12, 6, 6, 1)
    np.savez(path, observations=pictures, actions=OBS)
    assert_same(everything(load_warned(path, image_size=(2, 2))).obs, pictures[:, 1::3, 1::3])
    with pytest.raises(sr.FormatError, match=r"no episodes to pick.*dataset\(keys\)"):
        load(path, episodes=[0])


@pytest.mark.parametrize("options", [{"ends": "truncated"}, {"obs_after_action": True}])
def test_pairs_have_no_ends_to_speak_of(path, options):
    np.savez(path, **PAIRS)
    with pytest.raises(sr.FormatError, match="marks no episodes.*max_episode_steps=N"):
        load(path, **options)


def test_episodes_with_no_rewards_keep_every_row(path):
    np.savez(path, **PAIRS, episode_ends=[4, 8, 12])
    assert [(len(x), x.terminated[-1]) for x in load_warned(path).episodes()] == [(4, True)] * 3


def test_the_fields_in_an_error_work_as_they_are_pasted(path):
    np.savez(path, s=OBS, a=OBS, time=OBS[:, 0], phase=OBS[:, 0])
    fields = {"obs": "s"}
    for problem in ("action", "could be it"):
        with pytest.raises(sr.FormatError, match=problem) as caught:
            load(path, fields=fields)
        fields = json.loads(re.findall("fields=({.*?})", str(caught.value))[-1])
    assert fields == {"obs": "s", "action": "a", "extra": "time", "extra1": "phase"}
    assert len(load_warned(path, fields=fields)) == 12


def test_an_image_size_that_is_too_large_is_blamed(path):
    np.savez(path, observations=np.zeros((12, 6, 6, 4), "u1"), actions=OBS)
    with pytest.raises(sr.FormatError, match="16,000 x 16,000 are too large.*smaller image_size"):
        load(path, image_size=(16000, 16000))
