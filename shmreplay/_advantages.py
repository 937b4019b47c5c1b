"""Generalized advantage estimation (Schulman et al., 2016), on windows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._batch import TransitionBatch, origin_of
from ._returns import breaks, check_own_rewards
from ._util.arrays import library_of
from ._util.checks import as_array, real
from ._util.public import public


@public
def gae(
    windows: TransitionBatch, values: Any, next_values: Any, gamma: float = 0.99, lam: float = 0.95
) -> Any:
    """Each step's advantage, from the `(B, T)` values of its `obs` and of its `next_obs`.

    It bootstraps at a time limit, a cut and the window's end, and never after a termination. It
    never sums across an episode's start, and padding gets 0. With a vector reward, values have its
    shape. The result is of the kind of `values`, on its device, and has no gradient.
    """
    gamma, lam = real("gamma", gamma, 0, 1), real("lam", lam, 0, 1)
    is_real, is_terminal, goes_on = _steps_of(windows)
    reward = as_array(windows.reward).astype(float)
    now, then = _like(reward, "values", values), _like(reward, "next_values", next_values)
    components = (..., *[None] * (reward.ndim - is_real.ndim))
    is_real, is_terminal, goes_on = (
        is_real[components],
        is_terminal[components],
        goes_on[components],
    )

    # Values that are not used may be anything, NaN too.
    targets = reward + gamma * np.where(is_real & ~is_terminal, then, 0)
    advantages = np.where(is_real, targets - np.where(is_real, now, 0), 0)
    time = windows.terminated.ndim - 1
    at, goes_on_at = np.moveaxis(advantages, time, 0), np.moveaxis(goes_on, time, 0)
    for t in reversed(range(len(at) - 1)):
        at[t] += gamma * lam * np.where(goes_on_at[t], at[t + 1], 0)
    library = library_of(values)
    dtype = values.dtype if "float" in str(getattr(values, "dtype", "")) else library.float32
    device = {} if library is np else {"device": values.device}
    return library.asarray(advantages, dtype=dtype, **device)


def _steps_of(windows: TransitionBatch) -> tuple[NDArray[np.bool_], ...]:
    """Which are real, which terminated, and which have their episode's next step after them."""
    if not isinstance(windows, TransitionBatch):
        raise TypeError(f"gae takes windows as a TransitionBatch, not a {type(windows).__name__}")
    if missing := [name for name in ("reward", "terminated") if name not in windows]:
        raise ValueError(f"gae needs the windows' {missing[0]}; add it to fields")
    if (windows.mask is None and windows.key is not None) or not np.ndim(windows.terminated):
        raise ValueError("gae needs windows, as take, sample_windows and sample_episodes give")
    check_own_rewards("gae", windows)

    def flags(name: str, default: bool) -> NDArray[np.bool_]:
        given = windows.asdict().get(name, default)
        return np.broadcast_to(as_array(given).astype(bool), tuple(windows.terminated.shape))

    is_real, is_terminal = flags("mask", True), flags("terminated", False)
    goes_on = is_real & ~is_terminal & ~flags("truncated", False)
    goes_on[..., :-1] &= (is_real & ~flags("is_first", False))[..., 1:]
    if (goes_on & breaks(windows, origin_of(windows).links, is_terminal)).any():
        raise ValueError("gae needs steps in order; call it before flattening or shuffling windows")
    return is_real, is_terminal, goes_on


def _like(reward: NDArray[Any], name: str, values: Any) -> NDArray[Any]:
    array = as_array(values)
    if array.shape != reward.shape:
        raise ValueError(f"{name} must have the reward's shape {reward.shape}, not {array.shape}")
    return array.astype(float)
