"""Saves and snapshots, which hold back only what would change the rows that they have yet to copy.

Most tests act between two chunks of a copy, so that they do not depend on timing.
"""

import itertools
import os
import time
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np
import pytest

import shmreplay as sr
from shmreplay import _core
from shmreplay._containers import chunks
from shmreplay._read import reader
from shmreplay._store import copying

from ..processes import PATIENCE, running
from ..support import assert_same, everything, wait_until
from .stamps import (
    EPISODE,
    add_stamped,
    assert_whole,
    compressed,
    extend_stamped,
    first_stamp,
    shared_array,
    stamped_buffer,
    write_back,
)
from .waits import pause_elsewhere

pytestmark = pytest.mark.filterwarnings("ignore:the shared frames")

CAPACITY, ADDED = 100, 130
SMALL_CHUNK = 3000
OLDEST = ADDED - CAPACITY


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for module in (chunks, copying, reader):
        monkeypatch.setattr(module, "CHUNK_BYTES", SMALL_CHUNK)


@pytest.fixture(params=["save", "save compressed", "snapshot", "load"])
def copy(request, tmp_path):
    """A function that copies a buffer in one way, and returns the rows of the copy."""
    compress = request.param == "save compressed"

    def through_a_file(buffer):
        path = tmp_path / f"{os.getpid()}.npz"
        buffer.save(path, compress=compress)
        with zipfile.ZipFile(path) as archive:
            assert archive.testzip() is None
        with np.load(path) as file, sr.ReplayBuffer.load(path) as loaded:
            loaded.check()
            assert_same(dict(file)["action"], (rows := everything(loaded)).action)
            return rows

    def loaded(buffer):
        with sr.ReplayBuffer.load(buffer) as twin:
            return everything(twin)

    direct = {"snapshot": lambda buffer: buffer.snapshot()[:], "load": loaded}
    return direct.get(request.param, through_a_file)


def wrapped(make, **options):
    buffer = stamped_buffer(make, CAPACITY, **options)
    extend_stamped(buffer, 0, ADDED)
    return buffer


@contextmanager
def between_chunks(act):
    """Another thread calls `act(first key still to copy)` whenever a pin is placed or moved."""
    real = _core.Pin

    class Pin:
        def __init__(self, *args):
            self.pin = real(*args)
            self.draws = self.pin.draws

        def __enter__(self):
            counts = self.pin.__enter__()
            pool.submit(act, counts[0]).result()
            return counts

        def move_to(self, key):
            self.pin.move_to(key)
            pool.submit(act, key).result()

        def __exit__(self, *error):
            self.pin.__exit__(*error)

    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(_core, "Pin", Pin)
        yield


@contextmanager
def stopped_copier(buffer, copy, past):
    """A process that is stopped once it has copied the key `past`. Gives it, and where it is."""
    reached, expected = shared_array(2), everything(buffer)

    def stop(key):
        if key > past and not reached[0]:
            reached[0] = key
            wait_until(lambda: reached[1])

    def work():
        chunks.CHUNK_BYTES = copying.CHUNK_BYTES = SMALL_CHUNK  # in case it is not a fork
        with between_chunks(stop):
            assert_same(copy(buffer), expected)

    with running(work) as copier:
        wait_until(lambda: reached[0] or not copier.is_alive())
        copier.go_on = partial(reached.put, 1, True)
        assert past < reached[0] < ADDED
        yield copier, int(reached[0])


def finish(copier):
    copier.go_on()
    copier.join(PATIENCE)
    assert copier.exitcode == 0


def write_until_held_back(buffer, stamps, count=1):
    """At most for two laps. Returns the oldest key that is left."""
    with suppress(sr.LockTimeout):
        for _ in range(2 * CAPACITY // count):
            extend_stamped(buffer, next(stamps), count, timeout=0)
    return buffer.keys()[0]


def test_a_writer_follows_right_behind_a_copy_that_stays_exact(make, copy):
    buffer, stamps, moves = wrapped(make, priority=sr.Rank()), itertools.count(ADDED), []
    expected = everything(buffer)
    with between_chunks(lambda key: moves.append((key, write_until_held_back(buffer, stamps)))):
        assert_same(copy(buffer), expected)
    pinned, oldest = np.transpose(moves)
    assert len(moves) > 5
    assert_same(oldest[:-1], pinned[:-1])
    assert oldest[-1] > ADDED + CAPACITY  # with nothing left to copy, it holds nothing back


@pytest.mark.parametrize("spare", [0.1, 0.5, 2])
@pytest.mark.parametrize(("jump", "count"), [(1, 1), (1000, 1), (5, 5), (1001, 3)])
def test_no_write_takes_the_frames_of_a_row_still_to_copy(make, copy, spare, jump, count):
    """Rows that jump share no frames, so each evicts more than one."""
    buffer, moves = wrapped(make, frames=sr.SharedFrames(spare=spare)), []
    expected, stamps = everything(buffer), itertools.count(ADDED, jump)
    with between_chunks(lambda k: moves.append((k, write_until_held_back(buffer, stamps, count)))):
        assert_same(copy(buffer), expected)
    pinned, oldest = np.transpose(moves[:-1])
    assert (oldest <= pinned).all()
    assert (oldest > pinned - 4 * count - 2).all()


@pytest.mark.parametrize("pages", [6, 14])
@pytest.mark.parametrize(("jump", "count"), [(1, 1), (1 << 32, 1), (5, 5), (1 << 32, 3)])
def test_no_write_takes_the_page_of_a_row_still_to_copy(make, copy, pages, jump, count):
    """The longer jump changes every value, so that those frames do not compress."""
    buffer, moves = wrapped(make, **compressed(pages)), []
    expected, stamps = everything(buffer), itertools.count(ADDED, jump)
    with between_chunks(lambda k: moves.append((k, write_until_held_back(buffer, stamps, count)))):
        assert_same(copy(buffer), expected)
    pinned, oldest = np.transpose(moves[:-1])
    assert (oldest <= pinned).all()
    assert oldest[-1] > oldest[0] or 2 * count >= pages


def test_a_learner_and_a_writer_under_a_rate_limit_go_on(make, copy):
    buffer, stamps = wrapped(make, limit=sr.RateLimit(1, 2)), itertools.count(ADDED)
    expected = everything(buffer)

    def keep_in_step(key):
        while buffer.keys()[0] < key:
            assert_whole(buffer.sample(1, timeout=0))
            add_stamped(buffer, next(stamps), timeout=0)

    with between_chunks(keep_in_step):
        assert_same(copy(buffer), expected)
    assert buffer.stats().sampled >= CAPACITY


def test_episodes_are_those_of_its_start_that_are_still_stored(make):
    buffer, stamps = wrapped(make), itertools.count(ADDED)
    with between_chunks(lambda key: key > OLDEST and extend_stamped(buffer, next(stamps), 1)):
        episodes = buffer.episodes()
    oldest = buffer.keys()[0]
    starts = [key for key in range(oldest, ADDED - EPISODE + 1) if key % EPISODE == 0]
    assert oldest > OLDEST
    assert [e.action.tolist() for e in episodes] == [[*range(k, k + EPISODE)] for k in starts]


def test_a_stopped_copier_holds_back_only_what_would_touch_its_rows(make, copy):
    buffer = wrapped(make, priority=sr.Proportional())
    with stopped_copier(buffer, copy, past=60) as (copier, key):
        assert write_back(buffer, buffer.get([key - 1]), 1) == 1
        new = extend_stamped(buffer, ADDED, key - OLDEST - 1, timeout=0)
        assert buffer.update([new[0], 0, -1], reward=[0, 0, 0], timeout=0) == 1
        assert buffer.update_priorities(buffer.sample(9).key, np.ones(9)) == 9
        with buffer.paused(timeout=0):
            before = everything(buffer)
        for write in (
            partial(extend_stamped, buffer, 500, 2),
            partial(buffer.update, [key - 1, key], reward=[7, 7]),
            partial(buffer.update, [ADDED - 1], reward=[7]),
            buffer.clear,
        ):
            with pytest.raises(sr.LockTimeout, match=f"process {copier.pid} "):
                write(timeout=0.001)
        assert_same(everything(buffer), before)
        finish(copier)
    buffer.clear(timeout=0)


@pytest.mark.system
def test_a_killed_copier_frees_those_that_wait(make, copy):
    buffer = wrapped(make, lock_timeout=0.02)
    with stopped_copier(buffer, copy, past=60) as (copier, _), ThreadPoolExecutor(1) as pool:
        clearing = pool.submit(buffer.clear, timeout=PATIENCE)
        time.sleep(0.1)
        assert not clearing.done()
        copier.kill()
        clearing.result()
    assert (len(copy(buffer)), buffer.stats().recoveries) == (0, 0)


def test_writers_follow_the_slowest_of_several_copies(make, copy):
    buffer, stamps = wrapped(make), itertools.count(ADDED)
    with ExitStack() as stack:
        copiers = [stack.enter_context(stopped_copier(buffer, copy, k)) for k in (70, 40, 100)]
        for copier, key in sorted(copiers, key=lambda pair: pair[1]):
            assert write_until_held_back(buffer, stamps) == key
            finish(copier)


def test_a_copy_waits_for_a_free_pin(make, tmp_path):
    buffer = wrapped(make)
    with ExitStack() as stack:
        for _ in range(16):
            stack.enter_context(_core.Pin(buffer._store.core, 0, False))
        with pytest.raises(sr.LockTimeout):
            buffer.save(tmp_path / "rows", timeout=0)
    buffer.save(tmp_path / "rows", timeout=0)


def test_a_copy_inside_the_callers_own_pause_leaves_it_in_force(make, copy):
    buffer = wrapped(make)
    with buffer.paused(), ThreadPoolExecutor(1) as pool:
        assert_same(copy(buffer), everything(buffer))
        with pytest.raises(sr.LockTimeout):
            pool.submit(add_stamped, buffer, ADDED, timeout=0).result()
    assert add_stamped(buffer, ADDED, timeout=0) == ADDED


def test_a_snapshot_does_not_wait_for_anothers_pause(make):
    buffer = wrapped(make)
    with ExitStack() as stack:
        pause_elsewhere(stack, buffer)
        assert_same(buffer.snapshot()[:], everything(buffer))
        assert len(list(buffer.episodes())) == 12


def test_a_file_is_sound_though_priorities_change_under_its_checksum(make, tmp_path, monkeypatch):
    buffer = wrapped(make, priority=sr.Rank(), seed=None)  # a seeded handle copies them first
    crc32, values = zlib.crc32, itertools.count(2)

    def checksum_then_change(*args):
        checksum = crc32(*args)
        buffer.update_priorities(buffer.keys(), np.full(CAPACITY, next(values)))
        return checksum

    with monkeypatch.context() as patch:
        patch.setattr(zlib, "crc32", checksum_then_change)
        buffer.save(tmp_path / "rows")
    with sr.ReplayBuffer.load(tmp_path / "rows") as loaded:
        assert len(set(loaded.priorities(loaded.keys()))) > 5


def test_copies_back_to_back_starve_no_writer(make):
    buffer, copies = wrapped(make), shared_array(1)

    def copy_forever():
        while True:
            rows = buffer.snapshot()[:]
            assert_whole(rows)
            assert (np.diff(rows.key) == 1).all()
            copies[0] += 1

    with running(copy_forever) as copier:
        for lap in range(1, 11):
            wait_until(partial(lambda seen: copies[0] > seen or copier.exitcode, copies[0]))
            extend_stamped(buffer, first_stamp(lap), CAPACITY, timeout=PATIENCE)
            buffer.update(buffer.keys()[-1:], reward=[0], timeout=PATIENCE)
        assert copier.is_alive()
