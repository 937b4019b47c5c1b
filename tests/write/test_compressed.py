"""Writing compressed frames: each kind of writer, a pool that runs out, and the warning."""

import re
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import shmreplay as sr

from ..processes import run
from ..support import assert_same, everything
from ..systems import needs_fork
from .films import film, page_size, stacked, writable_pages

SHAPE, STACK = (8, 16), 3
OBS = sr.Field((STACK, *SHAPE), "u1")
PAGE, FEWEST = page_size([OBS], STACK), 2 * STACK
MOVING = ["still", "sparse", "sparse", "sparse", "flat", "noisy"]
# Each test's row with the action n goes from SEEN[n] to SEEN[n + 1].
SEEN = stacked(film(np.random.default_rng(0), 20_001, SHAPE, scenes=MOVING), STACK)

runs_out = pytest.mark.filterwarnings("ignore:the shared frames have run out")


def packed(make, capacity, pages, **options):
    frames = sr.SharedFrames(STACK, compress=True, memory=pages * PAGE)
    return make(capacity, OBS, frames=frames, **options)


def add(writer, at, ends=False):
    return writer.add(SEEN[at], at, SEEN[at + 1], 0, ends)


def extend(writer, at, count, consecutive=True):
    steps = np.arange(at, at + count)
    zeros = 0 * steps
    return writer.extend(SEEN[steps], steps, SEEN[steps + 1], zeros, zeros, consecutive=consecutive)


def assert_exact(buffer):
    buffer.check()
    rows = everything(buffer)
    assert_same((rows.obs, rows.next_obs), (SEEN[rows.action], SEEN[rows.action + 1]))


def by_add(buffer, rng, at):
    writer = buffer.writer()
    while True:
        yield add(writer, at := at + 1, rng.random() < 0.05)


def by_step(buffer, rng, at):
    writer = buffer.writer()
    while True:
        writer.reset(SEEN[at])
        with suppress(sr.BufferFull):
            for _ in range(rng.integers(1, 30)):
                yield writer.step(at, SEEN[at + 1], 0, False)
                at += 1
        yield


def by_append(buffer, rng, at):
    writer = buffer.writer()
    while True:
        yield writer.append(SEEN[at := at + 1], at, 0, rng.random() < 0.05)


def in_bulk(buffer, rng, at):
    """With unrelated rows between those that join."""
    writer = buffer.writer()
    while True:
        yield extend(writer, at, count := rng.integers(6))
        at += count
        yield extend(writer, rng.integers(1000), rng.integers(3), consecutive=False)


def by_vector(buffer, rng, at, envs=3):
    writer, at = (
        buffer.vector_writer(autoreset_mode="NextStep", num_envs=envs),
        at + 9 * np.arange(envs),
    )
    writer.reset(SEEN[at])
    while True:
        yield writer.step(at, SEEN[at := at + 1], np.zeros(envs), rng.random(envs) < 0.05, at < 0)


WRITERS = [by_add, by_step, by_append, in_bulk, by_vector]


@runs_out
@pytest.mark.parametrize("capacity", [1, 7, 300])
@pytest.mark.parametrize("pages", [FEWEST, 20, 400])
def test_writers_of_every_kind_take_turns_at_any_pace(make, capacity, pages):
    """The slow ones come back to find that their pages have gone to others."""
    buffer, rng = packed(make, capacity, pages), np.random.default_rng(pages)
    writers = [kind(buffer, rng, 3000 * i) for i, kind in enumerate(WRITERS)]
    for _ in range(8):
        for number in rng.choice(len(writers), 60, p=rng.dirichlet([0.4] * len(writers))):
            next(writers[number])
            assert_exact(buffer)
        if rng.random() < 0.2:
            buffer.clear()
            assert buffer.stats().frame_bytes == 0
    assert buffer.stats().added > 300


@runs_out
@pytest.mark.parametrize(("capacity", "pages"), [(5, 100), (100, FEWEST), (100, 30)])
def test_more_environments_than_rows_or_pages(make, capacity, pages):
    buffer = packed(make, capacity, pages)
    writer = by_vector(buffer, np.random.default_rng(0), 0, envs=40)
    for _ in range(30):
        assert next(writer).max() == buffer.keys()[-1]
        assert_exact(buffer)


@runs_out
@pytest.mark.parametrize("consecutive", [True, False])
@pytest.mark.parametrize(("capacity", "pages"), [(9000, 20_000), (9000, FEWEST), (50, 200)])
def test_a_long_write_may_lap_the_ring_and_the_pool(make, capacity, pages, consecutive):
    buffer = packed(make, capacity, pages)
    add(buffer, 0)
    assert extend(buffer, 1, 8000, consecutive)[-1] == buffer.keys()[-1] == 8000
    add(buffer, 8001)
    assert_exact(buffer)
    assert len(buffer) == min(capacity, 8002) or pages == FEWEST


@needs_fork
def test_a_forked_child_leaves_its_parents_page_alone(make):
    buffer = packed(make, 100, 100)
    for at in range(0, 30, 3):
        extend(buffer, at, 3)
        run(extend, buffer, at + 3, 2)
    assert len(buffer) == 50
    assert_exact(buffer)


@pytest.mark.parametrize("seed", range(8))
def test_a_buffer_that_rejects_never_evicts(make, seed):
    buffer, rng = packed(make, 300, 12 + 3 * seed, on_full="reject"), np.random.default_rng(seed)
    starts = [partial(kind, buffer, rng, 3000 * i) for i, kind in enumerate(WRITERS)]
    writers, refusals = [start() for start in starts], 0
    for _ in range(5):
        buffer.clear()
        first = buffer.stats().added
        for number in rng.integers(len(writers), size=100):
            before = buffer.stats()
            try:
                next(writers[number])
            except sr.BufferFull:
                assert buffer.stats() == before
                writers[number], refusals = starts[number](), refusals + 1
            assert len(buffer) == buffer.stats().added - first
        assert_exact(buffer)
    assert refusals


def test_nor_after_a_row_that_does_not_name_its_streams_page(make):
    """A still step takes no new frame, and the unrelated row before it had begun a page."""
    noise = film(np.random.default_rng(0), 4, (200,), scenes=["noisy"])
    field = sr.Field(200, "u1")
    frames = sr.SharedFrames(compress=True, memory=2 * page_size([field]))
    buffer = make(10, field, frames=frames, on_full="reject")
    buffer.add(noise[0], 0, noise[1], 0, False)
    buffer.extend(noise[2:3], [0], noise[2:3], [0], [False])
    buffer.add(noise[1], 0, noise[1], 0, False)
    buffer.add(noise[1], 0, noise[3], 0, False)
    assert_same(everything(buffer).next_obs, noise[[1, 2, 1, 3]])


def test_frame_bytes_are_the_pages_in_use(make):
    plain, buffer = make(50, OBS, frames=sr.SharedFrames(STACK)), packed(make, 50, 50)
    assert buffer.stats().frame_bytes == make().stats().frame_bytes == 0
    for each in (plain, buffer):
        each.add(np.ones(OBS.shape, "u1"), 0, np.zeros(OBS.shape, "u1"), 0, True)
    assert (plain.stats().frame_bytes, buffer.stats().frame_bytes) == (2 * 128, PAGE)
    for each in (plain, buffer):
        extend(each, 0, 500)
    assert PAGE < buffer.stats().frame_bytes < plain.stats().frame_bytes


@pytest.fixture(scope="module")
def play():
    """Three laps of frames of 19 bytes each. Gives the warnings, and the fewest rows held."""
    rng = np.random.default_rng(0)
    frames = film(rng, 6001, (32, 32), scenes=["sparse"]) ^ rng.integers(
        256, size=(32, 32), dtype="u1"
    )
    return partial(play_film, stacked(frames, STACK))


def play_film(seen, make, capacity, memory, streams, chunk):
    frames = sr.SharedFrames(STACK, compress=True, memory=memory)
    buffer, sizes = make(capacity, sr.Field(seen.shape[1:], "u1"), frames=frames), []
    writers, zeros = [buffer.writer() for _ in range(streams)], np.zeros(chunk, int)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for at in range(0, 3 * capacity // streams, chunk):
            obs, next_obs = seen[at:][:chunk], seen[at + 1 :][:chunk]
            for writer in writers:
                writer.extend(obs, zeros, next_obs, zeros, zeros, consecutive=True)
                sizes += [len(buffer)] * (buffer.stats().added >= capacity)
    return [str(warning.message) for warning in caught], min(sizes)


@pytest.mark.parametrize(
    ("capacity", "pages", "streams", "chunk"),
    [(340, 6, 1, 1), (2000, 6, 1, 2000), (900, 16, 8, 1), (1760, 32, 16, 10), (200, 6, 20, 1)],
)
def test_the_one_warning_gives_a_memory_that_holds_the_capacity(
    make, play, capacity, pages, streams, chunk
):
    [message], held = play(make, capacity, pages * 2064, streams, chunk)
    assert held < capacity
    memory = re.search(
        rf"a row has taken [\d,]+ bytes; pass memory=(\S+) for {capacity:,}", message
    )
    assert play(make, capacity, int(memory[1]), streams, chunk) == ([], capacity)


@pytest.mark.parametrize("count", [1, 10, 500])
def test_the_warning_comes_before_any_row_leaves_or_is_stored(make, count):
    buffer, added = packed(make, 1000, 20), 0
    with pytest.raises(UserWarning, match="memory="):
        while True:
            added += len(extend(buffer, added, count))
    assert len(buffer) == buffer.stats().added == added
    extend(buffer, added, count)
    assert len(buffer) < added + count
    assert_exact(buffer)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": 1}, "memory must be from"),
        ({"compress": True, "memory": 1e6, "spare": 1}, "memory replaces spare"),
        ({"compress": True, "memory": FEWEST * PAGE - 1}, f"memory must be from {FEWEST * PAGE:,}"),
        ({"compress": True, "memory": 1e13}, "memory must be from"),
        ({"compress": True, "memory": 0}, "memory"),
        ({"compress": True, "memory": float("nan")}, "memory"),
        ({"compress": True, "memory": "1GB"}, "memory"),
        ({"axis": 1}, "multiple of 3 on that axis"),
        ({"axis": 3}, "multiple of 3 on that axis"),
        ({"axis": -4}, "multiple of 3 on that axis"),
        ({"axis": 0.5}, "axis"),
        ({"axis": 0, "stack": None}, "pass stack"),
    ],
)
def test_a_bad_option_is_named(make, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(10, OBS, frames=sr.SharedFrames(**{"stack": STACK} | options))


@pytest.mark.parametrize("header", [3, 1, 2**32 - 2, 1 << 2 | 2])
def test_a_damaged_page_is_a_format_error(make, header):
    """An unknown kind, a patch of nothing, one that is too long, and one that leaves its frame."""
    with packed(make, 10, 10) as buffer:
        extend(buffer, 0, 5)
        pages = writable_pages(buffer)
        pages[:, :4], pages[:, 4] = np.array([header], "<u4").view("u1"), 255
        del pages
        with pytest.raises(sr.ShmReplayError, match="a frame cannot be decoded"):
            buffer.check()
        for read in (partial(buffer.sample, 4), buffer.snapshot):
            with pytest.raises(sr.FormatError, match="frame"):
                read()
        buffer.clear()
        extend(buffer, 0, 5)
        assert_exact(buffer)
