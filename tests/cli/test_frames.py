"""`fill --frames`, and what `info` says of frames."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay._cli import main
from shmreplay._cli.text import explain

from ..systems import needs_growth


class Dot(gym.Env):
    """A dot that jumps about. `arrange` makes an observation of its last four pictures."""

    action_space = spaces.Discrete(2)

    def __init__(self, form="first", length=50, size=24):
        self.arrange, self.length, self.size = FORMS[form], length, size
        self.observation_space = space_of(self.reset(seed=0)[0])

    def picture(self):
        picture = np.zeros((self.size, self.size), np.uint8)
        picture[tuple(self.np_random.integers(self.size, size=2))] = 255
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = [self.picture()] * 4
        return self.arrange(np.stack(self.seen)), {}

    def step(self, action):
        self.seen.append(self.picture())
        return (
            self.arrange(np.stack(self.seen[-4:])),
            0.0,
            len(self.seen) == self.length + 4,
            False,
            {},
        )


def space_of(obs):
    if isinstance(obs, dict):
        return spaces.Dict({key: space_of(x) for key, x in obs.items()})
    return spaces.Box(0, 255, obs.shape, obs.dtype)


FORMS = {
    "first": lambda stack: stack,
    "last": lambda stack: np.moveaxis(stack, 0, -1),
    "joined": lambda stack: stack[1:].repeat(3, 0),
    "colours": lambda stack: stack[-1, ..., None].repeat(3, -1),
    "robot": lambda stack: {"eye": stack, "arm": stack[-1].argmax(0).astype(np.uint8)},
}


@pytest.fixture(autouse=True)
def dot():
    gym.register("Dot-v0", Dot, disable_env_checker=True)
    yield
    del gym.registry["Dot-v0"]


def fill(name, frames, size=300, **kwargs):
    options = ["--size", str(size), "--workers", "0", "--seed", "0", "--name", name]
    return main(
        ["fill", "Dot-v0", *options, "--frames", frames, "--env-kwargs", json.dumps(kwargs)]
    )


@pytest.mark.parametrize(
    ("form", "chosen"),
    [
        ("first", "stack=4, "),
        ("last", "stack=4, axis=-1, "),
        ("joined", "stack=3, axis=0, "),
        ("colours", ""),
        ("robot", "stack=4, only=('eye',), "),
    ],
)
def test_fill_finds_the_stack_and_says_so(name, capsys, form, chosen):
    assert fill(name, "compressed", form=form) == 0
    assert f"chose SharedFrames({chosen}compress=True)" in capsys.readouterr().err
    with sr.ReplayBuffer.attach(name) as buffer:
        assert len(buffer) == 300


@needs_growth
def test_fill_reserves_what_the_frames_need(name):
    assert fill(name, "compressed", 6000) == 0
    with sr.ReplayBuffer.attach(name) as buffer:
        assert len(buffer) == 6000
        assert buffer.nbytes < 6000 * (64 + 54) + buffer.stats().frame_bytes + 2**17
        assert buffer.stats().frame_bytes < 6000 * 24 * 24 / 12


@needs_growth
def test_fill_keeps_every_row_of_short_episodes(name, capsys):
    assert fill(name, "shared", length=2) == 0
    with sr.ReplayBuffer.attach(name) as buffer:
        assert (len(buffer), buffer.options.frames.compress) == (300, False)
    assert fill(name, "shared", length=2) == 0
    assert fill(name, "compressed", length=2) == 2
    assert "leave out --frames" in capsys.readouterr().err


def test_fill_names_memory_when_compressed_frames_run_out():
    frames = sr.SharedFrames(4, compress=True, memory=10_000)
    with sr.ReplayBuffer.for_env("Dot-v0", 2000, frames=frames) as buffer:
        with pytest.warns(UserWarning, match="memory=") as caught:
            sr.fill(buffer, "Dot-v0", workers=0, seed=0, progress=False)
        assert "raise SharedFrames(memory=" in str(caught[-1].message)


@pytest.mark.parametrize("frames", ["shared", "compressed"])
def test_info_shows_the_frames_bytes_and_ratio(name, tmp_path, capsys, frames):
    fill(name, frames)
    with sr.ReplayBuffer.attach(name) as buffer:
        buffer.save(file := str(tmp_path / "saved.npz"))
        used = buffer.stats().frame_bytes
    for target in (name, file):
        capsys.readouterr()
        main(["info", target, "--json"])
        about = json.loads(capsys.readouterr().out)
        assert (about["frame_bytes"], about["frame_ratio"]) == (used, 300 * 24 * 24 / used)
        main(["info", target])
        assert f"compression ratio {about['frame_ratio']:.1f}\n" in capsys.readouterr().out


@pytest.mark.extras
def test_fill_keeps_jpeg_of_a_quality(name, capsys):
    pytest.importorskip("simplejpeg")
    assert fill(name, "jpeg:75", 60, form="colours") == 0
    with sr.ReplayBuffer.attach(name) as buffer:
        assert (len(buffer), buffer.options.frames) == (60, sr.SharedFrames(jpeg=75))
    assert fill(name, "jpeg:75", 60, form="colours") == 0
    for other in ("jpeg", "shared", "jpeg:0", "jpeg:101", "png"):
        assert fill(name, other, 60, form="colours") == 2
    assert "like jpeg:75" in capsys.readouterr().err


@pytest.mark.extras
def test_load_and_save_turn_cameras_into_jpeg(run, name, tmp_path):
    pytest.importorskip("simplejpeg")
    source, saved = tmp_path / "episode_0.npz", tmp_path / "saved.npz"
    np.savez(source, obs=np.zeros((4, 32, 32, 3), "u1"), actions=np.ones(3), rewards=np.ones(3))
    run("load", source, "--name", name, "--frames", "jpeg")
    run("save", source, saved, "--frames", "jpeg:60")
    for target, quality in (name, 90), (saved, 60):
        assert json.loads(run("info", target, "--json"))["options"]["frames"]["jpeg"] == quality
    assert "leave out --frames" in run("save", name, saved, "--frames", "jpeg", status=2)


def test_a_refusal_is_spelt_for_the_command_line():
    refusal = sr.OutOfSharedMemory("load its cameras with frames=SharedFrames(jpeg=90), or not")
    assert explain(refusal) == "load its cameras with --frames jpeg, or not"
