"""`shmreplay info --values`."""

import json

import numpy as np
import pytest

import shmreplay as sr
from shmreplay import _core

OBS = np.float32([[1, np.nan], [2, 3], [np.inf, 6], [9, 9]])


@pytest.mark.parametrize("frames", [None, sr.SharedFrames(), sr.SharedFrames(compress=True)])
def test_a_buffer_and_its_files_give_the_same_values(make, run, tmp_path, frames):
    extras = {"say": sr.Field((), "U2"), "lost": sr.Field()}
    buffer = make(obs={"x": sr.Field(2)}, extras=extras, frames=frames, path=tmp_path / "file")
    buffer.add_episode({"x": OBS}, [0, 1, 5], [1] * 3, True, say=[*"abc"], lost=[np.nan] * 3)
    buffer.save(tmp_path / "saved")
    for target in ("file", "saved"):
        about = json.loads(
            run("info", tmp_path / target, "--values", "--json"), parse_constant=pytest.fail
        )
        values = about.pop("values")
        assert about == json.loads(run("info", tmp_path / target, "--json"))
        std = pytest.approx(np.std([1, 2, 3, 6]))
        assert values["obs.x"] == {"min": 1, "max": 6, "mean": 3, "std": std, "not_finite": 2}
        assert values["lost"] == dict.fromkeys(("min", "max", "mean", "std")) | {"not_finite": 3}
        assert (values["next_obs.x"]["max"], values["action"]["mean"]) == (9, 2)
        assert values.keys() == about["fields"].keys() - {"say"}
    lines = [line.split() for line in run("info", tmp_path / "file", "--values").splitlines()]
    assert ["obs.x", "1", "6", "3", "1.871", "2"] in lines
    assert ["lost", *"????", "3"] in lines


def test_arrays_whose_names_collide_are_each_listed(make, run):
    buffer = make(obs={"x": sr.Field()}, extras={"obs.x": sr.Field(2)})
    buffer.add({"x": 1}, 0, {"x": 1}, 0, True, **{"obs.x": [7, 7]})
    about = json.loads(run("info", buffer.name, "--values", "--json"))
    for name, shape, mean in [("obs['x']", [], 1), ("obs.x", [2], 7)]:
        assert (about["fields"][name]["shape"], about["values"][name]["mean"]) == (shape, mean)
    assert buffer.get(0, n_frames={"x": 2}).obs["x"].tolist() == [1, 1]
    with pytest.raises(sr.SchemaError, match="rename the extra"):
        sr.Mix([buffer, make(obs={"x": sr.Field()})], [1, 1])


def test_another_tools_file_takes_the_options_of_load(run, tmp_path):
    np.savez(
        tmp_path / "t.npz",
        obs=OBS,
        next_obs=OBS,
        a=[1, 2, 3, 6],
        reward=[0] * 4,
        terminated=[1] * 4,
        truncated=[0] * 4,
    )
    text = run("info", tmp_path / "t.npz", "--values", "--json", "--fields", "action=a")
    assert json.loads(text)["values"]["action"]["mean"] == 3


def test_it_pins_nothing_and_changes_nothing(make, run, monkeypatch):
    buffer = make(priority=sr.Rank(), queue=sr.Queue(1), limit=sr.RateLimit(0.01, tolerance=1))
    assert (
        json.loads(run("info", buffer.name, "--values", "--json"))["values"]["obs"]["min"] is None
    )
    buffer.add_episode([1, 2, 3], [0, 0], [1, 1], True)
    before = buffer.stats()
    monkeypatch.delattr(_core, "Pin")
    assert "1 complete" in run("info", buffer.name, "--values")
    assert buffer.stats() == before
