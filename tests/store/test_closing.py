"""Marking a buffer file closed, and trusting one that is not."""

import errno
import multiprocessing
import os
import shutil
import time
from functools import partial

import pytest

import shmreplay as sr

from ..processes import PATIENCE, run, running
from ..support import add_one, add_steps, everything, new_buffer
from ..systems import needs_fork, needs_posix
from .buffer_files import attach, create_and_die, load, state_of

pytestmark = pytest.mark.system


@pytest.fixture
def path(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run/replay"


@pytest.fixture
def syncs(monkeypatch):
    """The inodes that are flushed."""
    inodes, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (inodes.append(os.fstat(fd).st_ino), fsync(fd)))
    return inodes


def assert_refused(path):
    for call in (partial(attach, path=path), partial(load, path)):
        with pytest.raises(sr.FormatError, match="copy of a file that was not closed.*force=True"):
            call()


def remove_and_copy(source, target):
    """The new file may get the old one's inode."""
    time.sleep(0.02)  # a tick of the clock that dates files
    os.remove(target)
    shutil.copy2(source, target)


@pytest.mark.parametrize("put_back", [shutil.copyfile, shutil.copy2, remove_and_copy, os.replace])
def test_a_copy_of_an_open_file_is_refused_when_it_is_put_back(make, path, put_back):
    with make(path=path) as buffer:
        add_steps(buffer, 7)
        backup = shutil.copy2(path, path.with_name("backup"))
    del buffer
    put_back(backup, path)
    assert_refused(path)
    with attach(path=path, force=True) as buffer:
        assert len(buffer) == 7
    attach(path=path).close()


@pytest.mark.parametrize("put_back", [shutil.copyfile, shutil.copy2])
def test_it_is_also_refused_after_a_later_use_that_was_killed(make, path, put_back):
    with make(path=path):
        backup = shutil.copy2(path, path.with_name("backup"))
    run(lambda: (attach(path=path), os._exit(0)))
    put_back(backup, path)
    assert_refused(path)


@pytest.mark.parametrize("begins_closed", [False, True])
def test_a_copy_that_ends_after_the_file_is_closed_is_refused(make, path, begins_closed):
    buffer = make(1000, path=path)
    if begins_closed:
        buffer.close()
    start = path.read_bytes()[: buffer.nbytes // 2]
    with attach(path=path) as other:
        add_steps(other, 1000)
    buffer.close()
    (copy := path.with_name("copy")).write_bytes(start + path.read_bytes()[len(start) :])
    assert_refused(copy)
    attach(path=copy, force=True).close()
    attach(path=copy).close()


def test_a_copy_of_a_closed_file_can_be_put_back(path):
    create_and_die(path)
    attach(path=path).close()
    backup = shutil.copy2(path, path.with_name("backup"))
    run(lambda: (add_one(kept := attach(path=path)), kept, os._exit(0)))
    shutil.copy2(backup, path)
    with attach(path=path) as buffer:
        assert buffer.keys()[-1] == 149


def test_a_killed_users_file_can_be_moved(path, tmp_path):
    create_and_die(path)
    with attach(path=path.rename(tmp_path / "moved")) as buffer:
        assert everything(buffer).obs.tolist() == list(range(50, 150))


def test_a_file_that_was_left_open_with_no_mark_reopens(path, monkeypatch):
    """As an earlier release leaves it, or a file system that keeps no marks."""

    def refuse(*_):
        raise OSError(errno.ENOTSUP, "not supported")

    def use_and_die():
        sr._os.host.set_mark = refuse
        add_one(buffer := attach(path=path))  # noqa: F841
        os._exit(0)

    new_buffer(path=path).close()
    run(use_and_die)
    assert (state_of(path), b'"mark"' in path.read_bytes()) == ("open", False)
    with attach(path=path) as buffer:
        assert len(buffer) == 1


def rename_file(path):
    return path.rename(path.with_name("moved"))


def rename_folder(path):
    return path.parent.rename(path.parent.with_name("moved")) / path.name


def swap_for_another(path):
    moved = rename_file(path)
    path.write_text("another file")
    return moved


@pytest.mark.parametrize(
    "rename",
    [
        rename_file,
        swap_for_another,
        pytest.param(rename_folder, marks=needs_posix("renaming the folder of an open file")),
    ],
)
def test_a_file_that_is_renamed_while_open_is_closed_and_flushed(make, path, rename, syncs):
    with make(path=path):
        moved = rename(path)
        syncs.clear()
    assert (state_of(moved), set(syncs)) == ("closed", {moved.stat().st_ino})


@needs_posix("symbolic links for every user")
def test_a_file_whose_link_is_renamed_is_closed(make, path):
    make(path=path).close()
    (link := path.with_name("link")).symlink_to(path)
    with attach(path=link):
        rename_file(link)
    assert state_of(path) == "closed"


@needs_posix("deleting an open file")
def test_a_file_that_was_removed_is_not_flushed(make, path, syncs):
    with make(path=path) as buffer:
        buffer.unlink()
        syncs.clear()
    assert not syncs


@needs_fork
def test_an_idle_pool_does_not_keep_a_file_open(make, path, syncs):
    buffer = make(path=path)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(abs, range(4))
        syncs.clear()
        buffer.close()
        assert (state_of(path), set(syncs)) == ("closed", {path.stat().st_ino})
    assert state_of(path) == "closed"


@needs_fork
@pytest.mark.parametrize("meanwhile", [lambda path: path, rename_file, rename_folder])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_fork_keeps_a_file_open_from_its_first_call_to_its_exit(make, path, is_late, meanwhile):
    buffer = make(path=path)
    go, has_added, leave = (multiprocessing.Event() for _ in range(3))

    def work():
        go.wait()
        add_one(buffer)
        has_added.set()
        leave.wait()
        add_one(buffer)

    with running(work) as fork:
        path = meanwhile(path)
        if is_late:
            buffer.close()
            assert state_of(path) == "closed"
        go.set()
        assert has_added.wait(PATIENCE)
        buffer.close()
        attach(path=path).close()
        assert state_of(path) == "open"
        leave.set()
        fork.join(PATIENCE)
    assert (fork.exitcode, state_of(path), len(load(path))) == (0, "closed", 2)


@needs_fork
def test_a_fork_can_use_a_file_that_was_removed(make, path):
    buffer = make(path=path)
    buffer.unlink()
    run(add_one, buffer)
    assert len(buffer) == 1


def break_the_disk(monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "fsync", fail)


def test_close_raises_if_the_file_cannot_be_flushed(path, monkeypatch):
    add_one(buffer := new_buffer(path=path))
    with monkeypatch.context() as patch:
        break_the_disk(patch)
        with pytest.raises(OSError, match="could not be written to the disk") as caught:
            buffer.close()
    assert (caught.value.errno, caught.value.filename) == (errno.EIO, str(path))
    assert state_of(path) == "open"
    buffer.close()
    with attach(path=path) as buffer:
        assert len(buffer) == 1
    assert state_of(path) == "closed"


@pytest.mark.parametrize("end", ["collected", "closed in a pause"])
def test_it_warns_where_it_cannot_raise(path, monkeypatch, end):
    buffer = new_buffer(path=path)
    break_the_disk(monkeypatch)
    with pytest.warns(UserWarning, match="could not be written to the disk.*replay") as caught:
        if end == "collected":
            del buffer
        else:
            with buffer.paused():
                buffer.close()
    assert (len(caught), state_of(path)) == (1, "open")
