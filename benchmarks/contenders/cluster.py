"""Fits on worker processes of this machine, one thread each. The memory shown is the largest worker's."""

import atexit
import functools
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import machine
from benchmarks.contenders import ours, peers
from benchmarks.trial import Trial


def fit(trial: Trial, workers: int) -> np.ndarray:
    client = _client(workers)
    variances = ours.fit(trial, client=client)
    _record_memory(trial, client)
    return variances


def dask_ml_pca(trial: Trial, workers: int) -> np.ndarray:
    client = _client(workers)  # now Dask's default scheduler
    client.run(_limit_blas)
    variances = peers.dask_ml_pca(trial)
    _record_memory(trial, client)
    return variances


@functools.cache
def _client(workers: int) -> Any:
    """Cached, so that the warm-up and the timed run share the workers."""
    from distributed import Client

    client = Client(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # it serves health checks even with no dashboard
    )
    atexit.register(client.close)
    return client


def _limit_blas() -> None:
    threadpool_limits(1)


def _record_memory(trial: Trial, client: Any) -> None:
    trial.peak = max(client.run(machine.peak_memory).values())
    trial.note = ", ".join(filter(None, [trial.note, f"client and scheduler {machine.peak_memory() / 1e6:.0f} MB"]))
