"""What workers are asked to do, and what they count."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

import numpy as np

from .._envs.source import EnvSource
from .policy import PolicyFactory, VectorPolicyFactory
from .reports import Reports


class WorkerTally(ctypes.Structure):
    """A worker's counts, in memory that outlives it.

    A step is counted before it is stored, so a kill can make a fill fall short, but never go over.
    """

    _fields_ = (
        ("transitions", ctypes.c_int64),
        ("episodes", ctypes.c_int64),
        ("total_return", ctypes.c_double),
        ("started", ctypes.c_bool),
        ("_own_cache_lines", ctypes.c_char * 128),
    )


@dataclass(kw_only=True)
class Job:
    source: EnvSource
    policy: PolicyFactory | None
    vector_policy: VectorPolicyFactory | None
    num_envs: int
    from_info: tuple[str, ...]  # extras
    action_from_info: bool
    seed: int | None
    start_method: str | None
    first_index: int = 0  # of its workers, where other nodes have some too
    reports: Reports | None = None


@dataclass
class Task:
    """One worker's share of a job."""

    slot: int  # among its crew's tallies
    index: int  # among all workers
    seed: np.random.SeedSequence
    quota: int | None  # the count at which its tally is complete; None to go on until stopped

    @property
    def is_limited(self) -> bool:
        """A fill never waits for the rate limit."""
        return self.quota is None


class Unsuitable(Exception):
    """The job cannot work. Its cause is the caller's mistake, and is raised as it is."""
