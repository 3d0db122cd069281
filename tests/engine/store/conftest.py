import pytest

from winnow.store import files


@pytest.fixture(autouse=True)
def no_syncing(monkeypatch):
    """Syncing guards against power cuts, which no test stages, and takes most of their time."""
    monkeypatch.setattr(files, "_sync", lambda path: None)
