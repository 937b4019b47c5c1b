"""Long jobs: filling from CartPole, and saving and loading 2 GB."""

import multiprocessing
import os
import tempfile
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
from results import Results, Speedup
from timing import interleave, seconds_for
from workloads import full_buffer, pixel_rows, vector_rows

import shmreplay as sr

STEPS, VECTOR_STEPS, WORKERS = 2_000_000, 5_000_000, 2


def step_and_store_nothing(steps):
    env = gym.make("CartPole-v1")
    env.reset()
    for action in np.random.default_rng(0).integers(2, size=steps).tolist():
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def baseline(steps, workers=WORKERS):
    share = (steps // workers,)
    processes = [
        multiprocessing.Process(target=step_and_store_nothing, args=share) for _ in range(workers)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def create_and_fill(steps, workers=WORKERS, **options):
    with sr.ReplayBuffer.for_env("CartPole-v1", steps) as buffer:
        sr.fill(buffer, "CartPole-v1", workers=workers, progress=False, **options)


def fill():
    jobs = {
        "stepping, storing nothing": (baseline, STEPS),
        "fill": (create_and_fill, STEPS),
        "fill, num_envs=256": (partial(create_and_fill, num_envs=256), VECTOR_STEPS),
    }
    seconds = interleave({name: partial(seconds_for, *job) for name, job in jobs.items()}, rounds=3)
    rates = {name: steps / seconds[name] for name, (_, steps) in jobs.items()}
    table = [
        ["CartPole, 2 processes", "steps a second"],
        *([name, f"{rate:,.0f}"] for name, rate in rates.items()),
    ]
    against, *ours = rates
    return Results(
        table,
        [
            Speedup(name, against, rates[name] / rates[against], target)
            for name, target in zip(ours, (0.85, 8), strict=True)
        ],
    )


def private_megabytes(function):
    """The most memory that a call uses beyond shared memory and the page cache."""
    process, done, peaks = psutil.Process(), threading.Event(), []

    def private():
        info = process.memory_info()
        return info.rss - info.shared

    def watch():
        while not done.wait(0.005):
            peaks.append(private())

    before, watcher = private(), threading.Thread(target=watch)
    watcher.start()
    function()
    done.set()
    watcher.join()
    return max(*peaks, before) / 1e6 - before / 1e6


def seconds_in_warm_memory(function):
    """A virtual machine may hand free pages back to its host. Whoever then touches them first,
    which is a matter of chance, pays more for that than for all the work."""
    np.ones(2**32, np.uint8)
    return seconds_for(function)


def time_files(buffer, folder):
    ours, theirs = os.path.join(folder, "ours.npz"), os.path.join(folder, "theirs.npz")
    save, load = partial(buffer.save, ours), lambda: sr.ReplayBuffer.load(ours).close()
    memory = private_megabytes(save), private_megabytes(load)
    with np.load(ours) as file:
        arrays = dict(file)

    def numpy_load():
        with np.load(ours) as file:
            dict(file)

    def timed_save(function, path):
        if os.path.exists(path):
            os.unlink(path)
        os.sync()  # or one would pay for what the other left to write
        return seconds_in_warm_memory(function)

    saves = {
        "save": partial(timed_save, save, ours),
        "numpy.savez": partial(timed_save, partial(np.savez, theirs, **arrays), theirs),
    }
    seconds = interleave(saves, rounds=3)
    os.sync()
    loads = {"load": load, "numpy.load": numpy_load}
    seconds |= interleave({name: partial(seconds_in_warm_memory, f) for name, f in loads.items()})
    size = f"{os.path.getsize(ours) / 1e9:.1f} GB"
    for (work, peer), megabytes in zip(
        [("save", "numpy.savez"), ("load", "numpy.load")], memory, strict=True
    ):
        yield (
            work,
            size,
            f"{seconds[work]:.2f}",
            f"{seconds[peer]:.2f}",
            f"{seconds[work] / seconds[peer]:.2f}",
            f"{megabytes:.0f}",
        )


def files():
    table = [["", "file", "seconds", "NumPy's seconds", "factor", "extra MB"]]
    for name, rows, repeats in [("vector", vector_rows(), 10), ("pixel", pixel_rows(), 2)]:
        with full_buffer(rows, repeats) as buffer, tempfile.TemporaryDirectory() as folder:
            table += [
                [f"{work}, {name} rows", *figures] for work, *figures in time_files(buffer, folder)
            ]
    return Results(table)
