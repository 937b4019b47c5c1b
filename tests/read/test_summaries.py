"""`summarize`, and the scan under it, which pins nothing."""

import pickle
import tracemalloc

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._read import moments, reader
from shmreplay._read.episodes import episodes_in, with_episodes

from ..support import add_episode, add_steps, everything, interleave


@pytest.fixture
def in_pieces(monkeypatch):
    monkeypatch.setattr(reader, "SCAN_ROWS", 100)
    monkeypatch.setattr(moments, "BLOCK", 1)


def holding(make, values, **options):
    buffer = make(len(values), sr.Field(values.shape[1:], values.dtype), **options)
    zeros = np.zeros(len(values), int)
    buffer.extend(values, zeros, values, zeros, zeros)
    return buffer


def assert_summarises(summary, values):
    known = np.ma.masked_invalid(values.astype(float))
    assert summary.not_finite == np.ma.count_masked(known)
    for name in ("min", "max", "mean", "std"):
        assert (summary[name].shape, summary[name].dtype) == (values.shape[1:], np.float64)
        expected = np.ma.filled(getattr(known, name)(0).astype(float), np.nan)
        np.testing.assert_allclose(getattr(summary, name), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("shape", [(), (3,), (2, 70), (0,)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "float64"])
def test_it_gives_numpys_figures(make, in_pieces, shape, dtype):
    values = np.random.default_rng(0).uniform(0, 200, (333, *shape)).round(1)
    values = (values > 50 if dtype == "bool" else values).astype(dtype)
    assert_summarises(sr.summarize(holding(make, values))["obs"], values)


def test_what_is_not_finite_is_skipped_and_counted(make, in_pieces):
    values = np.random.default_rng(0).normal(5, 1, (333, 4)).astype("f4")
    values[:120, 0], values[:, 1], values[::7, 2], values[300:, 2] = np.nan, np.nan, np.inf, -np.inf
    assert_summarises(sr.summarize(holding(make, values))["obs"], values)
    assert np.isnan(sr.summarize(make(obs=sr.Field(2)))["obs"].mean).tolist() == [True] * 2


def test_a_large_mean_hides_no_spread_and_a_constant_has_none(make, in_pieces):
    values = np.stack([1e12 + np.arange(1000) % 2, np.full(1000, 0.1), np.full(1000, 1e300)], 1)
    summary = pickle.loads(pickle.dumps(sr.summarize(holding(make, values))["obs"]))
    assert summary.std.tolist() == [pytest.approx(0.5, 1e-4), 0, 0]
    assert summary.mean[1:].tolist() == [0.1, 1e300]


def test_fields_are_dotted_names_and_text_is_left_out(make):
    obs = {"arm": (sr.Field(2), sr.Field((), "U2")), "x": sr.Field()}
    buffer = make(obs=obs, extras={"say": sr.Field((), "S2")})
    buffer.add(seen := {"arm": ([1, 2], "a"), "x": 3}, 0, seen, 0, True, say="b")
    assert list(sr.summarize(buffer)) == [
        *("obs.arm.0", "obs.x", "action", "next_obs.arm.0", "next_obs.x"),
        *("reward", "terminated", "truncated"),
    ]
    assert list(sr.summarize(buffer, ["reward", "obs.arm"])) == ["obs.arm.0", "reward"]
    assert sr.summarize(buffer, "obs.x")["obs.x"].max == 3
    pytest.raises(sr.SchemaError, sr.summarize, buffer, ["say"]).match("is text")
    pytest.raises(sr.SchemaError, sr.summarize, buffer, ["obs.y"]).match("choose from")
    pytest.raises(TypeError, sr.summarize, everything(buffer)).match("not a TransitionBatch")


def test_arrays_whose_names_collide_keep_their_own_figures(make):
    number = sr.Field()
    obs = {"x": number, "y": number, "a.b": number, "a": {"b": number}, 0: number, "0": number}
    buffer = make(obs=obs, extras={"obs.x": number, "obs['x']": number})
    seen = {"x": 1, "y": 2, "a.b": 3, "a": {"b": 4}, 0: 5, "0": 6}
    buffer.add(seen, 0, seen, 0, True, **{"obs.x": 7, "obs['x']": 8})

    def means(*fields):
        summaries = sr.summarize(buffer, *fields).items()
        return {name: summary.mean for name, summary in summaries if name.startswith("obs")}

    rest = {"obs.y": 2, "obs['a.b']": 3, "obs['a']['b']": 4, "obs[0]": 5, "obs['0']": 6}
    assert means() == rest | {"obs['x']~": 1, "obs.x": 7, "obs['x']": 8}
    assert means(["obs", "obs.x"]) == rest | {"obs['x']": 1, "obs.x": 7}
    assert means(["obs"]) == rest | {"obs.x": 1}
    assert means(["obs.x", "obs.a"]) == {"obs.x": 7, "obs.a.b": 4}


@pytest.mark.parametrize("frames", [None, sr.SharedFrames(compress=True)])
def test_each_source_gives_its_own_stored_rows(make, in_pieces, frames):
    buffer, other = make(250, frames=frames), make(extras={"note": sr.Field()})
    add_steps(buffer, 400)
    add_steps(other, 5, note=[0] * 5)
    some = buffer.dataset([399, 150, 150], offsets={"obs": [0, 1]})
    for source, obs in [
        (buffer, range(150, 400)),
        (buffer.snapshot(), range(150, 400)),
        (some, [399, 150, 150]),
        (sr.Mix([other, some], [1, 9]), [*range(5), 399, 150, 150]),
    ]:
        assert_summarises(sr.summarize(source)["obs"], np.array(obs))
    add_steps(buffer, 1)
    pytest.raises(sr.StaleKeyError, sr.summarize, some).match("snapshot")


def test_it_is_no_draw_and_waits_for_nothing(make):
    buffer = make(limit=sr.RateLimit(0.01, tolerance=1), queue=sr.Queue(2))
    add_steps(buffer, 8)
    before = buffer.stats()
    with buffer.paused():
        assert sr.summarize(buffer)["obs"].max == 7
    assert buffer.stats() == before


@pytest.mark.parametrize("written", [50, 250, 5000])
def test_a_writer_overtakes_a_scan_without_waiting(make, in_pieces, written):
    buffer, keys = make(1000), []
    add_steps(buffer, 1000)
    for rows in buffer._reader.scan(reader.rows_with(())):
        keys += rows.key.tolist()
        add_steps(buffer, written, timeout=0)
    assert len(set(keys)) == len(keys) == 1000
    assert written > 100 or keys == list(range(1000))


def test_a_scan_gets_ahead_of_a_writer_or_says_that_it_cannot(make, monkeypatch):
    buffer, read, written = make(1000), reader.Reader.read, 20
    add_steps(buffer, 1000)

    def after_a_write(*arguments):
        add_steps(buffer, written, timeout=0)
        return read(*arguments)

    monkeypatch.setattr(reader.Reader, "read", after_a_write)
    assert sum(map(len, buffer._reader.scan(reader.rows_with(())))) == 1000
    written = 1000
    pytest.raises(sr.StaleKeyError, sr.summarize, buffer).match("snapshot")


def test_episodes_are_totalled_across_chunks(make, in_pieces):
    buffer = make(700)
    interleave(buffer, [300, 290, 280], episode_length=45)
    add_episode(buffer, range(5), end=None)
    add_episode(buffer, range(9, 12), end="truncated")
    buffer.extend([0], [0], [0], [0], [True])
    buffer.update(buffer.keys(), reward=buffer.keys())
    expected = [(x.key[0], len(x), x.reward.sum()) for x in buffer.episodes()]
    chunks = list(buffer._reader.scan(with_episodes()))
    assert list(zip(*episodes_in(chunks), strict=True)) == expected
    later = [x for x in expected if x[0] >= chunks[1].key[0]]
    assert list(zip(*episodes_in(chunks[1:]), strict=True)) == later != expected


def test_its_memory_does_not_grow_with_the_rows(make):
    def peak(rows):
        buffer = holding(make, np.ones((rows, 4), "f4"))
        tracemalloc.start()
        sr.summarize(buffer)
        taken = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return taken

    assert peak(400_000) < 1.2 * peak(40_000)
