"""Ctrl-C ends a command with status 130, wherever it falls."""

import signal
import sys
import weakref

import numpy as np
import pytest

from shmreplay._cli import main, monitor
from shmreplay._containers.archive import parsing


def press():
    signal.raise_signal(signal.SIGINT)


def in_a_finalizer():
    weakref.finalize(set(), press)


def as_another_error():
    with parsing("a file"):
        try:
            press()
        except KeyboardInterrupt:
            raise RuntimeError("a callback failed") from None


@pytest.mark.parametrize("lose", [in_a_finalizer, as_another_error])
def test_an_interrupt_that_is_lost_still_counts(run, monkeypatch, lose):
    before = signal.getsignal(signal.SIGINT), sys.unraisablehook
    monkeypatch.setattr(monitor, "run_ls", lambda _: lose())
    assert run("ls", status=130) == ""
    assert (signal.getsignal(signal.SIGINT), sys.unraisablehook) == before


@pytest.mark.parametrize("command", [["info"], ["info", "--values"], ["show", "--out", "x.gif"]])
def test_reading_hdf5_stops_there(run, capsys, tmp_path, monkeypatch, command):
    h5py, _ = map(pytest.importorskip, ("h5py", "av"))
    monkeypatch.chdir(tmp_path)
    with h5py.File("demos.hdf5", "w") as file:
        for number in range(3):
            demo = file.create_group(f"data/demo_{number}")
            demo["obs/camera"] = np.zeros((4, 16, 16, 3), "uint8")
            demo["actions"] = demo["rewards"] = np.ones(4)
            demo.attrs["success"] = True
    from shmreplay._containers.hdf5 import Checked

    read = Checked._read
    with monkeypatch.context() as patch:
        patch.setattr(Checked, "_read", lambda *args: in_a_finalizer() or read(*args))
        assert main([*command, "demos.hdf5"]) == 130
    assert (*capsys.readouterr(), (tmp_path / "x.gif").exists()) == ("", "", False)
    assert run(*command, "demos.hdf5")
