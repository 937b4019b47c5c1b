"""The commands, on fields of varying length and on cameras that are kept as JPEG."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay._cli.show.episode import Episode

from ..sized import LENGTHS, played
from ..support import everything


class Growing(gym.Env):
    """A graph that gains a node at each of four steps."""

    observation_space = spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 1
        return self.step(0)[0], {}

    def step(self, action):
        self.count += 1
        graph = self.observation_space.sample(num_nodes=self.count, num_edges=2 * self.count)
        return graph, 0.0, self.count == 6, False, {}


@pytest.fixture
def fill(run, name):
    gym.register("Growing-v0", Growing, disable_env_checker=True)
    options = ["Growing-v0", "--size", 8, "--workers", 0, "--name", name]
    yield lambda *more, **how: run("fill", *options, *more, **how)
    del gym.registry["Growing-v0"]


def test_fill_takes_limits(fill, name):
    assert "pass --max-length N, or --max-length obs.nodes=N" in fill(status=1)
    assert "--max-length has 'nodes'" in fill("--max-length", "nodes=6", status=1)
    assert "not a whole number" in fill("--max-length", "obs.nodes=6,obs", status=2)
    fill("--max-length", "obs.nodes=6,obs=12", "--frames", "shared")
    with sr.ReplayBuffer.attach(name) as buffer:
        assert everything(buffer).lengths["obs.nodes"].tolist() == [2, 3, 4, 5] * 2
    fill("--max-length", "obs.nodes=6,obs=12")
    assert "leave out --max-length" in fill("--max-length", 12, status=2)


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.extras)], ids=["", "jpeg"])
def jpeg(request):
    return request.param and bool(pytest.importorskip("simplejpeg"))


@pytest.mark.parametrize("kind", ["name", "buffer file", "checkpoint"])
def test_info_has_the_limits_and_counts_no_padding(run, make, tmp_path, jpeg, kind):
    buffer = played(make, jpeg, in_file=kind == "buffer file")
    buffer.save(saved := tmp_path / "rows.npz")
    target = saved if kind == "checkpoint" else buffer.path or buffer.name
    about, text = (
        json.loads(run("info", target, "--values", "--json")),
        run("info", target, "--values"),
    )
    assert about["fields"]["obs.things"] == {
        "shape": [None, 2],
        "dtype": "float32",
        "max_length": 12,
    }
    assert [about["values"][x]["min"] for x in ("obs.things", "said")] == [1, 7]
    assert "int16 (None,), up to 3 long" in text
    assert ("uint8 (16, 24, 3), as JPEG" in text) == jpeg


def test_info_on_values_that_are_all_empty(run, make):
    (buffer := make(obs=sr.Field(None), max_length=3)).add([], 0, [], 0, True)
    assert (
        json.loads(run("info", buffer.name, "--values", "--json"))["values"]["obs"]["mean"] is None
    )


@pytest.mark.extras
@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_show_draws_lengths_and_cameras(run, make, tmp_path, monkeypatch, suffix):
    for library in ("simplejpeg", "matplotlib", "av"):
        pytest.importorskip(library)
    drawn, values = {}, Episode.values

    def spy(self, leaves, steps=None):
        chunks = list(values(self, leaves, steps))
        drawn[leaves[0].name] = np.concatenate([chunk[0] for chunk in chunks])
        return iter(chunks)

    monkeypatch.setattr(Episode, "values", spy)
    (buffer := played(make, jpeg=True)).save(saved := tmp_path / "rows.npz")
    run("show", saved if suffix == "png" else buffer.name, "--out", tmp_path / f"episode.{suffix}")
    assert drawn["obs.camera"].shape[1:] == (16, 24, 3)
    assert suffix == "gif" or drawn["length of obs.things"].tolist() == LENGTHS
