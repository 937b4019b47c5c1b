import warnings

import numpy as np
import pytest

import shmreplay as sr

from ..support import assert_same, everything
from .foreign import VARIANTS, clean_arrays

load = sr.ReplayBuffer.load
pytestmark = pytest.mark.filterwarnings("ignore:most rows")


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_tools_files_give_the_same_rows(path, savez, variant):
    savez(path, **VARIANTS[variant](clean_arrays()))
    with load(path, ends="terminated") as loaded:
        assert_same({name: everything(loaded)[name] for name in clean_arrays()}, clean_arrays())
        assert [len(episode) for episode in loaded.episodes()] == [10, 10, 10]


def test_names_can_be_mapped_and_unused_arrays_are_named(path):
    arrays = clean_arrays()
    done = arrays.pop("terminated")
    np.savez(path, **arrays, done=done, q=arrays["reward"], infos=np.array([{}] * 30))
    with pytest.raises(sr.FormatError, match="'done', which may mean"):
        load(path)
    with pytest.warns(UserWarning, match=r"not used: \['infos'\]"):
        rows = everything(load(path, fields={"terminated": "done", "value": "q"}))
    assert_same((rows.terminated, rows.value), (done, arrays["reward"]))


@pytest.mark.parametrize("on_full", ["overwrite", "reject"])
def test_a_foreign_episode_that_lost_its_start_is_not_complete(path, on_full):
    np.savez(path, **clean_arrays())
    with pytest.warns(UserWarning, match="only the last 15"):
        loaded = load(path, capacity=15, on_full=on_full, frames=sr.SharedFrames(spare=0.5))
    assert [len(episode) for episode in loaded.episodes()] == [10]


def save_as_mbrl(path, steps, flagged=True, arrange=lambda array: array):
    """A ring of 20 rows, with room to finish an episode. Step s of episode e sees 100 e + s."""
    slots, closed, start, done = {}, [], 0, 0
    for episode, length in enumerate([7, 6, 9, 4, 8, 5, 3, 9, 6, 8]):
        taken = min(length, steps - done)
        for step in range(taken):
            slots[start + step] = (100 * episode + step, flagged and step == length - 1)
        stop, done = start + taken, done + taken
        reach = stop + (0 < taken < length)  # an open episode also claims its next slot
        closed = [(a, b) for a, b in closed if not start <= a < reach]
        if taken < length:
            break
        closed.append((start, stop))
        start = stop if stop < 20 else 0
    ids, flags = map(np.array, zip(*slots.values(), strict=True))
    obs = arrange(np.stack([ids, ids], 1).astype("f4"))
    arrays = {"obs": obs, "action": ids, "next_obs": obs + 1, "reward": ids, "terminated": flags}
    np.savez(path, **arrays, trajectory_indices=closed)
    still_open = list(range(100 * episode, 100 * episode + taken))
    return ids.tolist(), [ids[a:b].tolist() for a, b in closed], still_open


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, np.asfortranarray])
def test_an_mbrl_lib_ring_is_put_in_order_and_its_stubs_are_no_episodes(path, arrange):
    for steps in range(7, 65):
        ids, closed, still_open = save_as_mbrl(path, steps, arrange=arrange)
        newest = [*np.concatenate(closed), *still_open]
        with load(path) as loaded:
            rows = everything(loaded)
            assert sorted(rows.action) == sorted(ids)
            assert (rows.obs[:, 1] == rows.action).all()
            assert rows.action[-len(newest) :].tolist() == newest
            assert [episode.action.tolist() for episode in loaded.episodes()] == closed
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "most rows are unrelated")
                assert len(everything(loaded, n_step=3, gamma=1)) == len(ids)
        with pytest.warns(UserWarning, match="newest 5"), load(path, capacity=5) as loaded:
            assert everything(loaded).action.tolist() == newest[-5:]


def test_an_mbrl_lib_ring_with_no_flags_is_put_in_order(path):
    for steps in (26, 28):
        _, closed, still_open = save_as_mbrl(path, steps, flagged=False)
        newest = [*np.concatenate(closed), *still_open]
        with load(path) as loaded:
            assert everything(loaded).action[-len(newest) :].tolist() == newest


@pytest.mark.parametrize(
    "indices",
    [
        [[0, 12], [10, 20]],
        [[0, 31]],
        [[-1, 10]],
        [[20, 30], [10, 20], [0, 10]],
        [[0.0, 10]],
        [1, 2],
    ],
)
def test_trajectory_indices_that_describe_no_ring_are_not_used(path, indices):
    np.savez(path, **clean_arrays(), trajectory_indices=indices)
    with pytest.warns(UserWarning, match="not used.*trajectory_indices"), load(path) as loaded:
        assert_same(everything(loaded).obs, clean_arrays()["obs"])
