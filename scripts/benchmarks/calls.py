"""What one call costs, in one process."""

import compileall
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

import contenders as c
import numpy as np
from results import Results, Speedup
from timing import (
    compare,
    interleave,
    micros,
    rounds_elsewhere,
    rounds_of,
    seconds_for,
    seconds_to_import,
)
from workloads import (
    BATCH,
    CAPACITY,
    PIXEL_BATCH,
    full_buffer,
    learner_step,
    pixel_rows,
    vector_rows,
)

import shmreplay as sr

# Our work, the peer, its work, and the ratio that we aim for.
TARGETS = [
    (c.ADD, "NumPy", c.ADD, 2),
    (c.ADD_PROPORTIONAL, "cpprb MP", c.ADD_PROPORTIONAL, 25),
    (c.ADD_RANK, "cpprb MP", c.ADD_PROPORTIONAL, 25),
    (c.EXTEND, "NumPy", c.EXTEND, 1),
    (c.UNIFORM, "cpprb", c.UNIFORM, 4),
    (c.UNIFORM, "NumPy", c.UNIFORM, 1.5),
    (c.N_STEP, "cpprb", c.UNIFORM, 2),
    (c.PROPORTIONAL, "cpprb", c.PROPORTIONAL, 6),
    (c.RANK, "cpprb", c.PROPORTIONAL, 3),
    (c.EXACT, "cpprb", c.PROPORTIONAL, 2.5),
    (c.WINDOWS, "NumPy", c.WINDOWS, 1),
    (c.BOOTSTRAP, "NumPy", c.BOOTSTRAP, 1),
]
CPPRB_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "1073741824"}


def compare_all(contenders):
    """Seconds for each contender's work. Reads share their rounds, and then writes do."""
    calls = {(name, work): call for name, works in contenders.items() for work, call in works}
    # Contenders at the same work take their turns side by side, so that they share the noise.
    calls = dict(sorted(calls.items(), key=lambda item: c.WORK.index(item[0][1])))
    reads = c.WORK[: c.WORK.index(c.ADD)]
    seconds = compare({key: call for key, call in calls.items() if key[1] in reads})
    writes = {key: rounds_of(call, 0.05) for key, call in calls.items() if key[1] not in reads}
    return seconds | interleave(writes, rounds=35)


def vector():
    rows = vector_rows()
    installed = {name: works(rows) for name, package, works in c.CONTENDERS if find_spec(package)}
    seconds = compare_all(installed)
    table = [["µs a call", *installed]]
    table += [[work, *(micros(seconds.get((name, work))) for name in installed)] for work in c.WORK]
    ratios = [
        Speedup(
            ours,
            peer if ours == theirs else f"{peer} ({theirs})",
            seconds[peer, theirs] / seconds["shmreplay", ours],
            target,
        )
        for ours, peer, theirs, target in TARGETS
    ]
    return Results(table, ratios)


def _cpprb_pixel_sample(options):
    return partial(c.full_cpprb("ReplayBuffer", pixel_rows(), **options).sample, PIXEL_BATCH)


def pixel():
    rows = pixel_rows()
    ours = {
        "shmreplay": full_buffer(rows),
        "shmreplay, SharedFrames": full_buffer(rows, frames=sr.SharedFrames(4)),
    }
    theirs = {"cpprb": {}, "cpprb, next_of": {"next_of": "obs", "leave_out": ["next_obs"]}}
    with ExitStack() as stack:
        rounds = {
            name: rounds_of(partial(buffer.sample, PIXEL_BATCH)) for name, buffer in ours.items()
        }
        for name, options in theirs.items():
            rounds[name] = stack.enter_context(
                rounds_elsewhere(CPPRB_ALLOCATOR, _cpprb_pixel_sample, options)
            )
        seconds = interleave(rounds, rounds=15)
    table = [["pixel sample", "µs a call", "bytes a row"]]
    for name, time in seconds.items():
        table.append(
            [
                name,
                micros(time),
                f"{ours[name].nbytes / len(ours[name]):,.0f}" if name in ours else "",
            ]
        )
    best = min(seconds[name] for name in theirs)
    ratios = [
        Speedup(
            name.replace("shmreplay", "pixel sample"),
            "cpprb at its best",
            best / seconds[name],
            1.15,
        )
        for name in ours
    ]
    return Results(table, ratios)


def size():
    rows = vector_rows()
    works = {repeats: dict(c.shmreplay(rows, repeats)) for repeats in (1, 10)}
    # Ten million ranks are sorted once in 4,000 steps, so those rounds must be longer.
    rounds = {(n, c.RANK): rounds_of(works[n].pop(c.RANK), seconds=3) for n in works}
    seconds = interleave(rounds, rounds=3) | compare_all({n: works[n].items() for n in works})
    table = [["µs a call", "1M rows", "10M rows", "factor"]]
    for work in c.WORK:
        small, large = seconds[1, work], seconds[10, work]
        table.append([work, micros(small), micros(large), f"{large / small:.2f}"])
    data = sum(column[0].nbytes for column in rows)
    for name, priority in [
        ("no priorities", None),
        ("proportional", sr.Proportional()),
        ("rank", sr.Rank()),
        ("exact rank", sr.Rank(exact=True)),
    ]:
        small, large = (
            sr.ReplayBuffer(capacity, sr.Field(17), sr.Field(6), priority=priority).nbytes
            / capacity
            - data
            for capacity in (CAPACITY, 10 * CAPACITY)
        )
        table.append(
            [
                f"bytes a row beyond the data, {name}",
                f"{small:.1f}",
                f"{large:.1f}",
                f"{large / small:.2f}",
            ]
        )
    return Results(table)


def _distance_from_exact_ranks(buffer):
    """With beta = 1 a weight is 1 / P, and this many strata draw every row."""
    batch = buffer.sample(8 * len(buffer), beta=1, fields=())
    drawn, exact = np.zeros(len(buffer)), np.zeros(len(buffer))
    drawn[batch.key] = 1 / batch.weight
    by_rank = np.lexsort((-drawn, -buffer.priorities(buffer.keys())))  # ties have no order
    exact[by_rank] = np.arange(1, len(buffer) + 1) ** -buffer.options.priority.alpha
    return np.abs(drawn / drawn.sum() - exact / exact.sum()).sum() / 2


def other():
    table = [["measurement", "result"]]
    pixels = pixel_rows()
    buffers = {"vector": full_buffer(vector_rows(len(pixels.obs))), "pixel": full_buffer(pixels)}
    seconds = compare(
        {name: partial(buffer.sample, BATCH, copy=False) for name, buffer in buffers.items()}
    )
    table.append(
        [
            "`sample(256, copy=False)`: vector; pixel rows",
            "; ".join(f"{micros(s)} µs" for s in seconds.values()),
        ]
    )

    ranked = full_buffer(vector_rows(100_000), priority=sr.Rank())
    step, distances = learner_step(ranked), []
    for _ in range(200):
        step()
        distances.append(_distance_from_exact_ranks(ranked))
    label = "total variation from exact ranks, under a learner's updates: mean; worst"
    table.append([label, f"{np.mean(distances):.2f}; {np.max(distances):.2f}"])

    ranked = full_buffer(vector_rows(), priority=sr.Rank(rebalance_every=2**62))
    step, stalls = learner_step(ranked), []
    for _ in range(20):
        for _ in range(CAPACITY // 10 // BATCH):
            step()
        stalls.append(seconds_for(ranked.rebalance) * 1000)
    label = "a re-sort of a million ranks: median; longest of 20"
    table.append([label, f"{np.median(stalls):.0f} ms; {max(stalls):.0f} ms"])

    compileall.compile_dir(sr.__path__[0], quiet=1)  # as pip has done for NumPy
    seconds = interleave(
        {name: partial(seconds_to_import, name) for name in ("shmreplay", "numpy")}, rounds=15
    )
    table.append(
        ["`import shmreplay` over `import numpy`", f"{seconds['shmreplay'] / seconds['numpy']:.2f}"]
    )
    return Results(table)
