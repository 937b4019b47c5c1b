"""Sending a job to a worker that is not forked."""

from __future__ import annotations

import io
import pickle
from collections import ChainMap
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle  # type: ignore[import-untyped]  # Gymnasium depends on it

from .worker import Job


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes lambdas, as cloudpickle does. Shared arrays and tensors stay shared, as they do in
    multiprocessing: a policy with a copy of its weights would never follow the learner's."""

    def __init__(self, file: io.BytesIO) -> None:
        sharing: Any = ForkingPickler(file).dispatch_table
        self.dispatch_table = ChainMap(cloudpickle.Pickler.dispatch_table, sharing)
        super().__init__(file)


class Parcel:
    """One pickle for both, because two could each pass the same descriptor, which spawn refuses."""

    def __init__(self, job: Job, tallies: Any) -> None:
        self.job, self.tallies = job, tallies

    def __getstate__(self) -> bytes:
        _Pickler(file := io.BytesIO()).dump(vars(self))
        return file.getvalue()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))
