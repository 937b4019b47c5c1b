"""Loading a recording's cameras as JPEG. `test_layouts.py` tries every layout."""

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._os import host

from ..support import assert_same, everything, exists
from ..write.cameras import JPEG, decibels, film
from .layouts import save_npz

pytestmark = pytest.mark.extras

STEPS = 200


@pytest.fixture
def seen():
    return {"eye": film(STEPS + 1), "depth": film(STEPS + 1, (8, 8, 1)).astype("u2")}


@pytest.fixture
def folder(tmp_path, seen):
    arrays = {"actions": np.arange(STEPS), "rewards": np.ones(STEPS)}
    arrays |= {f"obs/{name}": x for name, x in seen.items()}
    return save_npz(tmp_path / "rows/episode_0.npz", arrays).parent


def test_runs_are_encoded_on_threads_and_other_pictures_stay_exact(folder, seen, monkeypatch):
    alone = everything(sr.ReplayBuffer.load(folder, frames=JPEG))
    monkeypatch.setattr(type(host), "usable_cores", lambda _: 3)
    monkeypatch.setattr("shmreplay._spec.jpeg.BYTES_A_THREAD", 1)
    monkeypatch.setattr("shmreplay._containers.chunks.CHUNK_BYTES", 2**14)
    monkeypatch.setattr("shmreplay._importers.imported.JPEG_RUN_BYTES", 2**16)
    with sr.ReplayBuffer.load(folder, frames=JPEG) as buffer:
        (rows,) = buffer.episodes()
    assert_same(rows, alone)
    assert decibels(rows.next_obs["eye"], seen["eye"][1:]) > 35
    assert_same(rows.next_obs["depth"], seen["depth"][1:])


def test_a_pool_that_cannot_grow_is_sized_for_jpeg(folder, seen, monkeypatch):
    monkeypatch.setattr(type(host), "can_grow", lambda *_: False)
    monkeypatch.setattr("shmreplay._importers.imported.FEWEST_PAGES", 0)
    monkeypatch.setattr("shmreplay._spec.pool.FEWEST_PAGES", 0)
    with sr.ReplayBuffer.load(folder, frames=JPEG) as buffer:
        assert len(buffer) == STEPS
        assert buffer.nbytes < seen["eye"].nbytes


@pytest.mark.parametrize("options", [{}, {"frames": JPEG}])
def test_a_refusal_names_jpeg_unless_it_was_asked_for(folder, name, monkeypatch, options):
    def check_room(size, *_):
        raise sr.OutOfSharedMemory("there is no room")

    monkeypatch.setattr("shmreplay._store.shm.names.check_room", check_room)
    with pytest.raises(sr.OutOfSharedMemory, match="has 200 rows") as caught:
        sr.ReplayBuffer.load(folder, name=name, **options)
    assert ("SharedFrames(jpeg=90)" in str(caught.value)) == (not options)
    assert not exists(name)
