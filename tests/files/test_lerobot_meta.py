"""What `meta/` lists and names, and files that are not what it says."""

import json
import shutil

import pytest

import shmreplay as sr

from .lerobot import (
    CAMERA,
    LENGTHS,
    assert_steps,
    both_versions,
    edit_info,
    edit_tables,
    ids_of,
    one,
    write,
)
from .refusals import assert_refused

pytestmark = pytest.mark.extras


def cut_footer(path):
    path.write_bytes(path.read_bytes()[:-200])


@both_versions
def test_an_episode_that_was_struck_out_loads_only_when_it_is_asked_for(tmp_path, version):
    write(tmp_path, version, "bytes")
    edit_tables(tmp_path, "meta/episodes/*/*", lambda x: [y for y in x if y["episode_index"] != 1])
    for path in tmp_path.glob("meta/episodes.jsonl"):
        lines = path.read_text().splitlines()
        path.write_text("\n".join(x for x in lines if json.loads(x)["episode_index"] != 1))
    with pytest.warns(UserWarning, match=r"does not list the episodes \[1\].*episodes="):
        assert_steps(tmp_path, ids_of({k: x for k, x in LENGTHS.items() if k != 1}))
    assert_steps(tmp_path, ids_of({0: 5, 1: 3}), episodes=[0, 1])


@both_versions
@pytest.mark.parametrize("has_footer", [True, False])
def test_a_stray_file_with_no_video_is_left_out(tmp_path, version, has_footer):
    stray = one(write(tmp_path / "all", version), "data/*/*.parquet", -1)
    root = write(tmp_path / "some", version, lengths=(lengths := {0: 5, 1: 3, 2: 7, 4: 4}))
    if not has_footer:
        cut_footer(stray)
    shutil.copytree(stray.parent, root / "data" / stray.parent.name)
    with pytest.warns(UserWarning, match=rf"does not list.*(\[10\]|{stray.name})"):
        assert_steps(root, ids_of(lengths))
    assert_steps(root, ids_of({2: 7}), episodes=[2])


def test_a_recording_that_was_killed_loads_the_episodes_of_its_finished_files(tmp_path):
    cut_footer(one(write(tmp_path), "data/*/*.parquet", -1))
    cut_footer(one(tmp_path, "meta/episodes/*/*.parquet", -1))
    assert_steps(tmp_path, ids_of({0: 5, 1: 3}), episodes=[0, 1])
    assert_refused(tmp_path, "meta.episodes.*cut short")
    assert_refused(tmp_path, "episode 2 is; .*meta.episodes.*cut short", episodes=[2])


def test_without_a_list_a_file_with_no_footer_is_refused_unless_episodes_are_picked(tmp_path):
    shutil.rmtree(write(tmp_path, camera="bytes") / "meta/episodes")
    cut_footer(one(tmp_path, "data/*/*.parquet"))
    assert_refused(tmp_path, "file-000.parquet' is cut short")
    assert_steps(tmp_path, ids_of({2: 7}), episodes=[2])


@both_versions
@pytest.mark.parametrize("episodes", [None, [0]])
@pytest.mark.parametrize(
    "pattern", ["data/*/*", "*.parquet", "*.mp4", "*.png", "info.json", "tasks.*"]
)
def test_a_git_lfs_pointer_is_named(tmp_path, version, pattern, episodes):
    for path in write(tmp_path, version, "files" if "png" in pattern else "video").rglob(pattern):
        path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\n")
    assert_refused(tmp_path, "is a Git LFS pointer.*git lfs pull", episodes=episodes)


def test_json_that_was_edited_by_hand_is_understood_or_its_line_is_named(tmp_path):
    edit_info(write(tmp_path, "v2.1", None), fps="29.97")
    with sr.ReplayBuffer.load(tmp_path) as buffer:
        assert buffer.metadata["fps"] == 29.97
    (tmp_path / "meta/episodes.jsonl").write_text('{"episode_index": 0}\n// {"episode_index": 1}')
    assert_refused(tmp_path, "episodes.jsonl.* not plain JSON.* line 2")


def names_in(root, **options):
    with sr.ReplayBuffer.load(root, **options) as buffer:
        return buffer.metadata.get("names")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["x", "y", "z"], ["x", "y", "z"]),
        ([["x", "y", "z"]], ["x", "y", "z"]),
        ({"motors": ["x", "y", "z"]}, ["x", "y", "z"]),
        ({"arm": ["x", "y"], "hand": ["z"]}, ["x", "y", "z"]),
        ({"z": 2, "x": 0, "y": 1}, ["x", "y", "z"]),
        (None, None),
        (["actions"], None),
        ("xyz", None),
        ({"motors": None}, None),
    ],
)
def test_names_are_kept_where_each_component_has_one(tmp_path, given, expected):
    camera = {"dtype": "video", "names": ["height", "width", "channels"]}
    edit_info(write(tmp_path), features={CAMERA: camera, "action": {"names": given}})
    assert names_in(tmp_path) == (expected and {"action": expected})


@pytest.mark.parametrize("state", ["observation.state", "state"])
def test_names_are_those_of_the_fields_that_are_loaded(tmp_path, state):
    write(tmp_path, camera=None, edit=lambda x: x.update({state: x.pop("observation.state")}))
    joints, axes = ["hip", "knee"], ["x", "y", "z"]
    features = {state: {"names": joints}, "action": {"names": axes}, "gone": {"names": axes}}
    edit_info(tmp_path, features=features)
    assert names_in(tmp_path) == {"obs.state": joints, "action": axes}
    fields = {"obs": "action", "action": state, "goal": state}
    assert names_in(tmp_path, fields=fields) == {"obs": axes, "action": joints, "goal": joints}
