"""Loading a segment by its path, and never saving over one."""

import os

import pytest

import shmreplay as sr
from shmreplay._checkpoint import native, restore

from ..cli.command import shmreplay
from ..support import PRIORITIES, add_steps
from ..systems import needs_posix, segment_path
from .round_trips import assert_equivalent, varied

pytestmark = [pytest.mark.system, pytest.mark.filterwarnings("ignore:most rows")]


@pytest.mark.parametrize("frames", [None, sr.SharedFrames(2, spare=2)])
@pytest.mark.parametrize("priority", PRIORITIES)
def test_a_segment_loads_as_its_file_would(priority, frames):
    with varied(priority=priority, frames=frames) as buffer:
        assert_equivalent(sr.ReplayBuffer.load(segment_path(buffer.name)), buffer)


@pytest.mark.parametrize(
    "change", [lambda buffer: add_steps(buffer, 1), lambda buffer: buffer.update(3, reward=1)]
)
def test_a_segment_that_changes_meanwhile_is_refused(make, monkeypatch, change):
    buffer, copy = make(5), restore.side_by_side
    add_steps(buffer, 5)
    monkeypatch.setattr(restore, "side_by_side", lambda *args: (copy(*args), change(buffer)))
    with pytest.raises(sr.FormatError, match="stop its writers"):
        sr.ReplayBuffer.load(segment_path(buffer.name))


def assert_save_is_refused(buffer, target):
    for compress in (False, True):
        with pytest.raises(sr.BufferExists, match="is a buffer.*another path"):
            buffer.save(target, compress=compress)


@pytest.mark.parametrize("home", ["name", "path"])
def test_save_refuses_its_own_segment_and_any_other(make, name, tmp_path, home):
    buffer = make(**{home: name if home == "name" else tmp_path / "buffer"})
    target = buffer.path or segment_path(name)
    for saver in (buffer, make()):
        assert_save_is_refused(saver, target)
    assert "is a buffer" in shmreplay("save", buffer.name, target, status=1).stderr
    add_steps(buffer, 3)
    assert len(sr.ReplayBuffer.attach(buffer.name)) == 3


@needs_posix("links for every user")
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_save_refuses_a_link_to_a_buffer_file_even_if_it_is_closed(make, tmp_path, link):
    make(path=tmp_path / "buffer").close()
    link(tmp_path / "buffer", tmp_path / "rows.npz")
    assert_save_is_refused(make(), tmp_path / "rows.npz")


def test_save_refuses_a_buffer_file_that_is_made_while_it_runs(make, tmp_path, monkeypatch):
    target, write = tmp_path / "rows", native._write
    monkeypatch.setattr(native, "_write", lambda *args: (write(*args), make(7, path=target)))
    with pytest.raises(sr.BufferExists, match="is a buffer"):
        make().save(target)
    assert (os.listdir(tmp_path), sr.ReplayBuffer.attach(path=target).capacity) == (["rows"], 7)
