"""The lock of macOS and Windows, built on Linux, against Linux's own."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from results import Cost, Results
from timing import interleave, rounds_elsewhere
from workloads import BATCH, full_buffer, vector_rows

import shmreplay as sr

ROOT = Path(__file__).parents[2]


def call_of(work, is_portable):
    assert is_portable == (sr._core.MUTEX_KIND == "owner word")
    buffer = full_buffer(rows := vector_rows())
    return partial(buffer.add, *rows.one()) if work == "add" else partial(buffer.sample, BATCH)


def locks():
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "shmreplay", Path(folder, "shmreplay"))
        for name in ("setup.py", "pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, folder)
        build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        subprocess.run(
            build, cwd=folder, env=os.environ | {"SHMREPLAY_SYSTEM": "macos"}, check=True
        )
        for work in ("add", "sample"):
            with (
                rounds_elsewhere({}, call_of, work, False) as native,
                mock.patch("sys.path", [folder, *sys.path]),  # which a child is given
                rounds_elsewhere({}, call_of, work, True) as portable,
            ):
                seconds = interleave({"native": native, "portable": portable}, rounds=21)
            costs.append(Cost(work, "Linux's own", seconds["portable"] / seconds["native"], 1.2))
    return Results.of(costs)
