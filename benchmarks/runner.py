"""Measures a row: makes its input, runs it in fresh processes and checks its answer."""

import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import cgroup, child, machine
from benchmarks.cases import Measurement, Results, Row
from benchmarks.trial import Trial, UnavailableError

REPOSITORY = Path(__file__).resolve().parent.parent
SLOW_SECONDS = 20
"""A row that takes longer runs once."""
LOST_FACTOR = 1.5
"""A row that races another is stopped at this multiple of the other's time."""


@dataclass(frozen=True)
class Runner:
    folder: Path
    shared: Path
    repeat: int

    def measure(self, row: Row, earlier: Results) -> Measurement:
        """The best time of the repeats, with their worst memory and error."""
        try:
            self._prepare(row)
        except ModuleNotFoundError as error:
            return Measurement("unavailable", note=str(error))
        rival = earlier.get(row.races)
        limit = LOST_FACTOR * rival.seconds if rival and rival.seconds else 0
        runs = [self._run(row, limit)]
        while len(runs) < self.repeat and runs[-1].status == "ok" and runs[-1].seconds < SLOW_SECONDS:
            runs.append(self._run(row, limit))
        finished = [run for run in runs if run.status == "ok"]
        if not finished or runs[-1].status == "failed":
            return runs[-1]
        errors = [run.error for run in finished if run.error is not None]
        return replace(
            min(finished, key=lambda run: run.seconds),
            peak=max(run.peak for run in finished),
            error=float(np.max(errors)) if errors else None,
        )

    def _prepare(self, row: Row) -> None:
        if row.data is None:
            return
        row.data.create(self.folder)
        if row.warm_up:
            row.data.tiny().create(self.folder)

    def _run(self, row: Row, limit: float) -> Measurement:
        if row.data and not row.cold:  # each time, since some machines drop idle pages from the cache
            for path in row.data.files(self.folder):
                machine.read_through(path)
        with tempfile.TemporaryDirectory(dir=self.shared) as name:
            scratch = Path(name)
            trial = Trial(row.data, row.k, self.folder, scratch, self.shared, row.cold, limit)
            (scratch / child.REQUEST).write_bytes(pickle.dumps((row, trial)))
            try:
                process = _run_child(scratch, row.memory_limit)
            except UnavailableError as error:
                return Measurement("unavailable", note=str(error))
            if process.returncode == -signal.SIGALRM:
                return Measurement("stopped", note=f"unfinished after {limit:.3g} s")
            if process.returncode:
                print(process.stderr, file=sys.stderr)
                last_words = process.stderr.strip().rpartition("\n")[2]
                return Measurement("failed", note=last_words[:200] or f"exit status {process.returncode}")
            measurement, variances = pickle.loads((scratch / child.REPLY).read_bytes())
        if variances is None:
            return measurement
        if len(variances) != row.k:
            return Measurement("failed", note=f"gave {len(variances)} variances, not {row.k}")
        answer = row.data.answer(self.folder)[: row.k]
        return replace(measurement, error=float(np.max(np.abs(variances - answer) / answer)))


def _run_child(exchange: Path, memory_limit: int | None) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", child.__name__, exchange]
    with cgroup.memory_limit(memory_limit) if memory_limit else nullcontext() as join:
        try:  # it joins before it starts, since memory that it already had would not count
            return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, preexec_fn=join)
        except subprocess.SubprocessError as error:
            raise UnavailableError("cannot move a process into a cgroup") from error
