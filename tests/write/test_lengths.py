"""Writing fields of varying length, in every form that Gymnasium gives them."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from gymnasium.spaces import Graph, GraphInstance, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

import shmreplay as sr

from ..ragged import KIND, LIMIT, POINT, SPACES, Ragged, assert_steps, sample
from ..support import assert_same, everything, passed_on

each_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)


@pytest.fixture
def holding(make):
    return lambda space: make(50, space, space, extras={"seen": space}, max_length=LIMIT)


@each_space
def test_every_way_to_write_one_stream_stores_the_same(holding, space):
    values, buffer = [sample(space, number) for number in range(6)], holding(space)
    writer = passed_on(buffer.writer())  # which has only the segment to know the space by
    for number, (now, then) in enumerate(pairwise(values), 1):
        writer.add(now, now, then, number, number == 5, seen=now)
    writer.reset(values[0])
    for number, (now, then) in enumerate(pairwise(values), 1):
        writer.step(now, then, number, number == 5, seen=now)
    for number, value in enumerate(values):
        writer.append(value, value, number, number == 5, seen=value)
    buffer.extend(buffer.get(range(5)), consecutive=True)
    assert [len(episode) for episode in buffer.episodes()] == [5] * 4
    assert_steps(buffer, space, action=-1, seen=-1)


@pytest.mark.parametrize("kind", [name for name in SPACES if not name.startswith("a pair")])
@pytest.mark.parametrize("steps", [1, 2])
def test_many_rows_may_be_a_list_of_samples(holding, kind, steps):
    space = SPACES[kind]
    values, buffer = [sample(space, number) for number in range(steps + 1)], holding(space)
    rows, numbers = values[:-1], np.arange(steps) + 1
    keys = buffer.add_episode(values, rows, numbers, True, seen=values[1:])
    buffer.update(keys[None], seen=[rows])
    buffer.extend(rows, tuple(rows), values[1:], numbers, numbers == 0, seen=rows)
    assert_steps(buffer, space, action=-1, seen=-1)


def run(envs, buffer, space, steps=7):
    writer = buffer.vector_writer(envs)
    writer.reset(envs.reset(seed=0)[0])
    for _ in range(steps):
        actions = batch_of(space, [sample(space, 0)] * envs.num_envs)
        *_, terminated, _, _ = result = envs.step(actions)
        writer.step(actions, *result, seen=result[0])
        if envs.autoreset_mode == AutoresetMode.DISABLED and terminated.any():
            writer.reset(envs.reset(options={"reset_mask": terminated})[0], terminated)
    envs.close()


def batch_of(space, samples):
    return concatenate(space, samples, create_empty_array(space, len(samples)))


@each_space
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_writer_takes_what_gymnasium_batches(holding, space, mode):
    buffer = holding(space)
    envs = SyncVectorEnv([partial(Ragged, space, n) for n in (2, 3)], autoreset_mode=mode)
    run(envs, buffer, space)
    assert len(buffer) == (11 if mode == AutoresetMode.NEXT_STEP else 14)
    assert_steps(buffer, space)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_writer_takes_asynchronous_environments(holding, mode):
    space = Tuple([SPACES["nested"], SPACES["pairs"]])
    makers, buffer = [partial(Ragged, space, n) for n in (2, 3)], holding(space)
    run(AsyncVectorEnv(makers, shared_memory=False, autoreset_mode=mode), buffer, space)
    assert_steps(buffer, space)


@each_space
def test_final_observations_may_be_a_batch(make, space):
    buffer = make(9, space, max_length=LIMIT)
    first, last = (batch_of(space, [sample(space, n) for n in pair]) for pair in ((0, 4), (1, 5)))
    step = ([0, 0], first, [1, 5], [True, True], False, {"final_obs": last})
    writer = buffer.vector_writer(None, "same_step", num_envs=2)
    writer.reset(first)
    writer.step(*step)
    writer = buffer.vector_writer(None, "next_step", num_envs=2)
    writer.reset(first)
    writer.step([0, 0], last, *step[2:])
    pytest.raises(ValueError, writer.step, *step).match("same_step")
    assert len(buffer) == 4
    assert_steps(buffer, space)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("pairs", (np.array([1, 2]), np.array([3, 4]))),
        ("stacked pairs", [(1, 2), (3, 4)]),
        ("pairs", ((1, 2, 3), (4, 5, 6))),
    ],
)
def test_a_sequence_of_tuples_in_another_form_than_its_spaces_is_refused(make, kind, value):
    buffer = make(9, SPACES[kind], max_length=LIMIT)
    pytest.raises(sr.SchemaError, buffer.add, value, 0, value, 0, False).match("'obs' .* a tuple")
    columns = ([np.array([1, 2])] * 2,) * 2
    with pytest.raises(sr.SchemaError, match="'obs' .* a tuple"):
        buffer.extend(columns, [0, 0], columns, [0, 0], [0, 0])
    assert not len(buffer)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"edge_links": [[0, 1], [3, 0]]}, "edge_links' links node 3, but 'next_obs.nodes' has 3"),
        ({"edge_links": [[0, 1], [-1, 0]]}, "edge_links' links node -1"),
        ({"edge_links": None}, "edges' has length 2, and 'next_obs.edge_links' has 0"),
        ({"edges": None}, "edges' has length 0"),
        ({"edges": [1, 50]}, "edges' expects values from 0 to 49"),
        ({"nodes": np.zeros((5, 2))}, "nodes' has length 5"),
        ({"nodes": 3}, "nodes' expects shape"),
    ],
)
def test_a_broken_graph_names_its_field_and_stores_nothing(make, change, words):
    buffer, good = make(9, SPACES["graph"], max_length=LIMIT), sample(SPACES["graph"], 0)
    bad, (one, many) = (
        good._replace(**change),
        (buffer.writer(), buffer.vector_writer(2, "disabled")),
    )
    columns = {
        k: [x, () if y is None else y] for k, x, y in zip(good._fields, good, bad, strict=True)
    }
    one.reset(good)
    for write in (
        lambda: buffer.add(good, 0, bad, 0, False),
        lambda: one.step(0, bad, 0, False),
        lambda: buffer.extend([good] * 2, [0, 0], columns, [0, 0], [0, 0]),
        lambda: many.reset([good] * 2) or many.step([0, 0], (good, bad), [0, 0], [0, 0]),
    ):
        pytest.raises(sr.SchemaError, write).match(f"'next_obs.{words}")
    assert not len(buffer)


def test_a_graph_of_tuples_may_have_no_edges(make):
    buffer = make(9, Graph(Tuple([KIND, KIND]), Tuple([POINT, KIND])), max_length=LIMIT)
    graph = GraphInstance((np.array([1, 2]), np.array([3, 4])), None, None)
    row = buffer.get(buffer.add(graph, 0, graph, 0, False))
    assert_same(row.obs["nodes"], graph.nodes)
    assert row.lengths["obs.edges.0"] == row.lengths["obs.edge_links"] == 0


def test_append_keeps_its_own_copy(make):
    buffer, things = make(9, sr.Field(None), max_length=LIMIT), np.ones(2, "f4")
    writer = buffer.writer()
    writer.append(things, 0, 0, False)
    things += 1
    writer.append(things[:1], 0, 0, False)
    rows = everything(buffer)
    assert (rows.obs.tolist(), rows.next_obs.tolist()) == ([[1, 1]], [[2]])


def test_for_env_takes_a_limit_for_each_name():
    limits = {"obs": 3, "obs.nodes": 1, "action": 2}
    envs = SyncVectorEnv([partial(Ragged, SPACES["graph"])] * 2)
    with sr.ReplayBuffer.for_env(envs, 9, max_length=limits) as buffer:
        small, large = (sample(SPACES["graph"], number) for number in (1, 3))
        buffer.add(small, large, small, 0, False)
        pytest.raises(sr.SchemaError, buffer.add, large, small, small, 0, False).match("obs.nodes")
