"""Tests that run JAX. `test_jax.py` gives them a process of their own, since others fork."""

import pickle
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shmreplay as sr
from shmreplay._util.tree import map_leaves, walk

from ..advantages import GAMMA, LAM, case, played
from ..sized import assert_played
from ..sized import played as with_lengths
from ..support import add_episode, add_steps, assert_same, everything, passed_on
from ..write.nested import ENDED, NESTED, observations


@pytest.fixture
def buffer(make):
    buffer = make(priority=sr.Proportional())
    add_episode(buffer, range(7))
    return buffer


def in_jax(batch):
    return {path[0] for path, array in walk(batch.asdict()) if isinstance(array, jax.Array)}


def assert_equal_values(actual, expected):
    assert actual.asdict().keys() == expected.asdict().keys()
    map_leaves(np.testing.assert_array_equal, actual.asdict(), expected.asdict())


def test_to_jax_converts_all_but_the_keys(buffer):
    windows = buffer.sample_windows(4, 3, method="uniform")
    for batch in (buffer.sample(4, future="uniform"), windows):
        converted = batch.to_jax()
        assert_equal_values(converted, batch)
        keys = batch.asdict().keys() & {"key", "start_key", "future_key"}
        assert in_jax(converted) == batch.asdict().keys() - keys
        assert {converted[name].dtype for name in keys} == {np.dtype(np.int64)}
        assert_equal_values(pickle.loads(pickle.dumps(converted.to_jax())), batch)


def test_to_jax_copies_to_the_device(buffer):
    batch, device = everything(buffer), jax.devices("cpu")[1]
    converted = batch.to_jax(device)
    batch.obs[:] = -1
    assert converted.obs.tolist() == list(range(6))
    for how in (sr.TransitionBatch.stack, sr.TransitionBatch.concatenate):
        assert how([converted] * 2).obs.devices() == {device}


def test_integers_that_jax_would_change_are_refused(make):
    buffer = make()
    buffer.add(0, 2**40, 0, 0, False)
    with pytest.raises(ValueError, match="'action' has values that do not fit"):
        everything(buffer).to_jax()


def test_a_batch_goes_through_jit_with_one_trace(buffer):
    traces = []

    @jax.jit
    def last_step(windows):
        traces.append(1)
        return windows[:, -1]

    for _ in range(3):
        windows = buffer.sample_windows(4, 3, method="uniform", start_fields=("obs",))
        assert_equal_values(last_step(windows.to_jax()), windows[:, -1])
    assert len(traces) == 1


def test_tree_map_and_vmap_see_every_field(buffer):
    batch = everything(buffer).to_jax()
    assert_equal_values(jax.tree.map(lambda array: array[:2], batch), batch[:2])
    assert jax.vmap(lambda row: row.obs + row.reward)(batch).tolist() == [1, 2, 3, 4, 5, 6]
    paths = {jax.tree_util.keystr(path) for path, _ in jax.tree_util.tree_leaves_with_path(batch)}
    assert paths == {f".{name}" for name in batch.asdict()}


def test_an_episode_still_has_its_returns(buffer):
    [episode] = buffer.episodes()
    assert_same(episode.to_jax().returns(0.5), episode.returns(0.5))


@pytest.mark.parametrize("how", [sr.TransitionBatch.stack, sr.TransitionBatch.concatenate])
def test_joined_arrays_stay_in_jax(buffer, how):
    batch = everything(buffer)
    joined = how([batch.to_jax()] * 2)
    assert in_jax(joined) == in_jax(batch.to_jax())
    assert joined.key.dtype == np.int64
    assert_equal_values(joined, how([batch] * 2))


def test_an_extra_may_be_named_to_jax(make):
    buffer = make(extras={"to_jax": sr.Field()})
    buffer.add(0, 0, 0, 0, False, to_jax=5)
    batch = sr.TransitionBatch(**everything(buffer).asdict())
    assert batch["to_jax"].tolist() == [5]
    assert "to_jax" in in_jax(batch.to_jax())


@pytest.mark.parametrize("library", [jnp, np])
def test_bfloat16_is_accepted_wherever_a_float_is(make, library):
    def half(value):
        return library.asarray(value, jnp.bfloat16)

    buffer = make(obs=sr.Field(1), extras={"value": sr.Field()}, priority=sr.Proportional())
    one, flag = half([1.5]), [False]
    buffer.add(one, 0, one, one[0], False, value=one[0], priority=one[0])
    buffer.add([one[0]], 0, [one[0]], one[0], False, value=one[0], priority=one[0])
    buffer.extend(one[None], [0], one[None], one, flag, value=one, priority=one)
    buffer.add_episode(half([[1.5], [1.5]]), [0], one, True, value=one, priority=one[0])
    writer = buffer.vector_writer(num_envs=1, autoreset_mode="same_step")
    writer.reset(one[None])
    writer.step(
        [0], half([[0]]), one, [True], flag, {"final_obs": one[None]}, value=one, priority=one
    )
    rows = everything(buffer)
    for values in (rows.obs, rows.next_obs, rows.reward, rows.value, buffer.priorities(rows.key)):
        np.testing.assert_allclose(values.ravel(), [1.5] * 5, rtol=1e-5)

    buffer.update_priorities(rows.key, half([-2] * 5))
    np.testing.assert_allclose(buffer.priorities(rows.key), 2, rtol=1e-5)
    buffer.update(rows.key, value=half([3] * 5))
    batch = buffer.sample(2, n_step=2, gamma=half(0.5), beta=half(0.5))
    assert batch.value.tolist() == [3, 3]
    assert buffer.get([0]).returns(half(0.5), half(4)).tolist() == [3.5]


def test_a_bfloat16_batch_becomes_tensors(buffer):
    pytest.importorskip("torch")
    batch = everything(buffer).to_jax()
    batch.obs = batch.obs.astype(jnp.bfloat16)
    assert batch.to_torch().obs.tolist() == list(range(6))


def test_narrowed_keys_serve_only_while_real_ones_fit(make):
    buffer = make(priority=sr.Proportional())
    add_steps(buffer, 100)
    assert buffer.get(jnp.int8([99])).key.tolist() == [99]
    add_steps(buffer, 100)
    mix = sr.Mix([buffer])
    for use in (
        buffer.get,
        buffer.priorities,
        lambda keys: buffer.get_windows(keys, 2),
        lambda keys: buffer.update(keys, reward=[1.0]),
        lambda keys: buffer.update_priorities(keys, [1.0]),
        lambda keys: mix.update_priorities(keys, [1.0]),
    ):
        with pytest.raises(ValueError, match="do not fit in int8"):
            use(jnp.int8([120]))


def test_a_mixs_keys_survive_to_jax_but_not_jit(buffer):
    mix = sr.Mix([buffer])
    batch = mix.sample(4).to_jax()
    mix.update_priorities(batch.key, jnp.full(4, 9.0))
    assert buffer.priorities(buffer.keys()).max() == pytest.approx(9)
    with pytest.raises(ValueError, match="do not fit in int32"):
        mix.update_priorities(jax.jit(lambda batch: batch.key)(batch), jnp.ones(4))


def test_relabel_keeps_a_batch_in_jax(make):
    buffer = make(obs={"achieved_goal": sr.Field(1), "desired_goal": sr.Field(1)})
    goals = {"achieved_goal": np.arange(9.0)[:, None], "desired_goal": np.full((9, 1), -1)}
    buffer.add_episode(goals, [0] * 8, [0] * 8, True)
    batch = buffer.sample(10, future="uniform")

    def relabel(batch):
        return sr.relabel(batch, lambda reached, goal, infos: (goal - reached)[:, 0])

    relabelled = relabel(batch.to_jax())
    assert in_jax(relabelled) == in_jax(batch.to_jax())
    assert_equal_values(relabelled, relabel(batch))
    assert_equal_values(jax.jit(relabel)(batch.to_jax()), relabel(batch))


@pytest.mark.parametrize("final_library", [jnp, np])
def test_a_same_step_writer_takes_jax_arrays(make, final_library):
    def seen(values, library=jnp):
        return map_leaves(library.asarray, observations(values))

    buffer = make(obs=NESTED)
    writer = buffer.vector_writer(num_envs=3, autoreset_mode="same_step")
    writer.reset(seen([1, 2, 3]))
    info = {"final_obs": seen([11, 0, 13], final_library), "_final_obs": jnp.asarray(ENDED)}
    for values, ended in ([21, 22, 23], ENDED), ([31, 32, 33], [False] * 3):
        writer.step(jnp.zeros(3, int), seen(values), jnp.ones(3), jnp.asarray(ended), False, info)
    rows = everything(buffer)
    assert_same(rows.obs, observations([1, 2, 3, 21, 22, 23]))
    assert_same(rows.next_obs, observations([11, 22, 13, 31, 32, 33]))


def test_weights_may_be_jax_arrays():
    def parameters(value):
        return [{"w": jnp.full((2, 3), value, jnp.bfloat16), "b": jnp.float32(value)}]

    with sr.SharedWeights(parameters(0)) as weights:
        weights.publish(parameters(1.5))
        version, fetched = passed_on(weights).fetch()
    assert version == 1
    assert jax.tree.structure(fetched) == jax.tree.structure(parameters(0))
    assert_same(fetched[0], map_leaves(np.asarray, parameters(1.5)[0]))


def test_a_vector_policy_may_answer_in_jax(make):
    def factory(envs, index, rng):
        act = jax.jit(lambda obs: (obs[:, 2] > 0).astype(int))
        return lambda obs, *_: act(obs)

    buffer = make(obs=sr.Field(4))
    sr.fill(
        buffer, "CartPole-v1", workers=0, num_envs=4, vector_policy=factory, progress=False, seed=0
    )
    rows = everything(buffer)
    assert (rows.action == (rows.obs[:, 2] > 0)).all()


def test_a_later_draw_into_a_batch_leaves_its_conversion_alone(buffer):
    for draw in (
        lambda **out: buffer.sample(32, future="uniform", **out),
        lambda **out: buffer.sample_windows(32, 3, method="uniform", **out),
    ):
        batch = draw()
        converted, expected = batch.to_jax(), pickle.loads(pickle.dumps(batch))
        draw(out=batch)
        assert (batch.key != expected.key).any()
        assert_equal_values(converted, expected)


def test_converted_rows_keep_their_returns_after_a_later_read(buffer):
    rows = buffer.get([3, 4, 5])
    converted, expected = rows.to_jax(), rows.returns(0.5)
    buffer.get([2, 0, 1], out=rows)
    assert_same(converted.returns(0.5), expected)


def test_flaxs_frozen_dict_comes_back_from_shared_weights():
    freeze = pytest.importorskip("flax.core").freeze
    example = freeze({"params": {"dense": {"kernel": jnp.ones((2, 3), jnp.bfloat16)}}})
    with sr.SharedWeights(example) as weights:
        for handle in (weights, passed_on(weights)):
            assert jax.tree.structure(handle.fetch()[1]) == jax.tree.structure(example)
        with pytest.raises(sr.SchemaError, match="bfloat16"):
            weights.publish(jax.tree.map(lambda x: np.full(x.shape, 1e300), example))


def test_advantages_are_on_their_values_device(make):
    windows, device = played(make).take(4, burn_in=2), jax.devices()[1]
    *arrays, expected = case(windows)
    for dtype, tolerance in ((jnp.float32, 1e-5), (jnp.bfloat16, 0.05)):
        values = [jnp.asarray(x, dtype, device=device) for x in arrays]
        found = sr.gae(windows.to_jax(), *values, GAMMA, LAM)
        assert (found.dtype, found.device) == (dtype, device)
        np.testing.assert_allclose(np.asarray(found, float), expected, atol=tolerance)


def test_text_stays_a_numpy_array(make):
    buffer = make(obs={"x": sr.Field(), "word": sr.Field((), "U3")}, action=sr.Field((), "S2"))
    buffer.add_episode({"x": range(4), "word": [*"0123"]}, [*"abc"], [0] * 3, True)
    converted = (batch := everything(buffer)).to_jax()
    assert isinstance(converted.obs["x"], jax.Array)
    buffer.get([0, 0, 0], out=batch)
    assert_same(converted.obs["word"], np.array([*"012"], "U3"))
    assert jax.tree.map(lambda x: x[1:], converted).action.tolist() == [b"b", b"c"]
    assert converted[converted.obs["x"] > 1].action.tolist() == [b"c"]
    assert converted[1].to_jax().action == b"b"
    numbers = buffer.get([1], fields=["obs.x"]).to_jax()
    assert jax.jit(lambda batch: batch.obs["x"])(numbers) == 1


def test_lengths_go_through_jit(make):
    buffer = with_lengths(make, jpeg=bool(find_spec("simplejpeg")))
    parts = [buffer.get_windows([key], 2).to_jax() for key in (0, 3)]
    assert isinstance(parts[0].lengths["obs.things"], jax.Array)
    assert_played(windows := jax.jit(sr.TransitionBatch.concatenate)(parts))
    assert_played(jax.jit(lambda batch: batch[:, 1])(windows))
