import os

import pytest


@pytest.fixture(autouse=True)
def no_syncing(monkeypatch):
    """Syncing guards against power cuts, which no test stages, and takes most of their time."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
