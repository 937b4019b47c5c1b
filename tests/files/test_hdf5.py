import tracemalloc

import numpy as np
import pytest

import shmreplay as sr

from ..support import assert_same, everything, run_script
from .foreign import VARIANTS, clean_arrays
from .refusals import assert_refused_as

h5py = pytest.importorskip("h5py")
hdf5 = pytest.importorskip("shmreplay._containers.hdf5")
pytestmark = pytest.mark.extras
load = sr.ReplayBuffer.load


def write(path, arrays, file_options=(), **options):
    with h5py.File(path, "w", **dict(file_options)) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


def assert_clean(path, **options):
    with load(path, ends="terminated", **options) as loaded:
        assert_same({name: everything(loaded)[name] for name in clean_arrays()}, clean_arrays())
        assert [len(episode) for episode in loaded.episodes()] == [10, 10, 10]


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf", "fletcher32": True}],
)
@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them_give_the_same_rows(path, variant, options):
    write(path, VARIANTS[variant](clean_arrays()), **options)
    assert_clean(path)


@pytest.mark.parametrize("block_bytes", [40, 1000])
@pytest.mark.parametrize("rows", [1, 3, 7, 30])
def test_chunks_make_no_difference(path, rows, block_bytes, monkeypatch):
    monkeypatch.setattr("shmreplay._containers.hdf5.MAX_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr("shmreplay._containers.hdf5.SMALL_BYTES", 0)
    with h5py.File(path, "w", userblock_size=1024) as file:
        for name, array in clean_arrays().items():
            file.create_dataset(name, data=array, chunks=(rows, *[1] * (array.ndim - 1)))
    assert_clean(path)


def test_other_arrays_and_groups_are_named_in_one_warning(path):
    others = {"infos/qpos": np.zeros((30, 2)), "infos/qvel": np.zeros(30), "version": "1.0"}
    write(path, clean_arrays() | others | {f"metadata/policy/{i}": i for i in range(50)})
    with pytest.warns(UserWarning, match=r"used: \['infos', 'metadata', 'version'\]$") as caught:
        assert_clean(path)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match=r"used: \['infos/qvel', 'metadata', 'version'\]$"):
        assert load(path, fields={"qpos": "infos/qpos"}).fields["qpos"] == sr.Field(2)


def test_a_group_is_a_dict(path):
    rows = np.arange(5)
    obs = {
        "observations/arm/angle": rows,
        "observations/image": np.tile(rows[:, None], 3).astype("u1"),
    }
    write(path, obs | {"actions": rows, "rewards": rows, "terminals": rows == 4})
    following = everything(load(path)).next_obs
    assert (
        following["arm"]["angle"].tolist() == following["image"][:, 2].tolist() == [1, 2, 3, 4, 4]
    )
    assert following["image"].dtype == np.uint8


def test_flags_that_were_never_written_are_false(path):
    write(path, {name: x for name, x in clean_arrays().items() if name != "truncated"})
    with h5py.File(path, "a") as file:
        file.create_dataset("timeouts", (30,), bool)
    assert_clean(path)


def test_links_within_the_file_are_followed(path):
    write(path, {f"data/{name}": array for name, array in clean_arrays().items()})
    with h5py.File(path, "a") as file:
        for name in clean_arrays():
            file[name] = h5py.SoftLink(f"/data/{name}")
    with pytest.warns(UserWarning, match="not used"):
        assert_clean(path)
    with pytest.raises(sr.FormatError, match="both obs and next_obs"):
        load(path, fields={"next_obs": "/data/obs"})


def linked(file, other):
    file["obs"] = h5py.ExternalLink(other, "obs")


def linked_through_a_soft_link(file, other):
    file["away"], file["obs"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("away/obs")


def virtual(file, other):
    layout = h5py.VirtualLayout((30, 2), "f4")
    layout[:] = h5py.VirtualSource(other, "obs", (30, 2))
    file.create_virtual_dataset("obs", layout)


def stored_outside(file, other):
    file.create_dataset("obs", (30, 2), "f4", external=[(other, 0, 240)])


def half_written(file, other):
    file.create_dataset("obs", (30, 2), "f4", chunks=(10, 2))[:10] = 1


def circular(file, other):
    file["obs"] = h5py.SoftLink("/obs")


def endless(file, other):
    group = file.create_group("obs")
    group["again"] = group


def text(file, other):
    file["obs"] = ["left"] * 30


def unknown_filter(file, other):
    file.create_dataset("obs", (30, 2), "f4", compression=32015, allow_unknown_filter=True)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        *((how, "another file") for how in (linked, linked_through_a_soft_link, virtual)),
        (stored_outside, "another file"),
        (half_written, "not all of that was written"),
        (circular, "no array"),
        (endless, "too large"),
        (text, "only numbers"),
        (unknown_filter, "hdf5plugin"),
    ],
)
def test_unusable_observations_are_refused(path, name, spoil, message):
    write(other := str(path.with_name("other.h5")), clean_arrays())
    write(path, {name: x for name, x in clean_arrays().items() if name != "obs"})
    with h5py.File(path, "a") as file:
        spoil(file, other)
    assert_refused_as(path, name, f"rows é.*{message}")


def test_a_damaged_file_is_refused(path, name):
    write(path, clean_arrays(), compression="gzip")
    with h5py.File(path) as file:
        offset = file["obs"].id.get_chunk_info(0).byte_offset
    whole = path.read_bytes()
    for content in (whole[:8], whole[:-40], whole[: offset + 9] + b"junk" + whole[offset + 13 :]):
        path.write_bytes(content)
        assert_refused_as(path, name, "rows é.*cut short or damaged")


def test_a_file_that_claims_too_much_is_refused(path, name):
    with h5py.File(path, "w") as file:
        for array in clean_arrays():
            file.create_dataset(array, (10**12,), "f4", chunks=(1000,))
    assert_refused_as(path, name, "rows é.*claims")


def test_a_large_file_is_read_a_little_at_a_time(path, monkeypatch):
    monkeypatch.setattr("shmreplay._containers.chunks.CHUNK_BYTES", 2**18)
    rows = np.arange(4000)
    obs = np.tile(rows[:, None], 1000)
    write(path, {"obs": obs, "action": rows, "reward": rows, "terminals": rows % 100 == 99})
    tracemalloc.start()
    try:
        with load(path, ends="terminated") as loaded:
            assert tracemalloc.get_traced_memory()[1] < obs.nbytes / 8
            assert len(loaded) == 4000
    finally:
        tracemalloc.stop()


def test_without_h5py_the_error_says_what_to_install(path):
    write(path, clean_arrays())
    code = f"""
        sys.modules["h5py"] = None
        from shmreplay._cli import main
        sys.stderr = sys.stdout
        print(main(["info", {str(path)!r}]))
    """
    assert run_script(code).endswith("pip install h5py\n1")


@pytest.mark.parametrize("target", ["./data/obs", "/data/./obs", "data/here/obs"])
def test_a_dot_in_a_link_is_the_group_itself(path, target):
    arrays = clean_arrays()
    write(path, {"data/obs": arrays.pop("obs")} | arrays)
    with h5py.File(path, "a") as file:
        file["data/here"], file["obs"] = h5py.SoftLink("."), h5py.SoftLink(target)
    with pytest.warns(UserWarning, match=r"not used: \['data'\]"):
        assert_clean(path, fields={"action": "./action"})


@pytest.mark.parametrize(
    ("shape", "each", "chunks"), [(30, 2, None), (30, 2, (7,)), ((), (30, 2), None)]
)
def test_an_array_dtype_gives_its_axes(path, shape, each, chunks):
    arrays = clean_arrays()
    obs = arrays.pop("obs")
    write(path, arrays)
    with h5py.File(path, "a") as file:
        dtype = np.dtype(("f4", np.empty(each).shape))
        array = file.create_dataset("obs", shape, dtype, chunks=chunks)
        array.id.write(h5py.h5s.ALL, h5py.h5s.ALL, obs, h5py.h5t.py_create(dtype))
    assert_clean(path)


def test_a_missing_filter_matters_only_if_a_chunk_went_through_it(path, name):
    write(path, clean_arrays(), compression=32015, allow_unknown_filter=True, shuffle=True)
    assert_clean(path)
    with h5py.File(path, "a") as file:
        file["obs"].id.write_direct_chunk((0, 0), b"packed", filter_mask=0)
    assert_refused_as(path, name, "hdf5plugin")


@pytest.mark.parametrize("swmr", [False, True])
def test_a_file_that_is_being_written_is_not_called_damaged(path, swmr):
    write(path, clean_arrays(), {"libver": "latest"})
    code = f"""
        try:
            sr.ReplayBuffer.load({str(path)!r})
        except sr.FormatError as error:
            print(ascii(error))
    """
    with h5py.File(path, "a", libver="latest") as file:
        if swmr:
            file.swmr_mode = True
        assert "open for writing in another process" in run_script(code)
    assert_clean(path)


def test_a_file_that_is_open_without_its_lock_is_not_called_damaged(path, name):
    write(path, clean_arrays())
    with h5py.File(path, "a", locking=False):
        assert_refused_as(path, name, "open in this process")


def test_like_leaves_out_keys_of_the_observation_unread(path):
    rows = np.arange(5)
    obs = {"obs/arm/angle": rows, "obs/arm/speed": rows, "obs/task": ["reach"] * 5}
    write(path, obs | {"actions": rows, "rewards": rows, "terminals": rows == 4})
    like = {"obs": {"arm": {"angle": sr.Field((), "f8")}}}
    following = everything(load(path, like=like)).next_obs
    assert_same(following, {"arm": {"angle": np.array([1.0, 2, 3, 4, 4])}})
    with pytest.raises(sr.FormatError, match="'obs.leg'"):
        load(path, like={"obs": like["obs"] | {"leg": sr.Field()}})


def test_names_keep_an_order_that_the_file_tracks(path):
    write(path, {"b": [0], "a": [1]}, {"track_order": True})
    with hdf5.opened(path, "it") as root:
        assert root.names == ["b", "a"]
