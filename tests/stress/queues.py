"""A queue whose unrolls are known, and accounting for each of them after a death."""

import itertools
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np

import shmreplay as sr

from .stamps import assert_whole, extend_stamped, stamped_buffer

LENGTH, CAPACITY, ADDED = 3, 11, 20
OPERATIONS = {
    "extend": lambda buffer: extend_stamped(buffer, ADDED, 3),
    "take": lambda buffer: buffer.take(2),
    "take with frames": lambda buffer: buffer.take(2, n_frames=2),
    "clear": lambda buffer: buffer.clear(),
}


def prepared(make, **options):
    """Stamps are keys. The unrolls at 0, 3 and 6 are taken, and those at 9, 12 and 15 wait."""
    buffer = stamped_buffer(make, CAPACITY, queue=sr.Queue(LENGTH, None), lock_timeout=5, **options)
    extend_stamped(buffer, 0, 9)
    buffer.take(3)
    extend_stamped(buffer, 9, ADDED - 9)
    return buffer


def new_stream(buffer):
    return SimpleNamespace(fields=buffer.fields, extend=buffer.writer().extend)


def starts_of(unrolls):
    assert (np.diff(unrolls.action) == 1).all()
    assert_whole(unrolls)
    return unrolls.action[:, 0].tolist()


def drain(buffer):
    with warnings.catch_warnings():  # for callers in other modules
        warnings.filterwarnings("ignore", "an unroll was")
        return starts_of(buffer.take(buffer._store.spec.depth or 10, partial=True))


def assert_accounted_for(buffer, operation):
    buffer.check()
    stats, keys = buffer.stats(), buffer.keys()
    # A child's rows are a stream of its own.
    finished = [9, 12, 15, *range(ADDED, stats.added - LENGTH + 1, LENGTH)]
    whole, given = [start for start in finished if start in keys], drain(buffer)
    outcomes = {
        "take": [(whole, 0), ([15], 0)],
        "take with frames": [(whole, 0), (whole, 1), ([12, 15], 1), ([], 1)],
    }
    if operation in outcomes:
        assert (given, stats.dropped) in outcomes[operation]
    else:
        assert given == whole
        assert 0 <= stats.dropped - (len(finished) - len(whole)) <= 1
    assert stats.queued == len(given)
    extend_stamped(new_stream(buffer), 1000, LENGTH, timeout=0)
    assert drain(buffer) == [1000]


def die_at_each_step_of_the_queue(die, make, operations=OPERATIONS, **options):
    for operation in operations:
        for visit in itertools.count(1):
            with prepared(partial(make, **options)) as buffer:
                point = die(visit, partial(OPERATIONS[operation], buffer))
                assert_accounted_for(buffer, operation)
            if not point:
                break
