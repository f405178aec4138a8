"""What a contender is handed: its input, somewhere to write, and the stopwatch."""

import math
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from benchmarks import machine
from benchmarks.data.formats import FORMATS
from benchmarks.data.recording import Recording


class UnavailableError(Exception):
    """This machine lacks, or does not permit, something that a row needs."""


@dataclass
class Trial:
    data: Recording | None
    k: int
    folder: Path
    """Where the inputs are kept."""
    scratch: Path
    """Empty, and this trial's own."""
    shared: Path
    """Lasts for the whole case."""
    cold: bool = False
    limit: float = 0
    """The seconds after which the process ends itself. Zero for never."""

    seconds: float = math.inf
    peak: int | None = None
    """Set by a contender whose work is done in other processes."""
    solver: str | None = None
    note: str = ""
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        return self.data.paths(self.folder)

    def open(self) -> Any:
        """The first file, through its own library."""
        return FORMATS[self.data.format].open(self.paths[0])

    def rehearsal(self) -> Self:
        """A trial on a tiny input of the same kind, to run first so that no import is timed."""
        scratch = Path(tempfile.mkdtemp(dir=self.scratch))
        return replace(self, data=self.data.tiny(), k=2, scratch=scratch, shared=scratch, cold=False, limit=0)

    def note_throughput(self) -> None:
        size = sum(path.stat().st_size for path in self.data.files(self.folder))
        self.note = f"{size / 1e9:.3g} GB at {size / 1e6 / self.seconds:,.0f} MB/s"

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Time a block. Of several, the fastest counts."""
        if self.cold:
            for path in self.data.files(self.folder):
                machine.evict(path)
        signal.setitimer(signal.ITIMER_REAL, self.limit)
        start = time.perf_counter()
        try:
            yield
            self.seconds = min(self.seconds, time.perf_counter() - start)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
