"""Loading HDF5, against reading the same arrays with h5py."""

import os
import tempfile
from functools import partial

import h5py
import numpy as np
from bulk import private_megabytes, seconds_in_warm_memory
from results import Cost, Results, figure
from timing import interleave
from workloads import vector_rows

import shmreplay as sr

D4RL = ("observations", "actions", "next_observations", "rewards", "terminals", "timeouts")


def read_with_h5py(path):
    with h5py.File(path) as file:
        return {name: array[:] for name, array in file.items()}


def load(path):
    sr.ReplayBuffer.load(path).close()


def hdf5():
    table = [["a million vector rows in HDF5", "seconds", "h5py's seconds", "factor", "extra MB"]]
    rows, costs = vector_rows(), []
    columns = (*rows[:4], np.zeros_like(rows.terminated), rows.terminated)
    for name, compression in [("compressed, as D4RL's are", "gzip"), ("not compressed", None)]:
        with tempfile.TemporaryDirectory() as folder:
            with h5py.File(path := os.path.join(folder, "rows.hdf5"), "w") as file:
                for array, column in zip(D4RL, columns, strict=True):
                    file.create_dataset(array, data=column, compression=compression)
            os.sync()
            megabytes = private_megabytes(partial(load, path))
            rounds = {
                f: partial(seconds_in_warm_memory, partial(f, path)) for f in (load, read_with_h5py)
            }
            ours, theirs = interleave(rounds, rounds=5).values()
        table.append(
            [name, f"{ours:.2f}", f"{theirs:.2f}", figure(ours / theirs), f"{megabytes:.0f}"]
        )
        costs.append(Cost(f"load, {name}", "h5py", ours / theirs, 2))
    return Results(table, costs)
