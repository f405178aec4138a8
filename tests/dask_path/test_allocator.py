"""malloc on a worker, where Dask has told it to give all freed memory back at once."""

import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource
from streampca.system.memory import reusing_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        b"x" * 1_000_000
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

faults()
with reusing_freed_memory():
    with reusing_freed_memory():
        pass
    faults()
faults()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc reads the variable")
def test_arrays_are_reused_until_the_last_block_ends():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, check=True).stdout
    before, inside, after = map(int, printed.split())
    assert 10 * inside < min(before, after)
