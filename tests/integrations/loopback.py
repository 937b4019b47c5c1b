"""The marks of tests that start Ray, which skip them except under scripts/loopback-only."""

import os
import socket

import pytest

RAY_MARKS = [
    pytest.mark.extras,
    pytest.mark.skipif(
        [name for _, name in socket.if_nameindex()] != ["lo"]
        or "RAY_USAGE_STATS_REPORT_URL" not in os.environ,
        reason="Ray calls outside addresses unless it runs under scripts/loopback-only",
    ),
    pytest.mark.filterwarnings(
        "default::ResourceWarning",
        "default::FutureWarning",
        "default::DeprecationWarning",
        "default::pytest.PytestUnraisableExceptionWarning",
    ),
]
