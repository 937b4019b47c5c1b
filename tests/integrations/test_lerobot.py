import json
import os
import signal
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay._cli import main
from shmreplay._util.tree import map_leaves
from shmreplay.integrations._moment import Moment

from ..support import (
    add_episode,
    assert_same,
    everything,
    interleave,
    run_script,
    script,
    wait_until,
)

pq, av = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("av")
from shmreplay.integrations.lerobot import _files, _stats, _writer, save  # noqa: E402

from ..files import lerobot as theirs  # noqa: E402
from ..files.lerobot import TEXTS  # noqa: E402

pytestmark = pytest.mark.extras

F = sr.Field
RGB = F((16, 24, 3), "uint8")
BOOKKEEPING = ["timestamp", "frame_index", "episode_index", "index", "task_index"]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random_values(rng, field, rows):
    shape = (rows, *field.shape)
    if field.dtype.kind in "US":
        texts = rng.choice(["é", "", "NaN", "12"], shape)
        return np.char.encode(texts, "utf-8") if field.dtype.kind == "S" else texts
    if field.dtype.kind == "f":
        return rng.normal(size=shape).astype(field.dtype)
    return rng.integers(256 if len(field.shape) > 1 else 2, size=shape).astype(field.dtype)


def fill(buffer, ends=("terminated", "truncated", None, "both", None), steps=4, **given):
    rng, fields = np.random.default_rng(0), buffer.fields
    for length, end in enumerate(ends, steps):
        rows = map_leaves(lambda field, n=length: random_values(rng, field, n + 1), fields)
        values = map_leaves(lambda x: x[:-1], rows)
        values["next_obs"] = map_leaves(lambda x: x[1:], rows["obs"])
        for flag in ("terminated", "truncated"):
            values[flag] = (np.arange(length) == length - 1) & (end in (flag, "both"))
        values |= {name: np.resize(x, length) for name, x in given.items()}
        standard = [values.pop(name) for name in list(fields)[:6]]
        buffer.extend(*standard, consecutive=True, **values)
    return buffer


def stored(rows, names):
    """Without what a terminated step led to."""
    values = {name: rows[name] for name in names}
    return values | {"next_obs": map_leaves(lambda x: x[~rows.terminated], rows.next_obs)}


def assert_comes_back(source, keys, **options):
    save(source, "out", **{"fps": 10, "video": False} | options)
    with sr.ReplayBuffer.load("out") as loaded:
        assert {name: loaded.fields[name] for name in source.fields} == source.fields
        fields = source.fields
        assert_same(stored(everything(loaded), fields), stored(source.get(keys), fields))
        return loaded.metadata


def table(pattern="data/*/*"):
    tables = [pq.read_table(path).to_pydict() for path in sorted(Path("out").glob(pattern))]
    return {name: [x for each in tables for x in each[name]] for name in tables[0]}


def meta(name):
    return json.loads(Path(f"out/meta/{name}.json").read_bytes(), parse_constant=pytest.fail)


def kinds():
    return {name: (x["dtype"], x["shape"]) for name, x in meta("info")["features"].items()}


@pytest.mark.parametrize(
    ("obs", "expected"),
    [
        (F(), {"state": ("float32", [1])}),
        (F(1, "float64"), {"state": ("float64", [1])}),
        (RGB, {"image": ("image", [16, 24, 3])}),
        (F((3, 9, 11), "uint8"), {"image": ("image", [9, 11, 3])}),
        (F((1, 9, 11), "uint8"), {"image": ("image", [9, 11, 3])}),
        (F((9, 11, 1), "uint16"), {"image": ("image", [9, 11, 1])}),
        (F((7, 7, 3), "uint8"), {"state": ("uint8", [7, 7, 3])}),
        (F((8, 65_501, 1), "uint8"), {"state": ("uint8", [8, 65_501, 1])}),
        ((spaces.Discrete(3), F((2, 3), "f2")), {"0": ("int64", [1]), "1": ("float16", [2, 3])}),
        (
            {"images": {"top": RGB}, 3: F(2, "bool"), "said": F((), "U9")},
            {"images.top": ("image", [16, 24, 3]), "3": ("bool", [2]), "said": ("string", [1])},
        ),
    ],
)
def test_any_observation_comes_back_however_its_episode_ended(make, obs, expected):
    buffer = fill(make(obs=obs))
    assert_comes_back(buffer, buffer.keys())
    found = {x.removeprefix("observation."): kind for x, kind in kinds().items() if "obs" in x}
    assert found == expected
    assert table("meta/episodes/*/*")["length"] == [4, 5, 6, 7, 8]


def test_rewards_flags_and_extras_are_columns(make):
    extras = {"success": F((), bool), "timestamp": F((), "f8"), "task": F((), "U5")}
    extras |= {"raw": F(1, "S4"), "infos": {"cost": F(2), "pair": (F(), F((), "i1"))}}
    action, metadata = {"arm": F(2), "grip": spaces.Discrete(2)}, {"by": ["me"]}
    metadata["names"] = {"action.arm": ["x", "y"]}
    buffer = fill(make(action=action, reward=F(2), extras=extras, metadata=metadata))
    rows = everything(buffer)
    assert assert_comes_back(buffer, buffer.keys()) == metadata | {"fps": 10, "tasks": [""]}
    columns = table()
    assert list(columns) == [
        *("observation.state", "action.arm", "action.grip", "next.reward", "next.success"),
        *("extra.timestamp", "extra.task", "raw", "infos.cost", "infos.pair.0", "infos.pair.1"),
        *("next.done", "next.truncated", *BOOKKEEPING),
    ]
    assert columns["next.done"] == (rows.terminated | rows.truncated).tolist()
    assert columns["next.truncated"] == rows.truncated.tolist()
    assert columns["timestamp"][4:7] == np.float32([0, 0.1, 0.2]).tolist()
    assert meta("info")["features"]["action.arm"]["names"] == ["x", "y"]


def test_columns_that_say_nothing_are_left_out(make):
    buffer = fill(make(), ["terminated"] * 3, reward=np.float32("nan"))
    assert_comes_back(buffer, buffer.keys())
    assert list(kinds()) == ["observation.state", "action", *BOOKKEEPING]


@pytest.mark.parametrize("camera", ["video", "bytes"])
def test_lerobots_own_data_set_stays_the_same(camera):
    theirs.write(root := Path("in"), camera=camera)
    theirs.edit_info(root, robot_type="arm")
    with sr.ReplayBuffer.load(root, ends="terminated") as buffer:
        assert assert_comes_back(buffer, buffer.keys(), fps=None) == buffer.metadata
    assert table("meta/episodes/*/*")["length"] == list(theirs.LENGTHS.values())
    assert meta("info")["robot_type"] == "arm"
    assert json.loads((root / "meta/info.json").read_text())["features"].keys() <= kinds().keys()


@pytest.mark.parametrize("shape", [(16, 24, 3), (9, 11, 3), (3, 16, 24), (16, 24, 1)])
def test_video_has_each_rows_frame_at_its_time(make, monkeypatch, shape):
    monkeypatch.setattr(_files, "VIDEO_MB", 0.002)
    monkeypatch.setattr(_files, "FILES_A_CHUNK", 2)
    buffer = make(1000, obs=F(shape, "uint8"))
    for episode in range(7):
        levels = (np.arange(62) * 37 + episode * 11) % 200 + 20
        frames = np.ones(shape, "uint8") * levels.astype("uint8")[:, None, None, None]
        buffer.add_episode(frames, np.zeros(61, int), np.zeros(61), episode % 2 == 0)
    save(buffer, "out", fps=29.97)
    with sr.ReplayBuffer.load("out") as loaded:
        found, expected = (stored(everything(x), ["obs"]) for x in (loaded, buffer))
    for name in found:
        np.testing.assert_allclose(found[name].astype(int), expected[name], atol=6)
    episodes = table("meta/episodes/*/*")
    places = (episodes[f"videos/observation.image/{x}"] for x in ("chunk_index", "file_index"))
    places = list(zip(*places, episodes["videos/observation.image/from_timestamp"], strict=True))
    assert places[-1][0] > 0
    for chunk, file, start in places:
        with av.open(f"out/videos/observation.image/chunk-{chunk:03}/file-{file:03}.mp4") as film:
            keys = {float(x.pts * x.time_base): x.is_keyframe for x in film.demux() if x.size}
        own = [time for time in sorted(keys) if time > start - 1e-4][:61]
        np.testing.assert_allclose(own, start + np.array(table()["timestamp"][:61]), atol=1e-5)
        assert keys[own[0]]
        assert all(keys[one] or keys[other] for one, other in pairwise(own))


def test_full_tables_are_continued_between_episodes(make, monkeypatch):
    monkeypatch.setattr(_files, "TABLE_MB", 0.001)
    monkeypatch.setattr(_files, "GROUP_BYTES", 1)
    buffer = fill(make(obs=RGB))
    assert_comes_back(buffer, buffer.keys())
    episodes = table("meta/episodes/*/*")
    assert episodes["data/file_index"] == episodes["meta/episodes/file_index"] == [0, 1, 2, 3, 4]
    assert episodes["dataset_to_index"] == [4, 9, 15, 22, 30]


def test_cameras_kept_as_jpeg_are_written_as_they_are_read(make):
    pytest.importorskip("simplejpeg")
    buffer = fill(make(obs=RGB, frames=sr.SharedFrames(jpeg=90)))
    assert_comes_back(buffer, buffer.keys())


def test_a_stack_of_three_is_not_taken_for_colours(make):
    buffer = fill(make(obs=F((3, 8, 8), "uint8"), frames=sr.SharedFrames(3)))
    assert_comes_back(buffer, buffer.keys(), video=True)
    assert kinds()["observation.state"] == ("uint8", [3, 8, 8])


def test_interleaved_and_evicted_episodes_are_put_together(make):
    buffer = make(20)
    streams = [np.intersect1d(keys, buffer.keys()) for keys in interleave(buffer, [9, 12, 10])]
    streams.sort(key=min)
    assert_comes_back(buffer, np.concatenate(streams))
    assert table("meta/episodes/*/*")["length"] == list(map(len, streams))


def test_unrelated_rows_stay_so(make):
    buffer, numbers = make(), np.arange(4)
    buffer.extend(numbers, numbers, numbers + 1, numbers, numbers == 1, numbers == 2)
    assert_comes_back(buffer, buffer.keys())
    assert table()["episode_index"] == [0, 1, 2, 3]
    with sr.ReplayBuffer.load("out") as loaded:
        assert len(list(loaded.episodes())) == len(list(buffer.episodes()))


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_dataset_is_cut_where_it_lacks_a_step(make, is_copy):
    buffer = fill(make())
    keys = buffer.keys()[[0, 1, 3, 4, 5, 7]]
    source = buffer.snapshot() if is_copy else buffer.dataset([*keys[::-1], keys[0]])
    assert_comes_back(source, buffer.keys() if is_copy else keys)
    assert table("meta/episodes/*/*")["length"] == ([4, 5, 6, 7, 8] if is_copy else [2, 1, 2, 1])


def test_loads_options_apply_to_an_export(make):
    buffer = fill(make(obs={"a": F((3, 16, 24), "uint8"), "b": RGB, "c": F(2)}))
    save(buffer, "out", fps=5)
    like, fields = {"obs": {"a": F((3, 8, 12), "uint8"), "c": F(2)}}, {"at": "frame_index"}
    with sr.ReplayBuffer.load(
        "out", like=like, image_size=(8, 12), episodes=[1], fields=fields
    ) as loaded:
        rows = everything(loaded)
    assert rows.next_obs["a"].shape == (5, 3, 8, 12)
    assert rows.at.tolist() == [0, 1, 2, 3, 4]
    assert_same(rows.next_obs["c"], everything(buffer).next_obs["c"][4:9])


def test_an_export_that_has_changed_loads_as_any_other(make):
    save(fill(make(), ["terminated"] * 2), "out", fps=5)
    path = Path("out/meta/shmreplay/ends.parquet")
    pq.write_table(pq.read_table(path).slice(0, 1), path)  # as if an episode had been appended
    with pytest.warns(UserWarning, match="has changed"), sr.ReplayBuffer.load("out") as loaded:
        assert (len(loaded), list(loaded.fields["obs"])) == (9, ["state"])


def test_task_text_stays_text(make):
    buffer = make(extras={"task_index": F((), "int32")}, metadata={"tasks": TEXTS, "fps": 20.0})
    fill(buffer, ["truncated"] * 2, task_index=[5, 5, 1, 0, 2])
    assert assert_comes_back(buffer, buffer.keys(), fps=None) == {"tasks": TEXTS, "fps": 20}
    assert table("meta/episodes/*/*")["tasks"][0] == [TEXTS[5], TEXTS[1], TEXTS[0]]
    save(buffer, "one", task=TEXTS[0])
    with sr.ReplayBuffer.load("one") as loaded:
        assert loaded.metadata["tasks"] == TEXTS[:1]
        assert not everything(loaded).task_index.any()


def test_no_key_leads_out_of_the_folder(make):
    keys = ["../../../up", "/root", "..", "a\\..\\b", "{x}%d:"]
    buffer = fill(make(obs=dict.fromkeys(keys, RGB), extras={"..": RGB}), ["truncated"])
    save(buffer, "out", fps=10)
    assert os.listdir() == ["out"]
    assert len(list(Path().glob("out/videos/*/chunk-000/file-000.mp4"))) == 6
    with sr.ReplayBuffer.load("out") as loaded:
        assert list(loaded.fields["obs"]) == keys


def test_statistics_are_those_of_the_rows(make, monkeypatch):
    buffer = fill(make(4000, obs={"x": F((2, 3)), "top": RGB}), ["truncated"] * 2, steps=1500)
    buffer.update(buffer.keys()[:2], reward=[np.nan, np.inf])
    monkeypatch.setattr(_stats, "SAMPLE_VALUES", 9000)
    save(buffer, "out", fps=30)
    rows, stats, episodes = everything(buffer), meta("stats"), table("meta/episodes/*/*")
    columns = {"observation.x": rows.obs["x"].reshape(-1, 3), "next.reward": rows.reward[2:, None]}
    columns["observation.top"] = rows.obs["top"].reshape(-1, 3, 1, 1) / 255
    for name, values in columns.items():
        for figure in ("min", "max", "mean", "std"):
            expected = getattr(values.astype("f8"), figure)(0)
            np.testing.assert_allclose(np.array(stats[name][figure]), expected, 1e-6)
            assert np.shape(stats[name][figure]) == expected.shape
        atol = {"observation.x": 0.1, "observation.top": 0.005}.get(name, 1e-6)  # one is sampled
        np.testing.assert_allclose(stats[name]["q90"], np.quantile(values, 0.9, 0), atol=atol)
        assert stats[name]["count"] == [3001]
    assert episodes["stats/next.reward/q10"][1] == pytest.approx(
        [np.quantile(rows.reward[1500:], 0.1)]
    )


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"fps": None}, "pass fps="),
        ({}, {"fps": float("nan")}, "fps must be"),
        ({}, {"task": 7}, "task must be a string"),
        ({"metadata": {"tasks": ["a", "b"]}}, {}, "no integer extra 'task_index'.*task="),
        ({"metadata": {"tasks": "fold"}}, {}, "list of texts"),
        ({"extras": {"task_index": F((), "i8")}}, {}, "'task_index' is 1.*no text"),
        ({"extras": {"words": F(2, "U4")}}, {}, "'words'.*array of texts"),
        ({"obs": {"a/b": F(), "a_b": F()}}, {}, "'obs.a/b' and 'obs.a_b'.*rename"),
        ({"obs": {"a.b": F(), "a": {"b": F()}}}, {}, "both be 'observation.a.b'"),
        ({"obs": F((1,) * 6)}, {}, "more than 5 axes"),
        ({"obs": F(0)}, {}, "no elements"),
        ({"obs": RGB}, {"fps": 0.011}, "float32 timestamps.*video=False"),
    ],
)
def test_what_cannot_be_written_is_refused(make, options, arguments, message):
    buffer = fill(make(**options), ["terminated"], steps=99)
    with pytest.raises((ValueError, TypeError), match=message):
        save(buffer, "out", **{"fps": 10} | arguments)
    assert not os.listdir()


def test_other_sources_are_refused(make):
    varying, buffer = make(obs={"points": F((None, 3))}, max_length=4), make(4)
    pytest.raises(sr.SchemaError, save, varying, "out", fps=1).match("'obs.points'.*varies.*pad")
    pytest.raises(sr.NotEnoughData, save, buffer, "out", fps=1)
    pytest.raises(TypeError, save, sr.Mix([buffer], [1]), "out", fps=1).match("each buffer")
    dataset = fill(buffer, ["terminated"]).dataset()
    add_episode(buffer.writer(), [0, 1])
    pytest.raises(sr.StaleKeyError, save, dataset, "out", fps=1).match("snapshot")
    assert not os.listdir()


def during_export(monkeypatch, act):
    add_end = _writer.FolderWriter._add_end
    monkeypatch.setattr(_writer.FolderWriter, "_add_end", lambda *x: (add_end(*x), act()))


@pytest.mark.system
@pytest.mark.parametrize("is_race", [False, True])
@pytest.mark.parametrize("create", [Path.mkdir, Path.touch])
def test_nothing_is_replaced(make, monkeypatch, create, is_race):
    if is_race:
        during_export(monkeypatch, lambda: create(Path("out")))
    else:
        create(Path("out"))
    with pytest.raises(FileExistsError, match="never replaced"):
        save(fill(make(), ["terminated"]), "out", fps=10)
    assert list(Path().rglob("*")) == [Path("out")]


@pytest.mark.system
def test_ctrl_c_leaves_nothing(make, monkeypatch):
    during_export(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    pytest.raises(KeyboardInterrupt, save, fill(make(obs=RGB), ["terminated"]), "out", fps=10)
    assert not os.listdir()


@pytest.mark.system
def test_a_kill_leaves_nothing(make):
    code = f"""
        from shmreplay.integrations.lerobot import _writer, save
        _writer.FolderWriter._add_end = lambda *_: (print(flush=True), time.sleep(600))
        save(sr.ReplayBuffer.attach({fill(make(obs=RGB)).name!r}), "out", fps=10)
    """
    with subprocess.Popen(script(code), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        (draft,) = os.listdir()
        process.kill()
    assert draft != "out"
    wait_until(lambda: not os.listdir())


@pytest.mark.parametrize("video", [True, False])
def test_a_failed_write_leaves_nothing(make, video):
    pytest.importorskip("resource")
    code = f"""
        import errno, resource
        from shmreplay.integrations.lerobot import save
        buffer = sr.ReplayBuffer.attach({fill(make(obs=F((96, 96, 3), "uint8"))).name!r})
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        try:
            save(buffer, "out", fps=10, video={video})
        except OSError as error:
            print(errno.errorcode[error.errno], os.listdir())
    """
    assert run_script(code) == "EFBIG []"


def test_it_writes_the_rows_of_one_moment(make, monkeypatch):
    buffer = fill(make(9), ["terminated"] * 2)
    before, outcomes = everything(buffer), []

    def overwrite():
        with ThreadPoolExecutor(1) as thread:
            added = thread.submit(buffer.add, 0, 0, 0, 0, True, False, timeout=0)
        outcomes.append(not added.exception())

    chunks_of = Moment.chunks_of
    monkeypatch.setattr(Moment, "chunks_of", lambda *x: overwrite() or chunks_of(*x))
    save(buffer, "out", fps=10)
    assert outcomes == [False, True]
    assert table()["observation.state"] == before.obs.tolist()


def test_memory_does_not_grow_with_an_episode(make):
    frames = np.zeros((801, 128, 128, 3), "uint8")
    buffer = make(800, obs=F(frames.shape[1:], "uint8"), frames=sr.SharedFrames())
    buffer.add_episode(frames, np.zeros(800, int), np.zeros(800), False)
    tracemalloc.start()
    try:
        save(buffer, "out", fps=30)
        assert tracemalloc.get_traced_memory()[1] < frames.nbytes / 3
    finally:
        tracemalloc.stop()


def test_the_command_line_saves_to_it(make, capsys):
    name = fill(make(obs=RGB)).name
    assert main(["save", name, "lerobot:out"]) == 1
    assert "--fps" in capsys.readouterr().err
    assert main(["save", name, "lerobot:out", "--fps", "15", "--task", "1e3", "--no-video"]) == 0
    assert (meta("info")["fps"], table("meta/tasks.parquet")["task"]) == (15, ["1e3"])
    assert kinds()["observation.image"][0] == "image"
    assert main(["save", "out", "lerobot:out"]) == 1
    assert main(["save", "out", "lerobot:again"]) == main(["info", "again"]) == 0
    assert main(["save", name, "rows.npz", "--fps", "15"]) == 2
    assert main(["fill", "CartPole-v1", "--out", "lerobot:filled"]) == 2
    assert sorted(os.listdir()) == ["again", "out"]
