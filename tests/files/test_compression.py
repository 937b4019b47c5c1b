"""A compressed save picks a way to deflate each array, and changes it as the data do."""

import zipfile
import zlib

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._checkpoint import npz_writer
from shmreplay._containers import chunks

ROWS, WIDTH = 1024, 256
rng = np.random.default_rng(0)
NOISE = rng.random((ROWS, WIDTH), "f4")
WIDENED = rng.random((ROWS, WIDTH // 2), "f4").astype("f8").view("f4")
TILES = NOISE[0, :64].reshape(4, 16)[rng.integers(4, size=(ROWS, WIDTH // 16))].reshape(ROWS, -1)
BLANK = np.zeros_like(NOISE)


@pytest.fixture
def save(make, tmp_path, monkeypatch):
    """Returns the bytes that `obs` takes, once NumPy has read it back."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**15)

    def save(obs):
        buffer, zeros = make(len(obs), obs=sr.Field(WIDTH, "u4")), np.zeros(len(obs), int)
        buffer.extend(obs := obs.view("u4"), zeros, obs, zeros, zeros == 0)
        buffer.save(path := tmp_path / "buffer.npz", compress=True)
        with np.load(path) as file, zipfile.ZipFile(path) as archive:
            np.testing.assert_array_equal(file["obs"], obs)
            return archive.getinfo("obs.npy").compress_size

    return save


@pytest.mark.parametrize(
    "parts",
    [[NOISE], [WIDENED], [TILES], [BLANK[:16], TILES], [NOISE, BLANK, BLANK, TILES]],
    ids=["noise", "widened", "tiles", "blank at first", "noisy at first"],
)
def test_an_array_is_at_most_a_third_larger_than_at_the_default_level(save, parts, monkeypatch):
    size = save(obs := np.concatenate(parts))
    monkeypatch.setattr(npz_writer, "QUICK", ())
    assert size <= 4 / 3 * save(obs) < 4 / 3 * obs.nbytes


def test_noise_is_seldom_searched_for_repeats(save, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**17)
    searched, deflate = [], npz_writer._deflate

    def counting(data, way):
        searched.append(len(data) * (way[0] != zlib.Z_NO_COMPRESSION))
        return deflate(data, way)

    monkeypatch.setattr(npz_writer, "_deflate", counting)
    save(noise := np.tile(NOISE, (4, 1)))
    assert 0 < sum(searched) < noise.nbytes / 2  # of twice that, with next_obs
