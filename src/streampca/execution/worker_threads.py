"""A pool of threads on each of a cluster's workers, so that a pass runs on no more than its plan has memory for.

A lock would not do: every thread that has ever run a task keeps buffers, and the allocator keeps more for it.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from distributed import WorkerPlugin
from distributed.threadpoolexecutor import ThreadPoolExecutor

from streampca.system.blas import blas_threads


class _ThreadPoolExecutor(ThreadPoolExecutor):
    """Runs its tasks with single-threaded BLAS. It is Dask's kind of pool, which a task that waits can step out of.

    Its name matters: a worker lets a task reach the client only if its executor's class is called this.
    """

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        future: Future[Any] = super().submit(blas_threads(1)(function), *arguments)  # type: ignore[no-untyped-call]
        return future


class WorkerThreads(WorkerPlugin):
    """Gives every worker, present or future, an executor of `count` threads that tasks ask for by `name`."""

    idempotent = True

    def __init__(self, count: int) -> None:
        self.name, self._count = f"streampca-{count}-threads", count

    def setup(self, worker: Any) -> None:
        worker.executors[self.name] = _ThreadPoolExecutor(self._count, thread_name_prefix=self.name)  # type: ignore[no-untyped-call]
