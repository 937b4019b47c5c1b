"""A pool of frames with no size given holds `capacity` rows, in the memory that they need."""

import copy
import os
import random
import shutil

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._os import host
from shmreplay._store.growth import Growth

from ..processes import START_METHODS, run, running
from ..support import assert_same, everything, run_script, wait_until, with_private_shm
from ..systems import needs_native_linux, segment_path, skip_if_it_cannot_grow

SHAPE = (40, 40)
FRAME = 1600
kinds = pytest.mark.parametrize("compress", [False, True], ids=["plain", "compressed"])


@pytest.fixture
def noisy(make):
    def noisy(capacity, compress, **options):
        frames = sr.SharedFrames(compress=compress)
        buffer = make(capacity, sr.Field(SHAPE, "uint8"), frames=frames, **options)
        skip_if_it_cannot_grow(buffer)
        return buffer

    return noisy


def film(seed, steps):
    return np.random.default_rng(seed).integers(256, size=(steps + 1, *SHAPE), dtype="u1")


def play(buffer, seeds, steps=2):
    """Each row's action is its episode's seed."""
    for seed in seeds:
        buffer.add_episode(film(seed, steps), [seed] * steps, range(steps), True)


def assert_true(rows, steps=2):
    for seed, step, obs, next_obs in zip(
        rows.action, rows.reward, rows.obs, rows.next_obs, strict=True
    ):
        assert_same(np.array([obs, next_obs]), film(seed, steps)[int(step) :][:2])


@pytest.mark.system
@kinds
@pytest.mark.parametrize("on_full", ["overwrite", "reject"])
def test_it_holds_its_capacity_and_reserves_little_more(noisy, either_home, compress, on_full):
    buffer = noisy(2000, compress, on_full=on_full)
    assert (buffer.nbytes > 2000 * FRAME) != compress
    play(buffer, range(1000 if on_full == "reject" else 2500))
    assert len(buffer) == 2000
    assert_true(everything(buffer)[::7])
    assert 3000 * FRAME < buffer.nbytes < 1.11 * 3000 * FRAME


@needs_native_linux("files in /dev/shm")
@kinds
def test_its_file_is_as_long_as_what_is_reserved(noisy, either_home, compress):
    play(buffer := noisy(50_000 if compress else 2000, compress), range(1000))
    info = os.stat(buffer.path or segment_path(buffer.name))
    assert buffer.nbytes <= 512 * info.st_blocks
    assert info.st_size < 1.1 * buffer.nbytes


@pytest.fixture
def no_slack(monkeypatch):
    """It grows by just what each write asks for, so any write that asks for too little shows."""
    if not host.can_grow(False):
        pytest.skip("this system cannot grow a mapping")
    monkeypatch.setattr(Growth, "_next_length", lambda self, _, n: self.header.length_with(n))


@pytest.mark.parametrize("compress", [False, True])
def test_frames_that_a_write_inherits_are_not_counted_as_freed(make, no_slack, compress):
    """Half of the streams go on, and the others' new episodes evict the rows that they follow."""
    frames, no = sr.SharedFrames(4, compress=compress), np.zeros(40, int)
    buffer = make(60, sr.Field((4, 200), "uint8"), frames=frames, in_file=False)
    films = np.random.default_rng(0).integers(256, size=(40, 13, 200), dtype="u1")
    (writer := buffer.vector_writer(40, "disabled")).reset(films[:, :4])
    writer.step(no, films[:, 1:5], no, no)
    writer.reset(films[:, 5:9], restarts := np.arange(40) >= 20)
    writer.step(no, np.where(restarts[:, None, None], films[:, 9:], films[:, 2:6]), no, no)
    assert len(buffer) == 60


@pytest.mark.parametrize("seed", range(16))
def test_no_mix_of_writers_makes_a_row_leave_early(make, no_slack, seed):
    rng, stack = random.Random(seed), 1 + seed % 4
    capacity, lanes = rng.choice([1, 3, 20, 60, 150]), rng.choice([2, 9, 70])
    frames = sr.SharedFrames(stack, compress=seed % 8 > 3)
    buffer = make(capacity, sr.Field((stack, 100), "uint8"), frames=frames, in_file=False)

    def following(obs, changes):
        new = obs[..., -1:, :].copy()
        new[..., : rng.choice(changes)] += np.uint8(rng.randrange(1, 256))
        return np.concatenate([obs[..., 1:, :], new], -2)

    def anything(*shape):
        return np.random.default_rng(rng.getrandbits(32)).integers(
            256, size=(*shape, stack, 100), dtype="u1"
        )

    vector, writer = buffer.vector_writer(lanes, "disabled"), buffer.writer()
    vector.reset(batch := anything(lanes))
    obs, no = anything(), np.zeros(200, int)
    for turn in range(120):
        changes, count = [1, 8, 100][: 1 + turn // 40], rng.choice([1, 1, 2, 30, 200])
        if (kind := rng.randrange(3)) == 0:
            vector.step(no[:lanes], batch := following(batch, changes), no[:lanes], no[:lanes])
        elif kind == 1:
            run = np.array([obs] + [obs := following(obs, changes) for _ in range(count)])
            writer.extend(run[:-1], no[:count], run[1:], no[:count], no[:count], consecutive=True)
        elif turn > 80:
            buffer.extend(anything(2), no[:2], anything(2), no[:2], no[:2])
        assert len(buffer) == min(buffer.stats().added, capacity)


def follow(buffer, size):
    while len(batch := buffer.sample(16, timeout=60)) and len(buffer) < size:
        assert_true(batch)
    assert_true(everything(buffer))


@pytest.mark.system
@pytest.mark.parametrize("method", START_METHODS[:2])
def test_processes_that_came_before_it_grew_go_on(noisy, either_home, method):
    buffer = noisy(1200, True)
    play(buffer, [0])
    with running(follow, buffer, 1200, method=method) as reader:
        wait_until(lambda: buffer.stats().sampled)
        with running(play, buffer, range(1, 300), method=method) as writer:
            play(buffer, range(300, 600))
            writer.join()
        reader.join()
    assert (reader.exitcode, writer.exitcode, len(buffer)) == (0, 0, 1200)


def test_it_grows_after_its_name_is_gone(noisy, either_home):
    (buffer := noisy(400, True)).unlink()
    play(buffer, range(200))
    assert len(buffer) == 400


@kinds
@pytest.mark.parametrize("new", [None, False, True], ids=["as saved", "to plain", "to compressed"])
def test_every_copy_has_every_row(noisy, either_home, tmp_path, compress, new):
    play(buffer := noisy(600, compress), range(400))
    buffer.save(saved := tmp_path / "rows.npz")
    options = {} if new is None else {"frames": sr.SharedFrames(compress=new)}
    sources = (saved, buffer.path or segment_path(buffer.name))
    for other in (copy.deepcopy(buffer), *(sr.ReplayBuffer.load(x, **options) for x in sources)):
        with other:
            assert_same(everything(other), everything(buffer))
            assert other.nbytes < 1.1 * buffer.nbytes
            play(other, range(400), steps=1)
            assert len(other) == 600
            other.check()


@pytest.mark.system
@kinds
def test_where_it_cannot_grow_a_write_raises_and_a_load_has_room(
    make, monkeypatch, tmp_path, compress
):
    frames = sr.SharedFrames(compress=compress, memory=4e6)
    play(fixed := make(1000, sr.Field(SHAPE, "uint8"), frames=frames), range(500))
    fixed.save(tmp_path / "rows.npz")
    monkeypatch.setattr(type(host), "can_grow", lambda *_: False)
    frames = sr.SharedFrames(compress=compress)
    buffer = make(1000, sr.Field(SHAPE, "uint8"), frames=frames)
    with pytest.raises(sr.OutOfSharedMemory, match=r"memory=.*on this system"):
        play(buffer, range(500))
    assert 100 < len(buffer) == buffer.stats().added < 1000
    with sr.ReplayBuffer.load(tmp_path / "rows.npz", frames=frames) as loaded:
        assert_same(everything(loaded), everything(fixed))


def test_memory_fixes_a_pool_without_compression(make):
    buffer = make(100, sr.Field(SHAPE, "uint8"), frames=sr.SharedFrames(memory=30 * FRAME))
    before = buffer.nbytes
    with pytest.warns(UserWarning, match="pass memory="):
        play(buffer, range(50))
    assert (len(buffer), buffer.nbytes) == (20, before)


UNTIL_REFUSED = """
    rng, frames = np.random.default_rng(0), sr.SharedFrames(compress=True)
    spaces = sr.Field((100, 100), "uint8"), sr.Field()
    with sr.ReplayBuffer(40_000, *spaces, frames=frames, path={path!r}) as buffer:
        try:
            while True:
                film, size = rng.integers(256, size=(9, 100, 100), dtype="u1"), len(buffer)
                buffer.add_episode(film, [0] * 8, [0] * 8, True)
        except (MemoryError, OSError) as error:
            frame = error.__traceback__
            while frame:  # as a debugger would
                frame, _ = frame.tb_next, repr(frame.tb_frame.f_locals)
            print(type(error).__name__, error)
        assert 100 < len(buffer) == size == buffer.stats().added
        buffer.check(), buffer.sample(64), buffer.save({saved!r}), buffer.clear()
        buffer.add_episode(film, [0] * 8, [0] * 8, True)
    assert not buffer.path or len(sr.ReplayBuffer.attach(path={path!r})) == 8
    assert len(np.load({saved!r})["key"]) == size
"""


@pytest.mark.parametrize(
    ("path", "error"), [(None, "OutOfSharedMemory"), ("/dev/shm/on-a-small-disk", "OSError")]
)
def test_a_full_file_system_refuses_a_write_and_nothing_else(tmp_path, path, error):
    code = UNTIL_REFUSED.format(path=path, saved=str(tmp_path / "rows.npz"))
    said = run_script(code, with_private_shm("16m"))
    assert said.startswith(error)
    assert "nothing was stored; with SharedFrames(memory=" in said


@needs_native_linux("a limit on address space")
def test_so_does_a_limit_on_address_space(tmp_path):
    limit = """
    import psutil, resource, shmreplay._checkpoint.native, numpy.random
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, -1))"""
    assert "ulimit -v" in run_script(
        limit + UNTIL_REFUSED.format(path=None, saved=str(tmp_path / "rows.npz"))
    )


@needs_native_linux("cgroups")
def test_so_does_a_containers_limit(noisy, monkeypatch):
    buffer = noisy(5000, True, in_file=False)
    monkeypatch.setattr(type(host), "memory_limits", lambda _: [2**25 + 2**20 - buffer.nbytes])
    with pytest.raises(sr.OutOfSharedMemory, match=r"memory=.*container"):
        play(buffer, range(2500))
    assert 0.9 * 2**20 < buffer.nbytes <= 2**20


@needs_native_linux("/dev/shm")
@pytest.mark.parametrize("workers", [0, 1])
def test_fill_raises_the_same(workers):
    code = f"""
        import gymnasium as gym
        class Noise(gym.Env):
            observation_space = gym.spaces.Box(0, 255, (99, 99), "u1")
            action_space = gym.spaces.Discrete(2)
            def reset(self, **_): return self.observation_space.sample(), {{}}
            def step(self, _): return self.observation_space.sample(), 0, False, False, {{}}
        buffer = sr.ReplayBuffer.for_env(Noise, 9000, frames=sr.SharedFrames(compress=True))
        try:
            sr.fill(buffer, Noise, workers={workers}, progress=False, start_method="fork")
        except sr.OutOfSharedMemory:
            print(len(buffer.sample(3)))
    """
    assert run_script(code, with_private_shm("8m")) == "3"


@pytest.fixture
def closed(noisy, tmp_path):
    with noisy(400, True, path=tmp_path / "rows.buffer") as buffer:
        play(buffer, range(100))
    return buffer.path


def test_a_file_grows_on_after_a_copy_or_a_kill(closed, tmp_path):
    with sr.ReplayBuffer.attach(path=shutil.copy(closed, tmp_path / "copy")) as buffer:
        play(buffer, range(100, 150))
    run(lambda: (play(sr.ReplayBuffer.attach(path=buffer.path), range(150, 200)), os._exit(0)))
    with sr.ReplayBuffer.attach(path=buffer.path) as buffer:
        assert everything(buffer).action.tolist() == np.arange(200).repeat(2).tolist()
        assert_true(everything(buffer))


def test_a_file_that_was_cut_short_is_refused_or_salvaged(closed):
    os.truncate(closed, closed.stat().st_size // 2)
    for opening in (sr.ReplayBuffer.load, lambda path: sr.ReplayBuffer.attach(path=path)):
        pytest.raises(sr.FormatError, opening, closed).match("cut short")
    with sr.ReplayBuffer.attach(path=closed, force=True) as buffer:
        assert 50 < len(buffer) < 150
        assert_true(everything(buffer))


@pytest.mark.parametrize("is_closed_again", [False, True])
def test_a_copy_that_began_before_it_was_opened_is_refused(closed, tmp_path, is_closed_again):
    start = closed.read_bytes()[:20_000]
    with sr.ReplayBuffer.attach(path=closed) as buffer:
        buffer.update([0], reward=[7])
        if is_closed_again:
            buffer.close()
        (torn := tmp_path / "copy").write_bytes(start + closed.read_bytes()[20_000:])
    pytest.raises(sr.FormatError, sr.ReplayBuffer.attach, path=torn).match("was not closed")
