"""How long others wait while one process makes a long call."""

import contextlib
import io
import multiprocessing
import os
import statistics
import tempfile
import time
from functools import partial

from results import Ratio, Results
from timing import seconds_for
from workloads import BATCH, full_buffer, vector_rows

import shmreplay as sr
from shmreplay._cli import main as command_line

ROUNDS = 3
GIGABYTE_ROWS = 5  # millions
fork = multiprocessing.get_context("fork")


def repeat(call, pause, going, longest):
    """Keep the longest call that overlapped the measurement."""
    going.value = 1
    while True:
        taken = seconds_for(call)
        if going.value == 2:
            longest.value = max(longest.value, taken)
        if pause:
            time.sleep(pause)


def beside(long_call, others, settle):
    """The long call's seconds, and the longest of the others' calls. `others` has their pauses."""
    settle()  # the last round's kills may have left a repair to do
    states = [(fork.RawValue("i"), fork.RawValue("d")) for _ in others]
    processes = [
        fork.Process(target=repeat, args=(*other, *state))
        for other, state in zip(others, states, strict=True)
    ]
    for process in processes:
        process.start()
    while not all(going.value for going, _ in states):
        time.sleep(0.01)
    time.sleep(0.1)
    for going, _ in states:
        going.value = 2
    seconds = seconds_for(long_call)
    time.sleep(0.05)  # for a call that was held up to end
    longest = max(longest.value for _, longest in states)
    for process in processes:
        process.kill()
        process.join()
    return seconds, longest


class Share(Ratio):
    unit = "of the call"

    def missed(self):
        return self.ratio > self.target


def info(name):
    with contextlib.redirect_stdout(io.StringIO()):
        command_line(["info", name])


def stalls():
    rows, table, shares = vector_rows(), [["long call", "seconds", "longest wait, ms", "share"]], []

    def measure(name, call, others, rounds=ROUNDS):
        runs = [beside(call, others, buffer.stats) for _ in range(rounds)]
        seconds, wait = map(statistics.median, zip(*runs, strict=True))
        table.append([name, f"{seconds:.2f}", f"{wait * 1000:.1f}", f"{wait / seconds:.1%}"])
        shares.append(Share(name, "another's longest wait", wait / seconds, 0.05))

    def sampler_and_writer(buffer):
        # A pause between batches leaves a core for the writer, which the long call cannot spare.
        return [(partial(buffer.sample, BATCH), 1e-4), (partial(buffer.add, *rows.one()), 1e-3)]

    with full_buffer(rows, 3) as buffer:
        measure("`episodes()`, 3 million rows", buffer.episodes, sampler_and_writer(buffer))
        measure("`shmreplay info`", partial(info, buffer.name), sampler_and_writer(buffer))
        extend = partial(buffer.extend, *(column.copy() for column in rows))
        measure("`extend` of a million rows", extend, sampler_and_writer(buffer)[:1], rounds=7)

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "rows.npz")
        with full_buffer(rows, GIGABYTE_ROWS) as buffer:
            others = sampler_and_writer(buffer)
            measure("`snapshot()` of 1 GB", buffer.snapshot, others)
            measure("`save` of 1 GB", partial(buffer.save, path), others)
            measure(
                "`save`, compressed", partial(buffer.save, path, compress=True), others, rounds=1
            )
        # This limit holds the sampler to a batch for each row, so it stops if the writer does.
        with full_buffer(rows, GIGABYTE_ROWS, limit=sr.RateLimit(BATCH, 4 * BATCH)) as buffer:
            sample, add = (call for call, _ in sampler_and_writer(buffer))
            others = [(sample, 0), (add, 1e-3)]
            measure("`save`, under a rate limit", partial(buffer.save, path), others)
            compressed = partial(buffer.save, path, compress=True)
            measure("`save`, compressed, under a rate limit", compressed, others, rounds=1)
    return Results(table, shares)
