"""The histograms of `shmreplay info`."""

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._cli.info.spread import spread_of
from shmreplay._cli.info.tables import draw_histogram

from ..support import add_episode, add_steps
from .command import as_json, shmreplay


def _histogram(values):
    return spread_of(lambda: np.array_split(values, 3))[1]


def test_info_shows_returns_lengths_and_priorities(make, tmp_path):
    buffer = make(priority=sr.Proportional())
    for length in (1, 1, 1, 1, 3):
        add_episode(buffer, range(length + 1), rewards=[0.5] * length)
    add_steps(buffer, 5)  # unfinished, so it has priorities but no return
    buffer.update_priorities(buffer.keys(), np.arange(12) + 0.5)
    buffer.save(tmp_path / "rows.npz")

    about = as_json("info", buffer.name)
    histograms = about["histograms"]
    assert about["lengths"] == {"count": 5, "mean": 1.4, "min": 1, "max": 3}
    assert histograms["lengths"] == {"edges": [1, 2, 3, 4], "counts": [4, 0, 1]}
    assert histograms["returns"]["counts"] == [4, 0, 0, 0, 0, 1]
    assert histograms["returns"]["edges"] == pytest.approx(np.linspace(0.5, 1.5, 7))
    assert histograms["priorities"]["counts"] == [2] * 6
    assert as_json("info", tmp_path / "rows.npz")["histograms"] == histograms

    lines = [line.strip() for line in shmreplay("info", buffer.name).stdout.splitlines()]
    at = lines.index(f"1 to 2 |{'#' * 24} 4")
    assert lines[at - 1].startswith("lengths")
    assert lines[at + 1 : at + 3] == ["2 to 3 | 0", "3 to 4 |###### 1"]
    assert sum("|" in line for line in lines) == 6 + 3 + 6


def test_an_empty_buffer_has_none(make):
    assert set(as_json("info", make().name)["histograms"].values()) == {None}


@pytest.mark.parametrize("values", [[2, 2], [np.nan, np.inf], [1, -np.inf]])
def test_values_without_a_spread_have_none(values):
    assert _histogram(np.array(values, float)) is None


@pytest.mark.parametrize(
    "values",
    [
        [-3, 40, np.nan],
        [10_001, 10_007],
        [1, 1 + 1e-7],
        [1, 1 + 3e-16],
        [-3e38, 3e38],
        [2**60, 2**60 + 512],
    ],
)
def test_every_finite_value_is_counted_in_a_range_of_its_own_name(values):
    histogram = _histogram(np.array(values, float))
    assert sum(histogram["counts"]) == 2
    for line in draw_histogram(**histogram):
        low, _, high, *_ = line.split()
        assert float(low) < float(high)
