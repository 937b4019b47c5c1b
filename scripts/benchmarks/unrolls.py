"""The queue: what `take` and `add` cost, and how fast steps go from actors to a learner."""

import itertools
import time
import timeit
from contextlib import closing
from functools import partial

import numpy as np
from pipelines import (
    ACTORS,
    BATCH,
    CAPACITY,
    FIELDS,
    FORK,
    LENGTH,
    Ours,
    Pickled,
    Slots,
    running,
)
from results import Cost, Results, Speedup, figure
from timing import interleave, rounds_of
from workloads import EPISODE, full_buffer, pixel_rows, vector_rows

import shmreplay as sr

STEPS = BATCH * LENGTH  # in a batch
RUN_SECONDS, RUNS = 0.5, 5
SLOW_SECONDS, QUICK_SECONDS = 0.02, 0.01  # for a batch's worth of work


def take_cost(kind, rows, capacity):
    spaces = (sr.Field(column.shape[1:], column.dtype) for column in rows[:2])
    with sr.ReplayBuffer(capacity, *spaces, queue=sr.Queue(LENGTH), seed=0) as buffer:
        writer = buffer.vector_writer(autoreset_mode="same_step", num_envs=BATCH)
        obs, actions, _, rewards, *flags = rows.first(BATCH)
        writer.reset(obs)
        batches = capacity // STEPS

        def taking():
            for _ in range(batches * LENGTH):
                writer.step(actions, obs, rewards, *flags, {})
            return timeit.timeit(partial(buffer.take, BATCH), number=batches)

        windows = partial(buffer.sample_windows, BATCH, LENGTH, across_episodes=True)
        drawing = partial(timeit.timeit, windows, number=batches)
        seconds = interleave({"take": taking, "windows": drawing})
    return Cost(f"`take`, {kind}", "random windows", seconds["take"] / seconds["windows"], 1.5)


def add_cost(rows):
    obs, action, _, *outcome = rows.one()
    with full_buffer(rows) as plain, full_buffer(rows, queue=sr.Queue(LENGTH, None)) as queued:
        adds = {
            name: rounds_of(partial(buffer.add, obs, action, obs, *outcome), 0.05)
            for name, buffer in {"plain": plain, "queued": queued}.items()
        }
        seconds = interleave(adds, rounds=35)
    return Cost("`add` with a queue", "without", seconds["queued"] / seconds["plain"], 1.1)


def steps_of(rows):
    """An environment and a policy that cost next to nothing: one episode, over and over."""
    scalars = rows.reward.tolist(), rows.terminated.tolist()
    return itertools.cycle(zip(rows.obs, rows.action, rows.next_obs, *scalars, strict=True))


def slowed(steps, seconds):
    """All the actors together then need `seconds` for a batch."""
    while True:
        yield from itertools.islice(steps, LENGTH)
        time.sleep(seconds * ACTORS / BATCH)


def check_agreement(makers, rows):
    """With one actor the order is fixed. Two batches reach past an episode's end."""
    found = []
    for make in makers:
        with closing(make(rows)) as pipeline, running(pipeline.act, partial(steps_of, rows), 1):
            found.append([pipeline.take() for _ in range(2)][-1])
    assert found[0]["terminated"].any()
    for batch, name in itertools.product(found[1:], FIELDS):
        np.testing.assert_array_equal(batch[name], found[0][name], strict=True)


def batches_a_second(learn):
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < RUN_SECONDS:
        learn()
        count += 1
    return count / seconds


def rate_of(make, rows, make_steps, work=lambda: None):
    with closing(make(rows)) as pipeline, running(pipeline.act, make_steps):

        def learn():
            pipeline.take()
            work()

        for _ in range(CAPACITY // STEPS):  # once round the ring, so that its pages are there
            learn()
        return batches_a_second(learn)


def pipeline_speedups(kind, rows, ours):
    peers = {"`multiprocessing.Queue`": Pickled, "shared slots": Slots}
    makers = ours | peers
    check_agreement(makers.values(), rows)
    steps = partial(steps_of, rows)
    rates = interleave({n: partial(rate_of, make, rows, steps) for n, make in makers.items()}, RUNS)
    return [
        Speedup(f"actors to a learner, {kind}{name}", peer, rates[name] / rates[peer], 1)
        for name in ours
        for peer in peers
    ]


def rate_of_actors_alone(make_steps):
    counts = FORK.Value("q")

    def act(steps):
        while True:
            for _ in range(LENGTH):
                next(steps)
            with counts.get_lock():
                counts.value += 1

    with running(act, make_steps):
        time.sleep(RUN_SECONDS / 5)
        start, before = time.perf_counter(), counts.value
        time.sleep(RUN_SECONDS)
        return (counts.value - before) / BATCH / (time.perf_counter() - start)


def balance(name, rows, actor_seconds, learner_seconds):
    def steps():
        return slowed(steps_of(rows), actor_seconds)

    work = partial(time.sleep, learner_seconds)
    measures = {
        "whole": partial(rate_of, Ours, rows, steps, work),
        "learner": partial(batches_a_second, work),
        "actors": partial(rate_of_actors_alone, steps),
    }
    rates = interleave(measures, rounds=3)
    ratio = rates["whole"] / min(rates["learner"], rates["actors"])
    return Speedup(f"the whole, with {name}", "its slower side alone", ratio, 0.85)


def queue():
    vectors, pixels = vector_rows(), pixel_rows().first(EPISODE)
    found = [take_cost("vector", vectors, len(vectors.obs)), take_cost("pixel", pixels, CAPACITY)]
    found.append(add_cost(vectors))
    vectors = vectors.first(EPISODE)
    found += pipeline_speedups("vector", vectors, {"": Ours})
    sharing = partial(Ours, frames=sr.SharedFrames(4))
    found += pipeline_speedups("pixel", pixels, {"": Ours, " in `SharedFrames`": sharing})
    found.append(balance("a slow learner", vectors, QUICK_SECONDS, SLOW_SECONDS))
    found.append(balance("slow actors", vectors, SLOW_SECONDS, QUICK_SECONDS))
    rows = [[r.work, r.baseline, f"{figure(r.ratio)} {r.unit}"] for r in found]
    return Results([["work", "baseline", "ratio"], *rows], found)
