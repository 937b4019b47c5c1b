"""Each example, briefly, and every code block of the README and the docs."""

import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

import shmreplay as sr

from .support import ROOT, START_METHODS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(path, *arguments, needs=(), cwd=ROOT):
    if missing := [package for package in needs if not find_spec(package)]:
        pytest.skip(f"needs {missing[0]}")
    done = subprocess.run(
        [sys.executable, path, *arguments], capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_code(code, method, folder, needs=()):
    """As the main script of a Python whose default start method is `method`."""
    default = f"import multiprocessing; multiprocessing.set_start_method({method!r}, force=True)"
    (folder / "main.py").write_text(f"{default}\n{code}")
    return run("main.py", needs=needs, cwd=folder)


@pytest.mark.parametrize("method", START_METHODS)
def test_the_demo_draws_three_kinds_of_batch(method, tmp_path):
    output = run_code((ROOT / "scripts/examples/demo.py").read_text(), method, tmp_path)
    assert re.search(r"(?s)uniform .*rank-stratified .*bootstrap +obs \(5, 256, 4\)", output)


def test_priorities_cross_the_blind_cliffwalk_sooner():
    last_line = run("scripts/examples/blind_cliffwalk.py", "--states", "7").splitlines()[-1]
    _, uniform, rank, proportional = (int(word.replace(",", "")) for word in last_line.split())
    assert max(rank, proportional) < uniform / 2


@pytest.mark.extras
@pytest.mark.parametrize(
    ("example", "arguments", "result", "least"),
    [
        ("apex_dqn", "--goal 200", r"mean return (\d+)", 150),  # untrained, it gets 91
        ("pets_ensemble", "--epochs 4", r"(\d+)-fold", 10),
        ("acer", "--updates 500", r"mean return (\d+)", 40),
    ],
)
def test_an_agent_trains(example, arguments, result, least):
    output = run(f"scripts/examples/{example}.py", *arguments.split(), needs=["torch"])
    assert int(re.search(result, output)[1]) >= least


@pytest.mark.extras
def test_pong_frames_come_back_exactly():
    output = run("scripts/examples/atari_frames.py", "--rows", "2000", needs=["ale_py", "cv2"])
    assert int(re.search(r"All 2,000 rows match, at (\d),(\d+) ", output).expand(r"\1\2")) <= 8000


def blocks_of(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


def start_methods_for(page):
    starts_workers = page.stem in ("README", "writing")
    return START_METHODS if starts_workers else [None]


# The Ray page is run with the other tests that need a cluster.
@pytest.mark.parametrize(
    ("page", "method"),
    [
        pytest.param(
            page,
            method,
            id=f"{page.name}-{method or 'default'}",
            marks=[pytest.mark.extras] * (page.stem == "integrations"),
        )
        for page in PAGES
        if blocks_of(page) and page.stem != "ray"
        for method in start_methods_for(page)
    ],
)
def test_a_pages_code_runs_in_order(page, method, tmp_path):
    needs = ["stable_baselines3"] * (page.stem == "integrations")
    run_code("\n".join(blocks_of(page)), method, tmp_path, needs)


def test_every_public_name_has_a_docstring_and_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text()
    for name in sr.__all__:
        public = getattr(sr, name)
        members = {member: getattr(public, member) for member in dir(public) if member[0] != "_"}
        methods = {
            m: x
            for m, x in members.items()
            if (callable(x) or isinstance(x, property))
            and not hasattr(Exception, m)
            and not hasattr(OSError, m)
        }
        for each, value in {name: public, **methods}.items():
            assert value.__doc__, f"{name}.{each}"
            assert re.search(rf"[`.]{each}\b", reference), f"{name}.{each}"
