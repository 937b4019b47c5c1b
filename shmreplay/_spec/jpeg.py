"""A camera's frames as JPEG. docs/formats.md has the bytes."""

from __future__ import annotations

import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import FormatError
from .._util.extras import needing
from .field import Field

# A frame starts with a digest of the picture that was given. So two are equal, and their rows are
# joined, only if those were.
DIGEST = 8
MAX_SIDE = 65_500
FEWEST_REMEMBERED = 256  # frames, since each comes twice: as a next_obs, and then as an obs
BYTES_A_THREAD = 2**20  # of pictures


def channel_axis(field: Field) -> int | None:
    """Of a picture that JPEG can hold."""
    shape = field.shape
    if field.dtype != np.uint8 or len(shape) != 3 or not all(x and x <= MAX_SIDE for x in shape):
        return None
    return next((axis for axis in (2, 0) if shape[axis] in (1, 3)), None)


def _library() -> Any:
    with needing("robots", "simplejpeg"):
        import simplejpeg
    return simplejpeg


class Jpeg:
    """For one camera, in obs and next_obs."""

    def __init__(self, field: Field, quality: int) -> None:
        self._quality, self._axis = quality, channel_axis(field) or 0
        self.shape, self._size = field.shape, math.prod(field.shape)
        self._colours = "RGB" if field.shape[self._axis] == 3 else "GRAY"
        self.most_bytes = DIGEST + self._size
        self._remembered: dict[bytes, bytes] = {}

    def encode(self, pictures: NDArray[np.uint8]) -> NDArray[np.object_]:
        rows = pictures.reshape(-1, *self.shape)
        earlier, frames = self._remembered, dict[bytes, bytes]()
        digests = [hashlib.sha256(row.data).digest() for row in rows]
        for digest, row in zip(digests, rows, strict=True):
            known = frames.get(digest) or earlier.get(digest)
            frames[digest] = known or digest[:DIGEST] + self._encoded(row)
        # Replaced whole, so that threads need no lock.
        older = list(earlier.items())[-max(FEWEST_REMEMBERED, len(rows)) :]
        self._remembered = dict(older) | frames
        lead = pictures.shape[:-3]
        return np.array([frames[digest] for digest in digests], object).reshape(lead)

    def _encoded(self, picture: NDArray[np.uint8]) -> bytes:
        """The picture's own bytes, if JPEG's are no fewer."""
        last = np.ascontiguousarray(np.moveaxis(picture, self._axis, 2))
        data: bytes = _library().encode_jpeg(last, self._quality, self._colours, "444")
        return data if len(data) < self._size else picture.tobytes()

    def decode(self, frame: bytes, out: NDArray[np.uint8]) -> None:
        data = memoryview(frame)[DIGEST:]
        if len(data) in (0, self._size):  # padding, or a picture that was kept as it was
            out[...] = np.frombuffer(data, np.uint8).reshape(self.shape) if data else 0
            return
        last = np.moveaxis(out, self._axis, 2)
        room = last if last.flags.c_contiguous else np.empty(last.shape, np.uint8)
        try:
            shape = _library().decode_jpeg(data, self._colours, buffer=room).shape
        except ValueError as error:
            raise FormatError(f"a stored JPEG is damaged ({error})") from None
        if shape != last.shape:
            raise FormatError(f"a stored JPEG is damaged: it is {shape}, and not {last.shape}")
        if room is not last:
            last[...] = room


def decode_all(jobs: list[tuple[Jpeg, NDArray[Any], NDArray[np.uint8]]], cores: int) -> None:
    """Fill each array from its frames, except where one is `None`. Equal ones are decoded once."""
    places: dict[tuple[Jpeg, bytes], list[NDArray[np.uint8]]] = {}
    for codec, frames, out in jobs:
        for frame, picture in zip(frames.flat, out.reshape(-1, *codec.shape), strict=True):
            if frame is not None:
                places.setdefault((codec, frame), []).append(picture)
    left = list(places.items())

    def work() -> None:
        while left:
            try:
                (codec, frame), (first, *others) = left.pop()
            except IndexError:  # another thread took the last
                return
            codec.decode(frame, first)
            for other in others:
                other[...] = first

    size = sum(pictures[0].nbytes for pictures in places.values())
    helpers = min(cores, size // BYTES_A_THREAD, len(left)) - 1
    if helpers < 1:
        work()
        return
    with ThreadPoolExecutor(helpers) as pool:
        try:
            shares = [pool.submit(work) for _ in range(helpers)]
            work()
        finally:
            left.clear()
    for share in shares:
        share.result()
