"""Checking that a load is refused, and leaves no buffer behind."""

import pytest

import shmreplay as sr

from ..support import exists


def assert_refused(path, message, **options):
    with pytest.raises(sr.FormatError, match=message):
        sr.ReplayBuffer.load(path, name=(name := f"refused-{id(path)}"), **options)
    assert not exists(name)


def assert_refused_as(path, name, message, error=sr.FormatError):
    """Even if the buffer would persist, so `name` must be the fixture's."""
    with pytest.raises(error, match=message):
        sr.ReplayBuffer.load(path, name=name, persist=True)
    assert not exists(name)
