"""A write so long that it shares the lock, and a death in the middle of one."""

from functools import partial

import numpy as np

import shmreplay as sr

from ..state import live_state
from ..support import assert_same, everything
from .deaths import die_at
from .stamps import LARGE, assert_whole, extend_stamped, stamped_buffer

CAPACITY, BEFORE, LONG = 120, 40, 100  # rows of 56 KB


def started(make, **options):
    buffer = stamped_buffer(make, CAPACITY, LARGE, **options)
    extend_stamped(buffer, 0, BEFORE)
    return buffer


def write_and_share(buffer, count=LONG):
    """It finds the lock wanted, and so shares it after its first row."""
    live_state(buffer)["wanted"] = True
    keys = extend_stamped(buffer, BEFORE, count)
    assert keys.tolist() == list(range(BEFORE, BEFORE + count))


def assert_one_stream(buffer, added):
    rows = everything(buffer)
    assert_whole(rows)
    assert_same((rows.action, rows.key[-1] + 1), (rows.key, np.int64(added)))


def die_while_sharing(make):
    buffer = started(make, priority=sr.Rank(exact=True))
    point = die_at(1, partial(write_and_share, buffer), "lock:shared")
    assert_one_stream(buffer, BEFORE + 1)
    extend_stamped(buffer, BEFORE + 1, LONG, timeout=0)
    assert_one_stream(buffer, BEFORE + 1 + LONG)
    return point
