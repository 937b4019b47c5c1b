"""Timing in interleaved rounds, so that a noisy moment hurts every contender alike."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
import timeit
from contextlib import contextmanager

ROUNDS = 7
ROUND_SECONDS = 0.25  # long enough for several re-sorts of a million ranks


def rounds_of(call, seconds=ROUND_SECONDS):
    """A function that times one round, in seconds a call."""
    call()
    count = 1
    while (taken := timeit.timeit(call, number=count)) < seconds / 10:
        count *= 4
    count = max(int(count * seconds / taken), 1)
    return lambda: timeit.timeit(call, number=count) / count


def interleave(measures, rounds=ROUNDS):
    """The median of each named measurement, over rounds in which all take a turn."""
    samples = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in measures}


def compare(calls, rounds=ROUNDS):
    return interleave({name: rounds_of(call) for name, call in calls.items()}, rounds)


def seconds_for(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def seconds_to_import(package):
    """In a new process, which must not find the package in the current folder instead."""
    code = f"from time import perf_counter as t; s = t(); import {package}; print(t() - s)"
    return float(
        subprocess.check_output([sys.executable, "-c", code], cwd=os.path.dirname(__file__))
    )


def micros(seconds):
    if seconds is None:
        return ""
    return f"{seconds * 1e6:,.0f}" if seconds >= 1e-4 else f"{seconds * 1e6:.3g}"


def _serve_rounds(make_call, args, pipe):
    one_round = rounds_of(make_call(*args))
    pipe.send("ready")
    while pipe.recv():
        pipe.send(one_round())


@contextmanager
def rounds_elsewhere(environment, make_call, *args):
    """As `rounds_of(make_call(*args))`, in a process with these environment variables."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve_rounds, args=(make_call, args, theirs), daemon=True)
    os.environ.update(environment)
    process.start()
    for name in environment:
        del os.environ[name]
    theirs.close()
    ours.recv()
    yield lambda: ours.send(True) or ours.recv()
    ours.send(False)
    process.join()
