"""Which frame each row gets, and what is in it."""

import shutil
import struct

import numpy as np
import pytest

from .lerobot import (
    CAMERA,
    FPS,
    SIZE,
    assert_steps,
    av,
    both_versions,
    decoded,
    edit_info,
    edit_tables,
    encoded,
    ids_of,
    observed,
    one,
    picture,
    write,
    write_video,
)
from .refusals import assert_refused

pytestmark = pytest.mark.extras
DATA = "data/*/*.parquet"


@both_versions
@pytest.mark.parametrize("camera", ["video", "files"])
@pytest.mark.parametrize("kept", [range(2, 9), range(3), range(0, 9, 2), [1, 2, 6]])
def test_rows_that_were_trimmed_or_thinned_keep_their_frames(tmp_path, version, camera, kept):
    write(tmp_path, version, camera, lengths := {0: 7, 1: 5, 2: 9, 3: 8})
    edit_tables(
        tmp_path, DATA, lambda rows: [x for x in rows if x["frame_index"] in kept or is_whole(x)]
    )
    ids = ids_of(lengths)
    assert_steps(tmp_path, ids[np.isin(ids % 100, kept) | (ids // 100 == 2)])


def is_whole(row):
    return row["episode_index"] == 2


@both_versions
def test_with_a_frame_for_each_row_timestamps_may_drift(tmp_path, version):
    write(tmp_path, version, edit=lambda x: x.update(timestamp=x["timestamp"] * 1.4 + 0.03))
    assert_steps(tmp_path, ids_of())


def test_a_row_takes_the_nearest_frame_of_a_video_whose_rate_varies(tmp_path):
    times = np.array([0, 5, 7, 26, 30]) / FPS
    write(tmp_path, "v2.1", lengths={0: 5}, edit=lambda x: x.update(timestamp=times))
    write_video(one(tmp_path, "*.mp4"), [*map(picture, range(6))], stamps=[3, 4, 9, 30, 31, 32])
    assert_steps(tmp_path, range(5), frames=[0, 2, 2, 3, 5])


@both_versions
@pytest.mark.parametrize(
    "times", [None, [0, 0, 0], [0, 0.07, 0.03], [0, np.nan, 0.1], [-1, 0, 0.1], [0, 0.1, 0.2]]
)
def test_spare_frames_need_timestamps_that_tell_which(tmp_path, version, times):
    def change(rows):
        for row in rows:
            step = int(row.pop("timestamp") * FPS + 0.5)
            row |= {"timestamp": float(times[min(step, 2)])} if times else {}
        return [row for row in rows if row["frame_index"] < 3]

    edit_tables(write(tmp_path, version, lengths={0: 5, 1: 3}), DATA, change)
    assert_refused(tmp_path, "episode 0 .* 5 frames for its 3 rows.*'timestamp'")


def test_the_frames_of_a_struck_episode_are_not_spare_ones(tmp_path):
    lengths = {0: 5, 1: 3, 2: 7}
    write(tmp_path, lengths=lengths, edit=lambda x: x.update(timestamp=x["timestamp"] + 1 / FPS))
    start, end = (f"videos/{CAMERA}/{x}_timestamp" for x in ("from", "to"))
    edit_tables(
        tmp_path,
        "meta/episodes/*/*",
        lambda rows: [x | {end: x[start] + x["length"] / FPS} for x in rows if x["length"] != 3],
    )
    assert_steps(tmp_path, ids_of({0: 5, 2: 7}), episodes=[0, 2])


@pytest.mark.parametrize("size", [None, (8, 12)])
@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"),
    [
        ("bt709", 0.2126, 0.0722),
        ("bt470bg", 0.299, 0.114),
        ("smpte170m", 0.299, 0.114),
        ("bt2020nc", 0.2627, 0.0593),
        ("undef", 0.299, 0.114),
    ],
)
@pytest.mark.parametrize("bits", [8, 10])
def test_colours_follow_a_videos_matrix_and_range(tmp_path, bits, matrix, red, blue, is_full, size):
    colours = np.array([[230, 20, 30], [20, 220, 40], [30, 40, 240], [25, 25, 25]])
    luma = colours @ [red, 1 - red - blue, blue]
    chroma = (colours[:, [2, 0]] - luma[:, None]) / [2 - 2 * blue, 2 - 2 * red]
    if not is_full:
        luma, chroma = 16 + luma * 219 / 255, chroma * 224 / 255
    codes = np.round(np.c_[luma, chroma + 128] * 2 ** (bits - 8)).astype(f"u{(bits + 7) // 8}")
    path = one(write(tmp_path, "v2.1", lengths={0: 4}), "*.mp4")
    tags = f"colormatrix={matrix}:fullrange={'on' if is_full else 'off'}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, options={"qp": "0", "x264-params": tags})
        stream.height, stream.width = SIZE
        stream.pix_fmt = "yuv420p" if bits == 8 else "yuv420p10le"
        for colour in codes:
            frame = av.VideoFrame(*SIZE[::-1], stream.pix_fmt)
            for plane, code in zip(frame.planes, colour, strict=True):
                plane.update(np.full(plane.buffer_size // code.itemsize, code))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    pictures = observed(tmp_path, image_size=size)["images"]["top"]
    assert np.abs(pictures - colours[:, None, None]).max() <= 3


@pytest.mark.parametrize("size", [None, (8, 12)])
@pytest.mark.parametrize(("codec", "layout"), [("png", "gray"), ("tiff", "gray"), ("bmp", "bgr24")])
def test_pictures_that_are_not_yuv_keep_their_levels(tmp_path, codec, layout, size):
    data = encoded(np.full((*SIZE, 3)[: 2 if layout == "gray" else 3], 30, "u1"), codec, layout)
    write(tmp_path, "v2.1", "bytes", {0: 1}, lambda x: x.update({CAMERA: [data], "next.done": [1]}))
    assert (observed(tmp_path, image_size=size)["images"]["top"] == 30).all()


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"g": "6", "x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
        ("libx264", {"g": "1"}),
        ("mpeg4", {"g": "6", "bf": "2"}),
    ],
)
def test_avi_gives_its_frames_in_the_order_that_they_are_shown(tmp_path, codec, options):
    write(tmp_path, lengths=(lengths := {0: 11, 1: 13, 2: 9}))
    path = one(tmp_path, "*.mp4").with_suffix(".avi")
    write_video(path, [picture(0) // 2 + 3 * i for i in range(33)], codec, "yuv420p", **options)
    expected = decoded(path.replace(path.with_suffix(".mp4")))
    for picked in ([0, 1, 2], [2]):
        pictures = observed(tmp_path, episodes=picked)["images"]["top"]
        np.testing.assert_array_equal(pictures, expected[np.isin(ids_of(lengths) // 100, picked)])


@pytest.mark.parametrize("order", "<>")
def test_a_tiff_of_floats_is_not_called_damaged(tmp_path, order):
    # One pixel, at byte 8: its width, height, bits, colours, place, bytes and kind of number.
    tags = {256: 1, 257: 1, 258: 32, 262: 1, 273: 8, 279: 4, 339: 3}
    data = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIfH", 42, 12, 0.5, len(tags))
    data += b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, x) for tag, x in tags.items())
    path = one(write(tmp_path, "v2.1", "files", {0: 1}), "*.png")
    path.rename(path.with_suffix(".tiff")).write_bytes(data + bytes(4))
    assert_refused(tmp_path, r"\.tiff', of episode 0, is a TIFF of 32-bit floats")


@pytest.mark.parametrize("camera", ["video", "bytes"])
def test_a_size_that_cannot_be_scaled_to_is_blamed(tmp_path, camera):
    write(tmp_path, camera=camera)
    assert_refused(tmp_path, r"^FFmpeg cannot scale.*image_size=", image_size=(16384, 16384))


@both_versions
@pytest.mark.parametrize("camera", ["video", "bytes", "paths", "files"])
@pytest.mark.parametrize("dtype", ["Video", "image", "rgb", "uint8", None])
def test_a_camera_loads_whatever_its_dtype(tmp_path, version, camera, dtype):
    feature = {"dtype": dtype} | ({} if camera == "video" else {"shape": [*SIZE, 3]})
    edit_info(write(tmp_path, version, camera), features={CAMERA: feature})
    assert_steps(tmp_path, ids_of())


@both_versions
def test_videos_that_info_json_does_not_list_are_named(tmp_path, version):
    folder = one(write(tmp_path, version), CAMERA)
    shutil.copytree(folder, folder.with_name("observation.images.side"))
    with pytest.warns(UserWarning, match=r"not list the cameras \['observation.images.side'\]"):
        assert_steps(tmp_path, ids_of())


def test_cameras_with_no_files_cost_one_pass_and_one_warning(tmp_path, monkeypatch):
    features = {f"observation.{i}": {"dtype": ["video", "image"][i % 2]} for i in range(3000)}
    edit_info(write(tmp_path, "v2.1"), features=features | {CAMERA: {"dtype": "video"}})
    monkeypatch.delattr("shmreplay._importers.layouts.lerobot.cameras.PictureCamera.source")
    with pytest.warns(UserWarning, match="have no files.* and 2,988 more") as warnings:
        assert_steps(tmp_path, ids_of())
    assert len(warnings) == 1
