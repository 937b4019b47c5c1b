import numpy as np
import pytest

import shmreplay as sr
from shmreplay._containers.chunks import Computed

simplejpeg = pytest.importorskip("simplejpeg")
decoded = pytest.importorskip("shmreplay._containers.jpeg").decoded
pytestmark = pytest.mark.extras

PICTURES = np.random.default_rng(0).integers(0, 256, (5, 37, 50, 3), "u1")
JPEGS = [simplejpeg.encode_jpeg(picture, colorspace="BGR") for picture in PICTURES]


def as_rows(array, reads=None):
    def read(start, stop):
        (reads if reads is not None else []).append((start, stop))
        return array[start:stop]

    return Computed("the camera", array.shape, array.dtype, read)


def padded(jpegs):
    longest = max(map(len, jpegs)) + 100
    return np.array([np.frombuffer(bytes(x).ljust(longest, b"\0"), "u1") for x in jpegs])


@pytest.mark.parametrize("kind", ["usual", "grey", "progressive", "4:4:4", "4:2:2"])
def test_pictures_are_those_of_opencv(kind):
    cv2 = pytest.importorskip("cv2")
    options = {
        "progressive": [cv2.IMWRITE_JPEG_PROGRESSIVE, 1],
        "4:4:4": [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444],
        "4:2:2": [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422],
    }.get(kind, [cv2.IMWRITE_JPEG_QUALITY, 50])
    pictures = PICTURES[..., 0] if kind == "grey" else PICTURES
    array = padded([cv2.imencode(".jpg", picture, options)[1] for picture in pictures])
    rows = decoded(as_rows(array))
    assert (rows.shape, rows.dtype) == (PICTURES.shape, np.uint8)
    np.testing.assert_array_equal(rows.read(1, 5), [cv2.imdecode(row, 1) for row in array[1:]])


def test_opening_decodes_nothing(monkeypatch):
    monkeypatch.delattr(simplejpeg, "decode_jpeg")
    reads = []
    assert decoded(as_rows(padded(JPEGS), reads)).shape == PICTURES.shape
    assert reads == [(0, 1)]


def test_rows_of_their_own_lengths_in_hdf5(path):
    h5py = pytest.importorskip("h5py")
    from shmreplay._containers import hdf5

    with h5py.File(path, "w") as file:
        camera = file.create_dataset("camera", (5,), h5py.vlen_dtype("u1"))
        for at, data in enumerate(JPEGS):
            camera[at] = np.frombuffer(data, "u1")
    with hdf5.opened(path, "it") as root:
        rows = decoded(root.open("camera"))
        pictures = np.concatenate([rows.read(0, 2), rows.read(2, 5)])
    np.testing.assert_array_equal(pictures, decoded(as_rows(padded(JPEGS))).read(0, 5))


def claiming(height, width):
    at = JPEGS[0].index(b"\xff\xc0") + 5
    return JPEGS[0][:at] + np.array([height, width], ">u2").tobytes() + JPEGS[0][at + 4 :]


@pytest.mark.parametrize(
    ("row", "data", "message"),
    [
        (0, b"", "damaged"),
        (3, b"", "damaged"),
        (3, b"\x89PNG", "damaged"),
        (3, JPEGS[3][:-200], "damaged"),
        (3, JPEGS[3][:900] + JPEGS[3][1400:], "damaged"),
        (3, simplejpeg.encode_jpeg(PICTURES[0, :8]), r"\(8, 50\), but the first has \(37, 50\)"),
        (3, claiming(60_000, 60_000), "but the first has"),
        (0, claiming(60_000, 60_000), "claims"),
        (0, claiming(4000, 4000), "claims"),
    ],
    ids=range(9),
)
def test_a_bad_frame_is_named(row, data, message):
    array = padded([*JPEGS[:row], data, *JPEGS[row + 1 :]])
    with pytest.raises(sr.FormatError, match=f"row {row} of the camera.*{message}"):
        decoded(as_rows(array)).read(2, 5)


@pytest.mark.parametrize("array", [PICTURES, np.zeros((5, 9)), np.zeros((0, 9), "u1")])
def test_other_arrays_are_refused(array):
    with pytest.raises(sr.FormatError, match="the camera should have the bytes of a JPEG"):
        decoded(as_rows(array))
