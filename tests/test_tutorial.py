"""The tutorial, followed step by step."""

import re
import subprocess
import sys
from contextlib import contextmanager
from itertools import islice

import pytest

from .processes import PATIENCE
from .programs import STRICT, TUTORIAL, blocks_of, run, save_tutorials
from .systems import OWN_TERMINAL, press_ctrl_c, real_pid, segment_path

MOST_REPORTS = 50  # it takes two or three


def test_the_first_script_prints_what_the_page_says(tmp_path):
    output = run(save_tutorials("first.py", tmp_path), cwd=tmp_path)
    assert f"It prints `{output.strip()}`" in TUTORIAL.read_text("utf-8")


@pytest.fixture
def training(tmp_path, name):
    """Runs the script, under a name of this test's own, until Ctrl-C at the block's end."""
    save_tutorials("agent.py", tmp_path)
    script = save_tutorials("train.py", tmp_path)
    script.write_text(script.read_text("utf-8").replace('"tutorial"', repr(name)), "utf-8")

    @contextmanager
    def training():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, script]
        with subprocess.Popen(command, cwd=tmp_path, env=STRICT, **pipes, **OWN_TERMINAL) as child:
            try:
                yield map(numbers_in, child.stdout)
                press_ctrl_c(real_pid(child))
                assert (child.communicate(timeout=PATIENCE)[1], child.returncode) == ("", 0)
            finally:
                child.kill()
        assert not segment_path(name).exists()

    return training


def numbers_in(line):
    return [int(number) for number in re.findall(r"\d+", line.replace(",", ""))]


def test_the_agent_learns_is_stopped_and_resumes(training, tmp_path):
    with training() as lines:
        assert next(lines) == [0]
        steps = next(steps for steps, score in islice(lines, MOST_REPORTS) if score > 150)
    has_net = "import train; print(train.start()[1]['w'].any())"
    assert run("-c", has_net, cwd=tmp_path).strip() == "True"
    with training() as lines:
        assert next(lines) >= [min(steps, 100_000)]
        assert next(lines)[0] > steps


@pytest.mark.extras
def test_the_run_can_be_looked_at_live_and_saved(training, name, tmp_path):
    pytest.importorskip("matplotlib")

    def look_at(target):
        commands = blocks_of(TUTORIAL, "sh")[0].replace("tutorial", target).splitlines()
        info, _ = (run("-m", *command.split(), cwd=tmp_path) for command in commands)
        assert re.search(r"(?s)returns .*priorities .*VALUES", info)
        assert (tmp_path / "best.png").read_bytes().startswith(b"\x89PNG")
        (tmp_path / "best.png").unlink()

    with training() as lines:
        assert len([*islice(lines, 2)]) == 2
        look_at(name)
    look_at("run.npz")
