import re
import signal
import uuid
from collections import defaultdict
from contextlib import ExitStack, suppress
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

import shmreplay as sr
from shmreplay._os import host
from shmreplay._store.janitor import Name

from .support import new_buffer
from .systems import segment_path

# So that a failure in these shows its values, as it does in a test.
pytest.register_assert_rewrite(
    *("tests.collect.filling", "tests.files.round_trips", "tests.read.priorities"),
    *("tests.store.buffer_files", "tests.stress.queues", "tests.stress.long_writes"),
)

ABOUT_SHARED_MEMORY = {"test_sharing.py", "test_lifetimes.py"}  # --in-files leaves these alone

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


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
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")


def pytest_ignore_collect(collection_path, config):
    """With `-m system`, files without that mark are not even imported: emulators are slow."""
    if config.getoption("-m") == "system" and collection_path.match("test_*.py"):
        return not re.search(rb"mark\.system|system=True", collection_path.read_bytes()) or None
    return None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("long")])
        items[:] = [x for x in items if not x.get_closest_marker("long")]
    if (factor := config.getoption("--stress")) > 1:
        limit = config.getoption("--timeout", None)
        limit = float(config.getini("timeout") if limit is None else limit)
        for item in items:
            if "scaled" in item.fixturenames:
                item.add_marker(pytest.mark.timeout(limit * factor))


@pytest.fixture(scope="session", autouse=True)
def sb3_log_folder(tmp_path_factory):
    """Or each `learn` would leave a folder of its own behind."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SB3_LOGDIR", str(tmp_path_factory.mktemp("sb3")))
        yield


@pytest.fixture(params=["in memory", "in a file"])
def either_home(request):
    """Runs a test twice: the second time, `make` puts its buffers in files."""
    return request.param


@pytest.fixture
def make(request, tmp_path_factory):
    """Creates buffers as `new_buffer` does, or `in_file`, then checks and closes them."""
    may_move = request.path.name not in ABOUT_SHARED_MEMORY
    in_files = (may_move and request.config.getoption("--in-files")) or (
        "either_home" in request.fixturenames
        and request.getfixturevalue("either_home") == "in a file"
    )
    paths = (tmp_path_factory.getbasetemp() / f"{uuid.uuid4().hex}.buffer" for _ in count())
    with ExitStack() as stack:

        def make(*args, in_file=in_files, **options):
            if is_ours := in_file and options.keys().isdisjoint({"name", "path", "persist"}):
                options["path"] = next(paths)
            buffer = stack.enter_context(new_buffer(*args, **options))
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
        entry = segment_path(name)
        inode = entry.lstat().st_ino
        Name(str(entry), inode, host.memory_name(inode)).remove()


def pytest_terminal_summary(terminalreporter):
    figures = defaultdict(list)
    for result in terminalreporter.getreports("passed"):
        for name, value in result.user_properties:
            figures[name].append(value)
    for name, values in figures.items():
        total = f"{max(values):.3f}" if name.startswith("longest") else f"{sum(values):,}"
        terminalreporter.write_line(f"{name}: {total}")
