"""Discarding episodes, and changing actions and flags. The model test mixes them with all else."""

import copy
import json
import pickle

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._cli import main

from ..envs import Counter
from ..support import PRIORITIES, add_episode, assert_distributed, assert_same, everything


def with_episodes(buffer, lengths=(3, 4, 5)):
    for number, length in enumerate(lengths):
        add_episode(buffer, 100 * number + np.arange(length + 1))
    return buffer


@pytest.mark.system
def test_a_key_takes_its_whole_episode_and_an_unrelated_row_goes_alone(make, either_home):
    buffer = with_episodes(make(priority=sr.Rank()))
    buffer.extend([1, 2], [0, 0], [2, 3], [0, 0], [0, 0])
    assert buffer.discard([[4, 5], [12, -1]]) == 5
    assert buffer.keys().tolist() == [0, 1, 2, 7, 8, 9, 10, 11, 13]
    assert (len(buffer), buffer.discard([4, 999])) == (9, 0)
    pytest.raises(sr.StaleKeyError, buffer.get, 3).match("discarded")
    pytest.raises(sr.StaleKeyError, buffer.dataset, [0, 3, 8])
    assert buffer.update([3, 7], reward=[5, 5]) == buffer.update_priorities([3, 7], [5, 5]) == 1
    assert buffer.stats().stale_updates == 2
    across = buffer.get_windows([1, 7], 3, burn_in=1, across_episodes=True)
    assert across.key.tolist() == [[0, 1, 2, -1], [-1, 7, 8, 9]]


@pytest.mark.parametrize("priority", PRIORITIES)
def test_probabilities_and_weights_are_those_of_the_rows_that_remain(make, priority):
    buffer = with_episodes(make(priority=priority), [4] * 10)
    keys = np.flatnonzero(np.arange(40) // 4 % 3)
    chances = np.ones(len(keys))
    if priority:
        buffer.update_priorities(range(40), 40 - np.arange(40))
        buffer.sample(1)
        is_by_size = isinstance(priority, sr.Proportional)
        chances = (40.0 - keys if is_by_size else 1 / (np.arange(len(keys)) + 1)) ** priority.alpha
    buffer.discard([0, 12, 24, 36])
    batch = buffer.sample(40_000)
    assert_distributed(places := keys.searchsorted(batch.key), chances)
    assert_same(keys[places], batch.key)
    weights = (chances[places] / chances.min()) ** -(priority.beta if priority else 0)
    np.testing.assert_allclose(batch.weight, weights, 1e-4)
    assert_distributed(keys.searchsorted(buffer.sample(40_000, method="uniform").key), chances**0)
    assert set(buffer.sample_bootstrap(500, 9).key.ravel()) == set(keys)


def test_newest_and_min_size_count_the_rows_that_remain(make):
    buffer = with_episodes(make())
    buffer.discard(9)
    for newest in ([4, 5, 6], [5, 6, 12], [6, 12, 13], [12, 13, 14]):
        assert sorted(buffer.sample(3, newest=3, replace=False).key) == newest
        buffer.add(0, 0, 0, 0, True)
    pytest.raises(sr.NotEnoughData, buffer.sample, 1, min_size=12).match("holds 11 rows")


def test_a_writer_whose_episode_was_discarded_or_flagged_starts_a_new_one(make):
    buffer = make(frames=sr.SharedFrames(compress=True))
    (writer := buffer.vector_writer(2, "disabled")).reset([0, 10])
    keys = writer.step([0, 0], [1, 11], [0, 0], [False, False])
    buffer.discard(keys[0])
    buffer.update(keys[1], terminated=True, reward=1, action=7)
    writer.step([0, 0], [2, 12], [0, 0], [True, True])
    episodes = [(x.obs.tolist(), x.action.tolist()) for x in buffer.episodes()]
    assert episodes == [([10], [7]), ([1], [0]), ([11], [0])]
    assert buffer.stats().episodes == 3


def test_a_flag_on_an_earlier_row_changes_nothing_in_any_member(make):
    buffers = [with_episodes(make()) for _ in range(2)]
    mix = sr.Mix(buffers)
    rows = mix.sample(200)
    keys = [rows.key[(rows.source == i) & (rows.obs == x)][0] for i, x in enumerate((2, 1))]
    with pytest.raises(ValueError, match="key 1 goes on"):
        mix.update(keys, truncated=[True, True], reward=[9, 9])
    assert_same(*map(everything, buffers))
    assert buffers[0].update(range(12), terminated=np.arange(12) == 6) == 12
    assert [len(episode) for episode in buffers[0].episodes()] == [4]


def test_a_buffer_that_rejects_reuses_the_slots_of_its_oldest_discarded_rows(make):
    buffer = with_episodes(make(12, on_full="reject"))
    buffer.discard(8)
    pytest.raises(sr.BufferFull, buffer.add, 0, 0, 0, 0, True)
    buffer.discard(0)
    add_episode(buffer, range(4))
    pytest.raises(sr.BufferFull, buffer.add, 0, 0, 0, 0, True)
    assert buffer.keys().tolist() == [3, 4, 5, 6, 12, 13, 14]


def test_fill_adds_until_the_ring_has_passed_enough_discarded_rows(make):
    with sr.ReplayBuffer.for_env(Counter, 30) as buffer:
        sr.fill(buffer, Counter, workers=0, progress=False)
        buffer.discard(15)
        last_gone = max(set(range(30)) - set(buffer.keys()))
        result = sr.fill(buffer, Counter, workers=0, progress=False)
        assert (len(buffer), result.transitions, result.reached) == (30, last_gone + 1, True)


def test_an_unroll_that_a_handle_holds_is_dropped_with_its_rows(make):
    buffer = with_episodes(make(8, queue=sr.Queue(2)), [2, 2, 2])
    buffer.extend([0, 0], [0, 0], [0, 0], [0, 0], [0, 0])
    pytest.raises(sr.BufferFull, buffer.add, 0, 0, 0, 0, False)
    pytest.raises(sr.NotEnoughData, buffer.take, 4)
    buffer.discard(3)
    assert buffer.take(4, partial=True).start_key.tolist() == [0, 4]
    assert (buffer.stats().queued, buffer.stats().dropped) == (0, 1)


def test_a_dataset_loses_the_rows_and_its_copies_keep_the_rest(make):
    buffer = with_episodes(make())
    dataset, earlier = buffer.dataset([11, 4, 0, 5]), buffer.snapshot()
    buffer.discard(3)
    assert (dataset[:].obs.tolist(), len(earlier)) == ([204, 0], 12)
    assert copy.deepcopy(dataset)[:].obs.tolist() == [204, 0]
    assert_same(pickle.loads(pickle.dumps(buffer.snapshot()))[:], everything(buffer))


def test_a_view_has_no_key_for_them_and_info_does_not_count_them(make, tmp_path, capsys):
    buffer = with_episodes(make())
    drawn = buffer.sample(30, copy=False)
    buffer.discard(3)
    assert_same(drawn.valid(), (drawn.key < 3) | (drawn.key > 6))
    assert buffer.view().key.tolist() == [0, 1, 2, -1, -1, -1, -1, 7, 8, 9, 10, 11]
    buffer.save(tmp_path / "saved.npz")
    for place in (buffer.name, str(tmp_path / "saved.npz")):
        assert not main(["info", place, "--json", "--values"])
        about = json.loads(capsys.readouterr().out)
        assert (about["size"], about["values"]["reward"]["min"]) == (8, 1)
        assert about["lengths"]["count"] == 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"frames": sr.SharedFrames()},
        {"frames": sr.SharedFrames(compress=True)},
        {"obs": sr.Field(None, "uint8"), "max_length": 400},
    ],
)
def test_a_save_leaves_their_values_out(make, tmp_path, options):
    buffer = make(
        **{"obs": sr.Field(400, "uint8"), "extras": {"said": sr.Field((), "S6")}} | options
    )
    for word in (b"public", b"secret", b"common", b"secret"):
        frames = np.zeros((4, 400), np.uint8)
        frames[:, :6], frames[:, 9] = list(word), range(4)
        buffer.add_episode(frames, [0] * 3, [0] * 3, True, said=[word] * 3)
    buffer.discard([3, 9])
    buffer.save(tmp_path / "saved.npz")
    with np.load(tmp_path / "saved.npz") as file:
        everything_saved = b"".join(array.tobytes() for array in file.values())
        assert file["key"].tolist() == [0, 1, 2, -1, -1, -1, 6, 7, 8, -1, -1, -1]
    assert b"publ" in everything_saved
    assert b"secr" not in everything_saved
    with sr.ReplayBuffer.load(tmp_path / "saved.npz") as loaded:
        assert_same(everything(loaded), everything(buffer))
        assert loaded.discard(loaded.keys()) == 6
        loaded.save(tmp_path / "empty.npz")
    with sr.ReplayBuffer.load(tmp_path / "empty.npz") as empty:
        assert not len(empty)
    with sr.ReplayBuffer.load(tmp_path / "saved.npz", capacity=6) as closed_up:
        assert_same(everything(closed_up).obs, everything(buffer).obs)


def test_a_file_is_read_by_its_path_and_reopened_without_them(make, tmp_path):
    buffer = with_episodes(make(path=tmp_path / "buffer", frames=sr.SharedFrames(compress=True)))
    buffer.discard(3)
    rows = everything(buffer)
    buffer.close()
    with sr.ReplayBuffer.load(tmp_path / "buffer") as loaded:
        assert_same(everything(loaded), rows)
    with sr.ReplayBuffer.attach(path=tmp_path / "buffer") as reopened:
        assert_same(everything(reopened), rows)


def test_an_unpickled_snapshot_counts_its_episodes_so_a_flag_can_be_taken_back(make):
    snapshot = pickle.loads(pickle.dumps(with_episodes(make()).snapshot()))
    snapshot.update(2, terminated=False)
    with sr.ReplayBuffer.load(snapshot) as loaded:
        assert loaded.stats().episodes == 2


def test_a_dataset_draws_the_episodes_that_are_complete_now(make):
    buffer = with_episodes(make())
    dataset = buffer.dataset(range(11))
    for ends, starts in (True, {0, 3}), (False, {0}), (True, {0, 3}):
        buffer.update(6, terminated=ends)
        assert set(dataset.sample_episodes(50).start_key) == starts


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[:],
        lambda x: x.sample_episodes(50),
        lambda x: x.sample_windows(50, 5, by="episode"),
        lambda x: x.split(0, by="episode")[0][:],
    ],
)
def test_a_discard_during_a_datasets_read_is_not_taken_for_an_overwrite(make, monkeypatch, read):
    buffer = with_episodes(make())
    dataset, carry_out = buffer.dataset(), buffer._reader.carry_out

    def discard_first(*args):
        buffer.discard(3)
        return carry_out(*args)

    monkeypatch.setattr(buffer._reader, "carry_out", discard_first)
    assert set(read(dataset).key.ravel()) - {-1} == set(buffer.keys())


def test_an_epoch_gives_each_row_that_remains_once(make):
    buffer = with_episodes(make())
    dataset, seen = buffer.dataset(), []
    epochs, members = sr.TransitionIterator(dataset, 2), sr.BootstrapIterator(dataset, 2, 3)
    for batch in epochs:
        seen.append(batch.key.tolist())
        buffer.discard(3)
    assert seen == [[0, 1], [2], [7], [8, 9], [10, 11]]
    assert [x.key.tolist() for x in epochs] == [[0, 1], [2, 7], [8, 9], [10, 11]]
    assert len(epochs) == 4
    pytest.raises(sr.StaleKeyError, list, members).match("new BootstrapIterator")
