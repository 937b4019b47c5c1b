import io
import json
import os
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._cli import main

from ..support import ROOT, run_script
from ..systems import needs_linux, needs_posix
from .foreign import clean_arrays
from .refusals import assert_refused_as

load = sr.ReplayBuffer.load
pytestmark = pytest.mark.filterwarnings("ignore:most rows")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.zeros(29)}, "equal length.*29"),
        ({"reward": np.float32(0)}, "equal length"),
        ({"reward": np.zeros((30, 2))}, "reward"),
        ({"terminated": np.full(30, 0.5)}, "terminated"),
        ({"next_obs": np.zeros((30, 3))}, "next_obs"),
        ({"action": np.zeros(30, complex)}, "action"),
        ({"reward": np.array(["1"] * 30)}, "reward"),
        ({"obs": np.array([{}] * 30)}, "pickled"),
        ({"action": None}, "no array for.*action.*add_episode"),
    ],
)
def test_an_unusable_foreign_file_is_refused(path, name, change, message):
    np.savez(path, **{k: v for k, v in (clean_arrays() | change).items() if v is not None})
    assert_refused_as(path, name, message)


def test_a_cut_short_or_corrupt_file_is_refused(path, name):
    whole = (ROOT / "tests/compat/format-1.npz").read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"reward.npy") + 170] ^= 1
    for content in (b"", b"obs,action\n", whole[:100], whole[:-30], flipped):
        path.write_bytes(content)
        assert_refused_as(path, name, "not an .npz|cut short or damaged")


def test_a_header_that_claims_too_much_is_refused(path, name):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    )
    with zipfile.ZipFile(path, "w") as archive:
        for array in clean_arrays():
            archive.writestr(f"{array}.npy", header.getvalue())
    assert_refused_as(path, name, "claims")


def assert_refused_at_once(path, monkeypatch, capsys):
    monkeypatch.setattr(
        "shmreplay._store.shm.names.check_room", lambda *_: pytest.fail("it took memory")
    )
    monkeypatch.setattr("warnings.showwarning", None)  # to be restored, since `main` sets it
    tracemalloc.start()
    try:
        with pytest.raises(sr.FormatError, match="claims"):
            load(path)
        assert main(["info", str(path)]) == 1
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
    assert "claims" in capsys.readouterr().err


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("lies", [["file_size"], ["file_size", "compress_size"]])
def test_a_directory_that_claims_too_much_is_refused(path, monkeypatch, capsys, method, lies):
    header, rows = io.BytesIO(), 25_000_000
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (rows,)}
    )
    with zipfile.ZipFile(path, "w", method) as archive:
        for array in clean_arrays():
            archive.writestr(f"{array}.npy", header.getvalue())
            for size in lies:
                setattr(archive.filelist[-1], size, header.tell() + 4 * rows)
    assert_refused_at_once(path, monkeypatch, capsys)


def test_a_huge_array_header_is_not_read(path, monkeypatch, capsys):
    header = np.lib.format.magic(2, 0) + struct.pack("<I", 2**24) + b" " * 2**24
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for array in clean_arrays():
            archive.writestr(f"{array}.npy", header if array == "obs" else b"")
    assert_refused_at_once(path, monkeypatch, capsys)


def test_the_most_compressible_file_still_loads(path, monkeypatch):
    monkeypatch.undo()
    obs, zeros = np.zeros((4, 2**23), "u1"), np.zeros(4)
    np.savez_compressed(path, obs=obs, action=zeros, next_obs=obs, reward=zeros, terminated=zeros)
    with load(path) as loaded:
        assert len(loaded) == 4


@needs_posix("pipes among its files")
def test_a_named_pipe_is_refused_without_a_wait(path, name):
    os.mkfifo(path)
    assert_refused_as(path, name, "not an .npz")


@needs_linux("a limit on address space")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer needs address space")
@pytest.mark.parametrize("room", [8, 68], ids=["no room to map", "no room for a thread"])
def test_a_limit_on_address_space_is_out_of_shared_memory(make, path, name, room):
    buffer = make(1000, sr.Field(8000))
    buffer.save(path)
    code = f"""
        import psutil, resource, threading, shmreplay._load
        sr.ReplayBuffer(4, sr.Field(), sr.Field()).close()
        threading.stack_size(2**24)
        limit = psutil.Process().memory_info().vms + {room} * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        calls = [
            lambda: sr.ReplayBuffer.load({str(path)!r}, name={name!r}),
            lambda: sr.ReplayBuffer(2000, sr.Field(8000), sr.Field(), name={name!r}),
            lambda: [sr.ReplayBuffer.attach({buffer.name!r}) for _ in range(2)],
        ]
        for call in calls:
            try:
                call()
            except sr.OutOfSharedMemory as error:
                print("ulimit -v" in str(error), (sr._os.host.folder / {name!r}).exists())
    """
    assert run_script(code).splitlines() == ["True False"] * 3


def with_capacity(arrays, capacity):
    metadata = json.loads(arrays["_shmreplay"].item())
    metadata["spec"]["capacity"] = capacity
    return {"_shmreplay": json.dumps(metadata).encode()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: {"format_version": 5}, "version 5.*upgrade"),
        (lambda arrays: {"format_version": 0}, "version 0"),
        (lambda arrays: {"_shmreplay": b"[]"}, "metadata"),
        (
            lambda arrays: {"_shmreplay": arrays["_shmreplay"].item().replace(b'"int64"', b'"f8"')},
            "bounds",
        ),
        (lambda arrays: with_capacity(arrays, 2), "number of rows"),
        (lambda arrays: with_capacity(arrays, 2**31), "bytes"),
        (lambda arrays: {"reward": arrays["reward"][1:]}, "should be float32"),
        (lambda arrays: {"_prev": arrays["_prev"] + 1}, "predecessor|link"),
        (lambda arrays: {"_priority": arrays["_priority"] * np.nan}, "priority"),
        (lambda arrays: {"_frame_ids": arrays["_frame_ids"] + 1}, "frames"),
    ],
)
def test_an_inconsistent_file_of_ours_is_refused(path, name, change, message):
    with np.load(ROOT / "tests/compat/format-1-frames.npz") as file:
        arrays = dict(file)
    np.savez(path, **arrays | change(arrays))
    assert_refused_as(path, name, message, (sr.FormatError, sr.OutOfSharedMemory))
