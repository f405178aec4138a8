import os
from pathlib import Path

import pytest

# Test processes run side by side, and threaded BLAS is very slow on a busy machine.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def reference():
    """The folder of real recordings."""
    folder = os.environ.get("STREAMPCA_REFERENCE_DATA")
    if not folder:
        pytest.skip("STREAMPCA_REFERENCE_DATA is not set")
    return Path(folder)
