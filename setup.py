"""Builds the C core. Everything else about the package is in pyproject.toml.

SHMREPLAY_SYSTEM=macos builds macOS's lock and segments on Linux, so that they can be tested there.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("shmreplay/csrc")
PORTABLE = ["binding/portable.c", "os/owner_mutex.c"]
OWN_SOURCES = {
    "linux": ["binding/linux.c", "os/robust_mutex.c", "os/posix.c", "os/linux.c"],
    "macos": [*PORTABLE, "os/posix_roll.c", "os/posix.c"],
    "windows": [*PORTABLE, "os/windows_roll.c", "os/windows.c"],
}
SYSTEMS = {"linux": "linux", "darwin": "macos", "win32": "windows"}
ZIG = [sys.executable, "-m", "ziglang", "cc"]
WINDOWS_COMPILER = [*ZIG, "-target", "x86_64-windows-gnu"]
# Unlike CFLAGS, these come after Python's own flags, so test builds can override any of them.
EXTRA_FLAGS = shlex.split(os.environ.get("SHMREPLAY_CFLAGS", ""))
# Free-threaded Python has no stable ABI, so there the core is built for that version alone.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")
FLAGS = [
    *(
        "-std=c11",
        "-O3",
        "-fvisibility=hidden",
        "-fno-math-errno",
        "-fno-trapping-math",
        "-D_GNU_SOURCE=1",
    ),
    "-ffp-contract=off",  # so that sums of priorities round alike wherever they are computed
    *("-Wall", "-Wextra", "-Wshadow", "-isystem", numpy.get_include()),
    *(["-DPy_LIMITED_API=0x030A0000"] if STABLE_ABI else []),
    *EXTRA_FLAGS,
]


def sources(system: str) -> list[str]:
    """Relative to CORE."""
    of_others = {name for own in OWN_SOURCES.values() for name in own} - {*OWN_SOURCES[system]}
    everything = (Path(__file__).parent / CORE).rglob("*.c")
    return sorted(
        {f"{x.parent.name}/{x.name}".removeprefix("csrc/") for x in everything} - of_others
    )


def windows_libraries() -> list[str]:
    python = "python3" if STABLE_ABI else f"python3{sys.version_info.minor}t"
    return [f"-L{Path(sys.base_prefix, 'libs')}", f"-l{python}", "-lbcrypt"]


class BuildWithZig(build_ext):
    """The core is C11 with atomics and GNU built-ins, which Microsoft's compiler lacks."""

    def build_extensions(self) -> None:
        [core] = self.extensions
        target = Path(self.get_ext_fullpath(core.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        includes = ["-I", str(CORE), "-isystem", sysconfig.get_path("include")]
        command = [*WINDOWS_COMPILER, *FLAGS, *includes, "-shared", "-s", *core.sources]
        subprocess.run([*command, *windows_libraries(), "-o", target], check=True)
        for import_library in target.parent.glob("*.lib"):
            import_library.unlink()


if __name__ == "__main__":
    system = os.environ.get("SHMREPLAY_SYSTEM") or SYSTEMS.get(sys.platform)
    if system not in OWN_SOURCES:
        sys.exit(f"shmreplay runs on Linux, macOS and Windows, not {system or sys.platform}.")
    extension = Extension(
        "shmreplay._core",
        sources=[f"{CORE.as_posix()}/{name}" for name in sources(system)],
        depends=sorted(path.as_posix() for path in CORE.rglob("*.h")),
        include_dirs=[str(CORE)],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread", *EXTRA_FLAGS],
        libraries=["m"],
        py_limited_api=STABLE_ABI,
    )
    wheel_options = {"py_limited_api": "cp310"} if STABLE_ABI else {}
    setup(
        ext_modules=[extension],
        cmdclass={"build_ext": BuildWithZig} if system == "windows" else {},
        # Forced, or a core that was built with other options would be taken as up to date.
        options={"bdist_wheel": wheel_options, "build_ext": {"force": True}},
    )
