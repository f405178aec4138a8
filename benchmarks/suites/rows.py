"""Short ways to write a row. Keywords other than the row's own go to the job."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.cases import Row
from benchmarks.data.recording import Recording

US = "streampca"
FLOOR = "floor"
INCREMENTAL = "scikit-learn IncrementalPCA"
NUMPY_LOOP = "NumPy float64 loop"
GRAM = "NumPy Gram in RAM"
ARPACK = "scikit-learn ARPACK, in RAM"
PROCESS_MEGABYTES = 90


def process_memory(megabytes: int) -> str:
    """The `memory` in Python that leaves a fit as much as `--memory` does, which also covers the process itself."""
    return f"{megabytes - PROCESS_MEGABYTES}MB"


def _row(role: str, label: str, job: Callable[..., Any], data: Recording | None, **keywords: Any) -> Row:
    own = {name: keywords.pop(name) for name in ("k", "warm_up", "cold", "races", "memory_limit") if name in keywords}
    return Row(label, role, partial(job, **keywords), data, **own)


our = partial(_row, "ours")
command = partial(_row, "ours", warm_up=False)
floor = partial(_row, "floor")
peer = partial(_row, "peer")
