"""Ctrl-C at any moment of creation, `load` and `save`."""

import gc
import os
import signal
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import psutil
import pytest

import shmreplay as sr
from shmreplay._checkpoint import npz_writer
from shmreplay._containers import chunks

from ..processes import run
from ..support import add_steps, assert_same, everything, exists
from ..systems import open_handles
from .interrupts import interrupt, moments
from .stamps import shared_array
from .waits import pause_elsewhere, wait_for_ctrl_c


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 400)


@pytest.fixture
def source(make):
    buffer = make(300, priority=sr.Rank())
    add_steps(buffer, 300)
    return buffer


@pytest.fixture(params=["create", "persist", "load", "load foreign", "save", "save compressed"])
def call(request, source, tmp_path, name, monkeypatch):
    """A long call. Its `undo()` clears up after a success, and `unharmed()` checks a failure."""
    path, foreign, rows = tmp_path / "rows.npz", tmp_path / "foreign.npz", everything(source)
    source.save(path)
    np.savez(foreign, **{field: rows[field] for field in source.fields})
    spaces, made, drafts = (sr.Field(), sr.Field()), [None], set()
    watch = sr._store.janitor.watch
    monkeypatch.setattr(
        sr._store.janitor, "watch", lambda *args: (drafts.add(args[0].path), watch(*args))
    )
    work = {
        "create": lambda: sr.ReplayBuffer(4, *spaces, name=name),
        "persist": lambda: sr.ReplayBuffer(4, *spaces, name=name, persist=True),
        "load": lambda: sr.ReplayBuffer.load(path, name=name),
        "load foreign": lambda: sr.ReplayBuffer.load(foreign, name=name),
        "save": lambda: source.save(path),
        "save compressed": lambda: source.save(path, compress=True),
    }[request.param]

    def call():
        made[0] = work()

    def undo():
        if made[0] is not None:
            made[0].unlink()
            made[0].close()
            made[0] = None

    def unharmed():
        assert not exists(name)
        assert not any(map(os.path.exists, drafts))
        assert sorted(os.listdir(tmp_path)) == ["foreign.npz", "rows.npz"]
        with np.load(path) as file:
            assert_same(file["obs"], rows.obs)
        source.update([299], reward=[0], timeout=0)  # the pin has ended

    call.undo, call.unharmed = undo, unharmed
    return call


@contextmanager
def leaking_nothing():
    def held():
        return (
            threading.active_count(),
            open_handles(psutil.Process()),
            signal.getsignal(signal.SIGINT),
        )

    gc.collect()
    before = held()
    yield
    assert held() == before


@pytest.mark.system
def test_ctrl_c_at_chosen_moments_leaves_nothing(call, scaled):
    chosen = moments(lambda: (call(), call.undo()), scaled(120))
    interrupted = 0
    with leaking_nothing():
        for moment in chosen:
            if interrupt(call, moment):
                interrupted += 1
                call.unharmed()
            call.undo()
        call()
        call.undo()
    assert interrupted > len(chosen) / 4


def test_ctrl_c_ends_a_saves_wait_for_a_pause(source, tmp_path):
    times = shared_array(2)
    with ExitStack() as stack:
        pause_elsewhere(stack, source)
        run(wait_for_ctrl_c, partial(source.save, tmp_path / "rows.npz"), times)
    assert times.all()
    assert not os.listdir(tmp_path)


def test_ctrl_c_ends_a_save_at_the_next_chunk(source, tmp_path, monkeypatch):
    written, append = [], npz_writer.Writer.append

    def append_and_interrupt(*args):
        append(*args)
        written.append(signal.raise_signal(signal.SIGINT))

    monkeypatch.setattr(npz_writer.Writer, "append", append_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        source.save(tmp_path / "rows.npz")
    assert (len(written), os.listdir(tmp_path)) == (1, [])


def test_a_handler_that_does_not_raise_runs_once_and_the_call_goes_on(make, monkeypatch):
    seen = []
    monkeypatch.setattr(
        sr._store.shm.names, "check_room", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    before = signal.signal(signal.SIGINT, lambda number, _: seen.append(number))
    try:
        assert len(make(in_file=False)) == 0
    finally:
        signal.signal(signal.SIGINT, before)
    assert seen == [signal.SIGINT]
