"""Discarding episodes, drawing past them, and copying a buffer."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from results import Cost, Results
from timing import compare, interleave, seconds_for
from workloads import BATCH, EPISODE, full_buffer, learner_step, vector_rows

import shmreplay as sr


def halved(buffer):
    starts = buffer.keys()[::EPISODE]
    buffer.discard(np.random.default_rng(0).permutation(starts)[: len(starts) // 2])
    return buffer


def draws(rows):
    reads = {
        "sample(256)": (None, lambda x: partial(x.sample, BATCH)),
        "3-step sample": (None, lambda x: partial(x.sample, BATCH, n_step=3, gamma=0.99)),
        "windows 32 x 64": (None, lambda x: partial(x.sample_windows, 32, 64)),
        "sample among the newest 100,000": (None, lambda x: partial(x.sample, BATCH, newest=10**5)),
        "proportional sample + update": (sr.Proportional(), learner_step),
        "rank sample + update": (sr.Rank(), learner_step),
    }
    for name, (priority, call) in reads.items():
        with (
            full_buffer(rows, priority=priority) as whole,
            halved(full_buffer(rows, priority=priority)) as half,
        ):
            past, plain = compare({"half": call(half), "whole": call(whole)}, 5).values()
        yield Cost(f"{name}, with half discarded", "none discarded", past / plain, 2)


def seconds_a_row(buffer, episodes):
    """Each round discards other episodes."""
    starts = iter(np.random.default_rng(0).permutation(buffer.keys()[::EPISODE]))
    return lambda: seconds_for(buffer.discard, [next(starts) for _ in range(episodes)]) / episodes


def discards(rows):
    with full_buffer(rows, priority=sr.Rank()) as large:
        with full_buffer(rows.first(100 * EPISODE), priority=sr.Rank()) as small:
            turns = {"large": seconds_a_row(large, 5), "small": seconds_a_row(small, 5)}
            many, few = interleave(turns).values()
        yield Cost("discard 5,000 rows of a million", "5,000 of 100,000", many / few, 2)
    with full_buffer(rows, priority=sr.Rank()) as one, full_buffer(rows, priority=sr.Rank()) as two:
        many, few = interleave({100: seconds_a_row(one, 100), 1: seconds_a_row(two, 1)}).values()
    yield Cost("discard 100,000 rows, for each", "1,000 rows, for each", many / few, 2)


def copies(rows):
    def save_and_load(buffer, path):
        buffer.save(path)
        sr.ReplayBuffer.load(path).close()

    with full_buffer(rows, priority=sr.Rank()) as buffer, tempfile.TemporaryDirectory() as folder:
        turns = {
            "copy": partial(seconds_for, lambda: sr.ReplayBuffer.load(buffer).close()),
            "file": partial(seconds_for, save_and_load, buffer, Path(folder, "saved.npz")),
        }
        for name in ("load(buffer)", "load(buffer), with half discarded"):
            copied, saved = interleave(turns, 3).values()
            yield Cost(name, "save and load", copied / saved, 1)
            halved(buffer)


def corrections():
    rows = vector_rows()
    return Results.of([*draws(rows), *discards(rows), *copies(rows)])
