"""Successes, sparse rewards, wide floats and indexes: what a load must not lose or invent."""

import json
import pickle
import zipfile

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._cli import main

from ..support import assert_same, everything
from .layouts import save_hdf5, save_npz

load = sr.ReplayBuffer.load
pytestmark = pytest.mark.filterwarnings("ignore:.* has no (next observations|rewards)")

ROWS = np.arange(9)
TABLE = {"obs": ROWS[:, None], "actions": ROWS, "rewards": ROWS + 1.0}


def outline(buffer):
    """Each episode's actions, and T if it terminated or t if it was truncated."""
    return " ".join(
        "".join(map(str, x.action.tolist())) + ("T" if x.terminated[-1] else "t")
        for x in buffer.episodes()
    )


def test_success_decides_before_a_flag_and_is_kept(path):
    success, done = np.isin(ROWS, [1, 3, 4]), np.isin(ROWS, [2, 4, 8])
    save_npz(path, TABLE | {"done": done, "success": success, "next_obs": ROWS[:, None] + 1})
    assert outline(load(path)) == "012t 34T 5678t"
    buffer = load(path, ends="terminated")
    assert outline(buffer) == "012T 34T 5678T"
    assert_same(everything(buffer).success, success)


@pytest.mark.parametrize("form", [np.array, np.atleast_1d, lambda x: [False, False, False, x]])
def test_an_episodes_success_may_be_one_value_or_come_with_each_observation(tmp_path, form):
    for number in range(2):
        arrays = {"obs": ROWS[:4], "actions": ROWS[:3], "dones": ROWS[:3] == 2}
        save_npz(tmp_path / f"{number}.npz", arrays | {"success": form(number == 1)})
    assert outline(buffer := load(tmp_path)) == "012t 012T"
    assert [x.success[-1] for x in buffer.episodes()] == [False, True]


@pytest.mark.extras
def test_isaac_labs_failures_do_not_look_like_successes(path, tmp_path):
    demos = {f"data/demo_{n}": {"obs": {"arm": ROWS[:4]}, "actions": ROWS[:4]} for n in range(2)}
    save_hdf5(path, demos, [(name, "success", name.endswith("1")) for name in demos])
    assert outline(buffer := load(path)) == "012t 0123T"
    assert everything(buffer).success.tolist() == [False] * 3 + [True] * 4


@pytest.mark.parametrize(
    ("marks", "advice", "options"),
    [
        ({"episode_starts": ROWS % 3 == 0}, 'ends="terminated"', {"ends": "truncated"}),
        (
            {"episode_ends": [3, 6, 9], "success": ROWS < 0},
            "max_episode_steps=3",
            {"max_episode_steps": 3},
        ),
        (
            {"terminals": ROWS < 0, "timeouts": ROWS % 3 == 2},
            '{"terminated": "terminals"}',
            {"fields": {"terminated": "terminals"}},
        ),
    ],
)
def test_the_only_rewards_are_not_dropped_unasked(path, marks, advice, options):
    save_npz(path, TABLE | marks | {"rewards": 1.0 * (ROWS % 3 == 2)})
    with pytest.raises(sr.FormatError, match=f"rewards only on its episodes' last rows.*{advice}"):
        load(path)
    assert outline(load(path, **options)) == "01t 34t 67t"
    for rewards in (np.zeros(9), ROWS > 6):
        assert outline(load(save_npz(path, TABLE | marks | {"rewards": rewards}))) == "01t 34t 67t"


def test_the_command_line_takes_the_advice_that_it_gives(path, tmp_path, capsys):
    save_npz(path, TABLE | {"episode_ends": [2, 9]})
    assert main(["save", str(path), str(saved := tmp_path / "saved.npz")]) == 1
    assert "pass --ends terminated;" in capsys.readouterr().err
    assert main(["save", str(path), str(saved), "--ends", "terminated", "--obs-after-action"]) == 0
    assert outline(load(saved)) == "1T 345678T"
    capsys.readouterr()
    assert main(["info", str(path)]) == 0
    assert "unclear ends" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"ends": "done"}, ValueError),
        ({"ends": True}, ValueError),
        ({"obs_after_action": "no"}, TypeError),
    ],
)
def test_bad_options_are_named(path, options, error):
    with pytest.raises(error, match=f"{next(iter(options))} must be"):
        load(path, **options)


@pytest.mark.parametrize("options", [{"ends": "truncated"}, {"obs_after_action": False}])
def test_they_are_not_for_our_own_files(make, path, options):
    make().save(path)
    with pytest.raises(ValueError, match="is for other tools"):
        load(path, **options)


STEPS = np.arange(300)


@pytest.mark.parametrize(
    ("component", "dtype"),
    [
        (1.7e9 + STEPS / 30, "float64"),
        (np.where(STEPS < 299, 0.1, 0.1 + 1e-9), "float64"),
        (np.where(STEPS == 5, np.nan, 1.7e9 + STEPS), "float64"),
        (STEPS / 30, "float32"),
        (np.where(STEPS < 299, 1.7e9 + STEPS, 0), "float32"),
        (np.full(300, 0.1), "float32"),
        (np.where(STEPS % 2, 0.3, 0.1 + 0.2), "float32"),
        (np.full(300, np.inf), "float32"),
        (2.0**20 + STEPS, "float32"),
    ],
)
@pytest.mark.parametrize("files", [1, 3])
def test_float64_narrows_unless_that_would_blur_a_component(tmp_path, component, dtype, files):
    obs = np.stack([np.sin(STEPS), component], 1)
    for number, rows in enumerate(np.split(STEPS, files)):
        save_npz(tmp_path / f"{number}.npz", {"obs": obs[rows], "actions": rows / 7})
    rows = everything(load(tmp_path))
    assert_same((rows.obs, rows.action), (obs.astype(dtype), (STEPS / 7).astype("f4")))


@pytest.mark.parametrize(
    "index",
    [
        {"episode_ends": [2, 2, 5, 9]},
        {"episode_ends": np.array([[2.0], [2], [5], [9]])},
        {"episode_lengths": np.array([2, 0, 3, 4], "u1")},
        {"episode_starts": [0, 2, 2, 5]},
        {"episode_index": [0, 0, 2, 2, 2, 3, 3, 3, 3]},
    ],
)
def test_an_index_numbers_its_episodes_and_a_stuck_flag_ends_none(path, index):
    save_npz(path, TABLE | index | {"terminals": np.isin(ROWS, [3, 4, 6])})
    assert outline(load(path)) == "0t 234T 56T 7t"
    assert outline(load(path, episodes=[3])) == "56T 7t"


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"episode_ends": [1, 8]}, "stop before row 8, but there are 9 rows"),
        ({"episode_ends": [5, 2, 9]}, "stops before it starts"),
        ({"episode_ends": [2.5, 9]}, "whole numbers"),
        ({"episode_ends": np.arange(99)}, "99 entries"),
        ({"episode_ends": ["a"]}, "whole numbers"),
        ({"episode_lengths": [2**63 - 1, 2**63 - 1, 11]}, "there are 9 rows"),
        ({"episode_lengths": [10, -1]}, "stops before it starts"),
        ({"episode_starts": [2, 5]}, "starts at row 2"),
        ({"episode_index": ROWS % 2}, "rows of episode 0 are not together"),
    ],
)
def test_an_index_that_does_not_fit_is_refused_unless_flags_say_all(path, index, message):
    with pytest.raises(sr.FormatError, match=f"{message}"):
        load(save_npz(path, TABLE | index), ends="terminated")
    flags = {"terminated": ROWS == 8, "truncated": ROWS == 3}
    assert outline(load(save_npz(path, TABLE | index | flags))) == "012t 45678T"


def test_other_names_get_fields_to_start_from(path):
    arrays = {"s": ROWS, "acts": ROWS, "rews": ROWS, "s_next": ROWS + 1, "is_done": ROWS == 8}
    with pytest.raises(sr.FormatError, match="starting from fields=") as caught:
        load(save_npz(path, arrays))
    fields = json.loads(str(caught.value).split("fields=")[1].split(";")[0])
    assert outline(load(path, fields=fields)) == "012345678T"


def zipped(path):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps(TABLE))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        (
            "rows.npz",
            lambda x: x.write_text("version https://git-lfs.github.com/spec/v1\n"),
            "git lfs pull",
        ),
        ("demos.pkl", lambda x: x.write_bytes(pickle.dumps(TABLE, 0)), "pickled.*add_episode"),
        ("demos.pt", zipped, "pickled.*add_episode"),
        ("demos.h5", lambda x: x.write_bytes(pickle.dumps(TABLE)), "pickled.*add_episode"),
        ("a-train.tfrecord-00000-of-00002", lambda x: x.write_bytes(b"1"), "RLDS.*add_episode"),
    ],
)
def test_what_cannot_be_loaded_is_called_by_its_name(tmp_path, name, write, message):
    write(tmp_path / name)
    for source in (tmp_path / name, tmp_path):
        with pytest.raises(sr.FormatError, match=message):
            load(source)
