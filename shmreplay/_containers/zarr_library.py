"""Handing one array to the `zarr` package, 2 or 3. Only codecs of plain numbers get there."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._errors import FormatError
from .._util.extras import needing
from .archive import not_numbers

with needing("robots", "zarr"):
    import numcodecs
    import zarr

SHARDS = "sharding_indexed"
PICTURE_CODECS = {f"imagecodecs_{name}" for name in ("jpeg", "jpeg2k", "jpegxl", "png", "webp")}
CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "pcodec", "zfpy", "zlib", "zstd"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("bytes", "transpose", SHARDS, *PICTURE_CODECS),
}
NUMBERS = {np.dtype(code).name for code in "?bBhHiIqQefd"}
IS_ZARR_2 = zarr.__version__.startswith("2.")

Fetch = Callable[[str, slice], bytes | None]  # a part of a chunk's file, if there is one


def codecs_of(metadata: dict[str, Any]) -> list[str]:
    """In the order in which they were applied. A shard's come before it."""
    if metadata["zarr_format"] == 2:
        codecs = [*(metadata.get("filters") or ()), metadata.get("compressor")]
        return [codec["id"] for codec in codecs if codec is not None]

    def names(codecs: list[Any]) -> Iterator[str]:
        for codec in codecs:
            if codec["name"] == SHARDS:
                yield from names(codec["configuration"].get("codecs", ()))
                yield from names(codec["configuration"].get("index_codecs", ()))
            if "id" in codec.get("configuration", ()):  # numcodecs goes by this, and not the name
                yield codec["configuration"]["id"]
            yield codec["name"].removeprefix("numcodecs.")

    return list(names(metadata["codecs"]))


def opened(metadata: dict[str, Any], fetch: Fetch, label: str) -> Any:
    if (version := metadata["zarr_format"]) not in (2, 3):
        raise FormatError(f"{label} has Zarr format {version!r}, and only 2 and 3 are read")
    _vet(metadata, label)
    if version == 3 and IS_ZARR_2:
        raise ImportError(
            f"{label} has Zarr format 3, which zarr {zarr.__version__} cannot read; on Python "
            "3.11 or later, run: pip install 'zarr>=3.1'"
        )
    if metadata.get("fill_value") is None:  # with which zarr 2 reads a gap as any old memory
        metadata = metadata | {"fill_value": False if metadata.get("dtype") == "|b1" else 0}
    name, text = ".zarray" if version == 2 else "zarr.json", json.dumps(metadata).encode()

    def get(key: str, part: slice) -> bytes | None:
        return text if key == name else fetch(key, part)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # advice for the file's writer
        if IS_ZARR_2:
            return zarr.Array(_store_2(get), read_only=True)
        return zarr.open_array(_store_3(get), mode="r", zarr_format=version)


def _vet(metadata: dict[str, Any], label: str) -> None:
    kind = metadata["dtype" if metadata["zarr_format"] == 2 else "data_type"]
    if metadata["zarr_format"] == 2 and isinstance(kind, str):
        kind = np.dtype(kind).name
    if not isinstance(kind, str) or kind not in NUMBERS:
        raise not_numbers(label, kind)
    for codec in codecs_of(metadata):
        if codec not in CODECS:
            raise FormatError(
                f"{label} is packed with {codec!r}, which is never run, as it might unpickle or "
                "make objects; save it with a usual compressor, such as Blosc"
            )
        if codec in PICTURE_CODECS and codec not in numcodecs.registry.codec_registry:
            _register(codec, label)


def _register(codec: str, label: str) -> None:
    try:
        from imagecodecs.numcodecs import register_codecs
    except ImportError as error:
        raise ImportError(
            f"{label} is packed with {codec!r} ({error}); run: pip install imagecodecs"
        ) from None
    register_codecs([codec], verbose=False)


def _store_2(get: Fetch) -> Any:
    class Store(zarr.storage.KVStore):  # type: ignore[misc]
        def __getitem__(self, key: str) -> bytes:
            if (data := get(key, slice(None))) is None:
                raise KeyError(key)
            return data

        def getitems(self, keys: list[str], **_: Any) -> dict[str, bytes]:
            return {key: data for key in keys if (data := get(key, slice(None))) is not None}

    return Store({})


def _store_3(get: Fetch) -> Any:
    class Store(zarr.storage.MemoryStore):  # type: ignore[misc]
        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            data = get(key, _as_slice(byte_range))
            return None if data is None else prototype.buffer.from_bytes(data)

    return Store(read_only=True)


def _as_slice(request: Any) -> slice:
    if request is None:
        return slice(None)
    if hasattr(request, "suffix"):
        return slice(-request.suffix, None)
    return (
        slice(request.start, request.end)
        if hasattr(request, "end")
        else slice(request.offset, None)
    )
