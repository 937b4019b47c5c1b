"""Pictures that suit JPEG, and a measure of what it loses of them."""

import numpy as np
import pytest

import shmreplay as sr

pytest.importorskip("simplejpeg")

JPEG = sr.SharedFrames(jpeg=90)


def film(count, shape=(32, 48, 3)):
    """Smooth, with a sensor's noise."""
    waves = np.sin(np.indices((count, *shape)).sum(0) / 9) * 100 + 128
    return (waves + np.random.default_rng(0).normal(0, 1.5, waves.shape)).astype(np.uint8)


def decibels(actual, expected):
    return 10 * np.log10(255**2 / np.mean((actual.astype(float) - expected) ** 2))
