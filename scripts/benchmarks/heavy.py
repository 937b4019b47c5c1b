"""Priorities and large batches against an earlier commit, in turns. See `releases`."""

import os
import signal
import statistics
import tempfile
import time
from contextlib import nullcontext
from functools import lru_cache, partial

import releases
from large import STACKS, WIDE_BATCH, busy_cores, wide_buffer
from pages import ROOT
from results import Cost, Results, figure
from timing import interleave, micros, rounds_of, seconds_for
from workloads import BATCH, CAPACITY, full_buffer, learner_step, pixel_rows, vector_rows

import shmreplay as sr

STEPS_A_SORT = CAPACITY // 10 // BATCH + 1
BUSY = ", on busy cores"


def steps(priority, summary):
    step = learner_step(full_buffer(vector_rows(), priority=priority))
    for _ in range(10 * STEPS_A_SORT):  # until the priorities are as a learner leaves them
        step()
    return lambda: summary([seconds_for(step) for _ in range(2 * STEPS_A_SORT)])


def exact_ranks():
    return full_buffer(vector_rows(), priority=sr.Rank(exact=True))


def loads():
    folder = tempfile.TemporaryDirectory()
    with exact_ranks() as buffer:
        buffer.save(os.path.join(folder.name, "rows.npz"))

    def load():
        sr.ReplayBuffer.load(os.path.join(folder.name, "rows.npz")).close()

    return lambda: load() or seconds_for(load)  # the second finds memory that the host has lent


def repairs():
    buffer = exact_ranks()

    def after_a_death():
        before = buffer.stats().recoveries
        if not (child := os.fork()):
            while True:
                buffer.check()  # which holds the lock
        time.sleep(0.02)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        seconds = seconds_for(buffer.stats)
        return seconds if buffer.stats().recoveries > before else after_a_death()

    return after_a_death


def draws(make, batch_size):
    return rounds_of(partial(make().sample, batch_size))


def stacks(**options):
    return partial(draws, lambda: full_buffer(pixel_rows(), **options), STACKS)


WORKS = {
    "rank step": (partial(steps, sr.Rank(), statistics.fmean), 0.6),
    "longest rank step": (partial(steps, sr.Rank(), max), 0.35),
    "proportional step": (partial(steps, sr.Proportional(), statistics.fmean), 0.9),
    "exact rank step": (partial(steps, sr.Rank(exact=True), statistics.fmean), 1),
    "load exact ranks": (loads, 0.5),
    "repair exact ranks": (repairs, 0.5),
}
for name, make in {
    f"{WIDE_BATCH:,} rows of 3.7 kB": partial(draws, wide_buffer, WIDE_BATCH),
    f"{STACKS} stacks": stacks(),
    f"{STACKS} stacks of shared frames": stacks(frames=sr.SharedFrames(stack=4)),
}.items():
    WORKS |= {name: (make, 0.8), name + BUSY: (make, 1.05)}


def heavy(commit):
    table, ratios = [["µs", "working tree", commit, "times as long"]], []
    with (
        releases.built(commit) as package,
        releases.timer_in(package, __file__) as earlier,
        releases.timer_in(ROOT, __file__) as present,
    ):
        for work, (_, target) in WORKS.items():
            turns = {"now": partial(present, work), "then": partial(earlier, work)}
            with busy_cores() if work.endswith(BUSY) else nullcontext():
                now, then = interleave(turns, rounds=15).values()
            table.append([work, micros(now), micros(then), figure(now / then)])
            ratios.append(Cost(work, commit, now / then, target))
    return Results(table, ratios)


if __name__ == "__main__":
    prepared = lru_cache(1)(lambda make: make())
    releases.serve(lambda work: prepared(WORKS[work][0])())
