import io
import json
import os
import resource
import signal
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay._cli import main
from shmreplay._files import npz

from .support import (
    PRIORITIES,
    ROOT,
    add_episode,
    add_steps,
    assert_same,
    everything,
    exists,
    run,
    run_script,
    running,
)

load = sr.ReplayBuffer.load
pytestmark = pytest.mark.filterwarnings("ignore:most rows")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows é.npz"


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(npz, "CHUNK_BYTES", 200)


def varied(**options):
    """Nested fields, two writers, an unrelated row, and a ring that has wrapped."""
    obs = {"pixels": sr.Field((2, 3), "uint8"), "parts": (sr.Field(2, "float64"),)}
    extras = {"log_prob": sr.Field()}
    buffer = sr.ReplayBuffer(20, obs, spaces.Discrete(50), extras=extras, seed=0, **options)
    writers = [buffer.writer(), buffer.writer()]

    def observe(t):
        return {"pixels": [[t] * 3, [t + 2] * 3], "parts": ([t / 3, (t + 2) / 3],)}

    for t in range(27):
        priority = t % 11 + t / 64 if buffer.options.priority else None
        flags = (t % 9 == 4, t % 13 == 12)
        writers[t % 2].add(
            observe(t), t, observe(t + 2), t / 4, *flags, log_prob=-t, priority=priority
        )
    last = buffer.get([26])
    buffer.extend(*last.astuple(), log_prob=last.log_prob)
    return buffer


def assert_equivalent(loaded, buffer):
    assert (loaded.fields, loaded.options, loaded.capacity) == (
        buffer.fields,
        buffer.options,
        buffer.capacity,
    )
    options = {"n_step": 3, "gamma": 0.5, "next_fields": ["action"]}
    assert_same(everything(loaded, **options), everything(buffer, **options))
    assert [list(e.key) for e in loaded.episodes()] == [list(e.key) for e in buffer.episodes()]
    for draw in (
        lambda b: b.sample_bootstrap(2000, 3).key[2],
        lambda b: b.sample_windows(2000, 2, stride=2).start_key,
        lambda b: b.sample(2000, n_frames=3, method="uniform").key,
    ):
        assert set(draw(loaded)) == set(draw(buffer))
    if buffer.options.priority:
        assert_same(loaded.priorities(buffer.keys()), buffer.priorities(buffer.keys()))
    assert (loaded.stats().added, loaded.stats().episodes) == (28, buffer.stats().episodes)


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
        assert_equivalent(loaded, buffer)
        # What the second member held when the file was saved.
        resample = {9, 10, 12, 13, 15, 16, 17, 18, 20, 21, 22, 23, 24, 25, 26, 27}
        assert set(loaded.sample_bootstrap(2000, 2).key[1]) == resample & set(loaded.keys())


def test_plain_numpy_opens_a_file(tmp_path):
    with varied() as buffer:
        buffer.save(tmp_path / "no-suffix")
        rows = everything(buffer)
    assert os.listdir(tmp_path) == ["no-suffix"]
    with np.load(tmp_path / "no-suffix") as file:
        arrays = dict(file)
    assert arrays["format_version"] == 1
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


@pytest.mark.parametrize(("frames", "kept"), [(None, 8), (sr.SharedFrames(), 6)])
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
    with pytest.raises(ValueError, match="frames"):
        load(path, frames=sr.SharedFrames())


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
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    with pytest.raises(OSError, match="too large"):
        buffer.save(path)
    buffer.add(0, 0, 0, 0, False, timeout=0)


def save_and_die(buffer, path):
    npz.Writer._start_writeback = lambda self: os.kill(os.getpid(), signal.SIGKILL)
    buffer.save(path)


def test_a_failed_save_leaves_the_previous_file_and_nothing_else(make, path):
    buffer = make(1000)
    buffer.save(path)
    before = path.read_bytes()
    add_steps(buffer, 900)
    run(save_to_full_disk, buffer, path)
    with running(save_and_die, buffer, path) as saver:
        saver.join()
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], before)
    buffer.add(0, 0, 0, 0, False, timeout=0)


def test_save_follows_links_keeps_modes_and_replaces_only_files(make, path, tmp_path):
    path.touch(0o600)
    (tmp_path / "link").symlink_to(path)
    make().save(tmp_path / "link")
    assert (len(load(path)), path.stat().st_mode & 0o777) == (0, 0o600)
    os.mkfifo(tmp_path / "pipe")
    for target in (tmp_path, tmp_path / "pipe", tmp_path / "missing" / "file"):
        with pytest.raises(OSError):
            make().save(target)


def clean_arrays():
    obs = np.arange(62, dtype="f4").reshape(31, 2)
    flags = np.arange(30) % 10
    return {
        "obs": obs[:-1], "action": obs[1:] / 8, "next_obs": obs[1:], "reward": obs[:-1, 0],
        "terminated": flags == 9, "truncated": flags < 0,
    }  # fmt: skip


def each(function):
    return lambda arrays: {name: function(array) for name, array in arrays.items()}


D4RL = ["observations", "actions", "next_observations", "rewards", "terminals", "timeouts"]
VARIANTS = {
    "big-endian": each(lambda array: array.astype(array.dtype.newbyteorder(">"))),
    "fortran": each(np.asfortranarray),
    "float64": each(lambda array: array.astype(float)),
    "columns": each(lambda array: array.reshape(30, -1)),
    "no truncation": lambda arrays: dict(list(arrays.items())[:-1]),
    "d4rl": lambda arrays: dict(zip(D4RL, arrays.values(), strict=True)),
}


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_tools_files_give_the_same_rows(path, savez, variant):
    savez(path, **VARIANTS[variant](clean_arrays()))
    with load(path) as loaded:
        assert_same({name: everything(loaded)[name] for name in clean_arrays()}, clean_arrays())
        assert [len(episode) for episode in loaded.episodes()] == [10, 10, 10]


def test_names_can_be_mapped_and_unused_arrays_are_named(path):
    arrays = clean_arrays()
    done = arrays.pop("terminated")
    np.savez(path, **arrays, done=done, q=arrays["reward"], infos=np.array([{}] * 30))
    with pytest.raises(sr.FormatError, match='fields={"terminated": "done"}'):
        load(path)
    with pytest.warns(UserWarning, match=r"not used: \['infos'\]"):
        rows = everything(load(path, fields={"terminated": "done", "value": "q"}))
    assert_same((rows.terminated, rows.value), (done, arrays["reward"]))


@pytest.mark.parametrize("on_full", ["overwrite", "reject"])
def test_a_foreign_episode_that_lost_its_start_is_not_complete(path, on_full):
    np.savez(path, **clean_arrays())
    with pytest.warns(UserWarning, match="only the last 15"):
        loaded = load(path, capacity=15, on_full=on_full, frames=sr.SharedFrames(spare=0.5))
    assert [len(episode) for episode in loaded.episodes()] == [10]


def save_as_mbrl(path, steps, flagged=True, arrange=lambda array: array):
    """A ring of 20 rows, with room to finish an episode. Step s of episode e sees 100 e + s."""
    slots, closed, start, done = {}, [], 0, 0
    for episode, length in enumerate([7, 6, 9, 4, 8, 5, 3, 9, 6, 8]):
        taken = min(length, steps - done)
        for step in range(taken):
            slots[start + step] = (100 * episode + step, flagged and step == length - 1)
        stop, done = start + taken, done + taken
        reach = stop + (0 < taken < length)  # an open episode also claims its next slot
        closed = [(a, b) for a, b in closed if not start <= a < reach]
        if taken < length:
            break
        closed.append((start, stop))
        start = stop if stop < 20 else 0
    ids, flags = map(np.array, zip(*slots.values(), strict=True))
    obs = arrange(np.stack([ids, ids], 1).astype("f4"))
    arrays = {"obs": obs, "action": ids, "next_obs": obs + 1, "reward": ids, "terminated": flags}
    np.savez(path, **arrays, trajectory_indices=closed)
    still_open = list(range(100 * episode, 100 * episode + taken))
    return ids.tolist(), [ids[a:b].tolist() for a, b in closed], still_open


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, np.asfortranarray])
def test_an_mbrl_lib_ring_is_put_in_order_and_its_stubs_are_no_episodes(path, arrange):
    for steps in range(7, 65):
        ids, closed, still_open = save_as_mbrl(path, steps, arrange=arrange)
        newest = [*np.concatenate(closed), *still_open]
        with load(path) as loaded:
            rows = everything(loaded)
            assert sorted(rows.action) == sorted(ids)
            assert (rows.obs[:, 1] == rows.action).all()
            assert rows.action[-len(newest) :].tolist() == newest
            assert [episode.action.tolist() for episode in loaded.episodes()] == closed
        with pytest.warns(UserWarning, match="newest 5"), load(path, capacity=5) as loaded:
            assert everything(loaded).action.tolist() == newest[-5:]


def test_an_mbrl_lib_ring_with_no_flags_is_put_in_order(path):
    for steps in (26, 28):
        _, closed, still_open = save_as_mbrl(path, steps, flagged=False)
        newest = [*np.concatenate(closed), *still_open]
        with load(path) as loaded:
            assert everything(loaded).action[-len(newest) :].tolist() == newest


@pytest.mark.parametrize(
    "indices",
    [
        [[0, 12], [10, 20]],
        [[0, 31]],
        [[-1, 10]],
        [[20, 30], [10, 20], [0, 10]],
        [[0.0, 10]],
        [1, 2],
    ],
)
def test_trajectory_indices_that_describe_no_ring_are_not_used(path, indices):
    np.savez(path, **clean_arrays(), trajectory_indices=indices)
    with pytest.warns(UserWarning, match="not used.*trajectory_indices"), load(path) as loaded:
        assert_same(everything(loaded).obs, clean_arrays()["obs"])


def assert_refused(path, name, message, error=sr.FormatError):
    with pytest.raises(error, match=message):
        load(path, name=name, persist=True)
    assert not exists(name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.zeros(29)}, "equal length.*29"),
        ({"reward": np.float32(0)}, "equal length"),
        ({"reward": np.zeros((30, 2))}, "reward"),
        ({"terminated": np.full(30, 0.5)}, "terminated"),
        ({"next_obs": np.zeros((30, 3))}, "next_obs"),
        ({"action": np.array(["left"] * 30)}, "action"),
        ({"obs": np.array([{}] * 30)}, "pickled"),
        ({"next_obs": None}, "no array for.*next_obs"),
    ],
)
def test_an_unusable_foreign_file_is_refused(path, name, change, message):
    np.savez(path, **{k: v for k, v in (clean_arrays() | change).items() if v is not None})
    assert_refused(path, name, message)


def test_a_cut_short_or_corrupt_file_is_refused(path, name):
    whole = (ROOT / "tests/compat/format-1.npz").read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"reward.npy") + 170] ^= 1
    for content in (b"", b"obs,action\n", whole[:100], whole[:-30], flipped):
        path.write_bytes(content)
        assert_refused(path, name, "not an .npz|cut short or damaged")


def test_a_header_that_claims_too_much_is_refused(path, name):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    )
    with zipfile.ZipFile(path, "w") as archive:
        for array in clean_arrays():
            archive.writestr(f"{array}.npy", header.getvalue())
    assert_refused(path, name, "claims")


def assert_refused_at_once(path, monkeypatch, capsys):
    monkeypatch.setattr("shmreplay._segment.check_room", lambda *_: pytest.fail("it took memory"))
    monkeypatch.setattr("warnings.showwarning", None)  # to be restored, since `main` sets it
    tracemalloc.start()
    try:
        with pytest.raises(sr.FormatError, match="claims"):
            load(path)
        assert main(["info", str(path)]) == 1
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
    assert "claims" in capsys.readouterr().err


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("lies", [["file_size"], ["file_size", "compress_size"]])
def test_a_directory_that_claims_too_much_is_refused(path, monkeypatch, capsys, method, lies):
    header, rows = io.BytesIO(), 25_000_000
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (rows,)}
    )
    with zipfile.ZipFile(path, "w", method) as archive:
        for array in clean_arrays():
            archive.writestr(f"{array}.npy", header.getvalue())
            for size in lies:
                setattr(archive.filelist[-1], size, header.tell() + 4 * rows)
    assert_refused_at_once(path, monkeypatch, capsys)


def test_a_huge_array_header_is_not_read(path, monkeypatch, capsys):
    header = np.lib.format.magic(2, 0) + struct.pack("<I", 2**24) + b" " * 2**24
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for array in clean_arrays():
            archive.writestr(f"{array}.npy", header if array == "obs" else b"")
    assert_refused_at_once(path, monkeypatch, capsys)


def test_the_most_compressible_file_still_loads(path, monkeypatch):
    monkeypatch.undo()
    obs, zeros = np.zeros((4, 2**23), "u1"), np.zeros(4)
    np.savez_compressed(path, obs=obs, action=zeros, next_obs=obs, reward=zeros, terminated=zeros)
    with load(path) as loaded:
        assert len(loaded) == 4


def test_a_named_pipe_is_refused_without_a_wait(path, name):
    os.mkfifo(path)
    assert_refused(path, name, "not an .npz")


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer needs address space")
@pytest.mark.parametrize("room", [8, 68], ids=["no room to map", "no room for a thread"])
def test_a_limit_on_address_space_is_out_of_shared_memory(make, path, name, room):
    buffer = make(1000, sr.Field(8000))
    buffer.save(path)
    code = f"""
        import psutil, resource, threading, shmreplay._files.load
        sr.ReplayBuffer(4, sr.Field(), sr.Field()).close()
        threading.stack_size(2**24)
        limit = psutil.Process().memory_info().vms + {room} * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        calls = [
            lambda: sr.ReplayBuffer.load({str(path)!r}, name={name!r}),
            lambda: sr.ReplayBuffer(2000, sr.Field(8000), sr.Field(), name={name!r}),
            lambda: [sr.ReplayBuffer.attach({buffer.name!r}) for _ in range(2)],
        ]
        for call in calls:
            try:
                call()
            except sr.OutOfSharedMemory as error:
                print("ulimit -v" in str(error), os.path.exists("/dev/shm/{name}"))
    """
    assert run_script(code).splitlines() == ["True False"] * 3


def with_capacity(arrays, capacity):
    metadata = json.loads(arrays["_shmreplay"].item())
    metadata["spec"]["capacity"] = capacity
    return {"_shmreplay": json.dumps(metadata).encode()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: {"format_version": 2}, "version 2.*upgrade"),
        (lambda arrays: {"_shmreplay": b"[]"}, "metadata"),
        (
            lambda arrays: {"_shmreplay": arrays["_shmreplay"].item().replace(b'"int64"', b'"f8"')},
            "bounds",
        ),
        (lambda arrays: with_capacity(arrays, 2), "number of rows"),
        (lambda arrays: with_capacity(arrays, 2**31), "bytes"),
        (lambda arrays: {"reward": arrays["reward"][1:]}, "should be float32"),
        (lambda arrays: {"_prev": arrays["_prev"] + 1}, "predecessor|link"),
        (lambda arrays: {"_priority": arrays["_priority"] * np.nan}, "priority"),
        (lambda arrays: {"_frame_ids": arrays["_frame_ids"] + 1}, "frames"),
    ],
)
def test_an_inconsistent_file_of_ours_is_refused(path, name, change, message):
    with np.load(ROOT / "tests/compat/format-1-frames.npz") as file:
        arrays = dict(file)
    np.savez(path, **arrays | change(arrays))
    assert_refused(path, name, message, (sr.FormatError, sr.OutOfSharedMemory))
