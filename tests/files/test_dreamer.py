"""DreamerV3's chunks."""

import itertools

import numpy as np
import pytest

import shmreplay as sr

from ..support import everything
from .foreign import dreamer, drq
from .refusals import assert_refused_as

load, NO_SUCCESSOR = sr.ReplayBuffer.load, "0" * 22


def stream(marks, first=0):
    """A letter for each observation: First, Last, Terminal and last, or a Death that ends nothing.

    Observation i is i, the action that leaves it is i too, and the reward that came with it is i.
    """
    seen, marks = first + np.arange(len(marks)), np.array(list(marks))
    return {
        "image": np.tile(seen[:, None], 30).astype("u1"),
        "action": seen.astype("i4"),
        "reward": seen.astype("f4"),
        "is_first": marks == "F",
        "is_last": np.isin(marks, ["L", "T"]),
        "is_terminal": np.isin(marks, ["T", "D"]),
    }


def chunk_path(folder, time, own, successor, length):
    return folder / f"20260101T000000F{time:06}-{own:x>22}-{successor:x>22}-{length}.npz"


def write(folder, arrays, size, chain="a", times=range(100)):
    count, paths = len(arrays["reward"]), []
    for number, start in enumerate(range(0, count, size)):
        ids = (f"{chain}{number}", f"{chain}{number + 1}")
        paths.append(chunk_path(folder, times[number], *ids, min(size, count - start)))
        np.savez_compressed(paths[-1], **{k: x[start : start + size] for k, x in arrays.items()})
    return paths


def steps(source, **options):
    with load(source, **options) as buffer:
        rows = everything(buffer)
    assert (rows.obs == rows.action[:, None]).all()
    assert (rows.next_obs == rows.action[:, None] + 1).all()
    assert (rows.reward == rows.action + 1).all()
    cells = zip(rows.action, rows.terminated.tolist(), rows.truncated.tolist(), strict=True)
    return " ".join(f"{action}{'T' * a}{'t' * b}" for action, a, b in cells)


def windows(buffer, length):
    drawn = buffer.sample_windows(300, length, across_episodes=True, pad=None)
    return {tuple(window) for window in drawn.action.tolist()}


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 20])
def test_chunks_of_any_size_give_the_same_steps(tmp_path, size):
    write(tmp_path, stream("..TF..LFTF.F.D.TF.."), size, times=range(100, 0, -1))
    assert steps(tmp_path) == "0 1T 3 4 5t 7T 9 11 12T 13 14T 16 17"
    with load(tmp_path, seed=0) as buffer:
        assert buffer.capacity == 13
        assert len(windows(buffer, 13)) == 1


def test_each_chain_is_a_stream(tmp_path):
    write(tmp_path, stream("F.TF."), 2, "a", times=[0, 2, 4])
    write(tmp_path, stream("..LF.", first=4), 2, "b", times=[1, 3, 5])  # it starts where a stops
    assert steps(tmp_path) == "0 1T 3 4 5t 7"
    assert windows(load(tmp_path, seed=0), 3) == {(0, 1, 3), (4, 5, 7)}


def test_nothing_is_joined_over_a_missing_chunk(tmp_path):
    write(tmp_path, stream("F.......T"), 3)[1].unlink()
    assert steps(tmp_path) == "0 1 6 7T"
    assert windows(load(tmp_path, seed=0), 2) == {(0, 1), (6, 7)}


def test_an_abandoned_episode_does_not_join_one_that_looks_the_same(tmp_path):
    write(tmp_path, stream("F..F.T") | {"image": np.zeros((6, 2))}, 4)
    assert [episode.action.tolist() for episode in load(tmp_path).episodes()] == [[3, 4]]


def test_early_versions_pad_their_chunks_and_save_them_again(tmp_path):
    arrays = stream("F..TF.....")
    for own, successor, start, length in [
        ("a", NO_SUCCESSOR, 0, 2), ("a", NO_SUCCESSOR, 0, 5), ("a", "b", 0, 5),
        ("b", NO_SUCCESSOR, 5, 2),
    ]:  # fmt: skip
        path = chunk_path(tmp_path, start, own, successor, length)
        np.savez(path, **{name: x[start : start + 5] for name, x in arrays.items()})
    assert steps(tmp_path) == "0 1 2T 4 5"


def test_one_chunk_loads_alone(tmp_path):
    assert steps(write(tmp_path, stream("F.TF.LF."), 6)[0]) == "0 1T 3 4t"


@pytest.mark.parametrize("absent", ["is_first", "is_last"])
def test_one_mark_implies_the_other(tmp_path, absent):
    write(tmp_path, {k: x for k, x in stream("F.TF.LF.").items() if k != absent}, 3)
    assert steps(tmp_path) == "0 1T 3 4t 6"


def test_fields_and_like_choose_the_arrays(tmp_path):
    arrays = stream("F.TF.")
    write(tmp_path, arrays | {"vector": arrays["image"] / 1, "dyn/deter": arrays["action"]}, 2)
    fields = {"obs": "vector", "state": "dyn/deter"}
    with pytest.warns(UserWarning, match=r"not used: \['image'\]"):
        rows = everything(load(tmp_path, fields=fields))
    assert rows.obs.dtype == np.float32
    assert rows.obs[:, 0].tolist() == rows.state.tolist() == [0, 1, 3]

    like = {"obs": {"vector": sr.Field(30, "f8"), "image": sr.Field(30, "u1")}}
    rows = everything(load(tmp_path, like=like, fields={"state": "dyn/deter"}))
    assert rows.next_obs["vector"].dtype == np.float64
    assert rows.next_obs["image"][:, 0].tolist() == [1, 2, 4]


def test_terminals_at_the_time_limit_are_truncated(tmp_path):
    write(tmp_path, stream(".TF.TF.TF.TF."), 4)
    assert steps(tmp_path) == "0T 2 3T 5 6T 8 9T 11"
    assert steps(tmp_path, max_episode_steps=2) == "0t 2 3t 5 6t 8 9t 11"
    write(tmp_path, stream(".TF.TFTF..F.."), 4)
    assert steps(tmp_path, max_episode_steps=2) == "0T 2 3t 5T 7 8 10 11"


def test_chunks_that_do_not_fit_together_are_refused(tmp_path, name):
    arrays = stream("F.T")
    write(tmp_path, arrays, 2)
    for path, changes, message in [
        (chunk_path(tmp_path, 9, "b", "a1", 3), {}, "same successor"),
        (chunk_path(tmp_path, 9, "b", "b", 3), {}, "circle"),
        (chunk_path(tmp_path, 9, "b", "c", 4), {}, "4 rows, but it has 3"),
        (
            chunk_path(tmp_path, 9, "b", "c", 3),
            {"image": np.zeros((3, 2))},
            r"floats of shape \(2,\)",
        ),
        (tmp_path / "stray.npz", {}, "stray.npz.*TIME-ID-SUCCESSOR-LENGTH"),
    ]:
        np.savez(path, **arrays | changes)
        assert_refused_as(tmp_path, name, message)
        path.unlink()


@pytest.mark.parametrize(
    "arrays",
    [
        stream("F.TF."),
        stream("F..F."),
        stream("....") | {"stepid": np.zeros((4, 20), "u1")},
        drq(0, 4, False) | {"discount": np.array([1, 1, 0, 1, 1])},
        drq(0, 4, False) | {"done": np.arange(5) == 2},
        drq(0, 4, False) | {"episode_index": np.arange(5) // 2},
    ],
)
def test_files_that_are_not_one_episode_are_not_read_as_one(tmp_path, name, arrays):
    np.savez(tmp_path / "renamed.npz", **arrays)
    assert_refused_as(tmp_path, name, "renamed.npz.*not one episode.*TIME-ID-SUCCESSOR-LENGTH")


def test_an_episode_with_dashes_in_its_name_is_no_chunk(tmp_path):
    arrays = dreamer(0, 2, True) | {"is_first": np.arange(3) == 0}
    np.savez(tmp_path / "20260101T000000-walker-f00d-3.npz", **arrays)
    with pytest.warns(UserWarning, match="not used"):
        assert everything(load(tmp_path)).action[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(10))
def test_random_chains_match_a_plain_loop(tmp_path, seed):
    rng, expected = np.random.default_rng(seed), []
    for chain, first in [("a", 0), ("b", 100)]:
        marks = "".join(rng.choice(list("......FLTD"), 40))
        write(tmp_path, stream(marks, first), int(rng.integers(3, 30)), chain)
        for i, (here, there) in enumerate(itertools.pairwise(marks), first):
            if here not in "LT" and there != "F":
                expected.append(f"{i}{'T' * (there in 'TD')}{'t' * (there == 'L')}")
    assert steps(tmp_path) == " ".join(expected)
