"""Marking the package's public names."""

from typing import Any, TypeVar

T = TypeVar("T", bound=Any)


def public(definition: T) -> T:
    """So that help, tracebacks and new pickles do not depend on where a definition lies."""
    definition.__module__ = "shmreplay"
    return definition
