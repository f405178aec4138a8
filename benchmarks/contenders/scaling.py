"""The two shares of a fit that more cores cannot speed up. Each is measured in a fresh process, after a warm-up.

**GIL.** py-spy samples a one-thread fit with `--gil`, so nothing waits for the lock. The share is the samples that it
keeps, less those in imports, over all that it takes during the fit: its rate times the fit's seconds.

**Serial.** The share of a fit's processor time that is neither in a task of a `ThreadPoolExecutor` nor in a BLAS call
that runs on several threads. Opening, planning, merging, the unthreaded parts of LAPACK and the pool's own overhead all
count as serial, even if tasks run meanwhile. It is read from the threads' clocks in a two-thread fit, and stands for
the same work on one thread. A one-thread fit's stacks would not do: it may be scheduled differently, and a stack does
not show whether BLAS would have used threads.

Neither share sees too few tasks, nor a limit of the memory's or the disk's bandwidth.
"""

import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import machine
from benchmarks.contenders import ours
from benchmarks.trial import Trial, UnavailableError

MANY_CORES = 32
SAMPLES_A_SECOND = 500
NO_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "16", "KMP_BLOCKTIME": "0", "OMP_WAIT_POLICY": "passive"}
"""An idle BLAS thread must sleep, or its clock would count the wait as work."""


def shares(trial: Trial, **settings: Any) -> np.ndarray:
    """Notes both shares, in percent. The time is that of the one-thread fit, under py-spy."""
    spy = shutil.which("py-spy", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if spy is None or sys.platform != "linux" or machine.CORES < 2:
        raise UnavailableError("needs py-spy, Linux and two cores")
    trial.data.tiny().create(trial.folder)
    stacks = trial.scratch / "stacks.txt"
    sampler = [spy, "record", "--gil", f"--rate={SAMPLES_A_SECOND}", "--format=raw", f"--output={stacks}", "--"]
    variances, fitted = _in_fresh_process(_sampled_fit, trial, settings, sampler)
    gil = _samples_in_fit(stacks) / (SAMPLES_A_SECOND * fitted.seconds)
    serial = _in_fresh_process(_serial_share, trial, settings)
    trial.seconds, trial.peak, trial.solver = fitted.seconds, fitted.peak, fitted.solver
    trial.figures = {"gil": 100 * gil, "serial": 100 * serial}
    trial.note = f"{fitted.note}; {speed_up(gil, serial):.0f}× on {MANY_CORES} cores (calculated)"
    return variances


def speed_up(gil: float, serial: float) -> float:
    """Amdahl's law, with the parallel part taking no less than all the work that holds the GIL."""
    return 1 / (serial + max((1 - serial) / MANY_CORES, gil))


def _sampled_fit(trial: Trial, settings: dict[str, Any]) -> tuple[np.ndarray, Trial]:
    variances = ours.fit(trial, threads=1, **settings)
    return variances, replace(trial, peak=machine.peak_memory())


def _samples_in_fit(stacks: Path) -> int:
    """Each line is a stack and its count. The warm-up is too small to start a thread, so any thread is the fit's."""
    lines = [line for line in stacks.read_text().splitlines() if "<frozen importlib" not in line]
    in_fit = [line for line in lines if f";{_sampled_fit.__name__} (" in line or "_bootstrap (threading" in line]
    return sum(int(line.rpartition(" ")[2]) for line in in_fit)


def _serial_share(trial: Trial, settings: dict[str, Any]) -> float:
    submit, tasks = ThreadPoolExecutor.submit, []

    def submit_timed(pool: ThreadPoolExecutor, task: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future:
        def timed() -> Any:
            start = time.thread_time()
            try:
                return task(*arguments, **keywords)
            finally:
                tasks.append(time.thread_time() - start)

        return submit(pool, timed)

    helper, total = _blas_helper_seconds(), time.process_time()
    with mock.patch.object(ThreadPoolExecutor, "submit", submit_timed):
        ours.fit(trial, threads=2, **settings)
    helper, total = _blas_helper_seconds() - helper, time.process_time() - total
    # In a call on two threads, the caller works for as long as BLAS's one helper does.
    return max(0, 1 - (sum(tasks) + 2 * helper) / total)


def _blas_helper_seconds() -> float:
    """The processor time of the threads that Python did not start."""
    known = {thread.native_id for thread in threading.enumerate()}
    return sum(seconds for thread, seconds in machine.thread_seconds().items() if thread not in known)


def _in_fresh_process(
    measure: Callable[..., Any], trial: Trial, settings: dict[str, Any], sampler: Sequence[str] = ()
) -> Any:
    request = trial.scratch / f"{measure.__name__}.pickle"
    request.write_bytes(pickle.dumps((measure, trial, settings)))
    command = [*sampler, sys.executable, "-m", __name__, request]
    process = subprocess.run(command, env=os.environ | NO_SPINNING, capture_output=True, text=True)
    reply = request.with_suffix(".reply")
    if not reply.exists():  # py-spy's exit status is not that of its child
        raise RuntimeError(process.stderr.strip() or f"exit status {process.returncode}")
    if "behind in sampling" in process.stdout + process.stderr:
        raise RuntimeError("py-spy could not keep its rate; is the machine busy?")
    return pickle.loads(reply.read_bytes())


def main(request: Path) -> None:
    measure, trial, settings = pickle.loads(request.read_bytes())
    ours.fit(trial.rehearsal(), **settings)
    request.with_suffix(".reply").write_bytes(pickle.dumps(measure(trial, settings)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
