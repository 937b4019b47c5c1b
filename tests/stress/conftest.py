import pytest

from . import builds, cores


@pytest.fixture(scope="session")
def crash_core(tmp_path_factory):
    return builds.build(tmp_path_factory.mktemp("crash_points"))


@pytest.fixture
def crash_points(crash_core, monkeypatch):
    cores.use(crash_core, monkeypatch)


@pytest.fixture
def scaled(request):
    """A count, made larger by --stress."""
    return lambda count: max(round(count * request.config.getoption("--stress")), 1)


@pytest.fixture
def report(request):
    """Adds a figure to the totals that are printed at the end of the run."""
    return lambda name, value: request.node.user_properties.append((name, value))
