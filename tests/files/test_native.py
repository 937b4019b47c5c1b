import json
import os
import signal
import tracemalloc

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._checkpoint import npz_writer

from ..processes import running
from ..support import PRIORITIES, ROOT, add_episode, add_steps, assert_same, everything, wait_until
from ..systems import KILLED, SYSTEM, die, needs_posix
from .round_trips import assert_equivalent, streams, varied

load = sr.ReplayBuffer.load
pytestmark = [
    pytest.mark.system,
    pytest.mark.filterwarnings("ignore:most rows", "ignore:the shared frames"),
]


@pytest.mark.parametrize("priority", PRIORITIES)
@pytest.mark.parametrize("frames", [None, sr.SharedFrames(), sr.SharedFrames(2, 0.5)])
@pytest.mark.parametrize("compress", [False, True])
def test_a_loaded_buffer_is_the_saved_one(path, priority, frames, compress):
    with varied(priority=priority, frames=frames, limit=sr.RateLimit(2, 1e9)) as buffer:
        buffer.save(path, compress=compress)
        with load(path, seed=0) as loaded:
            assert_equivalent(loaded, buffer)


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("format-1.npz", {"priority": sr.Rank()}),
        ("format-1-frames.npz", {"priority": sr.Proportional(), "frames": sr.SharedFrames(2, 0.5)}),
    ],
)
def test_files_of_every_format_version_still_open(file, options):
    with load(ROOT / "tests/compat" / file, seed=0) as loaded, varied(**options) as buffer:
        assert_equivalent(loaded, buffer, has_streams=False)  # so each episode is one
        # What the second member held when the file was saved.
        resample = {9, 10, 12, 13, 15, 16, 17, 18, 20, 21, 22, 23, 24, 25, 26, 27}
        assert set(loaded.sample_bootstrap(2000, 2).key[1]) == resample & set(loaded.keys())


def test_a_file_of_format_2_opens_with_its_streams():
    options = {"priority": sr.Rank(stride=2), "frames": sr.SharedFrames(2, 2, only=["pixels"])}
    with load(ROOT / "tests/compat/format-2.npz") as loaded, varied(**options) as buffer:
        assert_same(everything(loaded), everything(buffer))
        assert (loaded.fields, loaded.options) == (buffer.fields, buffer.options)
        assert_same(loaded.priorities(buffer.keys()), buffer.priorities(buffer.keys()))
        for across_episodes in (False, True):
            assert_same(streams(loaded, across_episodes), streams(buffer, across_episodes))
        assert streams(loaded)[0, :11].tolist() == [*range(8, 27, 2), -1]


@pytest.mark.parametrize("kind", [sr.Rank, sr.Proportional])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (1, 3, [1, 4, 7]),
        (2, 4, [1, 5]),
        (4, 2, [1, 5, 5, 5]),
        (2, 3, [1, 7, 7]),
        (3, 1, [1, 7, 7, 4, 7, 7, 7, 7]),
    ],
)
def test_on_loading_with_another_stride_new_priorities_are_the_largest(
    make, path, kind, old, new, expected
):
    buffer = make(priority=kind(stride=old))
    add_steps(buffer, 8, priority=range(1, 9))
    buffer.save(path)
    with load(path, priority=kind(stride=new), seed=0) as loaded:
        priorities = loaded.priorities(range(8))
        assert priorities[::new].tolist() == expected
        assert np.isnan(priorities).sum() == 8 - len(expected)
        assert set(loaded.sample(500).key) == set(range(0, 8, new))
        assert loaded.priorities(loaded.add(-1, 0, -1, 0, False)) == max(expected)


def test_plain_numpy_opens_a_file(tmp_path):
    with varied() as buffer:
        buffer.save(tmp_path / "no-suffix")
        rows = everything(buffer)
    assert os.listdir(tmp_path) == ["no-suffix"]
    with np.load(tmp_path / "no-suffix") as file:
        arrays = dict(file)
    assert arrays["format_version"] == 4
    assert_same((arrays["obs.parts.0"], arrays["log_prob"]), (rows.obs["parts"][0], rows.log_prob))


def test_awkward_field_names_survive(make, path):
    obs = {"a.b": sr.Field(), "a": {"b": sr.Field()}, "../é\0\ud800": sr.Field(), 7: sr.Field()}
    buffer = make(obs=obs, extras={"format_version": sr.Field()})
    value = {"a.b": 1, "a": {"b": 2}, "../é\0\ud800": 3, 7: 4}
    buffer.add(value, 0, value, 0, False, format_version=5)
    buffer.save(path)
    assert_same(everything(load(path)), everything(buffer))


@pytest.mark.parametrize("added", [0, 5, 7])
def test_the_oldest_row_goes_first_after_loading(make, path, added):
    buffer = make(5)
    add_steps(buffer, added)
    buffer.save(path)
    with load(path) as loaded:
        for each in (buffer, loaded):
            assert each.add(-1, 0, -1, 0, False) == added
        assert_same(everything(loaded), everything(buffer))


@pytest.mark.parametrize(
    ("frames", "kept"), [(None, 8), (sr.SharedFrames(), 8), (sr.SharedFrames(spare=0.1), 6)]
)
def test_a_smaller_capacity_keeps_the_newest_rows(make, path, frames, kept):
    buffer = make(frames=frames)
    for start in range(0, 100, 10):
        add_episode(buffer, [start, start + 1, start + 2])
    buffer.save(path)
    with pytest.warns(UserWarning, match=f"newest {kept} of the 20") as caught:
        loaded = load(path, capacity=8)
    assert caught[0].filename == __file__
    assert_same(everything(loaded), everything(buffer)[-kept:])


def test_options_can_change_on_loading(make, path, name):
    buffer = make(4)
    add_steps(buffer, 4)
    buffer.save(path)
    with load(path, capacity=9, priority=sr.Rank(), on_full="reject", name=name) as loaded:
        assert (loaded.name, loaded.capacity, loaded.options.on_full) == (name, 9, "reject")
        assert loaded.priorities(loaded.keys()).tolist() == [1] * 4
        loaded.save(path)
    assert load(path, priority=None).options.priority is None


@pytest.mark.parametrize("frames", [None, sr.SharedFrames()])
def test_saving_and_loading_stream(make, path, monkeypatch, frames):
    monkeypatch.undo()
    buffer = make(2000, sr.Field(10_000), frames=frames)
    for step in range(2000):
        buffer.add(np.full(10_000, step, "f4"), 0, np.full(10_000, step + 1, "f4"), 0, False)
    tracemalloc.start()
    buffer.save(path)
    load(path).close()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    assert path.stat().st_size == pytest.approx(80e6 if frames else 160e6, rel=0.01)


def save_to_full_disk(buffer, path):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    with pytest.raises(OSError, match="too large"):
        buffer.save(path)
    buffer.add(0, 0, 0, 0, False, timeout=0)


def save_and_die(buffer, path):
    npz_writer.Writer.finish = lambda self: die()
    buffer.save(path)


@pytest.mark.parametrize(
    ("fail", "endings"),
    [
        pytest.param(save_to_full_disk, [0], marks=needs_posix("a limit on a file's size")),
        (save_and_die, KILLED),
    ],
)
def test_a_failed_save_leaves_the_previous_file_and_nothing_else(make, path, fail, endings):
    buffer = make(1000)
    buffer.save(path)
    before = path.read_bytes()
    add_steps(buffer, 900)
    with running(fail, buffer, path) as saver:
        saver.join()
        assert saver.exitcode in endings
    if SYSTEM != "linux":  # the janitor removes the draft
        wait_until(lambda: len(os.listdir(path.parent)) == 1)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], before)
    buffer.add(0, 0, 0, 0, False, timeout=0)


@needs_posix("modes, and pipes among its files")
def test_save_follows_links_keeps_modes_and_replaces_only_files(make, path, tmp_path):
    path.touch(0o600)
    (tmp_path / "link").symlink_to(path)
    make().save(tmp_path / "link")
    assert (len(load(path)), path.stat().st_mode & 0o777) == (0, 0o600)
    os.mkfifo(tmp_path / "pipe")
    for target in (tmp_path, tmp_path / "pipe", tmp_path / "missing" / "file"):
        with pytest.raises(OSError):
            make().save(target)


def resaved(path, change):
    with np.load(path) as file:
        arrays, metadata = dict(file), json.loads(file["_shmreplay"].item())
    change(metadata["spec"]["options"])
    np.savez(path, **arrays | {"_shmreplay": np.array(json.dumps(metadata).encode())})
    return sr.ReplayBuffer.load(path)


def test_an_option_that_a_file_lacks_takes_its_default(make, path):
    buffer = make(priority=sr.Rank(0.1, 0.2), on_full="reject")
    add_steps(buffer, 3)
    buffer.save(path)
    loaded = resaved(path, lambda o: (o.pop("on_full"), o.pop("limit"), o["priority"].pop("beta")))
    assert (loaded.options, len(everything(loaded))) == (sr.Options(sr.Rank(0.1)), 3)
    with pytest.raises(sr.FormatError, match="'colour'.*upgrade"):
        resaved(path, lambda options: options["priority"].update(colour="red"))
