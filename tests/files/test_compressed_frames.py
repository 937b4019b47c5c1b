"""Saving compressed frames, and turning compression on and off as they are loaded."""

import dataclasses
import re
import tracemalloc
import zipfile

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._checkpoint import native
from shmreplay._containers import chunks

from ..store.buffer_files import arrays_of, reboot
from ..support import ROOT, assert_same, everything, exists
from ..systems import segment_path

load = sr.ReplayBuffer.load
EYE, JOINTS = sr.Field((2, 12, 19), "uint8"), sr.Field(3)
PACKED = sr.SharedFrames(2, compress=True, memory=400_000)
PLAIN = sr.SharedFrames(2, 1)


def film(seed, steps, shape=(12, 19), dtype="uint8", axis=None, noise=0.03):
    """Stacks of two pictures of a dot on a plain ground, or now and then of noise."""
    rng = np.random.default_rng(seed)
    frames = np.full((steps + 2, np.prod(shape)), seed % 100, dtype)
    frames[range(steps + 2), rng.integers(frames.shape[1], size=steps + 2)] = 200
    noisy = rng.random(steps + 2) < noise
    frames[noisy] = rng.integers(256, size=frames[noisy].shape)
    pair = [x.reshape(-1, *shape) for x in (frames[:-1], frames[1:])]
    return np.stack(pair, 1) if axis is None else np.concatenate(pair, axis + (axis >= 0))


def play(buffer, observe=film, streams=3, steps=40, episodes=3):
    """Writers take turns."""
    writers = [buffer.writer() for _ in range(streams)]
    for episode in range(episodes):
        films = [observe(streams * episode + i, steps) for i in range(streams)]
        for t in range(steps):
            for writer, seen in zip(writers, films, strict=True):
                obs, next_obs = (
                    {k: x[at] for k, x in seen.items()} if isinstance(seen, dict) else seen[at]
                    for at in (t, t + 1)
                )
                writer.add(obs, t % 5, next_obs, episode, t == steps - 1)
    if buffer.options.priority:
        buffer.update_priorities(buffer.keys(), buffer.keys() % 7)
    return buffer


def assert_has_rows_of(loaded, saved):
    loaded.check()
    keys = loaded.keys()
    assert_same(keys, saved.keys()[-len(keys) :])
    assert_same(*(x.get(keys, n_step=3, gamma=0.5) for x in (loaded, saved)))
    if saved.options.priority:
        assert_same(loaded.priorities(keys), saved.priorities(keys))


def cameras(seed, steps, axis=-1):
    return {
        "eye": film(seed, steps, (12, 19, 1), axis=axis),
        "joints": np.full((steps + 1, 3), seed) + np.arange(steps + 1)[:, None],
        "depth": film(seed + 1, steps, (7, 5), "int16", axis=axis),
    }


CAMERAS = {"eye": sr.Field((12, 19, 2), "uint8"), "joints": JOINTS}
CAMERAS["depth"] = sr.Field((7, 10), "int16")


def of_cameras(frames):
    return dataclasses.replace(frames, axis=-1, only=("eye", "depth"))


@pytest.mark.parametrize("source", ["file", "deflated", "segment", "buffer file"])
@pytest.mark.parametrize("new", [PACKED, PLAIN], ids=["to packed", "to plain"])
@pytest.mark.parametrize("old", [PACKED, PLAIN], ids=["packed", "plain"])
def test_compression_can_be_kept_added_or_dropped(make, path, old, new, source):
    home = {"path": path} if source == "buffer file" else {}
    saved = make(250, CAMERAS, frames=of_cameras(old), priority=sr.Proportional(), **home)
    play(saved, cameras)
    if source == "segment":
        path = saved.path or segment_path(saved.name)
    elif not home:
        saved.save(path, compress=source == "deflated")
        with np.load(path) as file:
            assert file["format_version"] == 4
            assert ("_pages" in file) == old.compress
    with load(path, frames=of_cameras(new)) as loaded:
        assert (len(loaded), loaded.options.frames) == (250, of_cameras(new))
        assert_has_rows_of(loaded, saved)
        for buffer in (loaded, saved):
            play(buffer, cameras, episodes=1)
        assert_same(everything(loaded), everything(saved))
        loaded.check()


@pytest.mark.parametrize("frozen", ["format-1-frames.npz", "0.1.0/frames.segment"])
def test_what_a_release_stored_can_be_compressed(frozen):
    path = ROOT / "tests/compat" / frozen
    with load(path) as plain, load(path, frames=PACKED) as packed:
        assert len(packed) == len(plain)
        assert_has_rows_of(packed, plain)


@pytest.mark.parametrize("new", [PACKED, PLAIN])
@pytest.mark.parametrize("old", [PACKED, PLAIN])
def test_an_empty_buffer(make, path, old, new):
    make(obs=EYE, frames=old).save(path)
    with load(path, frames=new) as loaded:
        assert (len(loaded), loaded.stats().frame_bytes) == (0, 0)


@pytest.mark.parametrize("old", [PACKED, PLAIN])
@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"frames": sr.SharedFrames(2, compress=True, memory=6000)}, r"memory=\.\.\.\)"),
        ({"frames": sr.SharedFrames(2, 0)}, r"spare=\.\.\.\)"),
        ({"frames": PACKED, "capacity": 77}, "capacity"),
    ],
)
def test_less_room_keeps_the_newest_rows(make, path, old, options, advice):
    saved = play(make(360, EYE, frames=old))
    saved.save(path)
    with pytest.warns(UserWarning, match=f"only the newest .* of the 360 rows.*{advice}$"):
        loaded = load(path, **options)
    with loaded:
        assert 50 < len(loaded) < 360
        assert_has_rows_of(loaded, saved)


@pytest.mark.parametrize("source", ["file", "segment"])
@pytest.mark.parametrize(("streams", "steps", "episodes"), [(16, 60, 2), (1, 3, 300)])
def test_converting_compresses_as_writing_does(make, path, source, streams, steps, episodes):
    plain, packed = (
        play(make(800, EYE, frames=frames), film, streams, steps, episodes)
        for frames in (PLAIN, PACKED)
    )
    plain.save(path)
    place = path if source == "file" else plain.path or segment_path(plain.name)
    with load(place, frames=PACKED) as loaded:
        assert_has_rows_of(loaded, packed)
        assert loaded.stats().frame_bytes < 1.1 * packed.stats().frame_bytes


def test_unrelated_rows_share_pages(make, path):
    plain, stacks = make(200, EYE, frames=sr.SharedFrames(2, 3)), film(0, 200, noise=0)
    plain.extend(stacks[:-1], np.zeros(200, int), stacks[1:], np.zeros(200), np.zeros(200, bool))
    plain.save(path)
    with load(path, frames=PACKED) as loaded:
        assert_same(everything(loaded), everything(plain))
        assert loaded.stats().frame_bytes < plain.stats().frame_bytes / 5


@pytest.mark.parametrize("old", [PACKED, PLAIN])
@pytest.mark.parametrize(
    "obs",
    [
        CAMERAS,
        dict(reversed(CAMERAS.items())),
        CAMERAS | {"eye": sr.Field((12, 19, 2), "float32")},
        {"depth": CAMERAS["depth"]},
        {"joints": JOINTS},
    ],
)
def test_like(make, path, old, obs):
    saved = play(make(100, CAMERAS, frames=of_cameras(old)), cameras, episodes=1)
    saved.save(path)
    with load(path, like={"obs": obs}) as loaded:
        loaded.check()
        rows, expected = everything(loaded), everything(saved)
        for name in ("obs", "next_obs"):
            assert_same(rows[name], {k: expected[name][k].astype(x.dtype) for k, x in obs.items()})
        frames = loaded.options.frames
    if frames:
        other = dataclasses.replace(PLAIN if old.compress else PACKED, axis=-1, only=frames.only)
        with load(path, like={"obs": obs}, frames=other) as loaded:
            assert_same(everything(loaded), rows)


def test_the_axis_can_change(make, path):
    buffer = make(obs=sr.Field((2, 2)), frames=sr.SharedFrames(2, axis=1))
    buffer.add_episode(np.arange(12).reshape(3, 2, 2), [0, 0], [0, 0], True)
    buffer.save(path)
    with load(path, frames=sr.SharedFrames(2, compress=True)) as loaded:
        assert_same(everything(loaded), everything(buffer))


def test_another_tools_file_can_be_compressed(path):
    stacks, zeros = film(0, 90), np.zeros(90)
    arrays = {"obs": stacks[:-1], "next_obs": stacks[1:], "action": zeros, "reward": zeros}
    np.savez(path, **arrays, terminated=np.isin(range(90), [20, 89]))
    with load(path) as plain, load(path, frames=PACKED) as packed:
        assert_same(everything(packed), everything(plain))
        assert 0 < packed.stats().frame_bytes < stacks.nbytes / 6


def test_a_file_is_about_the_size_of_its_frames(make, path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**20)
    frames, rng = sr.SharedFrames(4, compress=True, memory=2e6), np.random.default_rng(0)
    buffer = make(3000, sr.Field((4, 40, 40), "uint8"), frames=frames, priority=sr.Rank())
    pictures = np.zeros((3004, 1600), np.uint8)
    pictures[np.arange(3004)[:, None], rng.integers(1600, size=(3004, 9))] = 255
    stacks = pictures.reshape(-1, 40, 40)[np.arange(3001)[:, None] + np.arange(4)]
    buffer.add_episode(stacks, rng.integers(6, size=3000), np.zeros(3000), True)
    buffer.update_priorities(buffer.keys(), rng.random(3000))
    buffer.save(path)
    assert buffer.stats().frame_bytes < 120 * 3000
    assert path.stat().st_size < 1.2 * buffer.stats().frame_bytes


def test_converting_streams(make, path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**15)
    plain = make(2000, sr.Field((2, 100, 100), "uint8"), frames=sr.SharedFrames(2))
    plain.add_episode(film(0, 2000, (100, 100), noise=0.5), *[np.zeros(2000, int)] * 2, True)
    plain.save(path)
    for frames in (sr.SharedFrames(2, compress=True, memory=3e7), plain.options.frames):
        tracemalloc.start()
        with load(path, frames=frames) as loaded:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert (len(loaded), peak < 5e6) == (2000, True)  # of 20 MB
            loaded.save(path)


def test_frames_that_are_added_during_a_save_are_not_in_it(make, path, tmp_path, monkeypatch):
    buffer, stacks = make(obs=EYE, frames=PACKED), film(0, 60, noise=0)
    steps = iter(range(60))

    def add():
        buffer.add(stacks[t := next(steps)], 0, stacks[t + 1], 0, False)

    for _ in range(10):
        add()
    buffer.save(quiet := tmp_path / "quiet.npz")
    write = native.Frames.write
    monkeypatch.setattr(native.Frames, "write", lambda *x: add() or write(*x))
    buffer.save(path)
    assert len(buffer) > 10
    with np.load(path) as busy, np.load(quiet) as expected:
        assert_same(dict(busy), dict(expected))


@pytest.mark.parametrize("new", [PACKED, PLAIN])
@pytest.mark.parametrize(
    "change",
    [
        lambda pages, ids: (pages | 3, ids),
        lambda pages, ids: (pages[:-1], ids),
        lambda pages, ids: (pages[:, :-1], ids),
        lambda pages, ids: (pages, ids | 255),
        lambda pages, ids: (pages, ids + 2**31),
    ],
)
def test_damaged_pages_are_refused(make, path, name, new, change):
    play(make(obs=EYE, frames=PACKED), episodes=1).save(path)
    with np.load(path) as file:
        arrays = dict(file)
    arrays["_pages"], arrays["_frame_ids"] = change(arrays["_pages"], arrays["_frame_ids"])
    np.savez(path, **arrays)
    with pytest.raises(sr.FormatError, match="damaged|should be"):
        load(path, name=name, persist=True, frames=new)
    assert not exists(name)


@pytest.mark.parametrize("new", [PACKED, PLAIN])
@pytest.mark.parametrize("old", [PACKED, PLAIN])
def test_a_flipped_bit_in_the_frames_is_refused(make, path, name, old, new):
    play(make(360, EYE, frames=old)).save(path)
    with zipfile.ZipFile(path) as archive:
        frames = archive.read("_pages.npy" if old.compress else "_frames.obs.npy")
    content = bytearray(path.read_bytes())
    content[content.index(frames) + len(frames) - 1] ^= 1
    path.write_bytes(content)
    with pytest.raises(sr.FormatError, match="damaged"):
        load(path, name=name, persist=True, frames=new)
    assert not exists(name)


def test_a_buffer_file_reopens_and_force_drops_rows_that_cannot_be_decoded(make, path, monkeypatch):
    expected = play(make(obs=EYE, frames=PACKED), streams=1)
    play(make(obs=EYE, frames=PACKED, path=path), streams=1).close()
    with sr.ReplayBuffer.attach(path=path) as buffer:
        assert_same(everything(buffer), everything(expected))
        content = path.read_bytes()
    (copy := path.with_name("copy")).write_bytes(content)
    arrays = arrays_of(copy)
    pages = arrays.frame_ids()[expected.keys() % 100] >> 8
    arrays.pages()[pages[-1, -1]] = 255
    reboot(monkeypatch)
    with sr.ReplayBuffer.attach(path=copy, force=True) as buffer:
        buffer.check()
        assert_same(buffer.keys(), expected.keys()[(pages != pages[-1, -1]).all(axis=1)])
        assert_same(everything(buffer), expected.get(buffer.keys()))


def test_the_documented_decoder_reads_every_kind_of_section(make, path):
    text = (ROOT / "docs/reference/formats.md").read_text("utf-8")
    exec(re.search(r"(?ms)^def decode.*?^    return .*?$", text)[0], names := {"np": np})
    saved = play(make(obs=CAMERAS, frames=of_cameras(PACKED)), cameras, episodes=1)
    saved.save(path)
    with np.load(path) as file:
        pages, ids = file["_pages"], file["_frame_ids"]
    obs, forms = everything(saved).obs, [((12, 19, 1), "uint8"), ((7, 5), "int16")]
    for row, frame_id in enumerate(ids[:, 0]):
        expected = [obs["eye"][row, ..., :1], obs["depth"][row, ..., :5]]
        assert_same(tuple(names["decode"](pages, frame_id, forms)), tuple(expected))
