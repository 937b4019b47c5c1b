"""No unroll is given twice or lost in silence, whoever is overtaken, raced, killed or stopped."""

import itertools
import math
import random
import time
from functools import partial

import numpy as np
import pytest

import shmreplay as sr

from ..processes import run, start
from ..support import new_buffer, wait_until
from ..systems import KILLED, needs_fork
from . import builds, cores
from .crowds import stop_inside_the_lock, wait_for_everyone
from .deaths import die_at, stopped_at
from .matrix import HOMES, matrix
from .queues import (
    ADDED,
    LENGTH,
    OPERATIONS,
    assert_accounted_for,
    die_at_each_step_of_the_queue,
    drain,
    new_stream,
    prepared,
    starts_of,
)
from .stamps import (
    add_stamped,
    compressed,
    extend_stamped,
    first_stamp,
    shared_array,
    stamped_buffer,
    write_back,
)
from .waits import wait_for_ctrl_c

pytestmark = pytest.mark.filterwarnings("ignore:an unroll was", "ignore:the shared frames")


@needs_fork
@pytest.mark.parametrize("operation", OPERATIONS)
def test_death_at_each_step_loses_only_what_is_counted_or_was_taken(make, crash_points, operation):
    die_at_each_step_of_the_queue(die_at, make, [operation])


@needs_fork
@pytest.mark.parametrize(
    ("operation", "point"),
    [
        ("extend", "queue:evicting"),
        ("extend", "queue:inserted"),
        ("take", "queue:taken"),
        ("take with frames", "queue:dropping"),
    ],
)
def test_death_at_each_step_of_recovery_does_too(make, crash_points, operation, point):
    buffer = prepared(make)
    assert die_at(1, partial(OPERATIONS[operation], buffer), point) == point
    visit = 1
    while die_at(visit, buffer.stats):
        visit += 1
    assert_accounted_for(buffer, operation)


def spoil_by_a_write(buffer):
    extend_stamped(buffer, ADDED, 1)
    return [12, 15], [18], 1


def spoil_too_many(buffer):
    extend_stamped(new_stream(buffer), 100, 2), extend_stamped(new_stream(buffer), 200, 2)
    return None, [15], 2


def spoil_by_an_update(buffer):
    write_back(buffer, buffer.get([10]), 5)
    return [9, 12], [15], 0


def spoil_by_a_clear(buffer):
    buffer.clear()
    extend_stamped(buffer, ADDED, 6)
    return [20, 23], [], 3


def spoil_by_a_take(buffer):
    assert starts_of(buffer.take(1)) == [9]
    return [12, 15], [], 0


def spoil_by_a_drop(buffer):
    pytest.raises(sr.NotEnoughData, buffer.take, 3, n_frames=2)
    return [12, 15], [], 1


def spoil_by_a_dead_taker(buffer):
    assert die_at(1, partial(buffer.take, 1), "queue:taken")
    return [12, 15], [], 0


def spoil_a_take(make, spoil):
    """A spoiler says what the take should then give, what is left, and how many are dropped."""
    buffer, given = prepared(make), shared_array(2)

    def take():
        try:
            given[:] = starts_of(buffer.take(2))
        except sr.NotEnoughData:
            given[:] = -1

    with stopped_at("read:planned", take):
        expected, left, dropped = spoil(buffer)
    assert given.tolist() == (expected or [-1, -1])
    assert (drain(buffer), buffer.stats().dropped) == (left, dropped)


@needs_fork
@pytest.mark.parametrize(
    "spoil",
    [
        spoil_by_a_write,
        spoil_too_many,
        spoil_by_an_update,
        spoil_by_a_clear,
        spoil_by_a_take,
        spoil_by_a_drop,
        spoil_by_a_dead_taker,
    ],
)
def test_a_take_that_is_spoilt_midway_starts_again(make, either_home, crash_points, spoil):
    spoil_a_take(make, spoil)


def test_a_taker_that_dies_while_it_copies_takes_nothing(make, crash_points):
    buffer = prepared(make)
    assert die_at(1, partial(buffer.take, 2), "read:planned")
    assert drain(buffer) == [9, 12, 15]


@needs_fork
def test_the_suite_notices_a_take_that_ignores_other_takers(crash_core, monkeypatch, tmp_path):
    mutation = ("ops/read.c", "b->queue->cursor == r->cursor", "true")
    cores.use(builds.mutate(crash_core, tmp_path / "mutant", *mutation), monkeypatch)
    run(pytest.raises, AssertionError, spoil_a_take, new_buffer, spoil_by_a_take)


@pytest.mark.system
@pytest.mark.parametrize("waiter", ["writer", "taker", "partial taker"])
def test_ctrl_c_ends_a_wait_and_changes_nothing(make, waiter):
    buffer, times = stamped_buffer(make, 20, queue=sr.Queue(LENGTH, depth=2)), shared_array(2)
    extend_stamped(buffer, 0, rows := 6 if waiter == "writer" else 3)
    take = partial(buffer.take, 2, timeout=math.inf, partial=waiter != "taker")
    run(wait_for_ctrl_c, partial(add_stamped, buffer, 6) if waiter == "writer" else take, times)
    assert times[1] >= times[0] > 0
    assert (len(buffer), drain(buffer)) == (rows, list(range(0, rows, LENGTH)))


BATCH, MOST_UNROLLS = 4, 2**12  # of one writer


def write(buffer, number, pace, written, progress):
    for stamp in range(LENGTH * MOST_UNROLLS):
        add_stamped(buffer, first_stamp(number) + stamp)
        written[number] = stamp + 1
        progress[0] += 1
        time.sleep(pace)
    while True:
        progress[0] += 1
        time.sleep(0.01)


def note(unrolls, given):
    numbers, steps = np.divmod(np.array(starts_of(unrolls), np.int64), first_stamp(1))
    assert not (steps % LENGTH).any()
    np.add.at(given, (numbers, steps // LENGTH), 1)


def take(buffer, given, progress):
    for count in itertools.cycle(range(1, BATCH + 1)):
        note(buffer.take(count, timeout=0.002, partial=True), given)
        progress[0] += 1


@needs_fork
@matrix(
    {
        "bounded": {"capacity": 2**13, "queue": sr.Queue(LENGTH, BATCH)},
        "overrun": {"capacity": 12, "queue": sr.Queue(LENGTH, None)},
        "auto": {"capacity": 2**8, "queue": sr.Queue(LENGTH)},
    },
    {"plain": {}, "limited": {"limit": sr.RateLimit(2, 8)}, "compressed": compressed(pages=64)},
    HOMES,
    system=True,
)
def test_random_kills_give_no_unroll_twice_and_lose_only_a_takers_batch(
    make, scaled, report, options
):
    buffer, rng, kills = stamped_buffer(make, **options), random.Random(0), scaled(10)
    numbers, progress = itertools.count(1), shared_array(5, 1)
    written, given = shared_array(kills + 4), shared_array(2, kills + 4, MOST_UNROLLS)
    extend_stamped(new_stream(buffer), 0, LENGTH - 1)  # a stream that stops
    roles = [
        lambda: (write, buffer, next(numbers), 0, written, progress[0]),
        lambda: (write, buffer, next(numbers), 0, written, progress[1]),
        lambda: (write, buffer, next(numbers), 0.003, written, progress[2]),
        lambda: (take, buffer, given[0], progress[3]),
        lambda: (take, buffer, given[1], progress[4]),
    ]
    processes, deaths = [start(*role()) for role in roles], np.zeros(len(roles), int)
    try:
        for _ in range(kills):
            wait_for_everyone(progress, processes)
            victim = processes.pop(role := rng.randrange(len(roles)))
            if rng.random() < 0.5:
                stop_inside_the_lock(buffer, victim, rng)
            victim.kill()
            victim.join()
            assert victim.exitcode in KILLED
            deaths[role] += 1
            buffer.check()
            processes.insert(role, start(*roles[role]()))
        for process in processes[:3]:
            process.kill()
            process.join()
        wait_until(lambda: not buffer.stats().queued)
        for _ in range(2):  # by now, each taker has noted its last batch
            wait_for_everyone(progress[3:], processes[3:])
    finally:
        for process in processes:
            process.kill()
            process.join()

    times, stats = given.sum(0), buffer.stats()
    assert times.max() == 1
    # A killed writer may have stored one step more than it noted.
    least, most = (written // LENGTH).sum(), ((written + 1) // LENGTH).sum()
    assert least - BATCH * deaths[3:].sum() <= times.sum() + stats.dropped
    assert times.sum() + stats.dropped <= most + deaths[:3].sum() + 3
    # A batch counts as sampled just before it is taken, so this includes those of the dead.
    assert least <= stats.sampled // LENGTH + stats.dropped
    if buffer._store.spec.depth and not buffer.options.frames and stats.added <= stats.capacity:
        assert stats.dropped == 0
    report("random kills beside a queue", kills)
    report("unrolls taken beside random kills", int(times.sum()))
