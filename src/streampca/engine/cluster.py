"""The fold on a dask.distributed cluster, as a tree reduction."""

import collections
import contextlib
import copy
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from streampca.engine.blas import blas_threads
from streampca.engine.work import S, Work, run_task
from streampca.errors import DataError, UsageError, require
from streampca.numerics.worker import Worker, spans

_FAN_IN = 4


@contextlib.contextmanager
def connected(client: Any) -> Iterator[Any]:
    """The client itself, or one for a scheduler's address that is closed afterwards."""
    distributed = require("distributed", "cluster")
    if isinstance(client, distributed.Client):
        yield client
        return
    if not isinstance(client, str):
        raise UsageError(f"client must be a dask.distributed client or a scheduler's address, not {client!r}")
    try:
        own = distributed.Client(client, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"cannot reach the scheduler at {client}: {error}. Is it running?") from error
    with own:
        yield own


def describe(client: Any) -> tuple[int, int, int | None]:
    """The cluster's threads in all, the most in one process, and the smallest memory limit of a process."""
    client.wait_for_workers(1)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    threads = [worker["nthreads"] for worker in workers] or [1]
    limits = [worker["memory_limit"] for worker in workers if worker.get("memory_limit")]
    return sum(threads), max(threads), min(limits, default=None)


class _Parcel:
    """Work that Dask moves without looking inside it, and a worker unpacks once."""

    def __init__(self, work: Work[Any]) -> None:
        self._pickled: bytes = require("cloudpickle", "cluster").dumps(work)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_pickled": self._pickled}

    def __sizeof__(self) -> int:
        return len(self._pickled)

    def unpack(self) -> Work[Any]:
        if "_work" not in vars(self):
            self._work: Work[Any] = pickle.loads(self._pickled)
        return self._work


def _deliver(parcel: _Parcel) -> _Parcel:
    return parcel


def _run(parcel: _Parcel, start: int, stop: int) -> Any:
    with blas_threads(1):
        return run_task(parcel.unpack(), range(start, stop), Worker(), lambda block: None)


def _merge(first: S, *others: S) -> S:
    # Dask may run a task again after a worker dies, so its inputs must stay as they are.
    total = copy.deepcopy(first)
    with blas_threads(1):
        for other in others:
            total.merge(other, Worker())
    return total


def summaries(
    work: Work[S], tasks: Sequence[range], client: Any, lanes: int, done: Callable[[int], None]
) -> Iterator[tuple[S, int]]:
    """The summary of each wave of tasks, in order. Two waves are under way at most, however many blocks there are."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # A task, unlike scattered data, is made again when the worker that held it dies.
        parcel = client.submit(_deliver, _Parcel(work), key=f"streampca-work-{uuid.uuid4().hex}")
    waves: collections.deque[tuple[Any, range]] = collections.deque()

    def finish() -> tuple[S, int]:
        future, blocks = waves.popleft()
        try:
            summary = future.result()
        except require("distributed", "cluster").KilledWorker as error:
            raise DataError("workers keep dying on one task: give them more memory, or lower --memory") from error
        for block in blocks:
            done(block)
        return summary, blocks.stop

    for number, wave in enumerate(spans(len(tasks), _FAN_IN * lanes)):
        level = [client.submit(_run, parcel, t.start, t.stop, pure=False, priority=-number) for t in tasks[wave]]
        while len(level) > 1:
            level = [client.submit(_merge, *level[part], pure=False, priority=1) for part in spans(len(level), _FAN_IN)]
        waves.append((level.pop(), range(tasks[wave.start].start, tasks[wave.stop - 1].stop)))
        if len(waves) == 2:
            yield finish()
    while waves:
        yield finish()
