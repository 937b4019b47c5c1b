"""Writers and a learner at once, all flat out."""

import multiprocessing
import statistics
import time
from functools import partial

import numpy as np
from contenders import cpprb_learner_step, full_cpprb
from results import Results, Speedup
from timing import micros
from workloads import BATCH, full_buffer, learner_step, vector_rows

import shmreplay as sr

SECONDS, ROUNDS = 2, 3
fork = multiprocessing.get_context("fork")


def rate_of(call, start, seconds=SECONDS):
    time.sleep(max(start - time.monotonic(), 0))
    calls = 0
    while time.monotonic() < start + seconds:
        call()
        calls += 1
    return calls / seconds


def latencies_of(call, start):
    time.sleep(max(start - time.monotonic(), 0))
    times = [time.monotonic()]
    while times[-1] < start + 2 * SECONDS:
        call()
        times.append(time.monotonic())
    return np.percentile(np.diff(times), [50, 99, 99.9, 100])


def at_once(measure, calls):
    """Measure each call in a process of its own, over the same seconds."""
    start, queue = time.monotonic() + 0.3 + 0.03 * len(calls), fork.SimpleQueue()
    processes = [
        fork.Process(target=lambda i=i, call=call: queue.put((i, measure(call, start))))
        for i, call in enumerate(calls)
    ]
    for process in processes:
        process.start()
    results = dict(queue.get() for _ in processes)
    for process in processes:
        process.join()
    return [results[i] for i in range(len(calls))]


def together():
    rows = vector_rows()
    theirs = full_cpprb("MPPrioritizedReplayBuffer", rows)
    pairs = {"cpprb MP": (partial(theirs.add, **rows.one()._asdict()), cpprb_learner_step(theirs))}
    for name, priority in [("proportional", sr.Proportional()), ("rank", sr.Rank())]:
        buffer = full_buffer(rows, priority=priority)
        pairs[f"shmreplay, {name}"] = partial(buffer.add, *rows.one()), learner_step(buffer)
    samples = [[at_once(rate_of, pair) for pair in pairs.values()] for _ in range(ROUNDS)]
    rates = np.median(samples, axis=0)
    table = [["one writer and one learner", "adds a second", "learner steps a second"]]
    table += [
        [name, *(f"{rate:,.0f}" for rate in pair)] for name, pair in zip(pairs, rates, strict=True)
    ]
    ratios = [
        Speedup(f"{work}, {kind}", "cpprb MP", ours[column] / rates[0, column], target)
        for column, (work, target) in enumerate(
            [("adds beside a learner", 500), ("learner beside a writer", 20)]
        )
        for kind, ours in zip(("proportional", "rank"), rates[1:], strict=True)
    ]
    return Results(table, ratios)


def latency():
    rows = vector_rows()
    table = [["µs, beside each other", "median", "99%", "99.9%", "longest"]]
    for name, priority in [
        ("uniform", None),
        ("proportional", sr.Proportional()),
        ("rank", sr.Rank()),
        ("exact rank", sr.Rank(exact=True)),
    ]:
        with full_buffer(rows, priority=priority) as buffer:
            learn = learner_step(buffer) if priority else partial(buffer.sample, BATCH)
            add, sample = at_once(latencies_of, [partial(buffer.add, *rows.one()), learn])
        table.append([f"add, {name}", *map(micros, add)])
        table.append([f"sample{' + update' if priority else ''}, {name}", *map(micros, sample)])
    idle = np.max(at_once(latencies_of, [lambda: None] * 2), axis=0)
    table.append(["a call that does nothing", *map(micros, idle)])
    return Results(table)


def writers():
    rows = vector_rows()
    table = [["writers", "adds a second, in all", "slowest writer's share of an even split"]]
    with full_buffer(rows) as buffer:
        add, counts = partial(buffer.add, *rows.one()), (1, 2, 8, 32)
        rounds = [[at_once(rate_of, [add] * count) for count in counts] for _ in range(ROUNDS)]
    for count, samples in zip(counts, zip(*rounds, strict=True), strict=True):
        total = statistics.median(map(sum, samples))
        fairness = statistics.median(min(rates) / statistics.mean(rates) for rates in samples)
        table.append([count, f"{total:,.0f}", f"{fairness:.0%}"])
    return Results(table)
