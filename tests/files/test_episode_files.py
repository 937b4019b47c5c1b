"""A file for each episode, as people and ALOHA write them; and Diffusion Policy's Zarr."""

import tempfile

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._containers import npz
from shmreplay._importers import spool

from ..support import assert_same, everything
from .layouts import save_hdf5, save_npz, save_zarr

load = sr.ReplayBuffer.load
pytestmark = pytest.mark.filterwarnings("ignore:.* has no (next observations|rewards)")


def episode(number, steps=3, **changes):
    ids = 10 * number + np.arange(steps + 1)
    return {"obs": ids, "actions": ids[:-1]} | changes


def firsts(buffer):
    return [x.action[0] // 10 for x in buffer.episodes()]


@pytest.mark.parametrize(
    "name",
    [
        "episode_{}.npz",
        "run {}/steps.NPZ.npz",
        "{}.npz",
        "20240611_episode_{}.npz",
        "pick_{}_v2.npz",
    ],
)
def test_files_are_in_numeric_order_and_keep_their_numbers(tmp_path, name):
    for number in (10, 2, 1):
        save_npz(tmp_path / name.format(number), episode(number))
    assert firsts(load(tmp_path)) == [1, 2, 10]
    (tmp_path / name.format(1)).write_bytes(b"PK and no more")
    assert firsts(load(tmp_path, episodes=[10])) == [10]
    with pytest.raises(sr.FormatError, match="1.*cut short"):
        load(tmp_path)


def test_files_with_several_numbers_are_counted(tmp_path):
    for number in (10, 2):
        save_npz(tmp_path / f"2026-{number:02}_{number}.npz", episode(number))
    assert firsts(load(tmp_path, episodes=[1])) == [10]


@pytest.mark.parametrize("odd", ["episode_4_retry.npz", "episode_best.npz"])
def test_one_odd_name_does_not_turn_numbers_into_places(tmp_path, odd):
    for number, name in {
        1: "episode_1.npz",
        2: "episode_2.npz",
        4: "episode_4.npz",
        5: odd,
    }.items():
        save_npz(tmp_path / name, episode(number))
    assert firsts(load(tmp_path)) == [1, 2, 4, 5]
    with pytest.raises(sr.FormatError, match=f"none of their own.*{odd}"):
        load(tmp_path, episodes=[2])


@pytest.mark.extras
@pytest.mark.parametrize(
    ("name", "values"), [("is_success", (True, False)), ("success", ("True", " false"))]
)
def test_a_failure_is_known_however_its_attribute_is_spelt(tmp_path, name, values):
    for number, value in enumerate(values):
        save_hdf5(tmp_path / f"ep{number}.h5", episode(number), [("/", name, value)])
    ends = [(x.success[-1], x.terminated[-1]) for x in load(tmp_path).episodes()]
    assert ends == [(True, True), (False, False)]
    save_hdf5(tmp_path / "ep1.h5", episode(1), [("/", name, "partly")])
    with pytest.raises(sr.FormatError, match="ep1.*'partly'"):
        load(tmp_path)


def test_arrays_are_gathered_into_one_observation(tmp_path):
    arrays = {"image": np.ones((3, 8, 8, 3), "uint8"), "joints": np.eye(3), "actions": [0, 1, 2]}
    save_npz(tmp_path / "episode_0.npz", arrays)
    fields = {"obs.images.top": "image", "obs.state": "joints"}
    rows = everything(load(tmp_path, fields=fields))
    assert_same(rows.obs, {"state": np.eye(3, dtype="f4"), "images": {"top": arrays["image"]}})
    with pytest.raises(ValueError, match="both 'obs.images.top' and all of 'images'"):
        load(tmp_path, fields=fields | {"obs.images": "image"})


def test_what_is_left_beside_the_episodes_is_named(tmp_path):
    for number in range(2):
        save_npz(tmp_path / f"episode_{number}/trajectory.npz", episode(number))
        (tmp_path / f"episode_{number}/info.json").touch()
    save_npz(tmp_path / "stats.npz", {"mean": 0})
    (tmp_path / "episode_2").mkdir()
    with pytest.warns(UserWarning, match=r"not used: \['stats.npz', 'episode_2'\]"):
        assert firsts(load(tmp_path)) == [0, 1]
    assert firsts(load(tmp_path / "episode_1/trajectory.npz")) == [1]
    save_npz(tmp_path / "episode_1/more.npz", episode(1))
    with pytest.raises(sr.FormatError, match="episode_1.*more.npz.*one data file"):
        load(tmp_path)


def test_one_file_is_an_episode_by_its_name_unless_it_marks_several(tmp_path):
    arrays = episode(0, 6, obs=np.arange(6))
    assert [len(x) for x in load(save_npz(tmp_path / "demo_3.npz", arrays)).episodes()] == [6]
    arrays["terminated"] = np.isin(np.arange(6), [1, 5])
    assert [len(x) for x in load(save_npz(tmp_path / "demo_3.npz", arrays)).episodes()] == [2, 4]
    with pytest.raises(sr.FormatError, match="demo_3.* not one episode: it has 'terminated' set"):
        load(tmp_path)
    assert [len(x) for x in load(tmp_path, fields={"flag": "terminated"}).episodes()] == [6]


def test_arrays_with_a_final_row_are_the_observation(tmp_path):
    rgb, ids = np.arange(4 * 12, dtype="u1").reshape(4, 2, 2, 3), np.arange(4)
    save_npz(tmp_path / "0.npz", {"image": rgb, "joints": ids, "actions": ids[:3]})
    with load(tmp_path) as buffer:
        assert_same(everything(buffer).next_obs, {"image": rgb[1:], "joints": ids[1:]})
        assert buffer.options.frames.only == ("image",)


def test_all_have_a_final_observation_or_none_has(tmp_path):
    save_npz(tmp_path / "0.npz", episode(0))
    save_npz(tmp_path / "1.npz", episode(1, obs=np.arange(3)))
    with pytest.raises(sr.FormatError, match="final observation' is missing in .*1.npz"):
        load(tmp_path)


def test_drqs_names_without_its_placeholders_are_not_guessed_at(tmp_path):
    ids = np.arange(1, 5)
    save_npz(tmp_path / "0.npz", {"observation": ids, "action": ids, "reward": ids})
    with pytest.raises(sr.FormatError, match="obs_after_action=True.*obs_after_action=False"):
        load(tmp_path)
    for after, actions in ((True, [2, 3, 4]), (False, [1, 2, 3])):
        rows = everything(load(tmp_path, obs_after_action=after))
        assert (rows.obs.tolist(), rows.action.tolist()) == ([1, 2, 3], actions)


@pytest.mark.extras
def test_a_folder_of_other_layouts_files_is_refused(tmp_path):
    for task in "ab":
        save_hdf5(tmp_path / f"{task}.hdf5", {"data/demo_0": episode(0)})
    with pytest.raises(sr.FormatError, match="a.hdf5.*name one file"):
        load(tmp_path)


@pytest.mark.extras
def test_liberos_alignment_can_be_denied(path):
    demo = {"obs": np.arange(3), "actions": np.arange(3)}
    save_hdf5(path, {"data/demo_0": demo}, [("data", "problem_info", "{}")])
    assert everything(load(path)).action.tolist() == [1, 2]
    assert everything(load(path, obs_after_action=False)).action.tolist() == [0, 1, 2]


@pytest.mark.extras
def test_alohas_compressed_cameras_are_as_opencv_decodes_them(tmp_path):
    cv2, _ = pytest.importorskip("cv2"), pytest.importorskip("simplejpeg")
    pictures = np.random.default_rng(0).integers(0, 256, (3, 16, 24, 3), np.uint8)
    encoded = [cv2.imencode(".jpg", x, [cv2.IMWRITE_JPEG_QUALITY, 50])[1] for x in pictures]
    padded = np.array([np.pad(x, (0, 2000 - len(x))) for x in encoded])
    arrays = {"observations": {"qpos": np.zeros((3, 14), "u1"), "images": {"top": padded}}}
    arrays |= {"action": np.zeros((3, 14)), "compress_len": [[len(x) for x in encoded]]}
    save_hdf5(tmp_path / "episode_0.hdf5", arrays, [("/", "compress", True), ("/", "sim", False)])
    expected = np.array([cv2.imdecode(x, 1) for x in padded])
    assert_same(everything(load(tmp_path)).obs["images"]["top"], expected)
    fields = {"obs": "observations/images/top", "qpos": "observations/qpos"}
    assert_same(everything(load(tmp_path, fields=fields)).obs, expected)


@pytest.mark.extras
def test_diffusion_policys_pictures_of_floats_are_shared_and_scaled(tmp_path):
    pytest.importorskip("av")
    ids = np.arange(5, dtype="f4")
    data = {"img": np.ones((5, 16, 16, 3), "f4") * ids[:, None, None, None], "state": ids}
    tree = {"data": data | {"action": ids}, "meta": {"episode_ends": np.array([2, 5])}}
    with load(save_zarr(tmp_path / "a.zarr", tree), image_size=(8, 4)) as buffer:
        assert_same(everything(buffer).obs, {"img": data["img"][:, :8, :4], "state": ids})
        assert buffer.options.frames.only == ("img",)
        assert [(len(x), x.terminated[-1]) for x in buffer.episodes()] == [(2, True), (3, True)]
    data["img"][4] = 0.5
    with pytest.raises(sr.FormatError, match="img.*no bytes"):
        load(save_zarr(tmp_path / "b.zarr", tree), image_size=(8, 4))
    del tree["data"]["action"]
    with pytest.raises(sr.FormatError, match=r"no array for \['action'\].*fields="):
        load(save_zarr(tmp_path / "c.zarr", tree))
    rows = everything(load(tmp_path / "c.zarr", fields={"action": "data/state"}))
    assert_same((rows.action, rows.obs["state"]), (ids, ids))


@pytest.mark.parametrize("room", [0, 100, 2**20, None])
def test_short_episodes_are_opened_once_if_there_is_room_to_keep_them(tmp_path, monkeypatch, room):
    for number in range(4):
        obs = np.arange(4, dtype="i2" if number == 2 else "i8")
        save_npz(tmp_path / f"{number}.npz", episode(number, obs=obs))
    if room is None:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    else:
        monkeypatch.setattr(spool, "MAX_BYTES", room)
    opened, reader = [], npz.Reader.__init__
    monkeypatch.setattr(npz.Reader, "__init__", lambda *x: opened.append(x[2]) or reader(*x))
    rows = everything(load(tmp_path, episodes=[1, 2, 3]))
    assert rows.action.tolist() == [10, 11, 12, 20, 21, 22, 30, 31, 32]
    assert rows.next_obs.tolist() == [1, 2, 3] * 3
    counts = [sum(f"{number}.npz" in label for label in opened) for number in (1, 2, 3)]
    assert counts == {100: [1, 2, 2], 2**20: [1, 2, 1]}.get(room, [2, 2, 2])


def test_statistics_beside_numbered_episodes_are_named_and_shift_no_number(tmp_path):
    for number in (1, 2):
        save_npz(tmp_path / f"episode_{number}_return_0.5.npz", episode(number))
    save_npz(tmp_path / "stats.npz", {"mean": 0})
    with pytest.warns(UserWarning, match=r"not used: \['stats.npz'\]"):
        assert firsts(load(tmp_path, episodes=[1])) == [1]
    save_npz(tmp_path / "stats.npz", episode(3))
    assert firsts(load(tmp_path)) == [1, 2, 3]


def test_a_folders_number_may_follow_a_dot(tmp_path):
    for number in (2, 10):
        save_npz(tmp_path / f"run.{number}/steps.npz", episode(number))
    assert firsts(load(tmp_path, episodes=[10])) == [10]


@pytest.mark.extras
def test_a_folders_only_hdf5_file_is_an_episode_unless_it_marks_several(tmp_path):
    path = save_hdf5(tmp_path / "run4.h5", episode(4))
    assert firsts(load(tmp_path, episodes=[4])) == [4]
    save_hdf5(path, episode(0, 5, obs=np.arange(5), episode_ends=[2, 5]))
    assert [len(x) for x in load(tmp_path).episodes()] == [2, 3]


@pytest.mark.extras
def test_a_folder_may_hold_one_zarr_or_one_for_each_episode(tmp_path):
    ids = np.arange(5)
    data = {"obs": ids, "next_obs": ids + 1, "action": ids}
    save_zarr(tmp_path / "one/v7.zarr", {"data": data, "meta": {"episode_ends": np.array([5])}})
    rows = everything(load(tmp_path / "one"))
    assert_same((rows.obs, rows.next_obs), (ids, ids + 1))
    (tmp_path / "one/videos").mkdir()
    with pytest.raises(sr.FormatError, match="v7.zarr.*name one file"):
        load(tmp_path / "one")
    for number in (10, 2):
        save_zarr(tmp_path / f"each/{number}.zarr", episode(number))
    assert firsts(load(tmp_path / "each")) == [2, 10]


@pytest.mark.extras
def test_text_in_an_observation_is_refused_with_a_way_out(tmp_path):
    save_hdf5(tmp_path / "0.h5", episode(0, obs={"x": np.arange(4), "task": [b"go"] * 4}))
    with pytest.raises(sr.FormatError, match="obs/task.*leave it out with like="):
        load(tmp_path)
    assert firsts(load(tmp_path, like={"obs": {"x": sr.Field()}})) == [0]


def test_flags_and_rewards_with_a_final_row_are_no_observation(tmp_path):
    ids = np.arange(4)
    others = {"success": ids == 3, "is_first": ids == 0, "rews": ids}
    save_npz(tmp_path / "0.npz", {"joints": ids, "actions": ids[:3]} | others)
    with pytest.warns(UserWarning, match=r"not used: \['is_first', 'rews'\]"):
        rows = everything(load(tmp_path))
    assert_same((rows.obs, rows.success), ({"joints": ids[:3]}, ids[1:] == 3))


@pytest.mark.filterwarnings(r"ignore:.*not used. \['goal'\]")
def test_an_array_that_is_one_longer_by_chance_is_not_the_observation(tmp_path):
    seen, others = np.arange(6).reshape(3, 2), {"actions": np.arange(3), "goal": np.arange(4)}
    save_npz(tmp_path / "0.npz", others | {"image": seen})
    assert_same(everything(load(tmp_path)).obs, seen)
    save_npz(tmp_path / "0.npz", others | {"state": seen})
    with pytest.raises(sr.FormatError, match='fields={"obs": "state"}'):
        load(tmp_path)


@pytest.mark.parametrize(
    "names", [("state", "next_state"), ("state", "next_obs"), ("obs", "next_observations")]
)
def test_next_observations_are_found_for_the_one_that_fields_names(tmp_path, names):
    ids = np.arange(1, 4)
    arrays = {"action": ids, "reward": ids, "done": ids == 3}
    save_npz(tmp_path / "0.npz", arrays | dict(zip(names, (ids, ids + 1), strict=True)))
    assert_same(everything(load(tmp_path, fields={"obs": names[0]})).next_obs, ids + 1)


@pytest.mark.parametrize("name", ["discount", "discounts"])
def test_a_last_discount_of_zero_is_a_true_end(tmp_path, name):
    for number in (0, 1):
        arrays = {"rewards": np.ones(3), name: [1, 1, number]}
        save_npz(tmp_path / f"{number}.npz", episode(number, **arrays))
    buffer = load(tmp_path, fields={} if name == "discount" else {"discount": name})
    assert [(x.terminated[-1], x.truncated[-1]) for x in buffer.episodes()] == [(1, 0), (0, 1)]
