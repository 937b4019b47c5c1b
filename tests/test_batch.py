import pickle

import numpy as np
import pytest

import shmreplay as sr
from shmreplay import TransitionBatch

from .support import add_episode, assert_same


def numbered(count=6):
    n = np.arange(count)
    return TransitionBatch({"a": n, "b": (n * 2.0,)}, n, n + 1, n / 2, n % 2 == 0, extra=-n)


def test_a_batch_holds_what_it_is_given():
    obs = np.zeros(3, np.float64)
    batch = TransitionBatch(obs, 1, 2, 3, 4)
    assert batch.obs is batch["obs"] is obs
    assert batch.astuple()[1:] == (1, 2, 3, 4)
    assert batch.truncated is batch["weight"] is None
    assert list(batch.asdict()) == ["obs", "action", "next_obs", "reward", "terminated"]
    with pytest.raises(KeyError):
        batch["astuple"]
    assert_same(pickle.loads(pickle.dumps(numbered())), numbered())


@pytest.mark.parametrize("index", [2, slice(1, 4), [5, 0], np.arange(6) > 3])
def test_an_index_applies_to_every_field(index):
    part = numbered()[index]
    assert_same(part.obs["b"][0], np.arange(6)[index] * 2.0)
    assert_same(part.extra, -np.arange(6)[index])
    assert part.truncated is None


@pytest.mark.parametrize("name", ["to_jax", "pin_memory", "is_pad"])
def test_an_extra_may_have_a_name_that_was_once_free(make, name):
    buffer = make(extras={name: sr.Field()})
    buffer.add(0, 0, 0, 0, True, **{name: 7})
    drawn = buffer.sample(1, out=buffer.sample(1))
    for batch in (drawn, TransitionBatch(*drawn.astuple(), **{name: drawn[name]})):
        assert batch[name] == batch[:1].asdict()[name] == 7
        assert callable(getattr(batch, name)) == (name != "is_pad")  # a method keeps its name
        setattr(batch, name, np.float32([8]))
        assert pickle.loads(pickle.dumps(batch))[name] == 8
    delattr(drawn, name)
    assert name not in drawn


@pytest.mark.parametrize("index", [np.s_[:, [0, 2]], np.s_[:, np.arange(3) > 0], np.s_[1:, [0]]])
def test_copied_steps_of_windows_do_not_follow_a_later_draw(make, index):
    buffer = make()
    add_episode(buffer, range(50))
    windows = buffer.sample_windows(8, 3)
    part, expected = windows[index], pickle.loads(pickle.dumps(windows[index]))
    buffer.sample_windows(8, 3, out=windows)
    assert_same(part, expected)
    assert np.shares_memory(windows[:, 1:].start_key, windows.start_key)


def test_copied_windows_keep_their_returns_after_a_later_draw(make):
    buffer = make()
    add_episode(buffer, range(500))
    options = {"pad": None, "fields": ("reward", "terminated")}
    windows = buffer.sample_windows(2, 3, **options)
    copies = [windows[[0, 1]], TransitionBatch.concatenate([windows])]
    expected = windows.returns(0.5, last_value=0)
    buffer.sample_windows(2, 3, **options, out=windows)
    for copy in copies:
        assert_same(copy.returns(0.5, last_value=0), expected)


def test_batches_join_and_split():
    batch = numbered()
    assert_same(TransitionBatch.concatenate([batch[:2], batch[2:]]), batch)
    assert_same(TransitionBatch.stack(iter(batch)), batch)
    assert_same(TransitionBatch.stack([batch[:3], batch[3:]]), batch.add_new_batch_dim(2))
    with pytest.raises(ValueError, match="divide"):
        batch.add_new_batch_dim(4)
    with pytest.raises(ValueError, match="extra"):
        TransitionBatch.stack([batch, TransitionBatch(*batch.astuple())])


@pytest.mark.parametrize("size", [0, 1, 7, 64, 101])
@pytest.mark.parametrize("batch_size", [1, 5, 64, 500])
class TestEpochs:
    def test_every_row_comes_once_in_a_new_order(self, size, batch_size):
        plain = sr.TransitionIterator(numbered(size), batch_size)
        assert [row for batch in plain for row in batch.action] == list(range(size))
        shuffled = sr.TransitionIterator(numbered(size), batch_size, True, rng=0)
        assert (shuffled.num_stored, len(shuffled)) == (size, len(list(shuffled)))
        assert all(len(batch) == batch_size for batch in list(shuffled)[:-1])
        orders = [[row for batch in shuffled for row in batch.action] for _ in range(2)]
        assert sorted(orders[0]) == sorted(orders[1]) == list(range(size))
        assert size < 7 or sorted(orders[0]) != orders[0] != orders[1]

    @pytest.mark.parametrize("permute", [True, False])
    def test_members_differ_and_keep_their_rows(self, size, batch_size, permute):
        epochs = sr.BootstrapIterator(numbered(size), batch_size, 3, True, permute, rng=0)
        members = epochs.member_indices.copy()
        assert members.shape == (3, size)
        if size >= 7:
            assert len({row.tobytes() for row in members}) == 3
            assert (np.sort(members) == np.arange(size)).all() == permute
        for _ in range(2 if size else 0):
            assert_same(np.sort(np.hstack([batch.action for batch in epochs])), np.sort(members))


def test_an_iterator_can_be_nested_and_toggled():
    epochs = sr.BootstrapIterator(numbered(), 4, 1, rng=np.random.default_rng(0))
    assert [outer.action.shape for outer in epochs for _ in epochs] == [(1, 4)] * 2 + [(1, 2)] * 2
    epochs.toggle_bootstrap()
    assert [batch.action.tolist() for batch in epochs] == [[0, 1, 2, 3], [4, 5]]
