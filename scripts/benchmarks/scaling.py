"""The same work in more and more processes, up to one for each core."""

import os
from functools import partial

from bulk import baseline, create_and_fill
from contention import at_once, rate_of
from results import Results
from timing import interleave, seconds_for
from workloads import BATCH, full_buffer, learner_step, pixel_rows, vector_rows

import shmreplay as sr

SECONDS, STEPS, VECTOR_STEPS = 0.5, 100_000, 1_000_000  # for each process


def scaling():
    rows, pixels = vector_rows(), pixel_rows()
    plain, large = full_buffer(rows), full_buffer(pixels)
    prioritized = full_buffer(rows, priority=sr.Proportional())
    rates = partial(at_once, partial(rate_of, seconds=SECONDS))

    def in_all(call):
        return lambda count: sum(rates([call] * count))

    def beside_a_learner(chosen):
        learn, add = learner_step(prioritized), partial(prioritized.add, *rows.one())
        return lambda count: sum(rates([learn, *[add] * count])[chosen])

    def steps_of(job, steps, **options):
        return lambda count: steps * count / seconds_for(job, steps * count, count, **options)

    works = {
        "`add`": in_all(partial(plain.add, *rows.one())),
        "`add`, pixels": in_all(partial(large.add, *pixels.one())),
        "`add` beside a proportional learner": beside_a_learner(slice(1, None)),
        "that learner's steps": beside_a_learner(slice(1)),
        "uniform sample": in_all(partial(plain.sample, BATCH)),
        "CartPole steps, storing nothing": steps_of(baseline, STEPS),
        "`fill`": steps_of(create_and_fill, STEPS),
        "`fill`, `num_envs=256`": steps_of(create_and_fill, VECTOR_STEPS, num_envs=256),
    }
    counts = [2**power for power in range(len(os.sched_getaffinity(0)).bit_length())]
    medians = interleave(
        {(name, n): partial(work, n) for name, work in works.items() for n in counts}, rounds=3
    )
    table = [["thousands a second, in all, with this many processes", *counts]]
    table += [[name, *(thousands(medians[name, n]) for n in counts)] for name in works]
    return Results(table)


def thousands(rate):
    return f"{rate / 1e3:,.0f}" if rate >= 1e5 else f"{rate / 1e3:.3g}"
