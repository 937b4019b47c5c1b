"""Which values `SharedWeights` refuses, and which containers it gives back."""

import pickle
from collections import ChainMap, OrderedDict, UserDict, defaultdict
from collections.abc import Mapping
from multiprocessing.reduction import ForkingPickler
from types import MappingProxyType

import numpy as np
import pytest

import shmreplay as sr


@pytest.fixture(params=["numpy", pytest.param("torch", marks=pytest.mark.extras)])
def library(request):
    return pytest.importorskip(request.param)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int8", np.int64(300)),
        ("int8", np.uint8(200)),
        ("uint8", np.int8(-1)),
        ("int64", np.uint64(2**63)),
        ("bool", np.int64(2)),
        ("float16", np.float32(1e5)),
        ("float32", np.float64(-1e300)),
    ],
)
def test_a_value_that_does_not_fit_is_refused(library, dtype, value):
    last = library.asarray(np.zeros(2, dtype))
    with sr.SharedWeights({"first": np.zeros(1), "last": last}) as weights:
        given = np.array([1, value], value.dtype)
        for kind in (given, library.asarray(given)):
            with pytest.raises(sr.SchemaError, match=f"'last' .*{dtype}.*nothing was published"):
                weights.publish({"first": np.ones(1), "last": kind})
        version, fetched = weights.fetch()
        assert (version, fetched["first"], fetched["last"].tolist()) == (0, 0, [0, 0])


def test_values_that_fit_are_converted(library):
    example = [library.asarray(np.zeros(3, dtype)) for dtype in ("int8", "bool", "float16")]
    with sr.SharedWeights(example) as weights:
        floats = np.array([0.1, np.inf, np.nan])
        weights.publish([np.array([127, 0, -128])[::-1], np.array([0, 1, 1]), floats])
        expected = [[-128, 0, 127], [False, True, True], floats.astype(np.float16)]
        np.testing.assert_array_equal([x.tolist() for x in weights.fetch()[1]], expected)


@pytest.mark.extras
def test_torchs_own_dtypes_lose_nothing_either():
    torch = pytest.importorskip("torch")
    for dtype, value in [
        (torch.int64, torch.tensor([1j])),
        (torch.bfloat16, np.array([1e300])),
        (torch.float8_e5m2, torch.tensor([1e6])),
        (torch.float8_e4m3fn, torch.tensor([1e3])),
        (torch.complex64, torch.tensor([1e300j], dtype=torch.complex128)),
    ]:
        with sr.SharedWeights(torch.zeros(1, dtype=dtype)) as weights:
            pytest.raises(sr.SchemaError, weights.publish, value)
            assert weights.version == 0


@pytest.mark.parametrize(
    "dtype", [[("float_value", "f8"), ("name", "O")], [("a", [("float", "O")])], "O", "U3", "M8[s]"]
)
def test_only_numbers_are_shared(dtype):
    with pytest.raises(sr.SchemaError, match="'w' must be .* real numbers"):
        sr.SharedWeights({"w": np.zeros(2, dtype)})
    with sr.SharedWeights({"w": np.zeros(2)}) as weights, pytest.raises(sr.SchemaError):
        weights.publish({"w": np.zeros(2, dtype)})


class Frozen(Mapping):
    def __init__(self, items):
        self._items = dict(items)

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Named(OrderedDict):
    def __init__(self, name=None, items=()):
        super().__init__(items)
        self.name = name


class Pair(tuple):
    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))


MAPPINGS = {
    "frozen": Frozen,
    "proxy": MappingProxyType,
    "user": UserDict,
    "chain": ChainMap,
    "default": lambda items: defaultdict(lambda: "missing", items),
    "keywords": lambda items: Attributes(**items),
    "named": lambda items: Named("net", items),
}


@pytest.mark.parametrize("kind", MAPPINGS)
def test_containers_come_back_as_the_examples_own(kind):
    mapping = MAPPINGS[kind]
    example = mapping({"layer": mapping({"w": Pair(np.zeros(50_000), np.zeros(1))})})
    with sr.SharedWeights(example) as weights:
        weights.publish({"layer": {"w": [np.ones(50_000), np.full(1, 2.0)]}})
        handle = ForkingPickler.dumps(weights)
        assert len(handle) < 4000
        earlier = weights.fetch()[1]
        weights.publish(example)
        for tree, bias in ((earlier, 2), (pickle.loads(handle).fetch()[1], 0)):
            assert type(tree) is type(tree["layer"]) is type(example)
            assert (type(tree["layer"]["w"]), tree["layer"]["w"][1]) == (Pair, bias)
    assert example["layer"]["w"][1] == 0
    assert kind != "default" or earlier["other"] == "missing"
    assert kind != "keywords" or earlier.layer.w[1] == 2
    assert kind != "named" or earlier.name == "net"


def test_a_container_that_cannot_be_made_again_comes_back_plain():
    class Labelled(Frozen):
        def __init__(self, label, items):
            super().__init__(items)

    with sr.SharedWeights(Labelled("net", {"w": np.ones(1)})) as weights:
        assert weights.fetch()[1] == {"w": 1}


class Layers(tuple):
    def __new__(cls, *layers):
        return super().__new__(cls, layers)


class Model(dict):
    def __init__(self, params):
        super().__init__(params=params)


@pytest.mark.parametrize(("kind", "key"), [(Layers, 0), (Model, "params")])
def test_an_only_branch_is_not_wrapped_again(kind, key):
    with sr.SharedWeights(kind(np.arange(3.0))) as weights:
        fetched = weights.fetch()[1]
    assert type(fetched) is kind
    assert fetched[key].tolist() == [0, 1, 2]
