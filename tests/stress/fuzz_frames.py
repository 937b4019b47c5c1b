"""The fuzzers of compressed frames, of values that have lengths, and of JPEG.

Sanitizers cannot see inside a segment, so most inputs are single pages on the heap.
"""

import ctypes
from contextlib import suppress

import numpy as np

import shmreplay as sr
from shmreplay._spec.jpeg import DIGEST, Jpeg
from shmreplay._spec.options import Options
from shmreplay._spec.schema import Schema
from shmreplay._spec.spec import Spec

from .. import sized
from ..write.films import Rig, film, writable_pages


def damage(rng, page):
    """Most often where the entries are, and with numbers that could be a section's header."""
    used = np.flatnonzero(page).max(initial=0) + 1
    for _ in range(rng.integers(1, 4)):
        at = rng.choice([0, rng.integers(used), rng.integers(used), rng.integers(len(page))])
        words = rng.choice([0, 1, rng.integers(99), (len(page) - at) // 5, 2**30 - 1])
        header = int(words << 2 | rng.integers(4)).to_bytes(4, "little")
        tokens = [header, header, b"\xff", b"\0" * 8, rng.bytes(1), rng.bytes(len(page))]
        token = tokens[rng.integers(len(tokens))][: len(page) - at]
        page[at : at + len(token)] = np.frombuffer(token, np.uint8)


def fuzz_pages(rng, rig):
    schema = Schema(rig.fields, sr.Field(), None, None)
    spec = Spec(1, schema, Options(frames=rig.frames(compress=True)), 0)
    core, length = spec.new_core(0, 1, False), rng.choice([2, 9, 9, 30])
    parts = [film(rng, length, x.field.shape, x.field.dtype) for x in spec.pool.parts]
    frames = np.hstack([np.frombuffer(x.tobytes(), "u1").reshape(length, -1) for x in parts])
    pages, ids = core.pack(frames)
    assert (core.unpack(pages, ids.astype(np.int64)) == frames).all()

    number, accepted = rng.choice(ids) >> 8, False
    entries = np.arange(np.count_nonzero(ids >> 8 == number))
    for _ in range(10):
        damage(rng, page := pages[number].copy())
        for wanted in (entries, entries[::-1].copy(), rng.integers(256, size=1)):
            with suppress(sr.FormatError):
                core.unpack(page[None], wanted)
                accepted |= wanted is entries
    return accepted


def fuzz_segment(rng, rig):
    """What `check` accepts can be read, and what it refuses is read or refused."""
    with sr.ReplayBuffer(12, rig.fields, sr.Field(), frames=rig.frames(compress=True)) as buffer:
        for _ in range(3):
            buffer.add_episode(rig.observe(rng, 6), np.zeros(5), np.zeros(5), True)
        for page in writable_pages(buffer):
            if page.any() and rng.random() < 0.5:
                damage(rng, page)
        accepted = False
        with suppress(sr.ShmReplayError):
            buffer.check()
            accepted = True
        for options in ({}, {"n_step": 3, "gamma": 1, "n_frames": 2}):
            with suppress(*() if accepted else [sr.FormatError]):
                buffer.sample(16, **options)
        buffer.add_episode(rig.observe(rng, 6), np.zeros(5), np.zeros(5), True)
    return accepted


def fuzz_frames(seeded, folder):
    rng = np.random.default_rng(seeded.getrandbits(64))
    return (fuzz_segment if rng.random() < 0.2 else fuzz_pages)(rng, Rig.random(rng))


def damage_jpeg(rng, data):
    """Most often the header that has its kind, its size and its channels."""
    if (
        (at := data.tobytes().find(b"\xff\xc0\x00")) < 0
        or at + 20 > len(data)
        or rng.random() < 0.4
    ):
        data[rng.integers(len(data), size=rng.integers(1, 4))] = rng.choice(
            [0, 255, rng.integers(256)]
        )
        return
    if rng.random() < 0.6:
        data[at + 5 : at + 9] = (
            rng.choice([0, 1, 16, 24, 37_838, 65_000], 2).astype(">u2").view("u1")
        )
    if rng.random() < 0.3:
        data[at + 1] = rng.integers(0xC0, 0xCC)
    if rng.random() < 0.5:
        data[at + rng.integers(2, 19)] = rng.choice([1, 2, 4, 12, 0x22, 0x31, 0x44, 255])


def damage_lengths(rng, page):
    """A header where an entry may start, whose length need be no multiple of an element's."""
    at = 64 * rng.integers(np.flatnonzero(page).max(initial=0) // 64 + 1)
    size = rng.choice([rng.integers(100), len(page) - at - rng.integers(9), 2**30 - 1])
    page[at : at + 4] = np.array([size << 2 | 3], "<u4").view("u1")


def fuzz_sized_pages(rng, buffer):
    core, pages = buffer._store.core, buffer._store.arrays().pages()
    ids = np.arange(2 << buffer._store.spec.pool.id_bits)
    for _ in range(10):
        page = pages[0].copy()
        if rng.random() < 0.3:  # so that there are entries up to its end
            page = np.resize(page[: 64 * rng.integers(1, 4)], len(page))
        rng.choice([damage, damage_lengths])(rng, page)
        assert 0 <= (ends := core.entry_ends(page[None], ids)).min() <= ends.max() <= len(page)


def fuzz_sized_segment(rng, jpeg):
    """What is damaged is refused, or read as wrong values that are within their limits."""
    with sized.played(sr.ReplayBuffer, jpeg) as buffer:
        fuzz_sized_pages(rng, buffer)
        for page in writable_pages(buffer):
            if page.any() and rng.random() < 0.6:
                rng.choice([damage, damage_lengths, *[damage_jpeg] * 2 * jpeg])(rng, page)
        said = buffer._store.arrays().leaf(len(buffer._store.spec.schema.leaves) - 1)
        for row in rng.integers(sized.STEPS, size=3):
            length = rng.choice([1, 5, 7, 8, 2**31, 2**32 - 1])
            ctypes.c_uint32.from_address(said[row].ctypes.data).value = length
        accepted = False
        with suppress(sr.ShmReplayError):
            buffer.check()
        for source in (lambda: buffer, buffer.snapshot):
            for options in ({}, {"n_step": 3, "gamma": 1, "n_frames": 2}):
                with suppress(sr.FormatError):
                    rows, accepted = source().get(buffer.keys(), **options), True
                    assert rows.lengths["obs.things"].max() <= rows.obs["things"].shape[-2] <= 12
                    assert rows.lengths["said"].max() <= rows.said.shape[-1] <= 3
        sized.play(buffer)
    return accepted


def fuzz_lengths(seeded, folder):
    return fuzz_sized_segment(np.random.default_rng(seeded.getrandbits(64)), False)


def fuzz_jpeg(seeded, folder):
    """The pictures on either side of the one that is decoded must stay as they are."""
    rng = np.random.default_rng(seeded.getrandbits(64))
    if rng.random() < 0.2:
        return fuzz_sized_segment(rng, True)
    shape = [(16, 24, 3), (3, 24, 16), (37, 24, 1)][rng.integers(3)]
    codec, out = Jpeg(sr.Field(shape, "uint8"), 90), np.full((3, *shape), 7, np.uint8)
    frame = codec.encode(np.indices(shape).sum(0).astype("u1"), int).item()
    accepted = False
    for _ in range(5):
        damage_jpeg(rng, (data := np.frombuffer(frame, np.uint8).copy())[DIGEST:])
        with suppress(sr.FormatError):
            codec.decode(data[: rng.choice([None, rng.integers(len(data))])].tobytes(), out[1])
            accepted = True
    assert (out[::2] == 7).all()
    return accepted
