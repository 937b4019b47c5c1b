"""Variants of the core: one with crash points, and mutants of that which the suite must catch."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sysconfig

import numpy as np

from shmreplay import _core

from ..support import ROOT

SOURCE = ROOT / "shmreplay/csrc"
COMPILER = [
    *shlex.split(os.environ.get("CC", "cc")),
    *shlex.split(os.environ.get("SHMREPLAY_CFLAGS", "")),
]
FLAGS = [
    "-std=c11",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-D_GNU_SOURCE",
    "-DSHMREPLAY_CRASH_POINTS",
]
FLAGS += ["-isystem", sysconfig.get_path("include"), "-isystem", np.get_include()]


def build(folder, sources, edit=lambda text: text):
    """Compile these sources into the folder, and link them with the objects already in it."""
    copies = [folder / "_".join(source.relative_to(SOURCE).parts) for source in sources]
    for source, copy in zip(sources, copies, strict=True):  # names repeat between folders
        copy.write_text(edit(source.read_text()))
    subprocess.run([*COMPILER, *FLAGS, "-I", SOURCE, "-c", *copies], cwd=folder, check=True)
    library = folder / "_core.so"
    subprocess.run(
        [*COMPILER, "-shared", *folder.glob("*.o"), "-lm", "-pthread", "-o", library], check=True
    )
    spec = importlib.util.spec_from_file_location(f"{folder.name}._core", library)
    return importlib.util.module_from_spec(spec)


def mutate(core, folder, file, old, new):
    assert (SOURCE / file).read_text().count(old) == 1
    shutil.copytree(os.path.dirname(core.__file__), folder, ignore=shutil.ignore_patterns("*.so"))
    return build(folder, [SOURCE / file], lambda text: text.replace(old, new))


def use(core, monkeypatch):
    """Make handles that are opened from now on use this core."""
    for name in ("Core", "Plan", "Stream", "Pause", "Pin"):
        monkeypatch.setattr(_core, name, getattr(core, name))
