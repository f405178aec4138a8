import os

import pytest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_syncing(monkeypatch):
    """Faults still strike at each sync, but the thousands that succeed need not wait for the disk."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def rounding(tune):
    """Lets even small data be multiplied in float32."""
    tune(as_if_large=True)
