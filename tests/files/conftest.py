import pytest

from shmreplay._containers import chunks


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows é.npz"


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 200)
