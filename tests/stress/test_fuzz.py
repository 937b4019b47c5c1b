import pytest

from .fuzz import fuzz


@pytest.mark.parametrize("target", ["header", "load", "frames"])
def test_damaged_input_is_refused_or_usable(scaled, target):
    tried, accepted = fuzz(target, range(scaled(200 if target == "frames" else 1000)))
    assert 0 < accepted < tried


@pytest.mark.parametrize("target", ["lengths", pytest.param("jpeg", marks=pytest.mark.extras)])
def test_damaged_values_stay_within_their_limits(scaled, target):
    if target == "jpeg":
        pytest.importorskip("simplejpeg")
    tried, accepted = fuzz(target, range(max(scaled(50), 20)))
    assert 0 < accepted < tried
