"""Cameras that are kept as JPEG."""

import copy
import pickle
import sys

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shmreplay as sr
from shmreplay._spec.jpeg import library

from ..envs import Sprite
from ..support import assert_same, everything, exists, passed_on
from .cameras import JPEG, decibels, film
from .films import writable_pages

simplejpeg = pytest.importorskip("simplejpeg")
pytestmark = pytest.mark.extras


def record(buffer, observations, count):
    buffer.add_episode(observations, np.arange(count), np.zeros(count), True)
    return buffer


@pytest.mark.parametrize("shape", [(32, 48, 3), (3, 32, 48), (33, 47, 1), (1, 32, 48)])
def test_pictures_come_back_close_and_all_else_exactly(make, shape):
    given = {"eye": film(41, shape), "depth": film(41, (8, 8)), "arm": np.linspace(0, 1, 41)}
    space = {name: sr.Field(x.shape[1:], x.dtype) for name, x in given.items()}
    rows = everything(record(make(50, space, frames=JPEG), given, 40))
    assert 35 < decibels(rows.obs.pop("eye"), given.pop("eye")[:-1]) < 60
    assert_same(rows.obs, {name: x[:-1] for name, x in given.items()})


def test_each_frame_is_encoded_once_and_steps_are_joined_by_what_was_given(make, monkeypatch):
    calls, encode = [], simplejpeg.encode_jpeg
    monkeypatch.setattr(simplejpeg, "encode_jpeg", lambda *x: calls.append(1) or encode(*x))
    pictures = film(5)
    buffer = make(9, sr.Field(pictures.shape[1:], "uint8"), frames=sr.SharedFrames(jpeg=10))
    for step in range(3):
        buffer.add(pictures[step].copy(), 0, pictures[step + 1].copy(), 0, False)
    assert len(calls) == 4
    nearly = pictures[3].copy()
    nearly[0, 0, 0] ^= 1
    buffer.add(nearly, 0, pictures[4], 0, False)
    assert_same(buffer.get(3).obs, buffer.get(2).next_obs)
    assert buffer.get_windows([0], 4).mask.tolist() == [[True, True, True, False]]


def test_noise_that_would_grow_is_kept_exactly(make):
    noise = np.random.default_rng(0).integers(256, size=(3, 4, 4, 3), dtype=np.uint8)
    buffer = record(make(5, sr.Field((4, 4, 3), "uint8"), frames=JPEG), noise, 2)
    assert_same(everything(buffer).next_obs, noise[1:])


def test_every_read_gives_the_same_pictures(make, monkeypatch):
    buffer = make(60, sr.Field((32, 48, 3), "uint8"), frames=JPEG, queue=sr.Queue(4))
    rows = everything(record(buffer, film(41), 40))
    plain = record(
        make(60, buffer.fields["obs"]), np.concatenate([rows.obs[:1], rows.next_obs]), 40
    )
    monkeypatch.setattr("shmreplay._spec.jpeg.BYTES_A_THREAD", 1)
    for options in ({"n_frames": 3, "padding": "zero"}, {"offsets": {"obs": [-1, 30]}}):
        assert_same(buffer.get([0, 39, 7, 7], **options), plain.get([0, 39, 7, 7], **options))
    assert_same(buffer.get_windows([38, 2], 4), plain.get_windows([38, 2], 4))
    assert_same(buffer.take(3).obs, plain.get_windows([0, 4, 8], 4).obs)
    out = buffer.get([1, 2])
    pictures = out.obs
    assert buffer.get([5, 6], out=out).obs is pictures
    assert_same(out, plain.get([5, 6]))
    mixed = sr.Mix([buffer, plain, buffer.dataset()], [1, 1, 1]).sample(30)
    assert_same(mixed.obs, rows.obs[mixed.action])
    assert_same(sr.summarize(buffer)["obs"].max, rows.obs.max(0).astype(float))


def test_a_row_reads_the_same_in_every_copy(make, either_home, tmp_path):
    buffer = make(30, sr.Field((32, 48, 3), "uint8"), frames=JPEG)
    for _ in range(3):
        record(buffer, film(21), 20)
    rows = everything(buffer)
    buffer.save(tmp_path / "saved")
    assert (tmp_path / "saved").stat().st_size < rows.obs.nbytes / 2
    with sr.ReplayBuffer.load(tmp_path / "saved") as loaded, copy.deepcopy(buffer) as twin:
        assert_same(everything(loaded), rows)
        assert_same(everything(twin), rows)
    assert_same(pickle.loads(pickle.dumps(buffer.snapshot()))[:], rows)


def test_what_it_cannot_do_is_refused(make):
    pytest.raises(ValueError, sr.SharedFrames, 4, jpeg=90).match("n_frames")
    pytest.raises(ValueError, sr.SharedFrames, jpeg=90, compress=True).match("leave one out")
    pytest.raises(ValueError, sr.SharedFrames, jpeg=101).match("jpeg")
    pytest.raises(sr.SchemaError, make, 5, sr.Field((8, 8, 3)), frames=JPEG).match("uint8")


def test_without_the_library_it_is_refused_at_creation(make, name, monkeypatch):
    existing = make(5, sr.Field((8, 8, 3), "uint8"), frames=JPEG)
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    library.cache_clear()
    with pytest.raises(ImportError, match="robots extra.*pip install simplejpeg"):
        make(5, existing.fields["obs"], frames=JPEG, name=name)
    assert not exists(name)
    assert len(passed_on(existing)) == 0


@pytest.mark.parametrize("size", [(65_000, 65_000), (48, 32), (8, 8)])
def test_a_jpeg_of_another_size_is_not_decoded(make, monkeypatch, size):
    buffer = record(make(5, sr.Field((32, 48, 3), "uint8"), frames=JPEG), film(2), 1)
    page = writable_pages(buffer)[0]
    at = page.tobytes().index(b"\xff\xc0\x00\x11") + 5
    page[at : at + 4] = np.array(size, ">u2").view("u1")
    monkeypatch.setattr(simplejpeg, "decode_jpeg", None)
    pytest.raises(sr.FormatError, buffer.get, 0, fields=["obs"]).match("claims a size")


@pytest.mark.parametrize("order", [1, -1])
def test_a_mix_has_jpeg_beside_plain_pictures(make, order):
    field, pictures = sr.Field((32, 48, 3), "uint8"), film(9)
    kinds = [JPEG, None, sr.SharedFrames(jpeg=20)][::order]
    members = [record(make(9, field, frames=frames), pictures, 8) for frames in kinds]
    stored, mix = np.stack([everything(x).next_obs for x in members]), sr.Mix(members)
    batch = mix.sample(12)
    assert_same(batch.next_obs, stored[batch.source, batch.action])
    assert_same(mix.get(batch.key, out=mix.sample(12)).next_obs, batch.next_obs)


@pytest.mark.parametrize("how", ["append", "step", *AutoresetMode])
def test_a_writer_encodes_each_frame_once(make, monkeypatch, how):
    given, encode = [], simplejpeg.encode_jpeg
    monkeypatch.setattr(
        simplejpeg, "encode_jpeg", lambda *x: given.append(x[0].tobytes()) or encode(*x)
    )
    buffer, direct = (make(30, Sprite.observation_space, frames=JPEG) for _ in range(2))
    if how in ("append", "step"):
        env, writer = Sprite(), buffer.writer()
        first = env.reset(seed=0)[0]
        writer.append(first, 0, 0, False) if how == "append" else writer.reset(first)
        for obs, *outcome, _ in map(env.step, range(12)):
            writer.append(obs, 0, *outcome) if how == "append" else writer.step(0, obs, *outcome)
    else:
        envs = SyncVectorEnv([Sprite] * 2, autoreset_mode=how)
        writer = buffer.vector_writer(envs)
        writer.reset(envs.reset(seed=0)[0])
        for _ in range(12):
            writer.step([0, 0], *envs.step([0, 0]))
    assert len(given) == len(set(given))
    for episode in (episodes := list(buffer.episodes())):
        row = int(episode.reward[0]) // 40
        keys = direct.add_episode(
            [Sprite.picture(row, x) for x in range(13)], *[[0] * 12] * 2, True
        )
        assert_same(episode.obs, direct.get(keys).obs)
        assert_same(episode.next_obs, direct.get(keys).next_obs)
    assert 12 * len(episodes) == len(buffer) > 0
