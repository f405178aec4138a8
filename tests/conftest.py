import contextlib
import os
from pathlib import Path

import pytest

# Test processes run side by side, and threaded BLAS is very slow on a busy machine.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_configure():
    """Once netCDF4 is imported, h5py would take its filters, which cannot write through h5py's own copy of HDF5."""
    import hdf5plugin  # not above, since it loads NumPy before the threads are limited

    hdf5plugin.register()


@pytest.fixture
def tune():
    """Call it with fields of `Tuning` to give them to every later job of the test."""
    from streampca.execution.engine import tuned

    with contextlib.ExitStack() as stack:
        yield lambda **choices: stack.enter_context(tuned(**choices))


@pytest.fixture(scope="session")
def reference():
    """The folder of real recordings."""
    folder = os.environ.get("STREAMPCA_REFERENCE_DATA")
    if not folder:
        pytest.skip("STREAMPCA_REFERENCE_DATA is not set")
    return Path(folder)
