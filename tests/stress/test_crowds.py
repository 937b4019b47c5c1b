"""Many processes at once, with and without random kills."""

import itertools
import multiprocessing
import random
import time
from contextlib import ExitStack

import numpy as np
import pytest

import shmreplay as sr

from ..processes import PATIENCE, QUICKEST, running, start
from ..support import PRIORITIES, everything
from ..systems import KILLED, skip_if_it_cannot_grow
from .crowds import stop_inside_the_lock, wait_for_everyone
from .matrix import HOMES, matrix
from .stamps import (
    LARGE,
    SMALL,
    VARYING,
    add_stamped,
    assert_whole,
    assert_windows_whole,
    compressed,
    extend_stamped,
    first_stamp,
    growing,
    learn_once,
    shared_array,
    stamped_buffer,
)

KINDS = ["uniform", "rank", "proportional", "exact"]
PAGES = 16  # of compressed frames, which is too few for the larger capacity


def write(buffer, number, progress, ledger):
    """After each call returns, note the key and the stamp that it acknowledged."""
    stamp = first_stamp(number)
    for call in itertools.count():
        count = 1 if call % 4 else 3
        key = add_stamped(buffer, stamp) if count == 1 else extend_stamped(buffer, stamp, count)[-1]
        stamp += count
        entry = ledger[call % len(ledger)]
        entry[0] = -1  # a kill may come between any two of these
        entry[1] = stamp - 1
        entry[0] = key
        progress[0] += 1


def learn(buffer, batch_size, progress):
    for round_number in itertools.count():
        progress[0] += learn_once(buffer, round_number, batch_size)


def pause(buffer):
    while True:
        with buffer.paused():
            view = buffer.view()
            if view.obs is not None:
                assert_whole(view[view.key >= 0])
            time.sleep(0.002)
        time.sleep(0.005)


def save(buffer, path):
    while True:
        buffer.save(path)
        time.sleep(0.02)


def after(gate, role, *arguments):
    """Those that are at work would leave the others no core on which to start Python."""
    gate.wait()
    role(*arguments)


@pytest.mark.parametrize(
    ("writers", "samplers", "capacity", "width", "batch_size", "rows"),
    [
        pytest.param(4, 2, 256, LARGE, 16, 5000, id="large rows", marks=pytest.mark.system),
        pytest.param(32, 4, 64, SMALL, 2048, 5_000_000, id="tiny ring"),
    ],
)
def test_no_row_is_torn_or_wrongly_joined_and_nobody_starves(
    make, scaled, report, writers, samplers, capacity, width, batch_size, rows
):
    buffer = stamped_buffer(make, capacity, width, priority=sr.Proportional())
    progress, ledgers = shared_array(writers + samplers, 1), shared_array(writers, 1, 2)
    with ExitStack() as stack:
        roles = [(write, buffer, i, progress[i], ledgers[i]) for i in range(writers)]
        roles += [(learn, buffer, batch_size, mine) for mine in progress[writers:]]
        gate = multiprocessing.get_context(QUICKEST).Barrier(len(roles) + 1)
        processes = [stack.enter_context(running(after, gate, *role)) for role in roles]
        gate.wait(PATIENCE * len(roles))  # under an emulator, each takes seconds to start
        wait_for_everyone(progress, processes)
        while progress[writers:].sum() < scaled(rows):
            report(
                "longest wait for every process of a crowd to progress, s",
                wait_for_everyone(progress, processes),
            )
    report(f"rows verified beside {writers} writers", int(progress[writers:].sum()))


def assert_nothing_lost(buffer, acknowledged):
    rows = buffer.snapshot()[:]
    assert_whole(rows)
    frames = buffer.options.frames
    assert len(rows) >= (PAGES // 2 if frames and frames.memory else buffer.capacity - 1)
    keys, stamps = acknowledged[acknowledged[:, 0] >= rows.key[0]].T
    assert (keys <= rows.key[-1]).all()
    assert (rows.action[keys - rows.key[0]] == stamps).all()


def read_episodes(buffer, progress):
    """One may start at any stamp, where a writer's last was discarded."""
    while True:
        assert_whole(rows := buffer.sample(16, n_step=3, gamma=0, timeout=60))
        assert_windows_whole(buffer.sample_windows(4, 3, burn_in=1, timeout=60))
        if buffer.options.priority:
            buffer.update_priorities(rows.key, rows.key % 17)
        progress[0] += 1


def correct(buffer, progress):
    for turn in itertools.count():
        rows = buffer.sample(4, method="uniform", timeout=60)
        assert_whole(rows)
        buffer.update(rows.key, action=rows.action, terminated=rows.terminated)
        if turn % 4 == 0:
            buffer.discard(rows.key[:1])
            pytest.raises(sr.StaleKeyError, buffer.get, rows.key[0])
        progress[0] += 1


@pytest.mark.filterwarnings("ignore:the shared frames")
@matrix(
    {name: {"priority": kind} for name, kind in zip(KINDS, PRIORITIES, strict=True)},
    {"plain": {}, "compressed": growing(True), "varying": VARYING},
    {"no queue": {}, "queue": {"queue": sr.Queue(5, None)}},
    HOMES,
)
def test_random_kills_leave_no_episode_half_discarded(make, scaled, tmp_path, options):
    buffer = stamped_buffer(make, 300, **options)
    if buffer._store.spec.pool.grows:
        skip_if_it_cannot_grow(buffer)
    extend_stamped(buffer, 0, buffer.capacity)
    buffer.save(tmp_path / "saved")
    progress, numbers, rng = shared_array(3, 1), itertools.count(1), random.Random(0)
    roles = [
        lambda: (write, buffer, next(numbers), progress[0], shared_array(1, 2)),
        lambda: (correct, buffer, progress[1]),
        lambda: (read_episodes, buffer, progress[2]),
        lambda: (save, buffer, tmp_path / "saved"),
    ]
    processes = [start(*role()) for role in roles]
    try:
        for _ in range(scaled(40)):
            wait_for_everyone(progress, processes)
            [role] = rng.choices(range(len(roles)), weights=[1, 4, 1, 1])
            stop_inside_the_lock(buffer, victim := processes[role], rng)
            victim.kill()
            victim.join()
            buffer.check()  # which finds a step that follows a discarded one
            with sr.ReplayBuffer.load(buffer) as copy:
                assert_whole(everything(copy))
                copy.check()
            processes[role] = start(*roles[role]())
    finally:
        for process in processes:
            process.kill()
            process.join()
    with sr.ReplayBuffer.load(tmp_path / "saved") as loaded:
        assert_whole(everything(loaded))


@pytest.mark.filterwarnings("ignore:the shared frames")
@matrix(
    {"small": {"width": SMALL, "capacity": 2000}, "large": {"width": LARGE, "capacity": 48}},
    {name: {"priority": kind} for name, kind in zip(KINDS, PRIORITIES, strict=True)},
    {
        "plain": {},
        "shared": {"frames": sr.SharedFrames(spare=1)},
        "compressed": compressed(PAGES),
        "growing": growing(False),
        "growing and compressed": growing(True),
        "varying": VARYING,
    },
    {"no queue": {}, "queue": {"queue": sr.Queue(4, None)}},
    HOMES,
    system=True,
)
def test_random_kills_stop_nobody_and_lose_nothing(make, scaled, report, tmp_path, options):
    buffer = stamped_buffer(make, **options)
    if buffer._store.spec.pool.grows:
        skip_if_it_cannot_grow(buffer)
    extend_stamped(buffer, 0, buffer.capacity)
    buffer.save(tmp_path / "saved")
    progress, ledgers = shared_array(3, 1), shared_array(2, 256, 2)
    ledgers[:] = -1
    numbers, rng = itertools.count(1), random.Random(0)
    roles = [
        lambda: (write, buffer, next(numbers), progress[0], ledgers[0]),
        lambda: (write, buffer, next(numbers), progress[1], ledgers[1]),
        lambda: (learn, buffer, 16, progress[2]),
        lambda: (pause, buffer),
        lambda: (save, buffer, tmp_path / "saved"),
    ]

    processes = [start(*role()) for role in roles]
    try:
        for _ in range(scaled(40)):
            time.sleep(rng.uniform(0, 0.01))
            [role] = rng.choices(range(len(roles)), weights=[3, 3, 2, 1, 1])
            victim = processes.pop(role)
            if rng.random() < 0.5:
                stop_inside_the_lock(buffer, victim, rng)
            victim.kill()
            victim.join()
            assert victim.exitcode in KILLED
            # Only a dead writer's ledger holds still.
            assert_nothing_lost(buffer, ledgers[role].copy() if role < 2 else np.zeros((0, 2), int))
            buffer.check()
            wait_for_everyone(progress, processes, but=role)
            processes.insert(role, start(*roles[role]()))
    finally:
        for process in processes:
            process.kill()
            process.join()
    assert_nothing_lost(buffer, ledgers.reshape(-1, 2))
    with sr.ReplayBuffer.load(tmp_path / "saved") as loaded:
        assert_whole(everything(loaded))
    report("random kills", scaled(40))
    report("repairs after random kills", buffer.stats().recoveries)
