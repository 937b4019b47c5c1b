"""Fields of varying length."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr

from ..support import assert_same, everything, passed_on

SPACE = {"things": sr.Field((None, 2)), "own": sr.Field()}
LENGTHS = [3, 0, 5, 1, 9, 2]


def observation(length):
    return {"things": np.full((length, 2), length + 0.5, "f4"), "own": length}


def padded(lengths, width):
    lengths = np.array(lengths)[..., None, None]
    return np.where(np.arange(width)[:, None] < lengths, lengths + 0.5, [0, 0]).astype("f4")


@pytest.fixture
def filled(make):
    def filled(capacity=20, lengths=LENGTHS, **options):
        buffer = make(capacity, SPACE, **{"max_length": 12} | options)
        for step, (now, then) in enumerate(pairwise(lengths)):
            buffer.add(observation(now), step, observation(then), 1, step == len(lengths) - 2)
        return buffer

    return filled


@pytest.mark.system
def test_a_read_pads_to_a_power_of_two_and_at_most_the_limit(filled):
    buffer = filled()
    for keys, width in ([1], 1), ([0, 1], 4), ([0, 2], 8), ([4, 3], 12):
        batch, lengths = buffer.get(keys), np.take(LENGTHS, keys)
        assert_same(batch.obs["things"], padded(lengths, width))
        assert_same(batch.lengths["obs.things"], lengths)
        assert batch.lengths.keys() == {"obs.things", "next_obs.things"}
    assert buffer.get(2).obs["things"].shape == (8, 2)
    assert buffer.get([]).obs["things"].shape == (0, 1, 2)
    assert buffer.get([0], fields=["obs.own"]).lengths is None


def test_lengths_have_the_axes_before_the_varying_one(filled):
    buffer = filled()
    windows = buffer.get_windows([3, 0], 3, start_fields=["obs"])
    assert windows.lengths["obs.things"].tolist() == [[1, 9, 0], [3, 0, 5]]
    assert_same(windows.obs["things"], padded([[1, 9, 0], [3, 0, 5]], 12))
    assert windows[:, 1].lengths["obs.things"].tolist() == [9, 0]
    assert windows[:, 1].lengths["start_obs.things"].tolist() == [1, 3]
    assert windows.by_time()[2].lengths["next_obs.things"].tolist() == [0, 1]
    stacks = buffer.get([1, 2], n_frames=3, padding="zero")
    assert stacks.lengths["obs.things"].tolist() == [[0, 3, 0], [3, 0, 5]]
    assert buffer.sample_bootstrap(4, 3).lengths["obs.things"].shape == (3, 4)


def test_steps_are_joined_only_if_their_lengths_are_equal_too(make):
    buffer = make(9, sr.Field(None, "uint8"), max_length=4)
    buffer.add([1], 0, [0, 0], 0, False)
    buffer.add([0, 0], 0, [], 0, False)
    buffer.add([], 0, [0], 0, False)
    buffer.add([0, 0], 0, [0], 0, False)
    assert buffer.get_windows([0], 4).mask.tolist() == [[True, True, True, False]]


def test_an_observation_takes_room_for_its_length_once(make):
    rng, buffer = np.random.default_rng(0), make(4000, sr.Field((None, 8)), max_length=1000)
    values = [rng.random((length, 8), "f4") for length in rng.poisson(50, 4001)]
    buffer.add_episode(values, np.zeros(4000, int), np.zeros(4000), True)
    assert 1 <= buffer.stats().frame_bytes / sum(x.nbytes for x in values) < 1.1


def test_actions_and_extras_may_vary_and_be_updated(make):
    words = {"said": sr.Field(None, "U3")}
    buffer = make(
        5, action=sr.Field(None, "int16"), extras=words, max_length={"action": 3, "said": 2}
    )
    buffer.extend([0, 1], [[1, 2, 3], []], [1, 2], [0, 0], [0, 0], said=[["a"], ["bé", "c"]])
    buffer.update([1, 0], said=[["xyz"], []])
    rows = everything(buffer)
    assert (rows.action.tolist(), rows.said.tolist()) == ([[1, 2, 3], [0, 0, 0]], [[""], ["xyz"]])
    assert_same(rows.lengths, {"action": np.array([3, 0]), "said": np.array([0, 1])})
    assert buffer.view().action is None


@pytest.mark.parametrize(
    ("things", "words"),
    [
        (np.zeros((13, 2)), "length 13, and its max_length is 12"),
        (np.zeros((3, 3)), r"expects shape \(None, 2\), but got \(3, 3\)"),
        (np.zeros(2), r"expects shape \(None, 2\)"),
        (1.0, "expects shape"),
        ([[1, 2], [3]], "is not one"),
    ],
)
def test_a_wrong_value_names_its_field_and_stores_nothing(filled, things, words):
    buffer, good = filled(), observation(1)
    with pytest.raises(sr.SchemaError, match=f"'next_obs.things' .*{words}"):
        buffer.add(good, 0, {"things": things, "own": 0}, 0, False)
    rows = {"things": [good["things"], things], "own": [0, 0]}
    with pytest.raises(sr.SchemaError, match=f"'obs.things' .*{words}"):
        buffer.extend(rows, [0, 0], rows, [0, 0], [0, 0])
    assert len(buffer) == 5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "'obs.things' varies in length, so it needs a limit"),
        ({"max_length": {"obs.own": 3}}, "'obs.own', which is no field of varying length"),
        ({"max_length": 3, "obs": sr.Field()}, "there are none"),
        ({"max_length": 2**30}, "a row holds at most"),
        ({"max_length": 3, "extras": {"lengths": sr.Field()}}, "rename this extra"),
        ({"max_length": 3, "frames": sr.SharedFrames(compress=True)}, "leave out compress"),
        ({"max_length": 3, "reward": sr.Field(None)}, "reward must be"),
    ],
)
def test_a_schema_that_cannot_be_kept_is_refused(make, options, words):
    pytest.raises(sr.SchemaError, make, **{"obs": SPACE} | options).match(words)


def test_only_the_first_axis_may_vary():
    pytest.raises(sr.SchemaError, sr.Field, (2, None)).match("first axis")


def test_reads_into_fixed_memory_are_refused(filled):
    buffer = filled()
    pytest.raises(ValueError, buffer.sample, 2, out=buffer.sample(2)).match("leave out out=")
    pytest.raises(ValueError, buffer.sample, 2, copy=False).match("varying length")


@pytest.mark.parametrize("edges", [spaces.Discrete(3), None])
def test_add_takes_what_a_graph_space_gives(make, edges):
    space = spaces.Graph(spaces.Box(0, 1, (4,)), edges, seed=0)
    graphs = [space.sample(num_nodes=n) for n in (1, 6, 3)]
    buffer = make(5, space, max_length=40)
    buffer.add(graphs[0], 0, graphs[1], 0, False)
    buffer.add(graphs[1], 0, graphs[2], 0, True)
    buffer.add_episode(graphs, [0, 0], [0, 0], True)
    rows = everything(buffer)
    for row, graph in zip(rows, graphs[:2] * 2, strict=True):
        for name, array in row.obs.items():
            given = getattr(graph, name)
            own = array[: row.lengths[f"obs.{name}"]]
            assert own.tolist() == ([] if given is None else given.tolist())
    assert len(list(buffer.episodes())) == 2
    with pytest.raises(sr.SchemaError, match="'obs.edge_links' expects shape"):
        buffer.add(graphs[1]._replace(edge_links=np.zeros((2, 5), int)), 0, graphs[0], 0, False)


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("kind", ["array", "dict", "tuple"])
def test_add_takes_what_a_sequence_space_gives(make, stack, kind):
    parts = {"at": spaces.Box(0, 1, (2,)), "kind": spaces.Discrete(3, start=1)}
    element = {"array": parts["kind"], "dict": spaces.Dict(parts)}
    space = spaces.Sequence(element.get(kind) or spaces.Tuple(parts.values()), stack=stack, seed=0)
    lengths = [2, int(stack), 3, 2]  # Gymnasium cannot sample an empty stack
    values, buffer = [space.sample((n, None)) for n in lengths], make(9, space, max_length=3)
    for now, then in pairwise(values):
        buffer.add(now, 0, then, 0, False)
    buffer.add_episode(values, [0] * 3, [0] * 3, True)

    def kinds_of(value):
        return value if kind == "array" else value["kind" if kind == "dict" else 1]

    rows = everything(buffer)
    for row, value, length in zip(rows, values[:3] * 2, lengths[:3] * 2, strict=True):
        given = list(kinds_of(value)) if stack else list(map(kinds_of, value))
        assert kinds_of(row.obs).tolist() == given + [0] * (3 - length)


def test_batches_are_joined_and_added_again_whatever_their_padding(filled, make):
    buffer = filled()
    parts = [buffer.get([0, 1]), buffer.get([2, 3]), buffer.get([3, 4])]
    assert_same(sr.TransitionBatch.concatenate(parts), buffer.get([0, 1, 2, 3, 3, 4]))
    assert_same(sr.TransitionBatch.stack(parts), buffer.get([[0, 1], [2, 3], [3, 4]]))
    other = make(9, buffer.fields["obs"])
    other.extend(everything(buffer), consecutive=True)
    assert_same(everything(other), everything(buffer))


def test_summaries_skip_padding(filled):
    values = np.concatenate([observation(n)["things"] for n in LENGTHS[:-1]])
    summary = sr.summarize(filled())["obs.things"]
    np.testing.assert_allclose([summary.mean, summary.min], [values.mean(0), values.min(0)], 1e-6)


def test_a_mix_pads_to_its_longest_member(filled):
    mix = sr.Mix([filled(max_length=3, lengths=[3, 3]), filled(lengths=[9, 9])], [1, 1])
    batch = mix.sample(8)
    assert_same(
        batch.obs["things"], padded(np.where(batch.source, 9, 3), batch.obs["things"].shape[1])
    )


@pytest.mark.system
def test_every_kind_of_copy_has_the_same_rows(filled, either_home, tmp_path):
    lengths = np.random.default_rng(0).integers(13, size=900).tolist()
    buffer = filled(500, lengths, priority=sr.Rank())
    rows = everything(buffer)
    assert rows.lengths["next_obs.things"].tolist() == lengths[-500:]
    buffer.save(tmp_path / "saved")
    with sr.ReplayBuffer.load(tmp_path / "saved") as loaded, copy.deepcopy(buffer) as twin:
        for other in (loaded, twin, passed_on(buffer)):
            assert_same(everything(other), rows)
    assert_same(buffer.snapshot()[:], rows)
    assert_same(pickle.loads(pickle.dumps(buffer.snapshot()))[:], rows)
    assert_same(pickle.loads(pickle.dumps(rows)), rows)
    with pytest.warns(UserWarning, match="newest 7"):
        fewer = sr.ReplayBuffer.load(tmp_path / "saved", capacity=7)
    with fewer:
        assert_same(everything(fewer), buffer.get(rows.key[-7:]))
