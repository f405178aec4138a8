import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of real recordings."""
    folder = os.environ.get("STREAMPCA_REFERENCE_DATA")
    if not folder:
        pytest.skip("STREAMPCA_REFERENCE_DATA is not set")
    return Path(folder)
