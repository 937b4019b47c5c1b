"""Builds the C core. Everything else about the package is in pyproject.toml."""

import os
import shlex
import sys
import sysconfig
from pathlib import Path

import numpy
from setuptools import Extension, setup

if sys.platform != "linux" and "sdist" not in sys.argv:
    sys.exit("shmreplay runs only on Linux, whose robust mutexes let it survive a killed process.")

CORE = Path("shmreplay/csrc")
# Unlike CFLAGS, these come after Python's own flags, so test builds can override any of them.
extra_flags = shlex.split(os.environ.get("SHMREPLAY_CFLAGS", ""))
# Free-threaded Python has no stable ABI, so there the core is built for that version alone.
stable_abi = not sysconfig.get_config_var("Py_GIL_DISABLED")
abi_macros = [("Py_LIMITED_API", "0x030A0000")] if stable_abi else []

setup(
    ext_modules=[
        Extension(
            "shmreplay._core",
            sources=sorted(map(str, CORE.rglob("*.c"))),
            depends=sorted(map(str, CORE.rglob("*.h"))),
            include_dirs=[str(CORE)],
            define_macros=[*abi_macros, ("_GNU_SOURCE", "1")],
            extra_compile_args=[
                *("-std=c11", "-O3", "-fvisibility=hidden", "-fno-math-errno"),
                *("-Wall", "-Wextra", "-Wshadow", "-isystem", numpy.get_include()),
                *extra_flags,
            ],
            extra_link_args=["-pthread", *extra_flags],
            libraries=["m"],
            py_limited_api=stable_abi,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if stable_abi else {},
)
