"""Random observations that are made of frames, for each path through the codec."""

import ctypes
from typing import NamedTuple

import numpy as np

import shmreplay as sr

DTYPES = ["bool", "u1", "i1", "i2", "u2", "f2", "i4", "u4", "f4", "i8", "u8", "f8"]
SHAPES = [(), (0,), (3, 0), (1,), (3,), (7,), (5, 3), (2, 17), (9, 11, 3), (12, 16), (41, 67)]
SCENES = ["still", "sparse", "far apart", "flat", "striped", "noisy"]


def film(rng, length, shape, dtype="u1", scenes=SCENES):
    """Frames of any bits, NaNs too. Now and then they start to change in another way."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    frames, scene = np.zeros((length, size), np.uint8), rng.choice(scenes)
    for t, frame in enumerate(frames if size else ()):
        frame[:] = frames[t - 1]
        scene = rng.choice(scenes) if rng.random() < 0.2 else scene
        if scene == "sparse":
            frame[rng.integers(size, size=3)] += 1
        elif scene == "far apart":  # about as far as a patch can skip, and further
            frame[rng.integers(min(size, 40)) :: 4 * rng.choice([254, 255, 256, 510, 511])] += 1
            frame[-1:] += rng.integers(2, dtype="u1")
        elif scene == "flat":
            frame[:] = rng.integers(256)
        elif scene == "striped":
            frame[:] = np.resize(rng.integers(256, size=size // (*shape, 1)[0]), size)
        elif scene == "noisy":
            frame[:] = rng.integers(256, size=size)
    frames &= 1 if dtype == "bool" else 255
    return np.frombuffer(frames.tobytes(), dtype).reshape(length, *shape)


def stacked(frames, stack, axis=None):
    """An observation for each frame. The first is repeated, as Gymnasium pads a start."""
    if stack is None:
        return frames
    stacks = frames[np.maximum(np.arange(len(frames)) + np.arange(1 - stack, 1)[:, None], 0)]
    if axis is None:
        return np.stack(stacks, 1)
    return np.concatenate(stacks, axis + (axis >= 0))


class Rig(NamedTuple):
    """Some cameras, and how their frames are stacked."""

    cameras: dict  # each one's shape and dtype
    stack: int | None
    axis: int | None
    only: tuple | None

    @classmethod
    def random(cls, rng):
        stack = rng.choice([None, None, 1, 2, 3, 4, 4, 5, 64])
        axis = rng.choice([None, None, 0, 1, 2, -1, -1, -2, -3]) if stack else None
        dims = 0 if axis is None else max(axis + 1, -axis)
        shapes = [x for x in SHAPES if len(x) >= dims and (stack != 64 or np.prod(x) < 300)]
        cameras = {
            name: (shapes[rng.integers(len(shapes))], str(rng.choice(DTYPES)))
            for name in "abc"[: rng.integers(1, 4)]
        }
        return cls(cameras, stack, axis, tuple(cameras)[1:] or None if rng.random() < 0.3 else None)

    def observe(self, rng, length):
        return {
            name: stacked(film(rng, length, *camera), self.stack, self.axis)
            for name, camera in self.cameras.items()
        }

    @property
    def fields(self):
        example = self.observe(np.random.default_rng(0), 1)
        return {name: sr.Field(x.shape[1:], x.dtype) for name, x in example.items()}

    def frames(self, **options):
        return sr.SharedFrames(self.stack, only=self.only, axis=self.axis, **options)


def page_size(fields, stack=None):
    """As docs/reference/formats.md gives it."""
    sizes = [int(np.prod(x.shape)) * x.dtype.itemsize // (stack or 1) for x in fields]
    return max(-(-2 * (sum(sizes) + 4 * len(sizes)) // 16) * 16, 256)


def writable_pages(buffer):
    pages = buffer._store.arrays().pages()
    pool = (ctypes.c_char * pages.size).from_address(pages.ctypes.data)
    return np.frombuffer(pool, np.uint8).reshape(pages.shape)
