"""Running examples, and the code on the manual's pages, as a user would."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from .support import ROOT

FILTERS = [
    "error",
    "ignore:This process:DeprecationWarning",  # forks with threads, as in pyproject.toml
    "ignore:`torch.jit.script` is deprecated",  # as in pyproject.toml too
    "ignore:'demos.npz' has no next observations",  # the guide shows what that drops
]
STRICT = os.environ | {"PYTHONWARNINGS": ",".join(FILTERS)}  # which every child inherits
TUTORIAL = ROOT / "docs/tutorial.md"


def run(path, *arguments, needs=(), cwd=ROOT):
    if missing := [package for package in needs if not find_spec(package)]:
        pytest.skip(f"needs {missing[0]}")
    done = subprocess.run(
        [sys.executable, path, *arguments], capture_output=True, text=True, cwd=cwd, env=STRICT
    )
    assert done.returncode == 0, done.stderr
    # A thread, a finalizer or a child can fail without changing the exit status.
    assert not re.search(r"Warning: |Traceback \(most", done.stderr), done.stderr
    return done.stdout


def run_code(code, method, folder, needs=()):
    """As the main script of a Python whose default start method is `method`."""
    default = f"import multiprocessing; multiprocessing.set_start_method({method!r}, force=True)"
    (folder / "main.py").write_text(f"{default}\n{code}", "utf-8")
    save_tutorials("agent.py", folder)
    return run("main.py", needs=needs, cwd=folder)


def blocks_of(page, language="python"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def save_tutorials(name, folder):
    """The block that the tutorial has its reader save under this name."""
    [code] = [block for block in blocks_of(TUTORIAL) if block.startswith(f"# {name}\n")]
    (path := folder / name).write_text(code, "utf-8")
    return path
