"""Small sets of arrays in other tools' conventions, for a test to alter and save."""

import numpy as np


def clean_arrays():
    obs = np.arange(62, dtype="f4").reshape(31, 2)
    flags = np.arange(30) % 10
    return {
        "obs": obs[:-1], "action": obs[1:] / 8, "next_obs": obs[1:], "reward": obs[:-1, 0],
        "terminated": flags == 9, "truncated": flags < 0,
    }  # fmt: skip


def each(function):
    return lambda arrays: {name: function(array) for name, array in arrays.items()}


D4RL = ["observations", "actions", "next_observations", "rewards", "terminals", "timeouts"]

VARIANTS = {
    "big-endian": each(lambda array: array.astype(array.dtype.newbyteorder(">"))),
    "fortran": each(np.asfortranarray),
    "float64": each(lambda array: array.astype(float)),
    "columns": each(lambda array: array.reshape(30, -1)),
    "no truncation": lambda arrays: dict(list(arrays.items())[:-1]),
    "d4rl": lambda arrays: dict(zip(D4RL, arrays.values(), strict=True)),
}


def drq(first, steps, terminated):
    seen = first + np.arange(steps + 1.0)
    led = np.where(seen == first, np.nan, seen)[:, None]  # row 0 must never be looked at
    discount = np.where(terminated & (seen == seen[-1]), 0, 1)[:, None].astype("f4")
    obs = np.tile(seen[:, None], 9).astype("u1")
    return {"observation": obs, "action": led, "reward": led / 2, "discount": discount}


def dreamer(first, steps, terminated):
    obs, action, reward, discount = drq(first, steps, terminated).values()
    return {
        "image": obs,
        "action": action,
        "reward": reward[:, 0],
        "is_terminal": discount[:, 0] == 0,
    }
