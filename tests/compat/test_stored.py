"""What each release stored still opens, whole. `freeze.py` made the samples."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import shmreplay as sr

from ..support import assert_same, everything
from ..systems import segment_path, skip_if_it_cannot_grow
from .contents import buffer_contents, plain

pytestmark = pytest.mark.system

HERE = Path(__file__).parent


def each(pattern):
    paths = sorted(HERE.glob(f"*/{pattern}"))
    assert paths
    needs = [pytest.mark.extras, pytest.mark.skipif(not find_spec("simplejpeg"), reason="no JPEG")]
    cases = [pytest.param(x, marks=needs if "jpeg" in x.name else ()) for x in paths]
    return pytest.mark.parametrize("path", cases, ids=lambda p: f"{p.parent.name}/{p.name}")


def released_part(actual, expected):
    """Options and results may gain attributes. Everything else must be the same."""
    if isinstance(expected, dict) and "jpeg pixels" in expected:  # decoders round differently
        (kind, pixels), (frozen_kind, frozen) = actual["jpeg pixels"], expected["jpeg pixels"]
        assert (kind, np.shape(pixels)) == (frozen_kind, np.shape(frozen))
        np.testing.assert_allclose(pixels, frozen, rtol=0, atol=3)
        return expected
    if isinstance(expected, dict) and isinstance(actual, dict):
        keys = expected if "class" in expected else actual
        return {key: released_part(actual[key], expected.get(key)) for key in keys}
    if isinstance(expected, list) and len(actual) == len(expected):
        return list(map(released_part, actual, expected))
    return actual


def assert_as_frozen(contents, path):
    expected = json.loads(path.with_name("contents.json").read_text())[path.stem]
    assert released_part(contents, expected) == expected


@each("*.npz")
def test_a_file(path):
    with sr.ReplayBuffer.load(path, seed=0) as buffer:
        buffer.check()
        assert_as_frozen(buffer_contents(buffer), path)


@each("*.segment")
def test_a_segment(path):
    with sr.ReplayBuffer.load(path, seed=0) as buffer:
        buffer.check()
        assert_as_frozen(buffer_contents(buffer), path)


def test_a_buffer_file_of_version_1(tmp_path):
    """It holds what `freeze.varied` puts in a buffer, as the first release's samples do."""
    path, frozen = shutil.copy(HERE / "version-1.buffer", tmp_path), HERE / "0.1.0/frames.npz"
    with sr.ReplayBuffer.load(path, seed=0) as loaded, sr.ReplayBuffer.attach(path=path) as opened:
        for buffer in (loaded, opened):
            buffer.check()
            assert_same(everything(buffer), everything(expected := sr.ReplayBuffer.load(frozen)))
            assert_same(buffer.priorities(buffer.keys()), expected.priorities(expected.keys()))
        assert opened.options == expected.options


@pytest.mark.parametrize("suffix", ["npz", "buffer"])
def test_a_pool_that_was_given_no_size_loads_as_one_that_grows(suffix):
    """Version 0.3.0 wrote these."""
    with sr.ReplayBuffer.load(HERE / f"default-pool.{suffix}") as buffer:
        assert everything(buffer).next_obs.tolist() == list(range(1, 9))
        assert buffer.options.frames == sr.SharedFrames()
        skip_if_it_cannot_grow(buffer)
        buffer.extend(*np.arange(20).reshape(2, 10), np.zeros(10), *np.ones((2, 10), int))
        assert len(buffer) == 10


def test_in_place_it_stays_fixed(tmp_path):
    with sr.ReplayBuffer.attach(path=shutil.copy(HERE / "default-pool.buffer", tmp_path)) as buffer:
        assert (len(buffer), buffer.options.frames) == (8, sr.SharedFrames(spare=0.1))
        buffer.save(tmp_path / "rows.npz")
    assert sr.ReplayBuffer.load(tmp_path / "rows.npz").options == buffer.options


@each("*.buffer")
def test_a_buffer_file(path, tmp_path):
    copy = shutil.copy(path, tmp_path)
    for opening in (
        lambda: sr.ReplayBuffer.load(copy, seed=0),
        lambda: sr.ReplayBuffer.attach(path=copy, seed=0),
    ):
        with opening() as buffer:
            buffer.check()
            assert_as_frozen(buffer_contents(buffer), path)


@each("snapshot.pickle")
def test_a_pickled_snapshot_keeps_its_links(path):
    snapshot = pickle.loads(path.read_bytes())
    with sr.ReplayBuffer.load(path.with_name("compressed.npz")) as buffer:
        keys, options = buffer.keys(), {"n_step": 3, "gamma": 0.5}
        assert_same(snapshot.get(keys, **options), buffer.get(keys, **options))
        assert_same(snapshot.priorities(keys), buffer.priorities(keys))


@each("jpeg-rows.pickle")
def test_pickled_rows_with_lengths_and_jpeg(path):
    assert_as_frozen(plain(pickle.loads(path.read_bytes())), path)


def test_a_persistent_buffer_survives_an_upgrade(name, tmp_path):
    frozen, path = HERE / "0.1.0/frames.segment", str(segment_path(name))
    shutil.copyfile(frozen, path)
    with pytest.raises(sr.FormatError, match=rf"layout 1.*load\({re.escape(repr(path))}\)"):
        sr.ReplayBuffer.attach(name)
    file = str(tmp_path / "rows.npz")
    for command in (
        ["info", path],
        ["save", path, file],
        ["rm", name],
        ["load", file, "--name", name],
    ):
        assert subprocess.run([sys.executable, "-m", "shmreplay", *command]).returncode == 0
    with sr.ReplayBuffer.attach(name, seed=0) as buffer:
        assert_as_frozen(buffer_contents(buffer), frozen)


@each("values.pickle")
def test_pickled_values(path):
    values = pickle.loads(path.read_bytes())
    assert_as_frozen(plain(values), path)
    assert_as_frozen(plain(pickle.loads(pickle.dumps(values))), path)
    assert values["episode"].returns(0, last_value=0).tolist() == values["episode"].reward.tolist()
    assert values["schedule"](55) == pytest.approx(0.7)

    fields, options = values["fields"], values["options"][0]
    with sr.ReplayBuffer(9, fields["obs"], fields["action"], **vars(options)) as buffer:
        assert buffer.options == options
        buffer.extend(*values["episode"].astuple())
        with pytest.raises(sr.SchemaError, match="0 to 49"):
            buffer.add(values["episode"][0].obs, 50, values["episode"][0].obs, 0, False)


@each("[bw]*.pickle")
def test_a_pickled_handle_says_that_its_buffer_is_gone(path):
    with pytest.raises(sr.BufferNotFound):
        pickle.loads(path.read_bytes())


@pytest.mark.extras
@each("sb3.pickle")
def test_a_stable_baselines3_buffer(path):
    pytest.importorskip("stable_baselines3")
    loaded = pickle.loads(path.read_bytes())
    with loaded.buffer as buffer:
        assert_as_frozen(buffer_contents(buffer), path)
        assert (loaded.n_envs, loaded.size(), loaded.full) == (2, 6, True)
        assert set(loaded.sample(200).discounts.ravel().tolist()) == {0.5, 0.25}


@each("names.npz")
@pytest.mark.filterwarnings("ignore:most rows")
def test_an_extra_keeps_a_name_that_a_later_feature_uses(path):
    with sr.ReplayBuffer.load(path, seed=0) as buffer:
        extras = list(buffer.fields)[6:]
        rows = buffer.get(buffer.keys())
        by_name = {extra: rows[extra] for extra in extras}
        buffer.extend(*rows.astuple(), consecutive=True, **by_name)
        buffer.update(buffer.keys(), **by_name)
        buffer.add(*rows[0].astuple(), **{extra: rows[extra][0] for extra in extras})
        by_hand = sr.TransitionBatch(*rows.astuple(), **by_name)
        for batch in (buffer.sample(9), buffer.sample_windows(9, 2)[:, 0], by_hand):
            for i, extra in enumerate(extras):
                assert (batch[extra] == batch.action + 100 * i).all()
