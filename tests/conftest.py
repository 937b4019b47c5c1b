import os
import uuid
from collections import defaultdict
from contextlib import ExitStack, suppress
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

import shmreplay as sr

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--stress",
        type=float,
        default=1,
        metavar="FACTOR",
        help="make the stress tests this much longer",
    )
    parser.addoption(
        "--in-files", action="store_true", help="put the buffers that `make` creates in files"
    )


@pytest.fixture(params=["in memory", "in a file"])
def either_home(request):
    """Runs a test twice: the second time, `make` puts its buffers in files."""
    return request.param


@pytest.fixture
def make(request, tmp_path_factory):
    """Creates seeded buffers, by default of scalars, then checks and closes them."""
    in_files = request.config.getoption("--in-files") or (
        "either_home" in request.fixturenames
        and request.getfixturevalue("either_home") == "in a file"
    )
    paths = (tmp_path_factory.getbasetemp() / f"{uuid.uuid4().hex}.buffer" for _ in count())
    with ExitStack() as stack:

        def make(capacity=100, obs=None, action=None, **options):
            options.setdefault("seed", 0)
            if is_ours := in_files and options.keys().isdisjoint({"name", "path", "persist"}):
                options["path"] = next(paths)
            spaces = (
                sr.Field() if obs is None else obs,
                sr.Field((), "int64") if action is None else action,
            )
            buffer = stack.enter_context(sr.ReplayBuffer(capacity, *spaces, **options))
            if is_ours:
                stack.callback(buffer.unlink)
            stack.callback(check_if_open, buffer)
            return buffer

        yield make


def check_if_open(buffer):
    with suppress(sr.BufferClosed):
        buffer.check()


@pytest.fixture
def name():
    """A buffer name that nobody else uses, and that is removed afterwards."""
    name = f"test-{uuid.uuid4().hex}"
    yield name
    with suppress(FileNotFoundError):
        os.unlink(f"/dev/shm/{name}")


def pytest_terminal_summary(terminalreporter):
    figures = defaultdict(list)
    for result in terminalreporter.getreports("passed"):
        for name, value in result.user_properties:
            figures[name].append(value)
    for name, values in figures.items():
        total = f"{max(values):.3f}" if name.startswith("longest") else f"{sum(values):,}"
        terminalreporter.write_line(f"{name}: {total}")
