"""A camera's frames as JPEG. docs/reference/formats.md has the bytes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import FormatError
from .._util.arrays import channel_axis
from .._util.extras import needing
from .field import Field

# A frame starts with a digest of the picture that was given. So two are equal, and their rows are
# joined, only if those were.
DIGEST = 8
MAX_SIDE = 65_500
FEWEST_REMEMBERED = 256  # frames, since each comes twice: as a next_obs, and then as an obs
BYTES_A_THREAD = 2**20  # of pictures


def fits_jpeg(field: Field) -> bool:
    is_picture = field.dtype == np.uint8 and channel_axis(field.shape) is not None
    return is_picture and max(field.shape) <= MAX_SIDE


@cache
def library() -> Any:
    with needing("robots", "simplejpeg"):
        import simplejpeg
    return simplejpeg


class Encoded(np.ndarray[Any, Any]):
    """Frames as a buffer gave them, for another that keeps them alike."""


class Jpeg:
    """For one camera, in obs and next_obs."""

    def __init__(self, field: Field, quality: int) -> None:
        # Few buffers need these, and they are slow to import. So not sooner, nor in a write.
        import concurrent.futures.thread  # noqa: F401
        from hashlib import sha256

        self._sha256 = sha256
        self._quality, self._axis = quality, channel_axis(field.shape) or 0
        self.shape, self._size = field.shape, math.prod(field.shape)
        self._colours = "RGB" if field.shape[self._axis] == 3 else "GRAY"
        self.most_bytes = DIGEST + self._size
        # A quarter, beside the tables, is more than a camera takes at any usual quality.
        self.ample_bytes = min(self._size // 4 + 1024, self.most_bytes)
        self.form = field.shape, quality
        self._remembered: dict[bytes, bytes] = {}

    def encode(self, pictures: NDArray[np.uint8], cores: Callable[[], int]) -> NDArray[np.object_]:
        rows, earlier = pictures.reshape(-1, *self.shape), self._remembered
        digests = [b""] * len(rows)

        def digest_row(at: int) -> None:
            digests[at] = self._sha256(rows[at].data).digest()

        def encode_row(at: int) -> None:
            frames[digests[at]] = digests[at][:DIGEST] + self._encoded(rows[at])

        _on_threads(digest_row, list(range(len(rows))), rows.nbytes, cores)
        frames = {digest: earlier.get(digest, b"") for digest in digests}
        new = {digest: at for at, digest in enumerate(digests) if not frames[digest]}
        _on_threads(encode_row, list(new.values()), len(new) * self._size, cores)
        # Replaced whole, so that threads need no lock.
        older = list(earlier.items())[-max(FEWEST_REMEMBERED, len(rows)) :]
        self._remembered = dict(older) | frames
        lead = pictures.shape[:-3]
        return np.array([frames[digest] for digest in digests], object).reshape(lead)

    def _encoded(self, picture: NDArray[np.uint8]) -> bytes:
        """The picture's own bytes, if JPEG's are no fewer."""
        last = np.ascontiguousarray(np.moveaxis(picture, self._axis, 2))
        data: bytes = library().encode_jpeg(last, self._quality, self._colours, "444")
        return data if len(data) < self._size else picture.tobytes()

    def decode(self, frame: bytes, out: NDArray[np.uint8]) -> None:
        data = memoryview(frame)[DIGEST:]
        if len(data) in (0, self._size):  # padding, or a picture that was kept as it was
            out[...] = np.frombuffer(data, np.uint8).reshape(self.shape) if data else 0
            return
        last = out if self._axis else out.transpose(1, 2, 0)
        room = last if last.flags.c_contiguous else np.empty(last.shape, np.uint8)
        try:
            # The library's own test of the room overflows on the largest sizes.
            if (size := library().decode_jpeg_header(data)[:2]) != last.shape[:2]:
                raise ValueError(f"it claims a size of {size}, and not {last.shape[:2]}")
            library().decode_jpeg(data, self._colours, buffer=room)
        except (ValueError, KeyError) as error:  # the second, for a sampling that has no name
            raise FormatError(f"a stored JPEG is damaged ({error})") from None
        if room is not last:
            last[...] = room


def decode_all(
    jobs: list[tuple[Jpeg, NDArray[Any], NDArray[np.uint8]]], cores: Callable[[], int]
) -> None:
    """Fill each array from its frames, except where one is `None`. Equal ones are decoded once."""
    places: dict[tuple[Jpeg, bytes], list[NDArray[np.uint8]]] = {}
    for codec, frames, out in jobs:
        for frame, picture in zip(frames.flat, out.reshape(-1, *codec.shape), strict=True):
            if frame is not None:
                places.setdefault((codec, frame), []).append(picture)

    def decode(job: tuple[tuple[Jpeg, bytes], list[NDArray[np.uint8]]]) -> None:
        (codec, frame), (first, *others) = job
        codec.decode(frame, first)
        for other in others:
            other[...] = first

    size = sum(pictures[0].nbytes for pictures in places.values())
    _on_threads(decode, list(places.items()), size, cores)


def _on_threads(
    do: Callable[[Any], None], jobs: list[Any], size: int, cores: Callable[[], int]
) -> None:
    """On as many as `size` bytes of pictures are worth, of which the caller's is one."""
    left = jobs[::-1]

    def work() -> None:
        while left:
            try:
                job = left.pop()
            except IndexError:  # another thread took the last
                return
            do(job)

    worth = min(size // BYTES_A_THREAD, len(jobs))
    if worth < 2 or not (helpers := min(worth, cores()) - 1):
        work()
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(helpers) as pool:
        try:
            shares = [pool.submit(work) for _ in range(helpers)]
            work()
        finally:
            left.clear()
    for share in shares:
        share.result()
