import numpy as np
import pytest

import shmreplay as sr

from ..support import add_episode, add_steps, assert_same, everything
from ..systems import skip_if_it_cannot_grow

both_kinds = pytest.mark.parametrize("kind", ["dataset", "snapshot"])


@both_kinds
def test_a_dataset_is_the_live_rows_oldest_first(make, kind):
    buffer = make(5)
    assert len(getattr(buffer, kind)()[:]) == 0
    add_steps(buffer, 8)
    dataset = getattr(buffer, kind)()
    assert_same(dataset[:], everything(buffer))
    assert (len(dataset), dataset[-1].obs) == (5, 7)
    assert [batch.obs.shape for batch in sr.BootstrapIterator(dataset, 3, 2)] == [(2, 3), (2, 2)]
    assert buffer.stats().sampled == 0


def test_only_a_snapshot_survives_being_overwritten(make):
    buffer = make(5)
    add_steps(buffer, 5)
    dataset, snapshot, before = buffer.dataset(), buffer.snapshot(), everything(buffer)
    add_steps(buffer, 1)
    assert len(dataset[1:]) == 4
    with pytest.raises(sr.StaleKeyError, match="snapshot"):
        dataset[0]
    buffer.close()
    snapshot[:].obs[:] = -1
    assert_same(snapshot[:], before)


@both_kinds
def test_a_split_holds_out_the_floor_of_its_share(make, kind):
    buffer = make()
    add_steps(buffer, 100)
    dataset = getattr(buffer, kind)()
    train, val = dataset.split(0.29, seed=0)
    assert sorted([*train[:].key, *val[:].key]) == list(range(100))
    assert (len(val), len(val.split(0.5)[1])) == (29, 14)
    assert_same(dataset.split(0.29, seed=0)[1][:], val[:])


@both_kinds
def test_a_split_by_episode_keeps_episodes_whole(make, kind):
    buffer = make(53)
    for episode in range(10):
        add_episode(buffer, 100 * episode + np.arange(episode + 2))
    train, val = getattr(buffer, kind)().split(0.4, by="episode", seed=1)
    train_episodes, val_episodes = set(train[:].obs // 100), set(val[:].obs // 100)
    assert (len(train_episodes), len(val_episodes), len(train) + len(val)) == (6, 3, 53)
    assert not train_episodes & val_episodes


@pytest.mark.parametrize("frames", [None, sr.SharedFrames()])
def test_a_snapshot_of_many_pages_of_a_wrapped_ring_has_its_rows_and_links(make, frames):
    buffer = make(700, sr.Field(2000), priority=sr.Rank(), frames=frames)
    if frames:
        skip_if_it_cannot_grow(buffer)
    obs, steps = np.random.default_rng(0).random((1001, 2000), "f4"), np.arange(1000)
    buffer.extend(obs[:-1], steps, obs[1:], steps, steps % 7 == 6, consecutive=True, priority=steps)
    buffer.update([500], reward=[-1])
    kept, keys, options = buffer.snapshot(), buffer.keys(), {"n_step": 3, "gamma": 0.5}
    assert_same(kept.get(keys, **options), buffer.get(keys, **options))
    assert_same(kept.priorities(keys), buffer.priorities(keys))
