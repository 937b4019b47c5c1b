"""Variants of the core: one with crash points, and mutants of that which the suite must catch."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from shmreplay import _core
from shmreplay._os import host

from .. import processes
from ..support import ROOT
from ..systems import SYSTEM

SOURCE = ROOT / "shmreplay/csrc"
LIBRARY = f"_core{EXTENSION_SUFFIXES[-1]}"
LINKING = {"linux": [], "darwin": ["-undefined", "dynamic_lookup"]}


def build(folder, sources=None, edit=lambda text: text):
    """Compile these sources into the folder, and link them with the objects already in it."""
    import setup  # slow, for a child that needs only `load`

    if SYSTEM == "windows":
        compiler, linking = setup.WINDOWS_COMPILER, setup.windows_libraries()
    else:
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-fPIC", "-pthread"]
        linking = [*LINKING[sys.platform], "-lm"]
    flags = ["-DSHMREPLAY_CRASH_POINTS", "-I", SOURCE, "-isystem", sysconfig.get_path("include")]
    for source in sources or setup.sources(SYSTEM):
        copy = folder / source.replace("/", "_")  # names repeat between folders
        copy.write_text(edit((SOURCE / source).read_text()))
        command = [*compiler, *setup.FLAGS, *flags, "-c", copy, "-o", copy.with_suffix(".o")]
        subprocess.run(command, check=True)
    command = [*compiler, *setup.EXTRA_FLAGS, "-shared", *folder.glob("*.o"), *linking]
    subprocess.run([*command, "-o", folder / LIBRARY], check=True)
    return load(folder / LIBRARY)


def load(library):
    spec = importlib.util.spec_from_file_location(f"{library.parent.name}._core", library)
    core = importlib.util.module_from_spec(spec)
    if hasattr(core, "enroll"):
        host.lock_scope()
        assert core.enroll(host.roll)
    return core


def mutate(core, folder, file, old, new):
    assert (SOURCE / file).read_text().count(old) == 1
    shutil.copytree(Path(core.__file__).parent, folder, ignore=shutil.ignore_patterns("_core.*"))
    return build(folder, [file], lambda text: text.replace(old, new))


def use(core, monkeypatch):
    """Make handles that are opened from now on use this core, here and in children."""
    _replace_types(core, monkeypatch.setattr)
    monkeypatch.setattr(processes, "preparations", [partial(_use_in_child, Path(core.__file__))])


def _use_in_child(library):
    _replace_types(load(library), setattr)
    processes.preparations = [partial(_use_in_child, library)]


def _replace_types(core, replace):
    for name in ("Core", "Plan", "Stream", "Pause", "Pin"):
        replace(_core, name, getattr(core, name))
