import json
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._cli import main

from ..support import assert_same, everything
from .lerobot import (
    CAMERA,
    LENGTHS,
    SIZE,
    TASKS,
    both_versions,
    decoded,
    edit_info,
    encoded,
    ids_of,
    one,
    pa,
    picture,
    write,
    write_table,
    write_video,
)
from .refusals import assert_refused

pytestmark = pytest.mark.extras
load = sr.ReplayBuffer.load


@pytest.fixture
def root(tmp_path):
    return tmp_path / "a [robot] é"


def assert_rows(buffer, lengths=LENGTHS, camera=True):
    def seen(ids):
        state = {"state": np.stack([ids, -ids], 1).astype("f4")}
        return state | ({"images": {"top": np.array([*map(picture, ids)])}} if camera else {})

    ids, rows = ids_of(lengths), everything(buffer)
    is_last = np.append(np.diff(ids) != 1, True)
    expected = {
        "obs": seen(ids),
        "next_obs": seen(ids + ~is_last),
        "action": np.repeat(ids[:, None] / 2, 3, 1).astype("f4"),
        "reward": (ids / 4).astype("f4"),
        "terminated": is_last,
        "truncated": ids < 0,
        "task_index": ids // 100 % 2,
    }
    assert_same({name: rows[name] for name in buffer.fields}, expected)
    assert [len(episode) for episode in buffer.episodes()] == list(lengths.values())
    buffer.check()


@both_versions
@pytest.mark.parametrize("camera", ["video", "bytes", "paths", "files", None])
def test_every_way_to_keep_a_camera_gives_the_same_rows(root, version, camera):
    with load(write(root, version, camera)) as buffer:
        assert_rows(buffer, camera=camera)
        assert buffer.metadata == {"fps": 30, "tasks": TASKS}
        assert (buffer.options.frames and buffer.options.frames.only) == (
            camera and ("images.top",)
        )
    with load(root, episodes=np.array([10, 2, 2])) as buffer:
        assert_rows(buffer, {2: 7, 10: 6}, camera)


def test_it_combines_with_the_options_of_a_buffer_and_with_saves(root, tmp_path):
    options = {"frames": sr.SharedFrames(compress=True), "priority": sr.Rank(), "capacity": 40}
    with load(write(root), path=tmp_path / "file", **options) as buffer:
        assert_rows(buffer)
        assert buffer.options.frames.compress
        assert buffer.sample(4, offsets={"action": range(3)}).action.shape == (4, 3, 3)
        buffer.save(tmp_path / "saved")
    with load(tmp_path / "saved") as buffer:
        assert_rows(buffer)
        assert buffer.metadata["tasks"] == TASKS
    with load(root, frames=None) as buffer:
        assert_rows(buffer)
        assert buffer.options.frames is None
    with pytest.warns(UserWarning, match="last 10 of the 25 rows.*capacity$"):
        assert_rows(load(root, capacity=10), {4: 4, 10: 6})
    with pytest.raises(ValueError, match="episodes is for other tools' files"):
        load(tmp_path / "saved", episodes=[0])


@pytest.mark.parametrize("chunk_bytes", [200, 2**20])
def test_frames_that_do_not_compress_get_more_room_unless_it_was_chosen(
    root, monkeypatch, chunk_bytes
):
    monkeypatch.setattr("shmreplay._containers.chunks.CHUNK_BYTES", chunk_bytes)
    write(root, camera="bytes", lengths=(lengths := {0: 99, 1: 99, 2: 98}))
    assert_rows(buffer := load(root, frames=sr.SharedFrames(compress=True)), lengths)
    assert buffer.nbytes < 1.5 * buffer.stats().frame_bytes
    with pytest.warns(UserWarning, match=r"larger SharedFrames\(memory=|have run out"):
        assert len(load(root, frames=sr.SharedFrames(compress=True, memory=30_000))) < 30


@pytest.mark.parametrize(
    ("codec", "options"),
    [("libx264", {"g": "6", "x264-params": "open-gop=1:b-adapt=0"}), ("libsvtav1", {"g": "2"})],
)
def test_lossy_video_is_as_pyav_decodes_and_scales_it_from_any_episode(root, codec, options):
    write(root, lengths=(lengths := {0: 11, 1: 13, 2: 9}))
    frames = [picture(0, (64, 96)) // 2 + 3 * i for i in range(33)]
    path = one(root, "*.mp4")
    # Under root, SVT-AV1 makes its caller's thread real-time for good, and so that one's children.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(write_video, path, frames, codec, "yuv420p", **options).result()
    expected = decoded(path, height=10, width=14)
    for picked in ([0, 1, 2], [1], [2], [0, 2]):
        rows = everything(load(root, image_size=(10, 14), episodes=picked))
        assert_same(rows.obs["images"]["top"], expected[np.isin(ids_of(lengths) // 100, picked)])


def test_pictures_are_scaled_and_may_then_differ_in_size(root):
    def edit(columns):
        columns[CAMERA][1]["bytes"] = encoded(np.full((5, 7), 9, "u1"), layout="gray")

    write(root, camera="bytes", edit=edit)
    assert_refused(root, r"episode 0 .* has a frame of uint8 \(5, 7, 3\).*image_size")
    pictures = everything(load(root, image_size=(8, 12))).obs["images"]["top"]
    assert pictures.shape == (25, 8, 12, 3)
    assert (pictures[1] == 9).all()


@pytest.mark.parametrize("camera", ["video", "bytes"])
def test_depths_keep_their_numbers(root, camera):
    depths = np.random.default_rng(0).integers(0, 4096, (3, 18, 30), "u2")

    def edit(columns):
        if camera == "bytes":
            columns[CAMERA] = [{"bytes": encoded(x, layout="gray16be")} for x in depths]

    write(root, "v2.1", camera, {0: 3}, edit)
    if camera == "video":
        write_video(
            path := one(root, "*.mp4").with_suffix(".mkv"), depths, "ffv1", "gray12le", g="1"
        )
        path.replace(path.with_suffix(".mp4"))
    assert_same(everything(load(root)).obs["images"]["top"], depths[..., None])
    smaller = everything(load(root, image_size=(6, 10))).obs["images"]["top"]
    assert_same(smaller, depths[:, 1::3, 1::3, None])


def test_dots_nest_unless_a_column_has_that_name(root):
    def edit(columns):
        ids = columns["frame_index"]
        columns["action.arm.left"] = columns["action.arm.right"] = columns.pop("action")
        columns["observation.state.x"], columns["observation.is.open"] = ids, ids > 0
        columns["observation.grid"] = [[[i] * 3] * 2 for i in ids]
        columns["observation.said"] = ["é" * (i + max(columns["episode_index"])) for i in ids]
        columns["observation.odd"] = [{"a": 1}] * len(ids)

    with pytest.warns(UserWarning, match=r"not used: \['observation.odd'\]"):
        buffer = load(write(root, camera=None, edit=edit))
    assert buffer.fields["action"] == {"arm": {"left": sr.Field(3), "right": sr.Field(3)}}
    assert buffer.fields["obs"] == {
        "state": sr.Field(2),
        "state.x": sr.Field((), "int64"),
        "is": {"open": sr.Field((), bool)},
        "grid": sr.Field((2, 3), "int64"),
        "said": sr.Field((), "U15"),
    }
    assert everything(buffer).obs["said"][[0, -1]].tolist() == ["é", "é" * 15]


@both_versions
def test_untidy_columns_give_the_same_rows(root, version):
    def edit(columns):
        for name in ("next.reward", "task_index"):
            columns[name] = [[x] for x in columns[name]]
        columns["actions"] = pa.array(columns.pop("action"), pa.large_list(pa.float64()))
        columns["state"] = pa.array(columns.pop("observation.state"), pa.list_(pa.float32(), 2))
        del columns["episode_index"], columns["frame_index"]

    write(root, version, None, edit=edit)
    edit_info(root, data_path=None, features={"gone": {"dtype": "float32"}})
    assert_rows(load(root), camera=False)


@pytest.mark.parametrize("camera", ["bytes", "files"])
def test_pictures_that_are_declared_a_video_load(root, camera):
    edit_info(write(root, "v2.1", camera), features={CAMERA: {"dtype": "video"}}, chunks_size="2")
    assert_rows(load(root))


@both_versions
def test_an_empty_episode_is_skipped_with_a_warning(root, version):
    write(root, version, "video" if version == "v3.0" else "bytes", {0: 5, 1: 0, 2: 7})
    with pytest.warns(UserWarning, match=r"have no steps: \[1\]"):
        assert_rows(load(root), {0: 5, 2: 7})


def test_without_meta_episodes_the_files_say_what_there_is(root):
    shutil.rmtree(write(root, camera="bytes") / "meta/episodes")
    assert_rows(load(root))
    (write(root / "2", "v2.1") / "meta/episodes.jsonl").unlink()
    edit_info(root / "2", chunks_size=1000)
    assert_rows(load(root / "2"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_that_an_editor_saved_gives_the_same_rows(root, encoding):
    for path in write(root, "v2.1", None).glob("meta/*"):
        path.write_bytes(path.read_text("utf-8").replace("\n", " \r\n\r\n").encode(encoding))
    info = root / "meta/info.json"
    text = info.read_text(encoding).replace("/", "\\\\")
    info.write_text(text, encoding)
    assert_rows(buffer := load(root), camera=False)
    assert buffer.metadata["tasks"] == TASKS
    (root / "meta/tasks.jsonl").write_bytes('{"task_index": 0, "task": "é"}'.encode("cp1252"))
    assert_refused(root, "tasks.jsonl.*save it as UTF-8")


def test_files_may_be_links_as_in_hugging_faces_cache(root, tmp_path):
    for i, path in enumerate([x for x in write(root).rglob("*") if x.is_file()]):
        path.symlink_to(path.rename(tmp_path / f"blob{i}"))
    assert_rows(load(root))


def test_fields_and_like_choose_columns(root):
    write(root)
    one(root, "*.mp4").write_bytes(b"never opened")
    fields = {"obs": "observation.state", "step": "frame_index", "before": "observation.state"}
    with pytest.warns(UserWarning, match=f"not used: .'{CAMERA}'"):
        rows = everything(load(root, fields=fields))
    assert_same((rows.obs[:, 0], rows.step), (rows.before[:, 0], ids_of() % 100))
    like = {"obs": {"state": sr.Field(2, "float64")}, "timestamp": sr.Field((), "float64")}
    buffer = load(root, like=like)
    assert (buffer.fields["obs"], buffer.options.frames) == (like["obs"], None)
    assert_same(everything(buffer).timestamp, ids_of() % 100 / 30)


def test_a_time_limit_costs_an_episode_its_last_row(root):
    def edit(columns):
        columns["next.truncated"] = (columns["episode_index"] == 2) | (columns["frame_index"] == 0)

    write(root / "marked", edit=edit)
    for folder, limit in ((root / "marked", None), (write(root / "not"), 7)):
        with pytest.warns(UserWarning, match="1 last rows"):
            episodes = list(load(folder, max_episode_steps=limit).episodes())
        assert [(len(x), x.truncated[-1]) for x in episodes] == [
            (5, 0),
            (3, 0),
            (6, 1),
            (4, 0),
            (6, 0),
        ]
        assert_same(episodes[2].next_obs["images"]["top"][-1], picture(206))
    assert_refused(root / "marked", "episode 2 .* leave out max_episode_steps", max_episode_steps=7)
    assert_refused(root / "not", "episode 2 .* 7 steps", max_episode_steps=6)


def test_a_missing_reward_is_nan_unless_a_column_looks_like_one(root):
    write(root, camera=None, edit=lambda columns: columns.pop("next.reward"))
    with pytest.warns(UserWarning, match="no rewards, so each is NaN"):
        assert np.isnan(everything(load(root)).reward).all()
    write(root, camera=None, edit=lambda x: x.update(dense_reward=x.pop("next.reward")))
    assert_refused(root, "'dense_reward' could be it.*fields=")
    assert_rows(load(root, fields={"reward": "dense_reward"}), camera=False)


@both_versions
@pytest.mark.parametrize("camera", ["video", "paths", "files"])
def test_a_camera_may_lack_all_of_its_files_but_not_some(root, version, camera):
    write(root, version, camera)
    files = sorted([*root.rglob("*.mp4"), *root.rglob("*.png")])
    files.pop().unlink()
    assert_refused(root, r"(mp4|png)', of episode (4|10), is missing")
    assert_rows(load(root, episodes=[0, 1]), {0: 5, 1: 3})
    for path in files:
        path.unlink()
    with pytest.warns(UserWarning, match=f"have no files.*'{CAMERA}'"):
        assert_rows(load(root), camera=False)


@both_versions
@pytest.mark.parametrize("pattern", ["data/*/*.parquet", "*.mp4"])
@pytest.mark.parametrize("kept", [0, 0.5, None])
def test_a_damaged_file_is_named_with_its_episode_and_can_be_left_out(root, version, pattern, kept):
    data = (path := one(write(root, version), pattern)).read_bytes()
    path.unlink() if kept is None else path.write_bytes(data[: int(kept * len(data))])
    assert_refused(root, f"(?=.*episode 0).*{path.name}")
    assert_rows(load(root, episodes=[4, 10]), {4: 4, 10: 6})


@both_versions
def test_a_video_that_lacks_frames_is_refused(root, version):
    path = one(write(root, version), "*.mp4", -1)
    write_video(path, decoded(path)[:-1])
    assert_refused(root, "episode 10 in .*mp4' has 5 frames for its 6 rows")


def test_an_episode_never_takes_the_next_ones_frames(root):
    write(root)
    columns = {"observation.state": [[0.0, 0]] * 9, "action": [[0.0] * 3] * 9}
    columns |= {"next.reward": [0.0] * 9, "task_index": [0] * 9, "episode_index": [0] * 6 + [1] * 3}
    write_table(one(root, "data/*/*.parquet"), columns | {"next.done": [True] * 9})
    assert_refused(root, "episode 0 in .*mp4' has 5 frames for its 6 rows")


def set_row(name, value):
    return lambda columns: columns.update({name: [*columns[name][:-1], value]})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (set_row("action", [1.0]), "'action' in episode 1 .* unequal lengths"),
        (set_row("action", None), "'action' in episode 1 .* no value"),
        (set_row("frame_index", 0), "episode 1 .* order of their frame_index"),
        (set_row("episode_index", 0), "episode 0 are not together"),
        (set_row(CAMERA, {"bytes": encoded(picture(0))[:99]}), "row 2 of .* episode 1 .* damaged"),
        (set_row(CAMERA, {"path": "../secret.png"}), "not inside the recording"),
        (set_row(CAMERA, {"path": "/secret.png"}), "not inside the recording"),
        (lambda x: 10 in x["episode_index"] and x.pop(CAMERA), "of episode 10, is missing"),
        (lambda x: 10 in x["episode_index"] and x.pop("task_index"), "missing in episode 10"),
        (lambda x: x.pop("action"), r"episode 0 .* no array for \['action'\]"),
    ],
)
def test_rows_that_are_inconsistent_are_refused(root, edit, message):
    assert_refused(write(root, camera="bytes", edit=edit), message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_path": "../{file_index}.parquet"}, "not inside"),
        ({"data_path": "/data/{file_index}.parquet"}, "not inside"),
        ({"video_path": "C:\\{file_index}.mp4"}, "not inside"),
        ({"features": {"../../x": {"dtype": "image"}}}, "not inside"),
        ({"video_path": "{video_key.__class__}"}, "may only have places for"),
        ({"video_path": "{file_index!r}"}, "may only have places for"),
        ({"data_path": "{file_index:0999999999d}"}, "may only have places for"),
        ({"data_path": "{file_index:c}"}, "may only have places for"),
        ({"data_path": "{"}, "no template"),
        ({"data_path": 3}, "no template"),
        ({"features": [1]}, "info.json' is cut short or damaged"),
        ({"codebase_version": "v1.6"}, "only LeRobot's v2 and v3"),
    ],
)
def test_a_description_that_is_unsafe_or_damaged_is_refused(root, changes, message):
    edit_info(write(root, camera=None), **changes)
    assert_refused(root, message)


def test_a_video_that_is_a_playlist_is_not_followed(root):
    path = one(write(root, "v2.1"), "*.mp4")
    path.rename(path.with_name("other.mp4"))
    path.write_text("ffconcat version 1.0\nfile other.mp4\n")
    assert_refused(root, f"episode 0 in .*{path.name}")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"episodes": range(10**15)},
            sr.FormatError,
            "no episode 3; it has 5, numbered from 0 to 10",
        ),
        ({"episodes": "train"}, sr.FormatError, "no masks"),
        ({"episodes": []}, ValueError, "picks nothing"),
        ({"episodes": 3}, TypeError, r"such as range\(40\)"),
        ({"episodes": [True]}, TypeError, "must be an integer"),
        ({"image_size": 96}, TypeError, r"\(height, width\)"),
        ({"image_size": (0, 9)}, ValueError, "image_size must be from 1"),
        ({"image_size": (9, 9)}, sr.FormatError, "no pictures"),
    ],
)
def test_bad_options_are_explained(root, options, error, message):
    with pytest.raises(error, match=message):
        load(write(root, camera=None), **options)


def test_what_cannot_fit_is_refused_and_described_without_decoding(root, monkeypatch, capsys):
    monkeypatch.delattr("shmreplay._containers.video.Video")
    with pytest.raises(
        sr.OutOfSharedMemory, match=r"image_size.*episodes.*path.*needs [\d,]+ bytes"
    ):
        load(write(root), capacity=10**7, image_size=(500, 500))
    assert main(["info", str(root), "--json", "--episodes", "1-2,10", "--image-size", "8x9"]) == 0
    about = json.loads(capsys.readouterr().out)
    assert (about["kind"], about["size"], about["episodes"]) == ("LeRobot v3.0", 16, 3)
    assert about["fields"]["obs.images.top"]["shape"] == [8, 9, 3]
    assert about["returns"]["max"] == (1000 + np.arange(6)).sum() / 4


def test_the_command_line_loads_some_episodes(root, tmp_path):
    arguments = ["load", str(write(root)), "--path", str(tmp_path / "file")]
    for bad in (["--episodes", "3-1"], ["--image-size", "96"]):
        assert main([*arguments, *bad]) == 2
    assert main([*arguments, "--episodes", "2,4", "--image-size", "{}x{}".format(*SIZE)]) == 0
    with sr.ReplayBuffer.attach(path=tmp_path / "file") as buffer:
        assert_rows(buffer, {2: 7, 4: 4})


def test_memory_does_not_grow_with_an_episodes_pictures(root):
    write(root, "v2.1", lengths={0: 90})
    tracemalloc.start()
    load(root, image_size=(200, 200)).close()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 90 * 200 * 200 * 3 / 5


def test_a_missing_library_gives_the_install_line(root, monkeypatch):
    write(root, camera=None)
    for name in [x for x in sys.modules if x.startswith("shmreplay._importers.layouts.lerobot")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("shmreplay._importers.layouts.lerobot", raising=False)
    monkeypatch.delattr("shmreplay._containers.parquet", raising=False)
    monkeypatch.delitem(sys.modules, "shmreplay._containers.parquet", raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match="robots extra.*pip install pyarrow av"):
        load(root)


def test_values_and_a_film_take_the_options_of_load(root, capsys):
    options = [str(write(root)), "--episodes", "1-2,10", "--image-size", "8x10"]
    assert main(["info", *options, "--json", "--values"]) == 0
    values = json.loads(capsys.readouterr().out)["values"]
    with load(root, episodes=[1, 2, 10], image_size=(8, 10)) as buffer:
        rows = buffer.get(buffer.keys())
    assert values["next_obs.images.top"]["std"] == pytest.approx(
        rows.next_obs["images"]["top"].std()
    )
    assert values["action"]["max"] == rows.action.max()
    assert main(["show", *options, "--episode", "best", "--out", str(root / "film.mp4")]) == 0
    assert "episode 2 (3 complete), 6 steps" in capsys.readouterr().out
