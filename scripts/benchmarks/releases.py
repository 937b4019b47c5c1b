"""The working tree against an earlier commit, in turns.

Each side runs this file in a process of its own, so what it times must work in both versions.
"""

import compileall
import itertools
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
from pages import ROOT
from results import Cost, Results, figure
from timing import interleave, micros, rounds_of, seconds_for, seconds_to_import
from workloads import BATCH, full_buffer, learner_step, td_errors, vector_rows

import shmreplay as sr

DEFAULT_COMMIT = "433bcf7"  # the last release
WORKS = (
    *("sample(256)", "sample(1)", "3-step sample", "windows 32 x 64", "update_priorities"),
    *("proportional sample + update", "rank sample + update"),
    "add",  # last, since it replaces the episodes that the others read
)
TARGET = 1.03
# These were slow in DEFAULT_COMMIT. Against any other, they have TARGET too.
LONG_WORKS = {"snapshot() of 1 GB": 0.28, "episodes()": 0.4, "every episode, 20 steps each": 0.4}
IMPORT, IMPORT_TARGET = "import shmreplay", 1.45  # times as long as NumPy's


@cache
def works():
    rows = vector_rows()
    plain, prioritized = full_buffer(rows), full_buffer(rows, priority=sr.Proportional())
    keys = itertools.cycle(np.random.default_rng(0).choice(prioritized.keys(), (4096, BATCH)))
    errors = td_errors()
    return {
        "sample(256)": partial(plain.sample, BATCH),
        "sample(1)": partial(plain.sample, 1),
        "3-step sample": partial(plain.sample, BATCH, n_step=3, gamma=0.99),
        "windows 32 x 64": partial(plain.sample_windows, 32, 64),
        "update_priorities": lambda: prioritized.update_priorities(next(keys), next(errors)),
        "proportional sample + update": learner_step(prioritized),
        "rank sample + update": learner_step(full_buffer(rows, priority=sr.Rank())),
        "add": partial(plain.add, *rows.one()),
    }


def long_works():
    """Each is made only when it is timed, as it needs much memory."""
    rows = vector_rows()

    def short_episodes():
        buffer = full_buffer(rows._replace(terminated=np.arange(len(rows.obs)) % 20 == 19))
        return lambda: sum(map(len, buffer.episodes()))

    return {
        "snapshot() of 1 GB": lambda: full_buffer(rows, 5).snapshot,
        "episodes()": lambda: full_buffer(rows).episodes,
        "every episode, 20 steps each": short_episodes,
    }


def second_of_two(call):
    """A virtual machine may give idle memory back to its host, and the first call pays for that."""
    call()
    return seconds_for(call)


@cache
def timer_of(work):
    if work in WORKS:
        return rounds_of(works()[work], 0.1)
    if work in LONG_WORKS:
        return partial(second_of_two, long_works()[work]())
    compileall.compile_dir(sr.__path__[0], quiet=1)  # as pip has done for NumPy
    return partial(seconds_to_import, work.removeprefix("import "))


def serve(one_round):
    """Say which package this is, and then time a round of each work that is named on stdin."""
    print(Path(sr.__file__).parents[1], flush=True)
    for work in map(str.strip, sys.stdin):
        print(one_round(work), flush=True)


@contextmanager
def timer_in(folder, script=__file__):
    """A function that times one round of a work, with the package that is in `folder`."""
    environment, pipe = os.environ | {"PYTHONPATH": str(folder)}, subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, script], stdin=pipe, stdout=pipe, text=True, env=environment
    ) as process:
        if Path(process.stdout.readline().strip()).resolve() != folder.resolve():
            raise RuntimeError(f"the package in {folder} did not start")

        def one_round(work):
            print(work, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield one_round


@contextmanager
def built(commit):
    with tempfile.TemporaryDirectory() as folder:
        archive, package = Path(folder, "source.tar"), Path(folder, "package")
        subprocess.run(["git", "-C", ROOT, "archive", "-o", archive, commit], check=True)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*install, package, archive], check=True)
        yield package


def releases(commit):
    table, ratios = [["µs a call", "working tree", commit, "times as long"]], []
    with built(commit) as package, timer_in(package) as earlier, timer_in(ROOT) as present:

        def compare(work, rounds):
            turns = {"now": partial(present, work), "then": partial(earlier, work)}
            now, then = interleave(turns, rounds).values()
            table.append([work, micros(now), micros(then), figure(now / then)])
            return now / then

        ratios += [Cost(work, commit, compare(work, 21), TARGET) for work in WORKS]
        for work, target in LONG_WORKS.items():
            target = target if commit == DEFAULT_COMMIT else TARGET
            ratios.append(Cost(work, commit, compare(work, 5), target))
        compare(IMPORT, 15)
        turns = {work: partial(present, work) for work in (IMPORT, "import numpy")}
        ours, numpys = interleave(turns, rounds=21).values()
        ratios.append(Cost(IMPORT, "import numpy", ours / numpys, IMPORT_TARGET))
    return Results(table, ratios)


if __name__ == "__main__":
    serve(lambda work: timer_of(work)())
