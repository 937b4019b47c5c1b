"""Each example, briefly."""

import re
from functools import partial

import pytest

from .processes import START_METHODS
from .programs import run, run_code
from .support import ROOT

long = partial(pytest.param, marks=pytest.mark.long)


@pytest.mark.parametrize(
    "code",
    [
        "import warnings; warnings.warn('old', DeprecationWarning)",
        "open('main.py')",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'open(\"main.py\")'])",
    ],
)
def test_a_warning_fails_a_run(code, tmp_path):
    with pytest.raises(AssertionError, match="Warning"):
        run_code(code, None, tmp_path)


@pytest.mark.parametrize("method", [START_METHODS[0], *map(long, START_METHODS[1:])])
def test_the_demo_draws_three_kinds_of_batch(method, tmp_path):
    output = run_code((ROOT / "scripts/examples/demo.py").read_text("utf-8"), method, tmp_path)
    assert re.search(r"(?s)uniform .*rank-stratified .*bootstrap +obs \(5, 256, 4\)", output)


def test_priorities_cross_the_blind_cliffwalk_sooner():
    last_line = run("scripts/examples/blind_cliffwalk.py", "--states", "7").splitlines()[-1]
    _, uniform, rank, proportional = (int(word.replace(",", "")) for word in last_line.split())
    assert max(rank, proportional) < uniform / 2


@pytest.mark.extras
@pytest.mark.parametrize(
    ("example", "arguments", "result", "least"),
    [
        long("apex_dqn", "--goal 200", r"mean return (\d+)", 150),  # untrained, it gets 92
        long("pets_ensemble", "--epochs 4", r"(\d+)-fold", 10),
        long("acer", "--updates 300", r"mean return (\d+)", 60),
        ("impala", "--updates 100", r"mean return (\d+)", 60),  # untrained, it gets 22
        long("entity_dqn", "", r"mean return (\d+)", 168),  # taking the richest coin gets 162
        long("her_bitflip", "--cycles 40", r"cycle +40: (\d+)", 90),
        long("r2d2", "--updates 1000", r"mean return (\d+)", 120),  # without memory, it gets 67
    ],
)
def test_an_agent_trains(example, arguments, result, least):
    output = run(f"scripts/examples/{example}.py", *arguments.split(), needs=["torch"])
    assert int(re.search(result, output)[1]) >= least


@pytest.mark.extras
@pytest.mark.long
def test_the_jax_agent_beats_its_data():
    output = run("scripts/examples/jax_dqn.py", needs=["jax"])
    assert int(re.search(r"mean return (\d+)", output)[1]) >= 100  # the data's is 22


@pytest.mark.extras
def test_pong_frames_come_back_exactly():
    output = run("scripts/examples/atari_frames.py", "--rows", "2000", needs=["ale_py", "cv2"])
    assert int(re.search(r"All 2,000 rows match, at (\d+) bytes", output)[1]) <= 400


@pytest.mark.extras
@pytest.mark.long
def test_sb3s_dqn_learns_a_rare_reward_with_priorities_and_without():
    output = run("scripts/examples/sb3_priorities.py", "--seeds", "1", needs=["stable_baselines3"])
    uniform, prioritized = map(float, re.findall(r"errors (\S+)", output))
    assert max(uniform, prioritized) < 0.05  # untrained, both have 0.4


@pytest.mark.extras
@pytest.mark.long
def test_a_cloned_policy_beats_the_mean_action_on_held_out_episodes(tmp_path):
    from .files import lerobot

    folder = lerobot.write(tmp_path, lengths=dict.fromkeys(range(10), 20))
    arguments = (
        str(folder),
        "--updates",
        "150",
        "--image-size",
        "16",
        "24",
        "--ends",
        "terminated",
    )
    output = run("scripts/examples/robot_cloning.py", *arguments, needs=["torch"])
    error, constant = map(float, re.search(r"error (\S+), against (\S+)", output).groups())
    assert error < constant / 2
