"""Buffers that live in files."""

import errno
import os
import pickle
import shutil
import stat
import subprocess
from functools import partial

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._os import host
from shmreplay._store.file import lease
from shmreplay._store.header import ALIGNMENT

from ..cli.command import as_json, shmreplay
from ..processes import START_METHODS, run, running
from ..support import (
    PRIORITIES,
    add_episode,
    add_one,
    add_steps,
    assert_same,
    everything,
    run_script,
    script,
    wait_until,
    with_private_shm,
)
from ..systems import KILLED, SYSTEM, long_on_windows, needs_linux, segment_path
from .buffer_files import arrays_of, attach, create_and_die, load, reboot, state_of

pytestmark = pytest.mark.system


@pytest.fixture
def path(tmp_path):
    return tmp_path / ("replay é.buffer" if SYSTEM == "windows" else "replay é\n.buffer")


@pytest.mark.parametrize("priority", PRIORITIES)
def test_it_stays_until_it_is_unlinked_and_a_copy_opens_elsewhere(
    make, path, priority, monkeypatch
):
    with make(8, path=path, priority=priority, frames=sr.SharedFrames(spare=1)) as buffer:
        add_episode(buffer, range(12))
        rows, options = everything(buffer, n_step=2, gamma=0.5), buffer.options
        assert (buffer.path, buffer.nbytes) == (path, path.stat().st_size)
    assert SYSTEM == "windows" or stat.S_IMODE(path.stat().st_mode) == 0o600
    copy = shutil.copy(path, path.with_name("copy"))
    reboot(monkeypatch)
    for each in (path, copy):
        with attach(path=each) as buffer:
            assert_same(everything(buffer, n_step=2, gamma=0.5), rows)
            assert (buffer.options, buffer.add(0, 0, 0, 0, False)) == (options, 11)
            buffer.check()
            buffer.unlink()
    assert not os.listdir(path.parent)


def test_other_buffers_have_no_path(name):
    with sr.ReplayBuffer(1, sr.Field(), sr.Field(), name=name) as buffer:
        assert buffer.path is None
        with pytest.raises(sr.FormatError, match="by its name"):
            attach(path=segment_path(name))
        with pytest.raises(ValueError, match="force is for"):
            attach(name, force=True)


@pytest.mark.parametrize("method", START_METHODS)
def test_it_is_shared_as_any_buffer_is(make, path, method, monkeypatch):
    monkeypatch.chdir(path.parent)
    buffer = make(path=path.name)
    monkeypatch.chdir("/")
    run(add_one, buffer, method=method)
    with attach(buffer.name) as other:
        assert len(other) == len(buffer) == 1
    pickled = pickle.dumps(buffer)
    buffer.unlink()
    make(path=path)
    with pytest.raises(sr.BufferNotFound, match="another has taken"):
        pickle.loads(pickled)


def test_only_the_last_user_marks_it_closed(make, path):
    first = make(path=path)
    second, view = attach(path=path), first.view()
    run(first.close)  # a fork shares its parent's lock
    first.close()
    assert state_of(path) == "open"
    with second.paused():
        second.close()
        assert state_of(path) == "open"
    assert (state_of(path), len(view)) == ("closed", 0)
    run_script(f"buffer = sr.ReplayBuffer.attach(path={str(path)!r}); buffer.add(0, 0, 0, 0, 0)")
    assert state_of(path) == "closed"


def test_load_and_for_env_take_a_path_and_load_reads_one(make, path, tmp_path):
    add_steps(source := make(), 10)
    source.save(saved := tmp_path / "rows.npz")
    with load(saved, path=path) as buffer, load(path) as copy:
        assert (buffer.path, copy.path) == (path, None)
        for each in (buffer, copy):
            assert_same(everything(each), everything(source))
    with sr.ReplayBuffer.for_env("CartPole-v1", 500, path=tmp_path / "env") as buffer:
        assert sr.fill(buffer, "CartPole-v1", workers=2, progress=False).transitions == 500


def test_what_is_not_a_buffer_is_never_altered_or_removed(make, path, tmp_path):
    old = make(path=path)
    old.close()
    path.write_text("precious" * 1000)  # the same inode
    old.unlink()
    if SYSTEM != "windows":
        (tmp_path / "link").symlink_to(tmp_path / "nowhere")
        os.mkfifo(tmp_path / "pipe")
    before = {*tmp_path.iterdir()}
    for each in (*before, tmp_path):
        with pytest.raises(sr.BufferExists):
            make(path=each)
        with pytest.raises((sr.FormatError, sr.BufferNotFound)):
            attach(path=each, force=True)
        shmreplay("rm", each, status=1)
    assert path.read_text() == "precious" * 1000
    assert {*tmp_path.iterdir()} == before


def test_a_failed_creation_leaves_no_file(make, path, tmp_path_factory):
    with pytest.raises(ValueError, match="not both"):
        make(path=path, name="both")
    with pytest.raises(FileNotFoundError, match="create it first"):
        make(path=path / "below")
    with pytest.raises(OSError, match="needs .* bytes") as caught:
        make(2**26, sr.Field(2**16), path=path)
    assert caught.value.errno == errno.ENOSPC
    source = tmp_path_factory.mktemp("source") / "bad.npz"
    np.savez(source, obs=[1], action=[1], reward=[[1, 2]], terminated=[1])
    with pytest.raises(sr.FormatError):
        load(source, path=path)
    assert not os.listdir(path.parent)


def test_a_creator_that_is_killed_leaves_no_file(path):
    code = f"""
        sr._store.Store.start = lambda store: os.kill(os.getpid(), 9)
        sr.ReplayBuffer(10, sr.Field(), sr.Field(), path={str(path)!r})
    """
    assert subprocess.run(script(code)).returncode in KILLED
    wait_until(lambda: not path.exists())


def test_a_small_dev_shm_offers_a_file_and_a_full_disk_is_an_error(path):
    code = f"""
        spaces = 100_000, sr.Field(100), sr.Field()
        try:
            sr.ReplayBuffer(*spaces)
        except sr.OutOfSharedMemory as error:
            print("path=" in str(error))
        with sr.ReplayBuffer(*spaces, path={str(path)!r}) as buffer:
            print(os.stat(buffer.path).st_blocks * 512 >= buffer.nbytes)
        sr._store.file.home.check_disk = lambda *_: None  # as if it filled just after the look
        try:
            sr.ReplayBuffer(*spaces, path="/dev/shm/file")
        except OSError as error:
            print(error.errno, os.listdir("/dev/shm"))
    """
    assert run_script(code, with_private_shm("1m")).split() == ["True", "True", "28", "[]"]


@needs_linux("cp --sparse")
def test_a_copy_with_holes_has_its_room_reserved_again(make, path):
    make(10_000, sr.Field(100), path=path).close()
    subprocess.run(["cp", "--sparse=always", path, copy := path.with_name("copy")], check=True)
    assert copy.stat().st_blocks * 512 < copy.stat().st_size / 2
    attach(path=copy).close()
    assert copy.stat().st_blocks * 512 >= copy.stat().st_size


def test_it_reopens_after_a_kill(path):
    create_and_die(path)
    with attach(path=path) as buffer:
        assert everything(buffer).obs.tolist() == list(range(50, 150))
        assert buffer.add(0, 0, 0, 0, False, timeout=0) == 150


@pytest.mark.parametrize("event", ["another boot", "copy"])
def test_a_file_that_was_not_closed_needs_force_anywhere_else(make, path, event, monkeypatch):
    with make(path=path) as buffer:
        add_steps(buffer, 7)
        with buffer.paused():  # no kernel will ever release this lock of the copy's
            original = path.read_bytes()
    if event == "copy":
        path = path.with_name("copy")
    else:
        reboot(monkeypatch)
    path.write_bytes(original)
    for call in (partial(attach, path=path), partial(load, path)):
        with pytest.raises(sr.FormatError, match=f"{event}.*not closed.*force=True"):
            call()
    assert path.read_bytes() == original
    with attach(path=path, force=True) as buffer:
        assert buffer.add(0, 0, 0, 0, False, timeout=0) == 7
    attach(path=path).close()


@pytest.mark.parametrize("frames", [None, sr.SharedFrames(spare=1)])
def test_force_drops_the_rows_whose_pages_disagree(path, frames, monkeypatch):
    create_and_die(path, priority=sr.Proportional(), frames=frames)
    arrays = arrays_of(path)
    arrays.by_slot("key")[45:50] -= 100  # the newest links never reached the disk
    arrays.by_slot("key")[50:53] += 100  # and those of rows past the head did
    arrays.by_slot("priority")[53] = np.nan
    arrays.leaf(arrays.spec.schema.positions["terminated"])[55] = True
    reboot(monkeypatch)
    with attach(path=path, force=True) as buffer:
        buffer.check()
        assert buffer.keys().tolist() == everything(buffer).obs.tolist() == list(range(56, 145))


def test_a_damaged_file_is_refused(make, path):
    with make(path=path, frames=sr.SharedFrames(spare=0.1)) as buffer:
        add_steps(buffer, 9)
    whole = path.read_bytes()
    for spoil, message in [
        (lambda: arrays_of(path).frame_ids().fill(10**9), "damaged.*frame"),
        (lambda: arrays_of(path).set_number("head", 999), "damaged.*cursors"),
        (lambda: path.write_bytes(whole[:-1]), "cut short"),
        (lambda: path.write_bytes(whole[:-ALIGNMENT] + bytes(ALIGNMENT)), "the end of"),
        (lambda: path.write_bytes(whole.replace(b'"version": 1', b'"version": 9')), "upgrade"),
    ]:
        path.write_bytes(whole)
        spoil()
        for _ in range(2):
            with pytest.raises(sr.FormatError, match=message):
                attach(path=path)


@pytest.mark.parametrize(
    ("changed", "value", "message"),
    [
        ("boot_id", "its own", "is open on .* close it there"),
        ("lock_scope", {"libc": "another"}, "same C library"),
    ],
)
def test_a_file_in_use_where_locks_cannot_be_shared_is_refused(
    path, changed, value, message, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(host, changed, lambda: value)
        theirs = sr.ReplayBuffer(10, sr.Field(), sr.Field(), path=path)
    monkeypatch.setattr(lease, "PATIENCE", 0)
    with theirs, pytest.raises(sr.FormatError, match=message):
        attach(path=path, force=True)


def come_and_go(path, count):
    for _ in range(count):
        with attach(path=path) as buffer:
            add_one(buffer)


@long_on_windows
def test_users_that_come_and_go_lose_no_row(make, path):
    make(1000, path=path, priority=sr.Rank()).close()
    work = (come_and_go, path, 40)
    with running(*work) as one, running(*work) as two, running(*work) as three:
        for process in (one, two, three):
            process.join()
            assert process.exitcode == 0
    with attach(path=path) as buffer:
        buffer.check()
        assert len(buffer) == 120


@long_on_windows
def test_the_commands_take_a_path(tmp_path, name):
    path, saved, second = (tmp_path / x for x in ("a b.buffer", "rows.npz", "second"))
    fill = ("fill", "CartPole-v1", "--workers", 0, "--capacity", 500)
    quote = '"' if SYSTEM == "windows" else "'"
    assert (
        f"`shmreplay rm {quote}{path}{quote}`"
        in shmreplay(*fill, "--size", 100, "--path", path).stdout
    )
    shmreplay(*fill, "--size", 300, "--name", path)
    with attach(path=path):
        about = as_json("info", path)
    assert (about["size"], about["path"]) == (300, str(path))
    assert [process["pid"] for process in about["processes"]] == [os.getpid()]
    shmreplay("save", path, saved)
    shmreplay("load", saved, "--path", second)
    assert len(attach(path=second)) == 300
    shmreplay(*fill, "--path", path, "--name", name, status=2)
    shmreplay(*fill, "--path", saved, status=1)
    shmreplay("rm", path, second)
    assert [*tmp_path.iterdir()] == [saved]


def test_a_files_name_given_as_a_buffers_is_pointed_to_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).touch()
    pytest.raises(sr.BufferNotFound, sr.ReplayBuffer.attach, name).match(f"path='{name}'")
