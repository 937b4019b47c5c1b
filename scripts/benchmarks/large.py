"""The large batches of massively parallel RL, against a plain ring of tensors."""

import multiprocessing
import os
from contextlib import contextmanager
from functools import partial

import numpy as np
from results import Results, figure
from timing import compare
from workloads import CAPACITY, EPISODE, Rows, full_buffer, pixel_rows

WIDTH, ACTIONS = 432, 61  # a humanoid with hands: 3.7 kB a row
WIDE_BATCH, STACKS = 32_768, 512


def wide_buffer():
    rng, count = np.random.default_rng(0), CAPACITY // 50
    obs, ends = rng.random((count + 1, WIDTH), "f4"), np.arange(count) % EPISODE == EPISODE - 1
    rest = (np.ones(count, "f4"), ends, ends & False)
    return full_buffer(Rows(obs[:-1], rng.random((count, ACTIONS), "f4"), obs[1:], *rest), 50)


def spin():
    while True:
        pass


@contextmanager
def busy_cores():
    context = multiprocessing.get_context("spawn")
    spinners = [context.Process(target=spin, daemon=True) for _ in os.sched_getaffinity(0)]
    for process in spinners:
        process.start()
    try:
        yield
    finally:
        for process in spinners:
            process.kill()
            process.join()


def index_select(buffer, batch_size):
    import torch

    rows = buffer.sample(batch_size)
    out = [torch.from_numpy(rows[name].copy()) for name in Rows._fields]
    ring = [x[torch.arange(len(buffer)) % batch_size] for x in out]

    def sample():
        index = torch.randint(len(buffer), (batch_size,))
        for column, into in zip(ring, out, strict=True):
            torch.index_select(column, 0, index, out=into)

    return sample


def large():
    table = [["ms a batch", "shmreplay", "`torch.index_select`", "times as fast"]]
    for name, make, batch_size in [
        (f"{WIDE_BATCH:,} rows of 3.7 kB", wide_buffer, WIDE_BATCH),
        (f"{STACKS} stacks of pictures", lambda: full_buffer(pixel_rows()), STACKS),
    ]:
        with make() as buffer:
            calls = {1: partial(buffer.sample, batch_size), 2: index_select(buffer, batch_size)}
            ours, theirs = compare(calls).values()
        table.append([name, *map(figure, (1e3 * ours, 1e3 * theirs, theirs / ours))])
    return Results(table)
