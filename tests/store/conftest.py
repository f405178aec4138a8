import os
import shutil
import tempfile
from pathlib import Path

import faults
import pytest

from streampca.store import atomic


@pytest.fixture(params=["exchange", "two renames"])
def any_filesystem(request, monkeypatch):
    """Both ways of replacing a folder: the second is what NFS gets."""
    if request.param == "two renames":
        monkeypatch.setattr(atomic, "exchange", lambda a, b: False)


@pytest.fixture
def public_folder():
    """A folder that any user may enter, unlike `tmp_path`."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    yield folder
    for inner, _, _ in os.walk(folder):
        os.chmod(inner, 0o755)
    shutil.rmtree(folder)


@pytest.fixture
def unprivileged():
    """Runs a callable in a process to which permissions apply, as they don't to root."""

    def run(action):
        def as_nobody():
            if not os.getuid():
                os.setuid(65534)
            return action()

        return faults.run(as_nobody)

    return run
