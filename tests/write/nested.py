"""A vector environment's nested observations, made from one number each."""

import numpy as np
from gymnasium import spaces

import shmreplay as sr

NESTED = {"pose": sr.Field(2), "parts": (spaces.Discrete(50, start=1), sr.Field((2, 1), "uint8"))}
ENDED = np.array([True, False, True])


def observations(values, dtype=None):
    values = np.array(values)
    pose, image = np.stack([values, -values], 1), np.stack([values, values], 1)[..., None]
    parts = (values.astype(dtype or np.int64), image.astype(dtype or np.uint8))
    return {"pose": pose.astype(dtype or np.float32), "parts": parts}
