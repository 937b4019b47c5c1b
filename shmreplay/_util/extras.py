"""Importing an optional library."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from traceback import walk_tb


@contextmanager
def needing(extra: str, packages: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a library that was built for another NumPy may raise anything
        if _is_for_want_of_a_package(error):
            raise ImportError(
                f"this needs shmreplay's {extra} extra ({error}); run: pip install {packages}"
            ) from None
        raise ImportError(
            f"{_culprit(error) or packages} is installed, but cannot be imported "
            f"({type(error).__name__}: {error})"
        ) from error


def _is_for_want_of_a_package(error: BaseException | None) -> bool:
    """A library may put a missing dependency in its own words."""
    while isinstance(error, ImportError):
        if isinstance(error, ModuleNotFoundError) and error.name:
            is_blocked = error.name in sys.modules  # as `None`, which declares it absent
            return is_blocked or find_spec(error.name.partition(".")[0]) is None
        error = error.__context__
    return False


def _culprit(error: Exception) -> str | None:
    """The first library that the import went into, or else the one that it names."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
    names = (name.partition(".")[0] for name in (*modules, getattr(error, "name", None) or ""))
    return next((x for x in names if x not in ("shmreplay", "contextlib", "importlib")), None)
