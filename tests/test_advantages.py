"""`gae`, against the sum that defines it."""

import numpy as np
import pytest

import shmreplay as sr

from .advantages import GAMMA, LAM, case, played

READS = {
    "take": lambda buffer: buffer.take(4),
    "burn-in": lambda buffer: buffer.take(4, burn_in=2),
    "no truncated": lambda buffer: buffer.take(4, fields=("reward", "terminated")),
    "across": lambda buffer: buffer.get_windows(buffer.keys(), 7, across_episodes=True),
    "padded": lambda buffer: buffer.get_windows(buffer.keys(), 4, burn_in=1),
    "absorbing": lambda buffer: buffer.get_windows(buffer.keys(), 4, pad="absorbing"),
    "one step": lambda buffer: buffer.get_windows(buffer.keys(), 1),
    "episodes": lambda buffer: buffer.sample_episodes(9),
}


@pytest.mark.parametrize("shape", [(), (2,), (2, 3)])
@pytest.mark.parametrize("read", READS)
def test_advantages_are_sums_within_an_episode(make, read, shape):
    windows = READS[read](played(make, shape))
    values, next_values, expected = case(windows)
    windows.reward[~windows.mask] = np.nan
    given = values.copy(), next_values.copy()
    np.testing.assert_allclose(sr.gae(windows, *given, GAMMA, LAM), expected, strict=True)
    np.testing.assert_array_equal(given, (values, next_values))
    one = sr.gae(windows[1], values[1], next_values[1], GAMMA, LAM)
    np.testing.assert_allclose(one, expected[1])


def test_a_batch_made_by_hand_needs_only_rewards_and_flags():
    ones, ended = np.ones((1, 3)), np.array([[False, True, False]])
    windows = sr.TransitionBatch(ones, ones, ones, ones, ended)
    assert sr.gae(windows, 0 * ones, 4 * ones, 0.5, 1).tolist() == [[3.5, 1, 3]]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(np.ones((1, 5), "f2"), "f2"), (np.ones((1, 5), int), "f4"), ([[1.0] * 5], "f4")],
)
def test_the_result_has_the_values_kind_of_float(make, values, dtype):
    assert sr.gae(played(make).take(1), values, values).dtype == dtype


def test_no_unrolls_have_no_advantages(make):
    none = make(queue=sr.Queue(5)).take(1, partial=True)
    assert sr.gae(none, none.reward, none.reward).shape == (0, 5)


@pytest.mark.extras
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_tensors_give_a_tensor_without_a_gradient(make, device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    windows = READS["burn-in"](played(make))
    *arrays, expected = case(windows)
    for dtype, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 0.05)):
        values = [torch.tensor(x, dtype=dtype, device=device, requires_grad=True) for x in arrays]
        for batch in (windows, windows.to_torch(device)):
            found = sr.gae(batch, *values, GAMMA, LAM)
            assert (found.dtype, found.device.type, found.requires_grad) == (dtype, device, False)
            np.testing.assert_allclose(found.float().cpu().numpy(), expected, atol=tolerance)


@pytest.mark.parametrize(
    "disordered",
    [lambda w: w[w.mask], lambda w: w[:, ::2], lambda w: w[:, ::-1], lambda w: w[:, [0, 2, 1]]],
)
def test_steps_out_of_order_are_refused(make, disordered):
    steps = disordered(played(make).get_windows([13, 8], 3))
    pytest.raises(ValueError, sr.gae, steps, steps.reward, steps.reward).match("in order")


def test_mistakes_are_named(make):
    buffer, values = played(make), np.zeros((2, 5))
    windows = buffer.take(2)
    for arguments, error, message in [
        ((windows.asdict(), values, values), TypeError, "TransitionBatch"),
        ((windows, values[..., None], values), ValueError, r"values .* \(2, 5\), not \(2, 5, 1\)"),
        ((windows, values, values[:, 0]), ValueError, "next_values"),
        ((windows, values, values, 1.5), ValueError, "gamma"),
        ((windows, values, values, 0.9, -1), ValueError, "lam"),
        ((buffer.take(2, fields=["reward"]), values, values), ValueError, "terminated"),
        ((buffer.sample(5), values[0], values[0]), ValueError, "needs windows"),
        ((buffer.sample_bootstrap(5, 2), values, values), ValueError, "needs windows"),
    ]:
        pytest.raises(error, sr.gae, *arguments).match(message)
