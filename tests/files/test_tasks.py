"""`like` gives a task the number that the other buffer has for it."""

import pytest
from gymnasium import spaces

import shmreplay as sr

from ..support import assert_same, everything, exists

load = sr.ReplayBuffer.load
INDEX = sr.Field((), "int64")


@pytest.fixture
def knowing(make):
    def knowing(tasks, indices=(), field=INDEX):
        buffer = make(extras={"task_index": field}, metadata={"tasks": tasks, "n": len(indices)})
        for index in indices:
            buffer.add(0, 0, 1, 0, True, task_index=index)
        return buffer

    return knowing


@pytest.mark.parametrize(
    ("like", "own", "tasks", "indices"),
    [
        (["c", "x", "a"], ["a", "b", "c"], ["c", "x", "a", "b"], [2, 3, 0, -1]),
        (["b"], ["a", "b", "a"], ["b", "a"], [1, 0, 1, -1]),
        ([None, "b", "b"], ["b", None, None], [None, "b", "b", None, None], [1, 3, 4, -1]),
        ([{"k": 1}], ["a", {"k": 1}, 7], [{"k": 1}, "a", 7], [1, 0, 2, -1]),
        (["a"], ["a", "a", None], ["a", "a", None], [0, 1, 2, -1]),
        (["a", "a", None, "d"], ["a", "a", None], ["a", "a", None, "d"], [0, 1, 2, -1]),
        ([], ["a", "b", "c"], ["a", "b", "c"], [0, 1, 2, -1]),
        (["a"], "no list", "no list", [0, 1, 2, -1]),
    ],
)
def test_a_checkpoint_is_renumbered_by_text(knowing, path, like, own, tasks, indices):
    knowing(own, [0, 1, 2, -1]).save(path)
    other = knowing(like)
    for given in (other, other.dataset()):
        with load(path, like=given) as loaded:
            assert loaded.metadata == {"tasks": tasks, "n": 4}
            assert everything(loaded).task_index.tolist() == indices
    with load(path, like=other.fields) as loaded:
        assert loaded.metadata["tasks"] == own
        assert everything(loaded).task_index.tolist() == [0, 1, 2, -1]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobots_rows_keep_their_texts(make, tmp_path, version):
    from . import lerobot

    root = lerobot.write(tmp_path, version, camera=None)
    with load(root) as plain:
        fields, before = plain.fields, everything(plain)
    extras, metadata = {"task_index": INDEX}, {"tasks": ["wipe", "pour", lerobot.TASKS[0]]}
    first = make(9, fields["obs"], fields["action"], extras=extras, metadata=metadata)
    for options in ({}, {"metadata": first.metadata}):
        with load(root, like=first, **options) as second:
            rows, tasks = everything(second), second.metadata["tasks"]
            assert (tasks, second.metadata["fps"]) == (["wipe", "pour", *lerobot.TASKS], 30)
            assert_same(rows.task_index, before.task_index + 2)
            assert len(sr.Mix([first, second], [0, 1]).sample(4)) == 4


def test_the_new_numbers_are_those_that_must_fit(knowing, path):
    knowing(["x", "y", "b", "a"], [3, 2]).save(path)
    with load(path, like=knowing(["a", "b"], field=spaces.Discrete(2))) as loaded:
        assert everything(loaded).task_index.tolist() == [0, 1]
    with pytest.raises(sr.FormatError, match="'task_index' expects values from 0 to 1"):
        load(path, like=knowing(["a", "c"], field=spaces.Discrete(2)))


@pytest.mark.parametrize(("own", "index"), [(["a"], 1), (["a" * 600_000], 0)])
def test_what_cannot_be_renumbered_is_refused(knowing, path, name, own, index):
    knowing(own, [index]).save(path)
    other = knowing(["b" * 600_000, "c"])
    with pytest.raises(sr.FormatError, match=r"like=buffer\.fields"):
        load(path, like=other, name=name, persist=True)
    assert not exists(name)
    with load(path, like=other.fields) as loaded:
        assert everything(loaded).task_index.tolist() == [index]


def test_rows_with_no_numbers_keep_their_own_tasks(make, knowing, path):
    make(metadata={"tasks": ["a"]}).save(path)
    with load(path, like=knowing(["b"])) as loaded:
        assert loaded.metadata == {"tasks": ["a"]}


@pytest.mark.parametrize("frames", [None, sr.SharedFrames(), sr.SharedFrames(compress=True)])
def test_a_number_in_the_observation_is_renumbered_too(make, path, frames):
    obs = {"x": sr.Field(), "task_index": INDEX}
    saved = make(obs=obs, frames=frames, metadata={"tasks": ["a", "b"]})
    saved.add_episode({"x": [0, 1, 2], "task_index": [0, 0, 1]}, [0, 0], [0, 0], True)
    saved.save(path)
    with load(path, like=make(obs=obs, metadata={"tasks": ["c", "b"]})) as loaded:
        rows = everything(loaded)
        assert (loaded.metadata["tasks"], rows.obs["x"].tolist()) == (["c", "b", "a"], [0, 1])
        assert [x["task_index"].tolist() for x in (rows.obs, rows.next_obs)] == [[2, 2], [2, 1]]
