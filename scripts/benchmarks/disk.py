"""A buffer in a file: against shared memory while it is cached, and a memmap while it is not."""

import os
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from agents import costs
from results import Cost, Results
from timing import interleave, seconds_for
from workloads import BATCH, PIXEL_BATCH, full_buffer, pixel_rows, vector_rows

import shmreplay as sr


def cached_costs(name, rows, batch_size, path):
    with full_buffer(rows) as memory, full_buffer(rows, path=path) as file:
        file.unlink()
        return [
            cost
            for work, call in [
                ("sample", lambda buffer: partial(buffer.sample, batch_size)),
                ("add", lambda buffer: partial(buffer.add, *rows.one())),
            ]
            for cost in costs(
                "shared memory", call(memory), [(f"{work}, {name}, cached", call(file), 1.5)]
            )
        ]


def written_back_cost(rows, path):
    """The first write to a page after the system has saved it is a fault."""
    row = rows.one()

    def lap(buffer):
        return timeit.timeit(partial(buffer.add, *row), number=buffer.capacity)

    with (
        full_buffer(rows) as memory,
        full_buffer(rows, path=path) as file,
        open(path, "rb") as on_disk,
    ):
        file.unlink()

        def ours():
            os.fsync(on_disk.fileno())
            return lap(file)

        seconds = interleave({"ours": ours, "memory": partial(lap, memory)})
    ratio = seconds["ours"] / seconds["memory"]
    return Cost("add, pixel, cached and written back", "shared memory", ratio, 1.5)


def drop_pages(path):
    """Only pages that nobody has mapped can go."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_cost(rows, path):
    """Each round opens its file afresh, outside the timing. Both read the very same bytes."""
    with full_buffer(rows, path=path) as buffer:
        view, memory = buffer.view().obs, buffer._store.memory
        record = np.dtype(("u1", view.strides[0]))
        start = view.ctypes.data - memory.ctypes.data
        del view, memory
    rng, count = np.random.default_rng(0), len(rows.obs) - 1

    def ours():
        with sr.ReplayBuffer.attach(path=path) as buffer:
            drop_pages(path)
            return seconds_for(buffer.sample, PIXEL_BATCH)

    def theirs():
        records = np.memmap(path, record, "r", start, count)
        drop_pages(path)
        return seconds_for(records.take, rng.integers(count, size=PIXEL_BATCH), 0)

    seconds = interleave({"ours": ours, "theirs": theirs}, rounds=41)
    return Cost(
        "sample, pixel, from the disk", "`numpy.memmap`", seconds["ours"] / seconds["theirs"], 0.5
    )


def disk():
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:  # /tmp may be in memory
        path, pixels = Path(folder, "rows.buffer"), pixel_rows()
        found = cached_costs("vector", vector_rows(), BATCH, path)
        found += cached_costs("pixel", pixels, PIXEL_BATCH, path)
        return Results.of([*found, written_back_cost(pixels, path), cold_cost(pixels, path)])
