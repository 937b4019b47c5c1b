"""A pool of frames that grows, against a fixed one that is just large enough."""

import multiprocessing
import statistics
import time
from functools import partial

from frames import Size, adding, empty, filled, in_turns
from recordings import RECORDINGS
from results import Cost, Results, figure
from timing import interleave, micros, seconds_for
from workloads import PIXEL_BATCH

MILLION = 1_000_000
ROWS = {"Pong": 200_000, "noise": 100_000}  # in a pass
ROUNDS = 7
SETTLE_SECONDS = 5  # a virtual machine's host takes back freed memory, which is then slower to use
fork = multiprocessing.get_context("fork")


def reserved(recording, rows, **options):
    with filled(recording, rows // len(recording), **options) as buffer:
        return buffer.nbytes


def fill_row_by_row(buffer, recording):
    add = adding(buffer, recording)
    for _ in range(buffer.capacity):
        add()


def first_pass(recording, rows, options):
    """Seconds a row, with the buffer's creation and without."""
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    with empty(recording, rows, **options) as buffer:
        creation, adds = (
            time.perf_counter() - start,
            seconds_for(fill_row_by_row, buffer, recording),
        )
    return (creation + adds) / rows, adds / rows


def draw_until_full(buffer, longest):
    while len(buffer) < buffer.capacity:
        longest.value = max(longest.value, seconds_for(buffer.sample, 1, fields=("action",)))
        time.sleep(1e-4)


def longest_draw(recording, rows, options):
    with empty(recording, rows, **options) as buffer:
        adding(buffer, recording)()
        longest = fork.RawValue("d")
        (learner := fork.Process(target=draw_until_full, args=(buffer, longest))).start()
        fill_row_by_row(buffer, recording)
        learner.join()
        return longest.value


def times(recording, rows):
    """For each work, the seconds with a pool that grows and with a fixed one."""
    repeats = rows // len(recording)
    with filled(recording, repeats, compress=True) as grown:
        pools = {"grows": {"compress": True}}
        pools["fixed"] = {"compress": True, "memory": 1.02 * grown.stats().frame_bytes}
        with filled(recording, repeats, **pools["fixed"]) as fixed:
            full = {"grows": grown, "fixed": fixed}
            yield "`sample`", in_turns({k: partial(x.sample, PIXEL_BATCH) for k, x in full.items()})
            yield "`add`, once full", in_turns({k: adding(x, recording) for k, x in full.items()})
    passes = [{k: first_pass(recording, rows, x) for k, x in pools.items()} for _ in range(ROUNDS)]
    for i, work in enumerate(["`add`, first pass with creation", "`add`, first pass alone"]):
        yield work, {name: statistics.median(x[name][i] for x in passes) for name in pools}
    draws = {name: partial(longest_draw, recording, rows, x) for name, x in pools.items()}
    yield "the longest draw in the first pass", interleave(draws, ROUNDS)


def growth():
    pong, noise = (RECORDINGS[name]() for name in ROWS)
    million = reserved(pong, MILLION, compress=True)
    packed, plain = (reserved(noise, ROWS["noise"], compress=x) for x in (True, False))
    table = [["", "grows", "against", "ratio"]]
    table.append(["a million steps of Pong, MB", f"{million / 1e6:,.0f}", "", ""])
    sizes = (f"{size / 1e6:,.0f}" for size in (packed, plain))
    table.append(["noise, MB, against no compression", *sizes, figure(packed / plain)])
    ratios = [
        Size("a million steps of Pong", "1 GB", million / 1e9, 0.25),
        Size("noise", "no compression", packed / plain, 1.05),
    ]
    for name, recording in zip(ROWS, (pong, noise), strict=True):
        for work, seconds in times(recording, ROWS[name]):
            ratio = seconds["grows"] / seconds["fixed"]
            table.append([f"{name}: {work}, µs", *map(micros, seconds.values()), figure(ratio)])
            ratios.append(Cost(f"{name}: {work}", "fixed", ratio, 2 if "longest" in work else 1.05))
    return Results(table, ratios)
