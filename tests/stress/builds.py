"""Variants of the core: one with crash points, and mutants of that which the suite must catch."""

import os
import shlex
import subprocess
import sys
import sysconfig
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from ..state import c_assertions
from ..support import ROOT
from ..systems import SYSTEM
from .cores import load

SOURCE = ROOT / "shmreplay/csrc"
LIBRARY = f"_core{EXTENSION_SUFFIXES[-1]}"
LINKING = {"linux": [], "darwin": ["-undefined", "dynamic_lookup"]}


def run_compiler(*arguments):
    import setup  # slow, for a child that only imports a test's module

    if SYSTEM == "windows":
        compiler = setup.WINDOWS_COMPILER
    else:
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-fPIC", "-pthread"]
    flags = ["-DSHMREPLAY_CRASH_POINTS", "-O1", "-Wno-unused-parameter"]  # a mutant may have one
    flags += ["-I", SOURCE, "-isystem", sysconfig.get_path("include")]
    subprocess.run([*compiler, *setup.FLAGS, *flags, *arguments], check=True)


@cache
def compiled(source, folder):
    """What to link for this source file."""
    if SYSTEM == "windows":  # zig compiles as it links, and has a cache of its own
        return source
    target = folder / f"{source.parent.name}_{source.stem}.o"  # names repeat between folders
    run_compiler("-c", source, "-o", target)
    return target


def link(folder, parts):
    import setup

    if SYSTEM == "windows":
        linking = ["-s", *setup.windows_libraries()]
    else:
        linking = [*LINKING[sys.platform], "-lm"]
    run_compiler("-shared", *parts, *linking, "-o", folder / LIBRARY)
    return load(folder / LIBRARY)


def parts_in(folder):
    import setup

    return {name: compiled(SOURCE / name, folder) for name in setup.sources(SYSTEM)}


def build(folder):
    (checks := folder / "state.c").write_text(c_assertions())
    return link(folder, [compiled(checks, folder), *parts_in(folder).values()])


def mutate(core, folder, file, old, new):
    """Only that file is compiled again."""
    text = (SOURCE / file).read_text()
    assert text.count(old) == 1
    folder.mkdir()
    (mutant := folder / "mutant.c").write_text(text.replace(old, new))
    parts = parts_in(Path(core.__file__).parent) | {file: compiled(mutant, folder)}
    return link(folder, parts.values())
