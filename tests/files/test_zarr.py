import json
import os
import pickle
import shutil
import sys
import zipfile
from collections import Counter

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._containers.chunks import in_step
from shmreplay._containers.zarr_files import File, is_zarr

from ..support import run_script
from ..systems import needs_posix

library = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
zarr = pytest.importorskip("shmreplay._containers.zarr")
pytestmark = pytest.mark.extras

IS_ZARR_2 = library.__version__.startswith("2.")
needs_zarr_3 = pytest.mark.skipif(IS_ZARR_2, reason="needs zarr 3")
either_format = pytest.mark.parametrize("version", [2, pytest.param(3, marks=needs_zarr_3)])
STATE = np.random.default_rng(0).random((100, 3), "f4")
FRAMES = np.random.default_rng(0).integers(1, 256, (30, 16, 16, 3), "u1")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 120\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows é.zarr"


def write(path, array, chunks, version=2, **options):
    """As zarr 3 does, whichever is installed: without blank chunks."""
    options = {"shape": array.shape, "dtype": array.dtype, "chunks": chunks} | options
    if IS_ZARR_2:
        options = {"dimension_separator": ".", "write_empty_chunks": False} | options
        library.open_group(str(path), mode="w").create("data/x", **options)[...] = array
    else:
        group = library.open_group(str(path), mode="w", zarr_format=version)
        group.create_array("data/x", **options)[...] = array


def edit(path, drop=None, **changes):
    (file,) = (x for x in (path / "data/x").iterdir() if x.name in (".zarray", "zarr.json"))
    metadata = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: x for key, x in metadata.items() if key != drop}))


def chunk(path, version, *place):
    return path / "data/x" / ("c/" * (version == 3) + "./"[version - 2].join(map(str, place)))


def read(path):
    with zarr.opened(path, "it") as root:
        rows = root.open("data")["x"]
        pieces = [piece for _, (piece,) in in_step([rows])]
    assert {piece.dtype for piece in pieces} == {rows.dtype}
    return np.concatenate(pieces)


def assert_refused(path, message, error=sr.FormatError):
    with pytest.raises(error, match=message):
        read(path)


def zipped(path, prefix="", method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(target := path.with_suffix(".zip"), "w", method) as file:
        for inner in sorted(path.rglob("*")):
            file.write(inner, prefix + inner.relative_to(path).as_posix())
            file.writestr(f"__MACOSX/{prefix}{inner.relative_to(path).as_posix()}/._x", b"\0")
        file.writestr(".DS_Store", b"\0")
    return target


@either_format
@pytest.mark.parametrize("chunks", [(1, 3), (7, 2), (1000, 3)])
def test_a_folder_and_its_zips_give_the_same_rows(path, version, chunks):
    write(path, STATE, chunks, version)
    (path / "data/.ipynb_checkpoints").mkdir()
    (path / "data/x/._0.0").write_bytes(b"\0")
    np.testing.assert_array_equal(read(path), STATE)
    for prefix, method in (("", zipfile.ZIP_STORED), ("top.zarr/", zipfile.ZIP_DEFLATED)):
        target = zipped(path, prefix, method)
        assert is_zarr(target)
        np.testing.assert_array_equal(read(target), STATE)


def test_the_order_of_bytes_and_axes_makes_no_difference(path):
    write(path, STATE.astype(">f4"), (7, 3), order="F")
    np.testing.assert_array_equal(read(path), STATE)


@needs_zarr_3
@pytest.mark.parametrize("block_bytes", [130, 2**20])
def test_shards_are_read_whole_or_in_parts(path, monkeypatch, block_bytes):
    monkeypatch.setattr("shmreplay._containers.zarr_array.MIN_BLOCK_BYTES", 1)
    monkeypatch.setattr("shmreplay._containers.zarr_array.MAX_BLOCK_BYTES", block_bytes)
    write(path, state := np.tile(STATE, (3, 1)), (4, 3), 3, shards=(120, 3))
    np.testing.assert_array_equal(read(path), state)
    np.testing.assert_array_equal(read(zipped(path)), state)


@either_format
def test_each_chunk_is_read_once(path, monkeypatch, version):
    monkeypatch.setattr("shmreplay._containers.zarr_array.MIN_BLOCK_BYTES", 1)
    write(path, STATE, (23, 2), version)
    reads, original = Counter(), File.read
    monkeypatch.setattr(File, "read", lambda *args: reads.update(args[1:2]) or original(*args))
    np.testing.assert_array_equal(read(path), STATE)
    assert [n for label, n in reads.items() if "chunk" in label] == [1] * 10


def test_only_zarr_is_zarr(path, tmp_path):
    write(path, STATE, (10, 3))
    np.savez(tmp_path / "a.npz", x=STATE)
    (tmp_path / "text").write_text("PK")
    assert not any(is_zarr(tmp_path / name) for name in ("", "a.npz", "text", "absent"))
    assert_refused(tmp_path / "a.npz", "is not Zarr")
    assert_refused(path / "data/x", "is one array")
    code = f"""
        sys.modules["zarr"] = None
        from shmreplay._containers.zarr_files import is_zarr
        try:
            import shmreplay._containers.zarr
        except ImportError as error:
            print(is_zarr({str(path)!r}), str(error).rpartition(": ")[2])
    """
    assert run_script(code) == "True pip install zarr"


def blanked(array, *parts):
    array = array.copy()
    for part in parts:
        array[part] = 0
    return array


@either_format
@pytest.mark.parametrize(
    ("array", "chunks"),
    [
        pytest.param(np.zeros(100, "f4"), (10,), id="no reward"),
        pytest.param(np.zeros((100, 3), "f4"), (10, 3), id="no effort"),
        pytest.param(np.eye(100, dtype="f4")[95], (10,), id="sparse reward"),
        pytest.param(np.eye(100, dtype="f4")[95], (1,), id="a chunk for each reward"),
        pytest.param(np.arange(100) // 10, (10,), id="episode numbers"),
        pytest.param(blanked(STATE, slice(15, 55)), (10, 3), id="a pause"),
        pytest.param(blanked(STATE, 99), (11, 3), id="no last action"),
        pytest.param(blanked(STATE, (..., 1)), (10, 1), id="an idle joint"),
        pytest.param(blanked(FRAMES, 0, 7, 29), (1, 16, 16, 3), id="black frames"),
    ],
)
def test_blank_chunks_need_no_files(path, version, array, chunks):
    write(path, array, chunks, version)
    np.testing.assert_array_equal(read(path), array)


def test_a_gap_with_no_fill_value_is_zero(path):
    write(path, flags := np.arange(100) == 99, (10,))
    edit(path, fill_value=None)
    np.testing.assert_array_equal(read(path), flags)


@either_format
@pytest.mark.parametrize(
    ("array", "chunks", "lost"),
    [
        (STATE, (10, 3), [4]),
        (STATE, (10, 1), [9]),
        (STATE[:, 0], (10,), [0]),
        (FRAMES, (1, 16, 16, 3), range(12, 30)),
    ],
)
def test_a_half_copied_folder_is_refused(path, version, array, chunks, lost):
    write(path, array, chunks, version)
    for at in lost:
        chunk(path, version, at, *[0] * (array.ndim - 1)).unlink()
    assert_refused(path, f"'data/x' in it lacks {len(lost)} of.*such as '(c/)?{lost[0]}.*copy it")


def test_zarr_2_writes_even_a_black_frame(path):
    write(path, FRAMES, (1, 16, 16, 3))
    edit(path, drop="dimension_separator")
    chunk(path, 2, 7, 0, 0, 0).unlink()
    assert_refused(path, "lacks 1 of its 30 chunks, such as '7.0.0.0'")


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "has no '.zarray'"), (b"{", "damaged"), (b"[]", "damaged"), (POINTER, "Git LFS")],
)
def test_unusable_metadata_is_named(path, content, message):
    write(path, STATE, (10, 3))
    (file := path / "data/x/.zarray").unlink()
    if content:
        file.write_bytes(content)
    assert_refused(path, f"'data/x' in it.*{message}")


@either_format
@pytest.mark.parametrize("keep", [0, 10, -3, None])
def test_a_damaged_chunk_is_named(path, version, keep):
    write(path, STATE, (10, 3), version)
    file = chunk(path, version, 4, 0)
    file.write_bytes(POINTER if keep is None else file.read_bytes()[:keep])
    message = "chunk '(c/)?4.0' of 'data/x' in it is " + ("a Git LFS" if keep is None else "cut")
    assert_refused(path, message)
    assert_refused(zipped(path), message)


def test_a_blosc_chunk_that_is_cut_short_is_not_read_past_its_end(path):
    write(path, STATE, (100, 3))
    edit(path, compressor=(codec := numcodecs.Blosc(clevel=0)).get_config())
    chunk(path, 2, 0, 0).write_bytes(codec.encode(STATE)[:-4])
    assert_refused(path, "chunk '0.0'.*cut short")


def test_a_damaged_zip_is_refused(path):
    write(path, STATE, (10, 3))
    whole = (target := zipped(path)).read_bytes()
    at = whole.index(chunk(path, 2, 4, 0).read_bytes()) + 50
    flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    for content, message in ((whole[:-30], "damaged"), (flipped, "'4.0'.*CRC"), (POINTER, "LFS")):
        target.write_bytes(content)
        assert_refused(target, message)


@pytest.mark.parametrize(
    "claim",
    [
        {"shape": [10**12, 3]},
        {"shape": [10**7, 3], "chunks": [10**6, 30], "dtype": "<f8"},
        {"shape": [10**9, 3], "chunks": [10**8, 3]},
        {"chunks": [10**12, 3]},
        {"shape": [10**7], "chunks": [1], "dtype": "|b1", "fill_value": False},
    ],
)
def test_an_array_that_claims_too_much_is_refused(path, claim):
    write(path, STATE, (10, 3))
    edit(path, **claim)
    assert_refused(path, "'data/x' in it.*claims")


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def as_format_3(path, codecs):
    grid = {"name": "regular", "configuration": {"chunk_shape": [100, 3]}}
    metadata = {"zarr_format": 3, "node_type": "array", "shape": [100, 3], "data_type": "float32"}
    metadata |= {"chunk_grid": grid, "chunk_key_encoding": {"name": "v2"}, "fill_value": 0}
    (path / "data/x/zarr.json").write_text(json.dumps(metadata | {"codecs": codecs}))


def sharded(**codecs):
    return [{"name": "sharding_indexed", "configuration": {"chunk_shape": [100, 3], **codecs}}]


PICKLE = {"name": "numcodecs.pickle"}
DISGUISED = {"name": "numcodecs.zlib", "configuration": {"id": "pickle"}}


@pytest.mark.parametrize(
    "declared",
    [
        {"dtype": "|O", "filters": [{"id": "pickle"}]},
        {"dtype": [["a", "|O"]], "filters": [{"id": "pickle"}]},
        *({"filters": [{"id": x}]} for x in ("pickle", "msgpack2", "json2", "vlen-array")),
        {"compressor": {"id": "pickle"}},
        {"compressor": {"id": "imagecodecs_numpy"}},
        [PICKLE],
        [{"name": "bytes"}, DISGUISED],
        sharded(codecs=sharded(codecs=[PICKLE])),
        sharded(index_codecs=[PICKLE]),
    ],
)
def test_nothing_is_unpickled(path, declared):
    write(path, STATE, (100, 3))
    chunk(path, 2, 0, 0).write_bytes(pickle.dumps(Trap(path / "sprung")))
    if isinstance(declared, dict):
        edit(path, **{"compressor": None} | declared)
    else:
        as_format_3(path, declared)
    assert_refused(path, "'data/x' in it.*(only numbers|never run)")
    assert not (path / "sprung").exists()


@either_format
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_consolidated_metadata_is_not_believed(path, version):
    write(path, STATE, (10, 3), version)
    library.consolidate_metadata(str(path))
    file = path / (".zmetadata" if version == 2 else "zarr.json")
    text = file.read_text()
    file.write_text(text.replace('"zstd"', '"pickle"').replace('"blosc"', '"pickle"'))
    assert file.read_text() != text
    np.testing.assert_array_equal(read(path), STATE)


def test_format_3_needs_zarr_3(path, monkeypatch):
    write(path, STATE, (100, 3))
    as_format_3(path, [{"name": "bytes"}])
    monkeypatch.setattr("shmreplay._containers.zarr_library.IS_ZARR_2", True)
    assert_refused(path, "format 3.*Python 3.11.*zarr>=3", ImportError)


@needs_posix("links and pipes among its files")
def test_links_lead_only_to_files_of_the_data_set(tmp_path):
    write(path := tmp_path / "snapshots/main/rows.zarr", STATE, (10, 3))
    (tmp_path / "blobs").mkdir()
    file = chunk(path, 2, 4, 0)
    file.symlink_to(file.rename(tmp_path / "blobs/1"))
    np.testing.assert_array_equal(read(path), STATE)
    for target in (shutil.copy(file, tmp_path / "outside"), path, file):
        file.unlink()
        file.symlink_to(target)
        assert_refused(path, r"4\.0' is a link")
    file.unlink()
    os.mkfifo(file)
    assert_refused(path, r"4\.0' is not a regular file")


UMIS = {"id": "imagecodecs_jpegxl", "level": 99, "lossless": False, "numthreads": 1}
UMIS |= dict.fromkeys(["decodingspeed", "distance", "effort", "index", "keeporientation"])
UMIS |= dict.fromkeys(["photometric", "planar", "usecontainer"])
DIFFUSION_POLICYS = {"id": "imagecodecs_jpeg2k", "level": 50, "verbose": 0}
DIFFUSION_POLICYS |= dict.fromkeys(["bitspersample", "codecformat", "colorspace", "numthreads"])
DIFFUSION_POLICYS |= dict.fromkeys(["resolutions", "reversible", "tile"])


@pytest.mark.parametrize("codec", [UMIS, DIFFUSION_POLICYS], ids=["JPEG XL", "JPEG 2000"])
def test_cameras_in_picture_codecs(path, monkeypatch, codec):
    write(path, FRAMES, (1, 16, 16, 3))
    edit(path, compressor=codec)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "imagecodecs.numcodecs", None)
        patch.delitem(numcodecs.registry.codec_registry, codec["id"], raising=False)
        assert_refused(path, f"{codec['id']}.*pip install imagecodecs", ImportError)
    imagecodecs, name = pytest.importorskip("imagecodecs"), codec["id"].partition("_")[2]
    packed = [getattr(imagecodecs, f"{name}_encode")(x, level=codec["level"]) for x in FRAMES]
    for at, data in enumerate(packed):
        chunk(path, 2, at, 0, 0, 0).write_bytes(data)
    expected = list(map(getattr(imagecodecs, f"{name}_decode"), packed))
    np.testing.assert_array_equal(read(path), expected)
