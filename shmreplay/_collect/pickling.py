"""Sending a job to a worker that is not forked."""

from __future__ import annotations

import pickle
import tempfile
from collections import ChainMap
from contextlib import ExitStack
from multiprocessing.reduction import ForkingPickler
from typing import IO, Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from .._os import processes
from . import shared_arrays
from .job import Job


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes lambdas, as cloudpickle does. Shared arrays and tensors stay shared, as they do in
    multiprocessing: a policy with a copy of its weights would never follow the learner's."""

    def __init__(self, file: IO[bytes]) -> None:
        sharing: Any = ForkingPickler(file).dispatch_table
        self.dispatch_table = ChainMap(cloudpickle.Pickler.dispatch_table, sharing)
        super().__init__(file)

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and (view := shared_arrays.reduce(value)):
            return view
        return super().reducer_override(value)


class PickledJob(ExitStack):
    """A job and its tallies, for the length of a `with` block that starts a worker.

    They make one pickle, because two could each pass the same descriptor, which spawn refuses. It
    goes through a file, because a large write to the pipe of a child that has died never returns.
    """

    def __init__(self, job: Job, tallies: Any) -> None:
        super().__init__()
        self.job, self.tallies = job, tallies

    def __reduce__(self) -> tuple[Any, ...]:
        file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        Pickler(file).dump((self.job, self.tallies))
        file.seek(0)
        return _unpack, (processes.give_to_child(file.fileno()),)


def _unpack(descriptor: Any) -> PickledJob:
    with open(processes.take_from_parent(descriptor), "rb") as file:
        return PickledJob(*pickle.load(file))
