"""What `shmreplay save` reads, and the names that a checkpoint may have."""

import os

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._os import processes

from ..support import add_steps, everything
from ..systems import segment_path

ROWS = np.arange(4)
TABLE = {"obs": ROWS, "action": ROWS, "next_obs": ROWS + 1, "r": ROWS, "terminated": ROWS == 3}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(path):
    with open(path, "wb") as file:
        np.savez(file, **TABLE)


def saved_rewards():
    with sr.ReplayBuffer.load("out.npz") as saved:
        return everything(saved).reward.tolist()


@pytest.mark.parametrize("file", ["in.npz", "no buffer's name é"])
def test_a_name_that_no_buffer_has_is_tried_as_a_file(run, file):
    assert "no buffer or file" in run("save", file, "out.npz", status=1)
    write_table(file)
    assert f"--fields {processes.quote('reward=NAME')}" in run("save", file, "out.npz", status=1)
    assert file in run("save", file, "out.npz", "--fields", "reward=r")
    assert saved_rewards() == [0, 1, 2, 3]


def test_a_buffer_comes_before_a_file_of_its_name(make, run, name):
    write_table(name)
    make(name=name, in_file=False).add(0, 0, 0, 7, True)
    run("save", name, "out.npz")
    assert saved_rewards() == [7]
    run("save", f"./{name}", "out.npz", "--fields", "reward=r")
    assert saved_rewards() == [0, 1, 2, 3]


def test_another_programs_segment_does_not_hide_a_file(run, name):
    write_table(name)
    segment_path(name).write_bytes(b"someone else's")
    run("save", name, "out.npz", "--fields", "reward=r")
    assert saved_rewards() == [0, 1, 2, 3]
    assert "4 of 4 rows" in run("info", name, "--fields", "reward=r")


@pytest.mark.parametrize("file", ["rows.hdf5", "rows.H5", "rows.parquet", "rows.pkl", "rows.pt"])
def test_another_formats_suffix_is_refused(make, run, file):
    buffer, advice = make(), r"'rows.npz'.*minari"
    pytest.raises(ValueError, buffer.save, file).match(advice)
    assert "'rows.npz'" in run("save", buffer.name, file, status=1)
    assert "minari:ID" in run("fill", "CartPole-v1", "--out", file, status=2)
    assert not os.listdir()


@pytest.mark.parametrize("file", ["rows", "rows.ckpt", "rows.zip", "lr0.5", "rows.hdf5.npz"])
def test_any_other_name_is_kept(make, file):
    add_steps(buffer := make(), 3)
    buffer.save(file)
    with np.load(file) as arrays:
        assert arrays["obs"].tolist() == [0, 1, 2]
