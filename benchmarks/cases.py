"""What a suite is made of, and what measuring it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from benchmarks.data.recording import Recording
from benchmarks.trial import Trial


@dataclass(frozen=True)
class Row:
    label: str
    role: Literal["ours", "floor", "peer"]
    job: Callable[[Trial], np.ndarray | None]
    """Picklable. Does its work under `Trial.timed`, and returns the variances if it finds any."""
    data: Recording | None = None
    k: int = 50
    warm_up: bool = True
    """Run first on a tiny input, so that no import is timed."""
    cold: bool = False
    races: str | None = None
    """The label of an earlier row. This one is stopped once it has clearly lost to it, and may be refused."""
    memory_limit: int | None = None
    """The bytes that a cgroup allows this row's process, page cache included."""


@dataclass(frozen=True)
class Measurement:
    status: Literal["ok", "refused", "stopped", "unavailable", "failed"]
    seconds: float | None = None
    peak: int | None = None
    error: float | None = None
    """The worst relative error of the variances."""
    solver: str | None = None
    note: str = ""
    figures: Mapping[str, float] = field(default_factory=dict)
    """Whatever else the contender measured, by name."""


Results = Mapping[str, Measurement]
"""By label, the rows of a case that were run."""


@dataclass(frozen=True)
class Target:
    text: str
    figure: Callable[[Results], float]
    """Raises `LookupError` if a row that it needs gave no figure."""
    relation: Literal["≥", "≤"]
    bound: float | Callable[[Results], float]
    unit: str = "×"


@dataclass(frozen=True)
class Case:
    """One table."""

    name: str
    title: str
    rows: Sequence[Row]
    targets: Sequence[Target] = ()
    once: bool = False
    """Never repeat a row."""
    keep_data: bool = True
