"""Death at every step of every operation, and of the recovery from it."""

import itertools
import random
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._os import host

from ..processes import run
from ..read.priorities import assert_exact, assert_stale_update_is_dropped
from ..support import add_steps, assert_same, everything, new_buffer
from ..systems import long_on_windows, needs_fork, segment_path, skip_if_it_cannot_grow
from . import builds, cores
from .deaths import die_at, stopped_at
from .long_writes import die_while_sharing
from .matrix import HOMES, matrix
from .queues import die_at_each_step_of_the_queue
from .stamps import (
    LARGE,
    NOTE_WIDTH,
    VARYING,
    VERSIONS,
    add_stamped,
    assert_whole,
    compressed,
    extend_stamped,
    first_stamp,
    growing,
    obs_of,
    stamped_buffer,
    write_back,
)

pytestmark = pytest.mark.filterwarnings("ignore:the shared frames")

CAPACITY, ADDED = 11, 19
EDITED = np.array([18, 9, 12])
HEAP = {"priority": sr.Rank(rebalance_every=1), "frames": sr.SharedFrames(spare=0.5)}
SUMS = {"priority": sr.Proportional(), "limit": sr.RateLimit(1, 1e9)}
STRIDED = {"priority": sr.Rank(stride=2), "queue": sr.Queue(3, None)}
EXACT = {"priority": sr.Rank(exact=True)}
PACKED = {"priority": sr.Proportional(), **compressed(pages=4)}
CONFIGURATIONS = {
    "heap and frames": HEAP,
    "sums and limit": SUMS,
    "strided and queue": STRIDED,
    "compressed": PACKED,
    "varying": {"priority": sr.Proportional(), **VARYING},
}
POINTS = {
    name
    for path in builds.SOURCE.rglob("*.[ch]")
    for name in re.findall(r'CRASH_POINT\("(.*)"\)', path.read_text())
}


def pause_then_add(buffer):
    with buffer.paused():
        pass
    add_stamped(buffer, ADDED)


OPERATIONS = {
    "add": lambda buffer: add_stamped(buffer, ADDED),
    "extend": lambda buffer: extend_stamped(buffer, ADDED, 3, priority=[99, 0, 5]),
    "update": lambda buffer: write_back(buffer, buffer.get(EDITED), 5),
    "update_priorities": lambda buffer: buffer.update_priorities(EDITED, [0, 50, 60]),
    "sample": lambda buffer: buffer.sample(4),
    "discard": lambda buffer: buffer.discard([12]),
    "clear": lambda buffer: buffer.clear(),
    "check": lambda buffer: buffer.check(),
    "paused": pause_then_add,
    "snapshot, add": lambda buffer: (buffer.snapshot(), add_stamped(buffer, ADDED)),
    "evict an episode": lambda buffer: extend_stamped(buffer, ADDED, 8),
}


def prepared(make, options):
    """A ring that has wrapped, in which each row's stamp and priority are its key."""
    buffer = stamped_buffer(make, CAPACITY, lock_timeout=5, **options)
    extend_stamped(buffer, 0, ADDED, priority=range(ADDED))
    return buffer


def assert_survived(buffer, operation):
    buffer.check()
    rows, stride = everything(buffer), buffer.options.priority.stride
    old = rows.key[rows.key < ADDED]

    def as_stored(keys, priorities):
        return np.where(keys % stride, -1, priorities).tolist()

    def priorities_of(keys):
        return np.nan_to_num(buffer.priorities(keys), nan=-1).tolist()

    assert_whole(rows)
    assert_same(rows.action, rows.key)
    assert buffer.stats().added >= ADDED
    # At most, the row that was making way for the victim's has gone with nothing in its place.
    if operation == "discard":
        assert old.tolist() in (list(range(8, ADDED)), list(range(16, ADDED)))
    else:
        assert len(rows) >= CAPACITY - 1 or (operation == "clear" and not len(rows))
    if operation == "update":
        assert buffer.get(EDITED).reward.tolist() in ([0, 0, 0], [5, 0, 0], [5, 5, 0], [5, 5, 5])
    elif operation == "update_priorities":
        outcomes = [[0, 50, 60][:done] + EDITED[done:].tolist() for done in range(4)]
        assert priorities_of(EDITED) in [as_stored(EDITED, outcome) for outcome in outcomes]
    else:
        assert priorities_of(old) == as_stored(old, old)
        assert not rows.reward.any()
    if len(rows):  # the old rows are one stream, in episodes of 8 steps
        assert_same(buffer.get_windows(old[:1], len(old), across_episodes=True).key[0], old)
        assert_same(buffer.get(old, future="final").future_key, np.minimum(old | 7, ADDED - 1))

    extend_stamped(buffer, 1000, 2 * CAPACITY, timeout=0)
    assert_whole(buffer.sample(20, n_step=3, gamma=0))
    assert len(buffer) == CAPACITY
    buffer.check()
    buffer.close()


def die_at_each_step(die, make, operation, **options):
    for visit in itertools.count(1):
        buffer = prepared(make, options)
        point = die(visit, partial(OPERATIONS[operation], buffer))
        assert_survived(buffer, operation)
        if not point:
            break


def die_at_each_step_of_recovery(die, make, operation, first_point, **options):
    """After one death at `first_point`, each helper gets one step further than the last."""
    buffer = prepared(make, options)
    assert die_at(1, partial(OPERATIONS[operation], buffer), first_point)
    visit = 1
    while die(visit, buffer.stats):
        visit += 1
    assert_survived(buffer, operation)


def die_at_each_step_of_growing(die, make, compress):
    """Another handle has mapped the pool before it grew."""
    for visit in itertools.count(1):
        buffer = stamped_buffer(make, CAPACITY, lock_timeout=5, **growing(compress))
        before, stamps = buffer.nbytes, 2 * np.arange(CAPACITY)
        obs = obs_of(stamps, width := buffer.fields["obs"].shape[0]), obs_of(stamps + 1, width)
        zeros, notes = 0 * stamps, np.repeat(stamps[:, None] * VERSIONS, NOTE_WIDTH, 1)
        write = partial(buffer.extend, obs[0], stamps, obs[1], zeros, zeros, note=notes)
        point = die(visit, write)
        buffer.check()
        rows = everything(buffer)
        assert_same((rows.obs, rows.next_obs), tuple(x[: len(rows)] for x in obs))
        write()
        assert_same(everything(buffer).next_obs, obs[1])
        assert buffer.nbytes > before
        buffer.close()
        if not point:
            break


def die_at_each_step_of_reshaping_ranks(die, make):
    """The tree has leaves of 16 and 32 rows, so these changes move rows between them."""
    keys, values = [16, 0, 1], [0.5, 0.25, 0.125]
    for visit in itertools.count(1):
        buffer, priorities = make(48, priority=sr.Rank(exact=True)), np.arange(48.0, 0, -1)
        add_steps(buffer, 48, priority=priorities)
        point = die(visit, partial(buffer.update_priorities, keys, values))
        done = int((buffer.priorities(keys) < 1).sum())
        priorities[keys[:done]] = values[:done]
        assert_exact(buffer, priorities)
        if not point:
            break


def update_and_sort(buffer):
    buffer.update_priorities([3, 20], [30.5, 0.5])
    buffer.rebalance()


def die_at_each_step_of_merging(die, make):
    for visit in itertools.count(1):
        buffer = make(40, priority=sr.Rank())
        add_steps(buffer, 40, priority=np.arange(40) + 1)
        buffer.rebalance()
        point = die(visit, partial(update_and_sort, buffer))
        buffer.check()
        update_and_sort(buffer)
        assert_exact(buffer, buffer.priorities(buffer.keys()))
        if not point:
            break


def read_in_threads(buffer):
    type(host).usable_cores = lambda _: 3  # only a child calls this
    assert_whole(buffer.sample(2**23 // (16 * LARGE) + 1))


def die_in_a_helping_thread(die, make):
    buffer = stamped_buffer(make, CAPACITY, LARGE, **HEAP)
    extend_stamped(buffer, 0, ADDED, priority=range(ADDED))
    assert die(1, partial(read_in_threads, buffer), "read:helping") == "read:helping"
    assert_survived(buffer, "sample")
    return "read:helping"


@long_on_windows
@pytest.mark.parametrize("in_file", [pytest.param(False, marks=pytest.mark.system), True])
def test_every_crash_point_is_reached_and_leaves_a_whole_buffer(
    make, crash_points, report, in_file
):
    """One death at each point. The next four tests die at each visit, which needs a quick fork."""
    make, reached = partial(make, in_file=in_file), set()

    def die(visit, operation):
        reached.add(point := die_at(1, operation, "none", *POINTS - reached))
        return point

    die_at_each_step(die, make, "evict an episode", **STRIDED)
    for operation in ("extend", "update", "update_priorities", "discard", "clear", "paused"):
        die_at_each_step(die, make, operation, **HEAP)
    for operation in ("add", "sample", "clear"):
        die_at_each_step(die, make, operation, **SUMS)
    for operation in ("extend", "check", "sample"):
        die_at_each_step(die, make, operation, **PACKED)
    if host.can_grow(in_file):
        die_at_each_step_of_growing(die, make, False)
    die_at_each_step_of_reshaping_ranks(die, make)
    die_at_each_step_of_merging(die, make)
    die_at_each_step_of_recovery(die, make, "update_priorities", "ranks:erasing", **EXACT)
    reached.add(die_in_a_helping_thread(die_at, make))
    die_at_each_step_of_the_queue(die, make, ["extend", "take with frames"])
    die_at_each_step_of_recovery(die, make, "update", "edit:half_copied", **HEAP)
    die_at_each_step_of_recovery(die, make, "add", "evict:tail_moved", **SUMS)
    points = POINTS if host.can_grow(in_file) else POINTS - {"frames:reserved", "frames:grown"}
    assert reached - {""} | {die_while_sharing(make)} == points
    report(f"crash points, {'in a file' if in_file else 'in memory'}", len(points))


@needs_fork
@matrix(
    CONFIGURATIONS,
    {x: {"operation": x} for x in OPERATIONS if x not in ("evict an episode", "snapshot, add")},
    HOMES,
)
def test_death_at_each_step_leaves_a_whole_buffer(make, crash_points, options):
    die_at_each_step(die_at, make, **options)


@needs_fork
@matrix(
    CONFIGURATIONS,
    {
        "update": {"operation": "update", "first_point": "edit:half_copied"},
        "extend": {"operation": "extend", "first_point": "append:committed"},
        "discard": {"operation": "discard", "first_point": "discard:marked"},
        "add": {"operation": "add", "first_point": "evict:tail_moved"},
    },
    HOMES,
)
def test_death_at_each_step_of_recovery_leaves_a_whole_buffer(make, crash_points, options):
    die_at_each_step_of_recovery(die_at, make, **options)


@needs_fork
def test_death_at_each_step_of_evicting_an_episode(make, either_home, crash_points):
    die_at_each_step(die_at, make, "evict an episode", **STRIDED)


@needs_fork
@pytest.mark.parametrize("compress", [False, True])
def test_death_at_each_step_of_growing(make, either_home, crash_points, compress):
    skip_if_it_cannot_grow(make())
    die_at_each_step_of_growing(die_at, make, compress)


@needs_fork
def test_death_at_each_step_keeps_exact_ranks(make, either_home, crash_points):
    die_at_each_step_of_reshaping_ranks(die_at, make)
    for operation in ("snapshot, add", "update_priorities", "discard", "clear"):
        die_at_each_step(die_at, make, operation, **EXACT)
    die_at_each_step_of_recovery(die_at, make, "update_priorities", "ranks:erasing", **EXACT)


@needs_fork
def test_death_at_each_step_of_a_sort_keeps_the_ranks(make, either_home, crash_points):
    die_at_each_step_of_merging(die_at, make)


def test_two_hundred_holders_of_the_lock_die_and_no_row_is_lost(make, crash_points, report):
    """Each dies at some point of an `extend`."""
    buffer, rng = prepared(make, SUMS), random.Random(0)
    for number in range(1, 201):
        key = add_stamped(buffer, first_stamp(2 * number))
        write = partial(extend_stamped, buffer, first_stamp(2 * number + 1), 8)
        assert die_at(rng.randint(1, 30), write)
        buffer.check()
        assert_whole(everything(buffer))
        assert (buffer.get(key).action, buffer.stats().recoveries) == (
            first_stamp(2 * number),
            number,
        )
    report("holders of the lock killed in turn", buffer.stats().recoveries)


@pytest.mark.system
@long_on_windows
def test_death_at_each_step_of_reopening_a_file_leaves_it_whole(make, crash_points, tmp_path):
    path = tmp_path / "buffer"
    buffer = prepared(make, HEAP | {"path": path})
    assert die_at(5, partial(write_back, buffer, buffer.get(EDITED), 5)) == "edit:half_copied"
    buffer.close()
    reopen = partial(sr.ReplayBuffer.attach, path=path)
    points = set(itertools.takewhile(bool, (die_at(n, reopen) for n in itertools.count(1))))
    assert {"recover:replayed", "recover:indexed"} <= points
    assert_survived(reopen(), "update")


@pytest.mark.system
def test_a_release_build_has_no_crash_points(crash_core):
    assert b"SHMREPLAY_CRASH_AT" in Path(crash_core.__file__).read_bytes()
    assert b"SHMREPLAY_CRASH_AT" not in Path(sr._core.__file__).read_bytes()


def overtake_a_reader(make):
    buffer = prepared(make, {"priority": sr.Proportional()})

    def read():
        batch = buffer.sample(50)
        assert_same(batch.action, batch.key)

    with stopped_at("read:planned", read):
        extend_stamped(buffer, ADDED, 5)


@pytest.mark.system
def test_a_reader_that_is_overtaken_copies_again(make, crash_points):
    overtake_a_reader(make)


@pytest.mark.parametrize("kind", ["compressed", "varying"])
def test_a_reader_whose_pages_are_reused_copies_again(make, crash_points, kind):
    buffer = prepared(make, CONFIGURATIONS[kind])

    def read():
        batch = buffer.sample(50, n_step=2, gamma=0)
        assert_whole(batch)
        assert_same(batch.action, batch.key)

    for point in ("read:planned", "frames:copied"):
        with stopped_at(point, read):
            extend_stamped(buffer, buffer.stats().added, 100)


def test_a_reader_whose_rows_are_discarded_draws_others(make, crash_points):
    buffer = prepared(make, PACKED)

    def read():
        assert_whole(batch := buffer.sample(50))
        assert set(batch.key) <= {16, 17, 18}

    with stopped_at("read:planned", read):
        assert buffer.discard(12)


def overtake_a_future(make):
    buffer = prepared(make, {"priority": sr.Proportional()})

    def read():
        batch = buffer.get([15] * 50, future="episode", future_fields=["action"])
        assert_same(batch.future_action, batch.future_key)
        assert set(batch.future_key) <= {13, 14, 15}

    with stopped_at("read:planned", read):
        extend_stamped(buffer, ADDED, 5)


def test_a_future_step_that_is_overwritten_is_drawn_anew(make, crash_points):
    overtake_a_future(make)


@pytest.mark.system
def test_a_reader_never_returns_half_of_a_dead_writers_update(make, crash_points):
    buffer = prepared(make, {"priority": sr.Proportional()})
    edit = partial(write_back, buffer, buffer.get(EDITED), 5)
    with stopped_at("read:planned", lambda: assert_whole(buffer.get(EDITED))):
        assert die_at(5, edit) == "edit:half_copied"


MUTANTS = {
    "re-check": (
        "ops/read.c",
        "copy_is_whole(b, r) &&",
        "",
        overtake_a_reader,
    ),
    "re-check of futures": ("ops/read.c", "copy_is_whole(b, r->future)", "true", overtake_a_future),
    "recovery": (
        "sync/lock.c",
        "if (sound) recover(b);",
        "",
        lambda make: die_at_each_step(die_at, make, "add", **SUMS),
    ),
    "marks of the heap": (
        "index/heap.c",
        ", mark(h, slots[i]);",
        ";",
        lambda make: die_at_each_step_of_merging(lambda *_: "", make),
    ),
    "stale keys": (
        "ops/edit.c",
        "if (is_stored(b, ring, key)) return true;",
        "if (key >= 0) return true;",
        lambda make: assert_stale_update_is_dropped(make, sr.Proportional()),
    ),
}


def weights_and_keys(make):
    batches = []
    for priority in (sr.Rank(), sr.Proportional()):
        buffer = make(5000, priority=priority, seed=0)
        add_steps(buffer, 5000, priority=np.random.default_rng(0).lognormal(0, 9, 5000))
        batches.append(buffer.sample(999, fields=()))
    return [(batch.weight, batch.key) for batch in batches]


def test_a_processor_with_narrow_vectors_draws_the_same(make, crash_core, monkeypatch, tmp_path):
    expected = weights_and_keys(make)
    narrow = builds.mutate(crash_core, tmp_path / "narrow", "os/cpu.c", "& 6) == 6", "& 0) > a")
    cores.use(narrow, monkeypatch)
    assert_same(tuple(weights_and_keys(make)), tuple(expected))


def expect_failure(test):
    """In a child, which leaves its damaged buffers unchecked."""
    with pytest.raises((AssertionError, sr.ShmReplayError)):
        test(new_buffer)


@pytest.mark.parametrize("safeguard", MUTANTS)
def test_the_suite_notices_a_missing_safeguard(make, crash_core, monkeypatch, tmp_path, safeguard):
    *mutation, test = MUTANTS[safeguard]
    cores.use(crash_core, monkeypatch)
    test(make)
    cores.use(builds.mutate(crash_core, tmp_path / "mutant", *mutation), monkeypatch)

    run(expect_failure, test)


def test_a_segment_whose_updater_died_loads_whole_and_is_left_as_it_was(make, crash_points):
    buffer = prepared(make, {"priority": sr.Proportional()})
    path = buffer.path or segment_path(buffer.name)
    assert die_at(5, partial(write_back, buffer, buffer.get(EDITED), 5)) == "edit:half_copied"
    before = buffer._store.memory.tobytes()
    with sr.ReplayBuffer.load(path) as loaded:
        assert buffer._store.memory.tobytes() == before
        assert_same(everything(loaded), everything(buffer))
