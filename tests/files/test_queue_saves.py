"""The place in the queue survives whatever the rows survive."""

from pathlib import Path

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._store.arrays import Arrays
from shmreplay._store.file.salvage import salvage

from ..support import assert_same, interleave
from ..systems import segment_path

load = sr.ReplayBuffer.load
FRAMES = [None, sr.SharedFrames(spare=1), sr.SharedFrames(compress=True)]


def partly_taken(make, **options):
    """Of 15 unrolls, some were dropped, two were taken, and the others wait."""
    buffer = make(40, queue=sr.Queue(4, None), **options)
    interleave(buffer, [30, 21, 14], episode_length=5)
    with pytest.warns(UserWarning, match="dropped"):
        buffer.take(2)
    stats = buffer.stats()
    assert 0 < stats.dropped == 13 - stats.queued
    return buffer


@pytest.mark.parametrize("frames", FRAMES)
@pytest.mark.parametrize("way", ["file", "segment"])
def test_a_loaded_buffer_gives_the_same_unrolls(make, tmp_path, frames, way):
    buffer = partly_taken(make, frames=frames, priority=sr.Rank())
    buffer.save(tmp_path / "file")
    path = tmp_path / "file" if way == "file" else buffer.path or segment_path(buffer.name)
    with load(path) as loaded:
        assert loaded.options == buffer.options
        assert loaded.stats().dropped == buffer.stats().dropped
        assert_same(loaded.take(99, partial=True), buffer.take(99, partial=True))


@pytest.mark.filterwarnings("ignore:only the newest")
@pytest.mark.parametrize(
    ("options", "keeps"),
    [
        ({"capacity": 20}, "some"),
        ({"queue": sr.Queue(4, 2)}, "all"),
        ({"queue": sr.Queue(3)}, "no"),
    ],
)
def test_what_a_load_loses_is_counted(make, tmp_path, options, keeps):
    buffer = partly_taken(make)
    buffer.save(tmp_path / "file")
    starts = buffer.take(99, partial=True).start_key
    expected = {"all": starts, "some": starts[starts >= 45], "no": starts[:0]}[keeps]
    with load(tmp_path / "file", **options) as loaded:
        assert loaded.stats().dropped == 13 - len(expected)
        taken = [loaded.take(1).start_key[0] for _ in range(loaded.stats().queued)]
        assert taken == expected.tolist()


def test_a_queue_can_be_added_or_left_out(make, tmp_path):
    partly_taken(make).save(tmp_path / "queued")
    with load(tmp_path / "queued", queue=None) as plain:
        plain.save(tmp_path / "plain")
    with load(tmp_path / "plain", queue=sr.Queue(1)) as queued:
        key = queued.add(0, 0, 0, 0, False)
        assert queued.take(9, partial=True).start_key.tolist() == [key]


def test_another_tools_rows_are_queued_without_waiting(tmp_path):
    obs, ends = np.arange(11.0), np.arange(10) == 9
    arrays = {"observations": obs[:-1], "next_observations": obs[1:], "actions": obs[1:]}
    np.savez(tmp_path / "log", **arrays, rewards=obs[1:], terminals=ends)
    with load(tmp_path / "log.npz", queue=sr.Queue(3, depth=1)) as buffer:
        assert [buffer.take(1).obs[0, 0] for _ in range(3)] == [0, 3, 6]


def test_a_salvaged_file_gives_no_unroll_twice(make):
    store = partly_taken(make)._store
    arrays = Arrays(store._body(store.memory).copy(), store.spec, store.header.places)
    salvage(arrays)
    assert (arrays.number("cursor"), arrays.number("dropped")) == (arrays.number("head"), 13)


@pytest.mark.parametrize("name", ["queue.npz", "queue.buffer"])
def test_the_frozen_samples_keep_their_place(name):
    """Each is `partly_taken`."""
    with load(Path(__file__).parent.parent / "compat/format-3" / name) as buffer:
        unrolls = buffer.take(99, partial=True)
        assert (unrolls.obs[:, 0].tolist(), buffer.stats().dropped) == (
            [1008, 20, 1012, 24, 2008, 1016],
            7,
        )
        assert (np.diff(unrolls.obs) == 1).all()
