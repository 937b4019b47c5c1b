"""What `info` and `show` cost follows the rows that there are."""

import json

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._importers.hints import Hints
from shmreplay._load import privately
from shmreplay._open import opened
from shmreplay._read import episodes, reader
from shmreplay._store import store

from ..support import assert_same, everything


def test_info_sorts_each_row_only_a_few_times_however_many_streams(make, run, monkeypatch):
    streams, steps, sizes, unique = 2000, 5, [], np.unique
    buffer, zeros = make(streams * steps), np.zeros(streams)
    writer = buffer.vector_writer(num_envs=streams, autoreset_mode="next_step")
    writer.reset(zeros)
    for step in range(steps):
        writer.step(zeros, zeros, np.arange(streams), zeros + (step == steps - 1))
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(
        episodes.np, "unique", lambda x, **how: sizes.append(len(x)) or unique(x, **how)
    )
    returns = json.loads(run("info", buffer.name, "--json"))["returns"]
    assert returns == {"count": streams, "mean": steps * 999.5, "min": 0, "max": steps * 1999}
    assert len(buffer) <= sum(sizes) < 3 * len(buffer)


@pytest.mark.parametrize("rows", [0, 1, 50])
@pytest.mark.parametrize("are_joined", [False, True])
@pytest.mark.parametrize("compress", [False, True])
def test_a_look_at_shared_frames_takes_memory_for_the_saved_rows(
    make, run, tmp_path, compress, are_joined, rows
):
    frames, zeros = sr.SharedFrames(4, compress=compress), np.zeros(rows)
    buffer = make(50_000, sr.Field((4, 8, 8), "uint8"), frames=frames)
    film = np.random.default_rng(0).integers(0, 256, (8 * rows + 4, 8, 8))
    stacks = film[np.arange(2 * rows)[:, None] * (1 if are_joined else 4) + np.arange(4)]
    obs, next_obs = stacks[:rows], stacks[1 if are_joined else rows :][:rows]
    buffer.extend(obs, zeros, next_obs, zeros, zeros, consecutive=are_joined)
    buffer.save(path := tmp_path / "saved.npz")

    copy = privately(opened(path, Hints()))
    assert copy.nbytes < 200_000 < buffer.nbytes / 10
    assert_same(everything(sr.ReplayBuffer._on(copy)), everything(buffer))
    about = json.loads(run("info", path, "--values", "--json"))
    assert about["capacity"] == 50_000
    assert about["values"]["obs"]["mean"] == (pytest.approx(obs.mean()) if rows else None)


def test_rows_that_do_not_fit_get_advice_that_can_be_followed(make, run, tmp_path, monkeypatch):
    def refuse(size):
        raise sr.OutOfSharedMemory("lower the capacity")

    make().save(tmp_path / "saved.npz")
    monkeypatch.setattr(store, "check_memory", refuse)
    error = run("show", tmp_path / "saved.npz", "--out", tmp_path / "x.png", status=1)
    assert ("`shmreplay load FILE --path PATH`" in error, "capacity" in error) == (True, False)
