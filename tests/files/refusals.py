"""Checking that a load is refused, and leaves no buffer behind."""

import pytest

import shmreplay as sr

from ..support import exists


def assert_refused(path, name, message, error=sr.FormatError):
    with pytest.raises(error, match=message):
        sr.ReplayBuffer.load(path, name=name, persist=True)
    assert not exists(name)
