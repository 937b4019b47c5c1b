from collections import OrderedDict, namedtuple
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import shmreplay as sr

from ..processes import PATIENCE, START_METHODS, run
from ..support import exists, passed_on, run_script, wait_until
from ..systems import FORK
from .clocks import Clock

Layer = namedtuple("Layer", "weight bias")


def network(value):
    layer = Layer(np.full((3, 2), value, np.float32).T, np.full(3, value, np.float16))
    return OrderedDict(
        layers=[layer, (np.full(1, value, np.int8),)],
        odd={"steps": np.array(value), "empty": np.zeros((0, 2)), 3: np.array([value > 0])},
        unused=None,
    )


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, (list, tuple)):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    elif expected is not None:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tolist() == expected.tolist()


def assert_holds(weights, version, tree):
    assert_identical(weights.fetch()[1], tree)
    assert weights.fetch()[0] == weights.version == version


@pytest.fixture
def weights():
    with sr.SharedWeights(network(0)) as weights:
        yield weights


def test_versions_count_up_and_keep_the_examples_nesting(weights):
    assert_holds(weights, 0, network(0))
    for version in range(1, 5):
        assert weights.publish(network(version)) == version
        assert_holds(weights, version, network(version))


def test_the_order_of_keys_is_the_examples(weights):
    weights.publish(dict(reversed(network(1).items())))
    assert_holds(weights, 1, network(1))


def test_a_fetch_is_a_copy_of_its_own(weights):
    _, kept = weights.fetch()
    weights.fetch()[1]["layers"][0].weight[:] = 9
    assert_holds(weights, 0, network(0))
    for version in range(1, 9):
        weights.publish(network(version))
        weights.fetch()
    weights.close()
    assert_identical(kept, network(0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree["odd"].update(steps=np.ones(1, int)), r"'odd.steps' .*shape \(\)"),
        (lambda tree: tree["odd"].update(steps=0.5), "'odd.steps' expects int64"),
        (lambda tree: tree["odd"].update(steps=None), "'odd.steps' must be an array"),
        (lambda tree: tree["odd"].pop("empty"), "'odd.empty' is missing"),
        (lambda tree: tree["layers"].pop(), "'layers.1' is missing"),
        (lambda tree: tree.update(head=np.ones(2)), "'head' is not in the example"),
        (lambda tree: tree.update(unused=np.ones(2)), "'unused' is not in the example"),
        (lambda tree: tree.update(layers=np.ones(2)), "'layers.0' is missing"),
    ],
)
def test_other_weights_are_named_and_not_published(weights, change, message):
    tree = network(1)
    change(tree)
    with pytest.raises(sr.SchemaError, match=message):
        weights.publish(tree)
    assert_holds(weights, 0, network(0))


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({}, "from 1 to"),
        (np.broadcast_to(0.0, 2**28), "not 2,147,483,648"),
        ({"name": "relu"}, "'name' must be an array"),
        (object(), "state_dict"),
    ],
)
def test_an_unsuitable_example_is_refused(example, message):
    with pytest.raises(sr.SchemaError, match=message):
        sr.SharedWeights(example)


@pytest.mark.extras
def test_tensors_come_back_as_tensors():
    torch = pytest.importorskip("torch")

    def tensors(value):
        return {
            "half": torch.full((3, 1), value + 0.5, dtype=torch.bfloat16),
            "step": torch.tensor(value),
            "empty": torch.zeros(2, 0),
            "array": np.full(2, value, np.float32),
        }

    with sr.SharedWeights(tensors(0)) as weights:
        weights.publish(tensors(1))
        assert_holds(passed_on(weights), 1, tensors(1))
        swapped = {"half": np.full((3, 1), 2.5), "array": torch.full((2,), 2.0, requires_grad=True)}
        weights.publish(tensors(2) | swapped)
        assert_holds(weights, 2, tensors(2))


@pytest.mark.extras
def test_a_module_loads_what_another_published():
    nn = pytest.importorskip("torch").nn
    learner, actor = (nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)) for _ in range(2))
    with sr.SharedWeights(actor.state_dict()) as weights:
        weights.publish(learner.state_dict(keep_vars=True))
        actor.load_state_dict(weights.fetch()[1])
    assert_identical(actor.state_dict(), learner.state_dict())


def publish_the_next(weights):
    assert_holds(weights, 0, network(0))
    weights.publish(network(1))
    weights.close()


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.system
def test_another_process_shares_them_and_does_not_remove_them(weights, method):
    run(publish_the_next, weights, method=method)
    assert_holds(weights, 1, network(1))
    assert exists(weights.name)


@pytest.mark.parametrize("method", [FORK, "spawn"])
def test_a_collectors_policy_follows_them(make, method):
    def factory(envs, index, rng):
        return lambda *_: weights.fetch()[1]

    buffer = make(obs=sr.Field(1))
    with (
        sr.SharedWeights(np.zeros(2, int)) as weights,
        sr.Collector(buffer, Clock, 1, num_envs=2, vector_policy=factory, start_method=method),
    ):
        assert buffer.sample(1, timeout=PATIENCE).action == 0
        weights.publish(np.full(2, 7))
        wait_until(lambda: buffer.sample(1).action == 7)


@pytest.mark.system
def test_the_handle_is_small_and_closing_removes_the_name():
    with sr.SharedWeights(np.zeros(100_000)) as weights:
        name = weights.name
        assert len(ForkingPickler.dumps(weights)) < 2000
    assert not exists(name)
    for use in (weights.fetch, lambda: weights.version, lambda: weights.publish(np.zeros(100_000))):
        with pytest.raises(sr.BufferClosed):
            use()


def test_unlinked_weights_still_serve_their_handles(weights):
    weights.unlink()
    assert not exists(weights.name)
    weights.publish(network(1))
    assert_holds(weights, 1, network(1))


@pytest.mark.system
def test_the_creators_exit_removes_the_name():
    name = run_script("weights = sr.SharedWeights(np.ones(2)); print(weights.name)")
    assert name
    assert not exists(name)
