"""Priorities and large batches against an earlier commit, in turns. See `releases`."""

import os
import statistics
import tempfile
from contextlib import nullcontext
from functools import cache, lru_cache, partial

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


@cache
def folder():
    return tempfile.TemporaryDirectory()


def reopening(keep, reopen):
    path = os.path.join(folder().name, f"{keep.__name__}.npz")
    keep(path)
    return lambda: seconds_for(lambda: reopen(path).close())


def checkpoint(path):
    with full_buffer(vector_rows(), priority=sr.Rank(exact=True)) as buffer:
        buffer.save(path)


def buffer_file(path):
    """Its first user repairs it, as after a death, and checks it too."""
    full_buffer(vector_rows(), priority=sr.Rank(exact=True), path=path).close()


def draws(make, batch_size):
    return rounds_of(partial(make().sample, batch_size))


def stacks(**options):
    return partial(draws, lambda: full_buffer(pixel_rows(), **options), STACKS)


WORKS = {
    "rank step": (partial(steps, sr.Rank(), statistics.fmean), 0.6),
    "longest rank step": (partial(steps, sr.Rank(), max), 0.35),
    "proportional step": (partial(steps, sr.Proportional(), statistics.fmean), 0.9),
    "exact rank step": (partial(steps, sr.Rank(exact=True), statistics.fmean), 1),
    "load exact ranks": (partial(reopening, checkpoint, sr.ReplayBuffer.load), 0.5),
    "repair exact ranks": (
        partial(reopening, buffer_file, lambda path: sr.ReplayBuffer.attach(path=path)),
        0.5,
    ),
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
