"""What `.npz`, HDF5 and Zarr do alike."""

from contextlib import contextmanager

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._containers import npz
from shmreplay._util.tree import map_leaves

from ..support import assert_same

ROWS = np.arange(6)
ARRAYS = {"action": ROWS, "obs/arm/angle": ROWS + 1, "obs/arm/speed": ROWS + 2, "obs/é": ROWS + 3}
ATTRIBUTES = {"yes": True, "count": 3, "rate": 0.5, "task": "é", "one": [7], "many": [1, 2]}


@contextmanager
def in_npz(path, arrays, attributes=()):
    np.savez(path, **arrays)
    with open(path, "rb") as file, npz.Reader(file, "it") as root:
        yield root


@contextmanager
def in_hdf5(path, arrays, attributes=()):
    h5py = pytest.importorskip("h5py")
    from shmreplay._containers import hdf5

    with h5py.File(path, "w") as file:
        file.update(arrays)
        file["obs"].attrs.update(attributes)
    with hdf5.opened(path, "it") as root:
        yield root


@contextmanager
def in_zarr(path, arrays, attributes=()):
    library = pytest.importorskip("zarr")
    from shmreplay._containers import zarr

    group = library.open_group(str(path), mode="w")
    for name, array in arrays.items():
        group[name] = array
    group["obs"].attrs.update(dict(attributes))
    with zarr.opened(path, "it") as root:
        yield root


WITH_ATTRIBUTES = [pytest.param(x, marks=pytest.mark.extras) for x in (in_hdf5, in_zarr)]


@pytest.fixture(params=[in_npz, *WITH_ATTRIBUTES])
def root(request, path):
    with request.param(path, ARRAYS) as root:
        yield root


def whole(tree):
    return map_leaves(lambda rows: rows.read(0, rows.shape[0]), tree)


def test_a_group_opens_as_a_dict(root):
    assert root.names == ["action", "obs"]
    arm = {"angle": ROWS + 1, "speed": ROWS + 2}
    assert_same(whole(root.open("obs")), {"arm": arm, "é": ROWS + 3})
    assert_same(whole(root.open("obs", {"arm": {"speed": 0}})), {"arm": {"speed": ROWS + 2}})
    assert_same(whole(root.open("/obs/./arm/angle")), ROWS + 1)
    assert root.open("obs/arm")["angle"].label == "'obs/arm/angle' in it"


def test_a_group_is_an_archive_too(root):
    names = ("obs", "obs/arm", "action", "action/0", "absent")
    assert list(map(root.is_group, names)) == [True, True, False, False, False]
    arm = root.group("obs/arm", "the arm")
    assert (arm.label, arm.names) == ("the arm in it", ["angle", "speed"])
    assert arm.other_than(["angle"]) == ["speed"]
    assert_same(whole(arm.open("speed")), ROWS + 2)
    assert root.group("obs").attribute("absent") is None
    with pytest.raises(sr.FormatError, match="'action' in it is one array"):
        root.group("action")


@pytest.mark.parametrize("name", ["leg", "../action", "arm/angle/0"])
def test_an_absent_array_is_named(root, name):
    with pytest.raises(sr.FormatError, match=rf"no array '{name}'; it has \['arm', 'é'\]"):
        root.group("obs").open(name)


def test_what_is_left_of_a_group_is_unused(root):
    assert root.other_than(["obs"]) == ["action"]
    assert root.other_than(["action", "/obs/arm/angle"]) == ["obs/arm/speed", "obs/é"]


@pytest.mark.parametrize("container", WITH_ATTRIBUTES)
def test_an_attribute_is_one_plain_value(path, container):
    with container(path, ARRAYS, ATTRIBUTES) as root:
        found = {name: root.group("obs").attribute(name) for name in ATTRIBUTES}
    assert repr(found) == repr(ATTRIBUTES | {"one": 7, "many": None})


@pytest.mark.extras
def test_attributes_in_hdf5s_own_types(path):
    h5py = pytest.importorskip("h5py")
    texts = {"fixed": np.bytes_(b"lift"), "bytes": b"lift", "list": ["lift"]}
    others = {"empty": h5py.Empty("f"), "complex": 1j, "record": np.zeros((), "i4,f4")}
    with in_hdf5(path, ARRAYS, texts | others) as root:
        found = list(map(root.group("obs").attribute, texts | others))
    assert found == ["lift"] * 3 + [None] * 3


def test_any_text_names_a_member_of_an_npz(path):
    names = ["obs/rgb", "obs", "/a", "b//c", "d/.", "e/", "dyn/deter", "dyn/stoch", "x/" * 99 + "x"]
    with in_npz(path, {name: ROWS + n for n, name in enumerate(names)}) as root:
        assert root.members == root.other_than([]) == names
        for n, name in enumerate(names[:-1]):
            assert_same(whole(root.open(name)), ROWS + n)
        assert_same(whole(root.member(names[-1])), ROWS + 8)
        assert root.other_than(names[1:]) == ["obs/rgb"]
