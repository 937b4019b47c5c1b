"""Variants of the core: one with crash points, and mutants of that which the suite must catch."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from ..support import ROOT
from ..systems import SYSTEM
from .cores import load

SOURCE = ROOT / "shmreplay/csrc"
LIBRARY = f"_core{EXTENSION_SUFFIXES[-1]}"
LINKING = {"linux": [], "darwin": ["-undefined", "dynamic_lookup"]}


def build(folder, sources=None, edit=lambda text: text):
    """Compile these sources into the folder, and link them with the objects already in it."""
    import setup  # slow, for a child that only imports a test's module

    if SYSTEM == "windows":
        compiler, linking = setup.WINDOWS_COMPILER, setup.windows_libraries()
    else:
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-fPIC", "-pthread"]
        linking = [*LINKING[sys.platform], "-lm"]
    flags = ["-DSHMREPLAY_CRASH_POINTS", "-O1", "-Wno-unused-parameter"]  # a mutant may have one
    flags += ["-I", SOURCE, "-isystem", sysconfig.get_path("include")]
    for source in sources or setup.sources(SYSTEM):
        copy = folder / source.replace("/", "_")  # names repeat between folders
        copy.write_text(edit((SOURCE / source).read_text()))
        command = [*compiler, *setup.FLAGS, *flags, "-c", copy, "-o", copy.with_suffix(".o")]
        subprocess.run(command, check=True)
    command = [*compiler, *setup.EXTRA_FLAGS, "-shared", *folder.glob("*.o"), *linking]
    subprocess.run([*command, "-o", folder / LIBRARY], check=True)
    return load(folder / LIBRARY)


def mutate(core, folder, file, old, new):
    assert (SOURCE / file).read_text().count(old) == 1
    shutil.copytree(Path(core.__file__).parent, folder, ignore=shutil.ignore_patterns("_core.*"))
    return build(folder, [file], lambda text: text.replace(old, new))
