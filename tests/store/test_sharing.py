import copy
import multiprocessing
import os
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest

import shmreplay as sr

from ..processes import START_METHODS, run
from ..support import add_steps, everything, exists, run_script
from ..systems import needs_fork, needs_native_linux

pytestmark = pytest.mark.system


def add_and_draw(buffer):
    buffer.add(-1, 0, -1, 0, False)
    return tuple(buffer.sample(16).key)


@pytest.mark.parametrize("method", START_METHODS)
def test_a_buffer_passes_to_processes_and_pools(make, method):
    buffer = make(2000)
    add_steps(buffer, 1000)
    assert len(ForkingPickler.dumps(buffer)) < 400
    run(add_and_draw, buffer, method=method)
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert len(set(pool.map(add_and_draw, [buffer] * 3))) == 3
    assert everything(buffer).obs[1000:].tolist() == [-1] * 4
    assert exists(buffer.name)


@needs_fork
def test_forked_children_do_not_repeat_each_others_draws(make):
    buffer, queue = make(1000), multiprocessing.get_context("fork").SimpleQueue()
    add_steps(buffer, 1000)
    for _ in range(2):
        run(lambda: queue.put(tuple(buffer.sample(16).key)))
    assert len({queue.get(), queue.get(), tuple(buffer.sample(16).key)}) == 3


def test_unrelated_processes_attach_and_leave_the_name_alone(make):
    buffer = make(priority=sr.Rank(0.5), on_full="reject")
    for count in "123":
        code = f"b = sr.ReplayBuffer.attach({buffer.name!r}); b.add(0, 0, 0, 0, 0); print(len(b))"
        assert run_script(code) == count
    with sr.ReplayBuffer.attach(buffer.name) as other:
        assert (other.options, other.fields, other.nbytes) == (
            buffer.options,
            buffer.fields,
            buffer.nbytes,
        )


def test_only_the_creating_handle_removes_the_name(make):
    buffer = make()
    attached = sr.ReplayBuffer.attach(buffer.name)
    run(buffer.close)
    copy.copy(buffer).close()
    assert exists(buffer.name)
    buffer.close()
    buffer.close()
    with pytest.raises(sr.BufferNotFound):
        sr.ReplayBuffer.attach(buffer.name)
    assert add_and_draw(attached) == (0,) * 16


def test_a_closed_handle_says_so(make):
    buffer = make()
    writer = buffer.writer()
    buffer.close()
    calls = [buffer.view, buffer.stats, buffer.clear, buffer.keys, buffer.paused().__enter__]
    for call in [
        *calls,
        lambda: add_and_draw(writer),
        lambda: buffer.sample(1),
        lambda: ForkingPickler.dumps(buffer),
    ]:
        with pytest.raises(sr.BufferClosed):
            call()


def test_a_dropped_buffer_is_freed_unless_someone_may_yet_attach():
    buffer = sr.ReplayBuffer(4, sr.Field(), sr.Field())
    name, writer = buffer._store.name, buffer.writer()
    del buffer
    assert exists(name)
    del writer
    assert not exists(name)
    sr.ReplayBuffer.attach(sr.ReplayBuffer(4, sr.Field(), sr.Field()).name).unlink()


@pytest.mark.parametrize("persist", [False, True])
def test_exit_removes_the_name_unless_it_persists(name, persist):
    run_script(f"b = sr.ReplayBuffer(4, sr.Field(), sr.Field(), name={name!r}, persist={persist})")
    assert exists(name) == persist


def test_a_child_that_creates_a_buffer_cleans_up_after_itself(name):
    kept = []
    run(lambda: kept.append(sr.ReplayBuffer(4, sr.Field(), sr.Field(), name=name)))
    assert not exists(name)


def test_a_name_that_is_used_again_belongs_to_the_new_buffer(make, name):
    old = make(name=name)
    handle = ForkingPickler.dumps(old)
    with pytest.raises(sr.BufferExists, match=name):
        make(name=name)
    sr.ReplayBuffer.attach(name).unlink()
    make(7, name=name)
    old.close()
    assert sr.ReplayBuffer.attach(name).capacity == 7
    with pytest.raises(sr.BufferNotFound, match="another.*save"):
        pickle.loads(handle)


def test_a_pickle_that_outlived_its_buffer_says_how_to_keep_rows(make):
    buffer = make()
    handle = ForkingPickler.dumps(buffer)
    buffer.close()
    with pytest.raises(sr.BufferNotFound, match=r"pickle holds only a buffer's name.*save\("):
        pickle.loads(handle)


@pytest.mark.parametrize("share", [copy.copy, ForkingPickler.dumps])
def test_a_handle_whose_name_is_gone_cannot_be_passed_on(make, name, share):
    old = make(name=name)
    old.unlink()
    make(name=name)
    with pytest.raises(sr.BufferNotFound, match="removed"):
        share(old)


@needs_native_linux("/dev/shm")
def test_memory_is_reserved_at_creation(make):
    buffer = make(100_000)
    assert os.stat(f"/dev/shm/{buffer.name}").st_blocks * 512 >= buffer.nbytes
    with pytest.raises(sr.OutOfSharedMemory, match="--shm-size"):
        make(2**31, sr.Field(1000))


@needs_native_linux("cgroups")
@pytest.mark.parametrize(
    ("own", "folder", "files"),
    [
        ("0::/job/task", "job", ("memory.max", "memory.current", "")),
        (
            "4:memory:/job",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ),
    ],
)
def test_a_containers_memory_limit_is_respected(make, tmp_path, monkeypatch, own, folder, files):
    group = tmp_path / folder
    group.mkdir(parents=True)
    (group / files[0]).write_text("9000000")
    (group / files[1]).write_text("8500000")
    (group / "memory.stat").write_text(f"{files[2]}active_file 0\n{files[2]}inactive_file 500000")
    (tmp_path / "cgroup").write_text(own)
    monkeypatch.setattr("shmreplay._os.posix.cgroups.CGROUPS", tmp_path)
    monkeypatch.setattr("shmreplay._os.posix.cgroups.OWN_CGROUPS", tmp_path / "cgroup")
    make(1000)
    with pytest.raises(sr.OutOfSharedMemory, match="has 1,000,000 free"):
        make(100_000)


def test_importing_the_package_imports_nothing_heavy():
    heavy = {"gymnasium", "torch", "jax", "ray", "stable_baselines3"}
    heavy |= {"tqdm", "psutil", "multiprocessing"}
    assert run_script(f"print(sorted({heavy} & sys.modules.keys()))") == "[]"
