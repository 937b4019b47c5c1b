import os
import subprocess
import sys
from argparse import ArgumentTypeError

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._cli.arguments import count
from shmreplay._cli.text import explain
from shmreplay._os import processes

from ..processes import PATIENCE
from ..support import (
    ROOT,
    add_episode,
    add_steps,
    exists,
    run_script,
    script,
    wait_until,
    with_private_names,
)
from ..systems import OWN_TERMINAL, SYSTEM, press_ctrl_c, segment_path
from .command import COMMAND, PIPES, as_json, shmreplay


def test_sizes_may_be_typed_in_several_ways():
    assert {count(text) for text in ("1000000", "1_000_000", "1e6", "1M", "1000k", "0.001G")} == {
        10**6
    }
    for text in ("", "0", "-1", "1.5", "1,5", "1MB", "nan", "1e99"):
        with pytest.raises(ArgumentTypeError):
            count(text)


@pytest.mark.system
def test_fill_reports_tidily():
    done = shmreplay("fill", "CartPole-v1", "--size", "2k", "--workers", 2)
    assert done.stdout.startswith("Added 2,000 transitions")
    assert "Nothing was kept" in done.stdout
    assert len(done.stderr.splitlines()) <= 3
    assert "100%" in done.stderr


def test_fill_takes_every_option_and_prints_only_json(tmp_path):
    arguments = "--size 300 --capacity 1k --workers 1 --num-envs 2 --seed 0 --max-episode-steps 10"
    report = as_json(
        *("Pendulum-v1", *arguments.split(), "--priority", "rank", "--env-kwargs", '{"g": 0}'),
        *("--out", tmp_path / "a b.npz"),
        command=[sys.executable, ROOT / "scripts/fill.py"],
    )
    assert (report["size"], report["capacity"], report["episodes"]) == (300, 1000, 30)
    with sr.ReplayBuffer.load(tmp_path / "a b.npz") as loaded:
        assert (len(loaded), loaded.options.priority) == (300, sr.Rank())


def test_a_named_buffer_is_filled_listed_saved_removed_and_loaded(name, tmp_path):
    assert (
        as_json("fill", "CartPole-v1", "--size", 2, "--capacity", 500, "--name", name)[
            "mean_return"
        ]
        is None
    )
    quiet = shmreplay("fill", "CartPole-v1", "--name", name, "--quiet")
    assert (quiet.stdout, quiet.stderr) == ("", "")
    [entry] = [entry for entry in as_json("ls") if entry["name"] == name]
    assert (entry["size"], entry["persist"], entry["processes"]) == (500, True, [])
    assert "500 of 500" in shmreplay("ls").stdout
    assert (
        "--capacity"
        in shmreplay("fill", "CartPole-v1", "--name", name, "--capacity", 9, status=2).stderr
    )
    assert "environment gives" in shmreplay("fill", "Pendulum-v1", "--name", name, status=1).stderr
    shmreplay("save", name, tmp_path / "file")
    shmreplay("rm", name)
    assert not exists(name)
    shmreplay("load", tmp_path / "file", "--name", name)
    assert as_json("info", name)["size"] == 500


def test_info_describes_buffers_and_files_alike(make, tmp_path):
    buffer = make(5, priority=sr.Proportional(), extras={})
    for rewards in ([9, 9], [1, 2], [3, 4]):
        add_episode(buffer, range(3), rewards=rewards)
    buffer.update_priorities([5], [6])
    buffer.save(tmp_path / "file")
    live, saved = as_json("info", buffer.name), as_json("info", tmp_path / "file")
    for about in (live, saved):
        assert (about["size"], about["capacity"], about["episodes"]) == (5, 5, 3)
        assert about["returns"] == {"count": 2, "mean": 5, "min": 3, "max": 7}
        assert about["priorities"] == {"count": 5, "mean": 2, "min": 1, "max": 6}
        assert about["fields"]["action"] == {"shape": [], "dtype": "int64"}
    assert os.getpid() in [process["pid"] for process in live["processes"]]
    assert "mean 5, min 3, max 7" in shmreplay("info", buffer.name).stdout

    np.savez(tmp_path / "other", obs=[0], action=[0], next_obs=[1], reward=[2], terminated=[1])
    assert "mean 2" in shmreplay("info", tmp_path / "other.npz").stdout


@pytest.mark.system
def test_users_text_cannot_steer_the_terminal(make):
    output = shmreplay("info", make(obs={"é\x1b[2J\n": sr.Field()}).name).stdout
    assert "obs.é\\x1b[2J\\n" in output


def test_watch_shows_rates_until_the_buffer_is_removed(make):
    buffer = make()
    with subprocess.Popen([*COMMAND, "watch", buffer.name], **PIPES) as watch:
        assert watch.stdout.readline() == "0 of 100 rows | added 0/s | sampled 0/s\n"
        add_steps(buffer, 1000)
        while "added 0/s" in (line := watch.stdout.readline()):
            pass
        assert line.startswith("100 of 100 rows | added ")
        buffer.unlink()
        assert watch.communicate(timeout=PATIENCE)[0].endswith("was removed.\n")
    assert watch.returncode == 0


@pytest.mark.system
def test_ctrl_c_saves_what_was_collected(name, tmp_path):
    command = [*COMMAND, "fill", "Acrobot-v1", "--size", "3M", "--name", name]
    command += ["--out", tmp_path / "f"]
    if SYSTEM == "windows":  # where Ctrl-C would end a second worker that was still starting
        command += ["--workers", "1"]
    with subprocess.Popen(command, **OWN_TERMINAL, **PIPES) as fill:
        wait_until(lambda: exists(name))
        sr.ReplayBuffer.attach(name).sample(1, min_size=100, timeout=PATIENCE)
        press_ctrl_c(fill.pid)
        errors = fill.communicate(timeout=PATIENCE)[1]
    assert (fill.returncode, "Traceback" in errors) == (130, False), errors
    assert len(sr.ReplayBuffer.load(tmp_path / "f")) == len(sr.ReplayBuffer.attach(name)) >= 100


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("fill CartPol-v1", 1, "Did you mean: `CartPole`"),
        ("fill Taxi-v1", 1, "deprecated"),
        ("fill no_such_package:Env-v0", 1, "No module named"),
        ("fill CartPole-v1 --env-kwargs {g:1}", 2, "JSON"),
        ('fill CartPole-v1 --env-kwargs {"gravity":1}', 1, "gravity"),
        ("fill CartPole-v1 --size 2k --capacity 1k", 2, "above the capacity"),
        ("fill CartPole-v1 --out no/such/folder.npz", 2, "does not exist"),
        ("fill CartPole-v1 --name a*b", 2, "cannot name"),
        ("info no-such-thing", 1, "no buffer or file"),
        ("info README.md", 1, "not an .npz"),
        ("watch no-such-thing", 1, "no buffer"),
        ("load no-such-file --name x", 1, "no-such-file: "),
    ],
)
def test_a_mistake_is_one_clear_line(arguments, status, message):
    done = shmreplay(*arguments.split(), status=status)
    [line] = done.stderr.splitlines()
    assert message in line
    assert done.stdout == ""


@pytest.mark.system
def test_rm_leaves_other_programs_segments_alone(name, make):
    segment_path(name).write_bytes(b"someone else's")
    ours = make().name
    assert "left alone" in shmreplay("rm", name, ours, status=1).stderr
    assert (exists(name), exists(ours)) == (True, False)


@pytest.mark.system
def test_clean_removes_only_our_abandoned_segments(tmp_path):
    creator = """
        def make(name, **options):
            return sr.ReplayBuffer(4, sr.Field(), sr.Field(), name=name, **options)
        sr._store.janitor.watch = lambda *_: None  # as if it died too
        kept = [make("abandoned"), make("orphan-in-use"), make("persistent", persist=True)]
        print(flush=True)
        input()
        os.kill(os.getpid(), 9)
    """
    code = f"""
        from subprocess import PIPE, Popen, run
        with Popen({script(creator)!r}, stdin=PIPE, stdout=PIPE) as creator:
            creator.stdout.readline()
            kept = sr.ReplayBuffer.attach("orphan-in-use").view()
            creator.communicate(b"\\n")
        used = sr.ReplayBuffer(4, sr.Field(), sr.Field(), name="in-use")
        (sr._os.host.folder / "foreign").touch()
        getattr(os, "mkfifo", os.mkdir)(sr._os.host.folder / "odd")
        run([sys.executable, "-m", "shmreplay", "clean"], check=True)
        print(*sorted(os.listdir(sr._os.host.folder)))
        for name in ("persistent", "orphan-in-use"):
            sr.ReplayBuffer.attach(name).unlink()
    """
    output = run_script(code, **with_private_names(tmp_path))
    assert output == "Removed abandoned.\nforeign in-use odd orphan-in-use persistent"


def test_an_ambiguous_file_is_explained_in_flags_that_then_work(tmp_path, name):
    rows = np.arange(6)
    np.savez(path := tmp_path / "d.npz", obs=rows, action=rows, r=rows, done=rows % 4 == 3)
    assert f"--fields {processes.quote('reward=NAME')}" in shmreplay("info", path, status=1).stderr
    error = shmreplay("load", path, "--fields", "reward=r", "--name", name, status=1).stderr
    assert "--max-episode-steps 4" in error
    assert "--ends terminated" in error
    assert as_json("info", path, "--fields", "reward=r", "terminated=done")["size"] == 5
    done = shmreplay("load", path, "--fields", "reward=r", "--max-episode-steps", 4, "--name", name)
    assert "holds 4 rows" in done.stdout
    assert "2 last rows" in done.stderr
    shmreplay("info", path, "--fields", "reward", status=2)
    shmreplay("info", name, "--fields", "reward=r", status=2)


def test_advice_is_spelled_for_the_command_line():
    advice = 'pass fields={"obs": "cam-é", "action": "a,b"}, or leave it out with like='
    pairs = f"{processes.quote('obs=cam-é')} {processes.quote('action=a,b')}"
    assert explain(sr.FormatError(advice)) == (
        f"pass --fields {pairs}, or leave it out in Python, with like="
    )
