"""Folders with a file for each episode."""

import os

import numpy as np
import pytest

import shmreplay as sr

from ..support import everything
from ..systems import needs_posix
from .foreign import dreamer, drq
from .refusals import assert_refused_as

load = sr.ReplayBuffer.load


def without_reasons(*episode):
    return dict(list(drq(*episode).items())[:-1])


def write(folder, layout):
    # The second starts where the first stopped, and still is another episode.
    episodes = {"c.npz": (100, 1, True), "a.npz": (0, 20, False), "b.NPZ": (20, 13, True)}
    for name, episode in episodes.items():
        with open(folder / name, "wb") as file:
            np.savez_compressed(file, **layout(*episode))
    (folder / "._a.npz").write_bytes(b"what macOS leaves on a stick")
    (folder / "notes.txt").touch()


@pytest.mark.parametrize(("layout", "limit"), [(drq, None), (dreamer, None), (without_reasons, 20)])
def test_each_step_is_stored_with_the_observation_before_it(tmp_path, layout, limit):
    write(tmp_path, layout)
    with load(tmp_path, max_episode_steps=limit) as buffer:
        rows = everything(buffer)
        assert [len(episode) for episode in buffer.episodes()] == [20, 13, 1]
    assert rows.obs[:, 0].tolist() == [*range(33), 100]
    for column in (rows.next_obs[:, 8], rows.action[:, 0], 2 * rows.reward):
        assert column.tolist() == [*range(1, 34), 101]
    assert np.flatnonzero(rows.terminated).tolist() == [32, 33]
    assert np.flatnonzero(rows.truncated).tolist() == [19]


def test_other_arrays_can_be_extras_and_are_otherwise_named_once(tmp_path):
    def exorl(*episode):
        return drq(*episode) | {"physics": drq(*episode)["action"], "infos": np.array([{}])}

    write(tmp_path, exorl)
    with pytest.warns(UserWarning, match=r"not used: \['infos'\]") as caught:
        rows = everything(load(tmp_path, fields={"physics": "physics"}))
    assert len(caught) == 1
    assert (rows.physics == rows.action).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.zeros(3)}, r"shape \(3,\)"),
        ({"observation": np.zeros((4, 8), "u1")}, "pick episodes that are alike"),
        ({"observation": np.array([{}] * 4)}, "pickled"),
        ({"reward": np.zeros((4, 2))}, "reward"),
        ({"action": None}, "no array for"),
        ({"observation": None, "action": None}, "add_episode"),
    ],
)
def test_one_bad_episode_is_named(tmp_path, name, change, message):
    write(tmp_path, drq)
    arrays = drq(50, 3, False) | change
    np.savez(tmp_path / "bad.npz", **{k: x for k, x in arrays.items() if x is not None})
    assert_refused_as(tmp_path, name, f"bad.npz.*{message}")


def test_what_is_no_episode_is_named(tmp_path, name):
    assert_refused_as(tmp_path, name, "no .npz files")
    write(tmp_path, drq)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:-20])
    assert_refused_as(tmp_path, name, "cut.npz.*cut short")


@needs_posix("pipes among its files")
def test_a_pipe_is_refused_without_a_wait(tmp_path, name):
    os.mkfifo(tmp_path / "a pipe.npz")
    assert_refused_as(tmp_path, name, "pipe.npz.*not a regular file")


def test_a_time_limit_must_be_needed_and_right(tmp_path):
    write(tmp_path, drq)
    with pytest.raises(sr.FormatError, match="leave out max_episode_steps"):
        load(tmp_path, max_episode_steps=20)
    write(tmp_path, without_reasons)
    with pytest.raises(sr.FormatError, match="a.npz.*20 steps"):
        load(tmp_path, max_episode_steps=19)


@pytest.mark.parametrize("layout", [drq, dreamer])
def test_true_ends_at_the_time_limit_are_truncated(tmp_path, layout):
    for first in range(3):
        np.savez(tmp_path / f"{first}.npz", **layout(first, 4, True))
    assert everything(load(tmp_path)).terminated.sum() == 3
    np.savez(tmp_path / "3.npz", **layout(9, 2, True))
    rows = everything(load(tmp_path, max_episode_steps=4))
    assert np.flatnonzero(rows.truncated).tolist() == [3, 7, 11]
    assert np.flatnonzero(rows.terminated).tolist() == [13]


def test_a_folder_with_no_steps_gets_a_warning(tmp_path):
    np.savez(tmp_path / "a.npz", **drq(0, 0, False))
    with pytest.warns(UserWarning, match="has no rows"):
        assert len(load(tmp_path)) == 0
