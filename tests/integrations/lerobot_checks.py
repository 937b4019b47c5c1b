"""Our exports, as LeRobot itself reads and edits them. `scripts/check-lerobot` runs these."""

import numpy as np
import pytest
import torch
from lerobot.datasets import LeRobotDataset, delete_episodes, merge_datasets
from lerobot.datasets.compute_stats import get_feature_stats

import shmreplay as sr
from shmreplay.integrations.lerobot import _files, save

from ..files.lerobot import TEXTS
from ..support import everything

pytestmark = pytest.mark.filterwarnings("ignore")  # LeRobot's, and its libraries'

F, LENGTHS, FPS = sr.Field, [31, 1, 12, 20, 9], 29.97
CAMERAS = {"top": (48, 64, 3), "odd": (3, 33, 35), "grey": (32, 32, 1)}
JOINTS = ["shoulder", "elbow", "grip"]


def pictures(levels, shape):
    """Each differs from its neighbours by much more than video loses."""
    axis = 0 if shape[0] == 3 else 2
    ramp = np.indices(shape).sum(0) // 4 + np.indices(shape)[axis] * 20
    return (levels[:, None, None, None] + ramp).astype("uint8")


@pytest.fixture
def buffer(make, request):
    grid = getattr(request, "param", (2, 4))
    obs = {"images": {name: F(shape, "uint8") for name, shape in CAMERAS.items()}}
    obs |= {"state": F(3), "one": F(1), "grid": F(grid, "i2"), "depth": F((8, 8, 1), "u2")}
    extras = {"task_index": F((), "i8"), "success": F((), bool), "note": F((), "U24")}
    metadata = {"fps": FPS, "tasks": TEXTS, "names": {"action": JOINTS}}
    buffer, rng = make(100, obs, F(3), extras=extras, metadata=metadata), np.random.default_rng(0)
    for episode, steps in enumerate(LENGTHS):
        levels = (np.arange(steps + 1) * 37 + episode * 59) % 150 + 10
        seen = {"images": {name: pictures(levels, shape) for name, shape in CAMERAS.items()}}
        seen |= {"state": rng.normal(size=(steps + 1, 3)), "one": rng.random((steps + 1, 1))}
        seen["grid"] = rng.integers(-9, 9, (steps + 1, *grid))
        seen["depth"] = rng.integers(5000, size=(steps + 1, 8, 8, 1))
        tasks = rng.integers(len(TEXTS), size=steps)
        given = {"task_index": tasks, "success": tasks > 3, "note": np.array(TEXTS)[tasks]}
        actions, rewards = rng.normal(size=(steps, 3)), rng.random(steps)
        buffer.add_episode(seen, actions, rewards, episode % 2 == 0, **given)
    return buffer


@pytest.fixture(params=["pyav", "torchcodec", "png"])
def exported(request, buffer, tmp_path, monkeypatch):
    for name, value in {"TABLE_MB": 0.01, "VIDEO_MB": 0.001, "GROUP_BYTES": 1}.items():
        monkeypatch.setattr(_files, name, value)  # so that there are several of each file
    monkeypatch.setattr(_files, "FILES_A_CHUNK", 2)
    save(buffer, tmp_path / "out", video=(is_video := request.param != "png"))
    backend = request.param if is_video else "pyav"
    return LeRobotDataset("checks/out", tmp_path / "out", video_backend=backend)


def numbers_of(rows):
    columns = {f"observation.{name}": rows.obs[name] for name in ("state", "grid")}
    columns |= {"observation.one": rows.obs["one"][:, 0], "action": rows.action}
    columns |= {"next.reward": rows.reward, "next.success": rows.success}
    return columns | {"next.done": rows.terminated | rows.truncated, "task_index": rows.task_index}


def colours_of(rows):
    for name, frames in rows.obs["images"].items():
        frames = frames if name == "odd" else np.moveaxis(frames, 3, 1)
        yield f"observation.images.{name}", frames.repeat(3 // frames.shape[1], 1) / 255


def assert_has(theirs, rows, videos_written=1):
    """Through a `DataLoader`, as in training."""
    (batch,) = torch.utils.data.DataLoader(theirs, len(theirs))
    for name, values in numbers_of(rows).items():
        if name != "task_index":
            np.testing.assert_array_equal(batch[name], values, name)
    for name, frames in colours_of(rows):
        errors = abs(batch[name].numpy() - frames).mean((1, 2, 3)) * 255
        assert errors.max() < (4 * videos_written if theirs.meta.video_keys else 1e-4), name
    np.testing.assert_array_equal(batch["observation.depth"][:, 0], rows.obs["depth"][..., 0])
    assert batch["task"] == batch["note"] == rows.note.tolist()
    return batch


def test_frames_actions_tasks_and_episodes(exported, buffer):
    batch = assert_has(exported, everything(buffer))
    assert batch["episode_index"].tolist() == np.repeat(range(5), LENGTHS).tolist()
    assert list(exported.meta.episodes["length"]) == LENGTHS
    assert list(exported.meta.episodes["dataset_to_index"]) == np.cumsum(LENGTHS).tolist()
    assert list(exported.meta.tasks.index) == TEXTS
    assert (exported.fps, exported.features["action"]["names"]) == (FPS, JOINTS)


def test_chunks_of_some_episodes(exported, buffer):
    steps = {"action": [0, 1 / FPS, 2 / FPS], "observation.images.top": [-1 / FPS, 0]}
    some = LeRobotDataset("checks/out", exported.root, [2], delta_timestamps=steps)
    item, rows = some[10], everything(buffer)
    np.testing.assert_array_equal(item["action"], rows.action[[42, 43, 43]])
    assert item["action_is_pad"].tolist() == [False, False, True]
    frames = dict(colours_of(rows))["observation.images.top"][41:43]
    assert abs(item["observation.images.top"].numpy() - frames).mean() < 4 / 255


def test_statistics(exported, buffer):
    rows = everything(buffer)
    expected = {
        name: get_feature_stats(x, 0, keepdims=x.ndim == 1) for name, x in numbers_of(rows).items()
    }
    for name, frames in colours_of(rows):
        figures = get_feature_stats(frames, (0, 2, 3), keepdims=True)
        expected[name] = {key: x if key == "count" else x[0] for key, x in figures.items()}
    assert exported.meta.stats.keys() == exported.features.keys() - {"note"}
    for name, theirs in expected.items():
        ours = exported.meta.stats[name]
        assert {key: x.shape for key, x in ours.items()} == {k: x.shape for k, x in theirs.items()}
        for key in ("min", "max", "mean", "std", "count"):
            np.testing.assert_allclose(ours[key], theirs[key], atol=1e-6, err_msg=name)
        spread = (theirs["max"] - theirs["min"]).max()
        for key in ("q01", "q10", "q50", "q90", "q99"):  # theirs are not between rows
            near = (0.01 if "images" in name else 0.2) * spread
            np.testing.assert_allclose(ours[key], theirs[key], atol=near, err_msg=name)


@pytest.mark.parametrize("buffer", [(4,)], indirect=True)  # they fail on arrays of several axes
@pytest.mark.parametrize("video", [True, False])
def test_its_tools_edit_it(buffer, tmp_path, video):
    save(buffer, tmp_path / "out", fps=30, video=video)
    whole, rows = LeRobotDataset("checks/out", tmp_path / "out"), everything(buffer)
    fewer = delete_episodes(whole, [0], tmp_path / "fewer", "checks/fewer")
    assert_has(fewer, rows[31:], videos_written=2)
    np.testing.assert_allclose(fewer.meta.stats["action"]["std"], rows.action[31:].std(0), 1e-5)
    twice = merge_datasets([whole, whole], "checks/twice", tmp_path / "twice")
    assert_has(twice, sr.TransitionBatch.concatenate([rows, rows]))
