"""Importing an optional library."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str, packages: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"this needs shmreplay's {extra} extra ({error}); run: pip install {packages}"
        ) from None
