"""The fold on a dask.distributed cluster, as a tree reduction."""

import collections
import contextlib
import copy
import logging
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.errors import DataError, StreamPCAError, UsageError, require
from streampca.execution.passes import Pass, S, on_threads, run_task
from streampca.formats.urls import public
from streampca.numerics.arrays import spans
from streampca.numerics.moments import NotFiniteError
from streampca.numerics.workspace import Workspace
from streampca.system.blas import blas_threads

if TYPE_CHECKING:
    from streampca.execution.serialization import PackedPass

_log = logging.getLogger("streampca")
_FAN_IN = 4
_EXPECTED = (StreamPCAError, NotFiniteError)


@contextlib.contextmanager
def connected(client: Any) -> Iterator[Any]:
    """The client itself, or one for a scheduler's address that is closed afterwards."""
    distributed = require("distributed", "cluster")
    if isinstance(client, distributed.Client):
        if client.asynchronous or client.status != "running":
            raise UsageError("the client is closed or asynchronous: give a running, blocking one")
        yield client
        return
    if not isinstance(client, str) or not client:
        given = repr(client) if isinstance(client, str) else f"of type {type(client).__name__}"
        raise UsageError(f"client must be a dask.distributed client or a scheduler's address, not {given}")
    # Dask's own words are left out: they quote the address, whatever secret it holds.
    name = public(client) if "://" in client else public(f"tcp://{client}")
    try:
        # A client that fails on its address would hang at exit, so the address is tried first.
        distributed.comm.get_address_host_port(client)
        own = distributed.Client(client, set_as_default=False)
    except OSError:
        raise DataError(f"cannot reach the scheduler at {name}: check the address, and that it is running") from None
    except (ValueError, TypeError):
        raise UsageError(
            f"cannot use {name} as a scheduler's address: give tcp://HOST:PORT, or tls:// with Dask's TLS settings"
        ) from None
    with own:
        yield own


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Dask's reports of a failing cluster, as one message."""
    distributed = require("distributed", "cluster")
    try:
        yield
    except distributed.KilledWorker as error:
        raise DataError("workers keep dying on one task: give them more memory, or lower --memory") from error
    except (CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError) as error:
        raise DataError("the scheduler has gone, or has cancelled this job: run again once it is back") from error


def describe(client: Any) -> tuple[int, int, int | None]:
    """The cluster's threads in all, the most in one process, and the smallest memory limit of a process."""
    with _explained():
        if not client.nthreads():
            _log.warning("the scheduler has no worker yet: waiting for one")
            client.wait_for_workers(1)
        workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"].values()
    counts = [worker["nthreads"] for worker in workers] or [1]
    limits = [worker["memory_limit"] for worker in workers if worker.get("memory_limit")]
    return sum(counts), max(counts), min(limits, default=None)


@dataclass(frozen=True)
class _Failure:
    """An error as a task's result. Raised, it would be logged with a traceback, and overtake errors before it."""

    kind: type[Exception]
    message: str
    block: int = 0


def _deliver(parcel: "PackedPass") -> "PackedPass":
    return parcel


def _run(blocks: range, parcel: "PackedPass") -> Any:
    failures: list[_Failure] = vars(parcel).setdefault("failures", [])  # of this pass, on this worker
    if earlier := [failure for failure in failures if failure.block < blocks.start]:
        return earlier[0]
    # A thread keeps its buffers for as long as the pass lasts.
    worker = vars(parcel).setdefault("workers", {}).setdefault(threading.get_ident(), Workspace())
    try:
        with blas_threads(1):
            return run_task(parcel.unpack(), blocks, worker, lambda block: None)
    except _EXPECTED as error:
        failures.append(failure := _Failure(type(error), str(error), blocks.start))
        return failure


def _merge(*parts: Any) -> Any:
    if failures := [part for part in parts if isinstance(part, _Failure)]:
        return failures[0]
    # Dask may run a task again after a worker dies, so its inputs must stay as they are.
    total = copy.deepcopy(parts[0])
    try:
        with blas_threads(1), np.errstate(all="ignore"):  # kernels check their own results
            for other in parts[1:]:
                total.merge(other, Workspace())
    except _EXPECTED as error:
        return _Failure(type(error), str(error))
    return total


class _Waves:
    """Stretches of one pass's tasks that are under way, each ending in one summary."""

    def __init__(self, client: Any, parcel: "PackedPass") -> None:
        self._client, self._token, self._submitted = client, uuid.uuid4().hex, 0
        self.waiting: collections.deque[tuple[Any, range]] = collections.deque()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task, unlike scattered data, is made again when the worker that held it dies.
            self._parcel = client.submit(_deliver, parcel, key=(f"streampca-work-{self._token}", 0))

    def submit(self, tasks: Sequence[range], seats: Sequence[str]) -> None:
        client, first = self._client, self._submitted
        self._submitted += len(tasks)
        keys = [(f"streampca-blocks-{self._token}", task.start) for task in tasks]
        if self._submitted > 2 * len(seats):
            level = client.map(_run, tasks, [self._parcel] * len(tasks), key=keys, priority=-first)
        else:  # Dask spreads only many tasks by itself. It would send these few to the worker that has the parcel.
            level = [
                client.submit(_run, task, self._parcel, key=key, workers=[seat], allow_other_workers=True)
                for task, key, seat in zip(tasks, keys, [*seats, *seats][first:], strict=False)
            ]
        while len(level) > 1:
            level = [client.submit(_merge, *level[part], pure=False, priority=1) for part in spans(len(level), _FAN_IN)]
        self.waiting.append((level.pop(), range(tasks[0].start, tasks[-1].stop)))

    def finish(self, done: Callable[[int], None]) -> tuple[Any, int]:
        """The first wave's summary, and the number of the block after it."""
        summary = self.waiting[0][0].result()
        blocks = self.waiting.popleft()[1]
        if isinstance(summary, _Failure):
            for future, _ in self.waiting:  # no task may go on writing once the caller clears up or tries again
                future.exception()
            raise summary.kind(summary.message)
        for block in blocks:
            done(block)
        return summary, blocks.stop

    def close(self) -> None:
        """Dask drops what nobody wants, but a traceback can keep these futures alive."""
        for future in (self._parcel, *(future for future, _ in self.waiting)):
            future.release()


def _seats(client: Any) -> list[str]:
    """A worker's address for each thread of the cluster, the workers taking turns."""
    counts = client.nthreads()
    return [address for turn in range(max(counts.values(), default=0)) for address in counts if turn < counts[address]]


def summaries(
    work: Pass[S], tasks: Sequence[range], client: Any, lanes: int, done: Callable[[int], None], *, merged: bool = True
) -> Iterator[tuple[S, int]]:
    """The summary of each wave of tasks, in order, with the number of the block after it.

    Two waves are under way at most, however many blocks there are. Results that `merged` would only pile up come
    back one task at a time without it.
    """
    from streampca.execution.serialization import PackedPass, PassInputs

    contents = PassInputs(work, require("distributed", "cluster").Future)
    if contents.is_here:
        _log.info("the data is in this process, so this pass runs here")
        yield from on_threads(work, tasks, describe(client)[1], done)
        return
    with _explained():
        for future in contents.futures:  # tasks that waited for these could take every thread that might make them
            future.exception()
        with contextlib.closing(_Waves(client, PackedPass(work, contents.paths))) as waves:
            while tasks:
                seats = _seats(client)
                lanes = max(lanes, len(seats))  # workers that join are used, and one that dies changes no sum's order
                size, most = (_FAN_IN * lanes, 2) if merged else (1, 2 * lanes)
                waves.submit(tasks[:size], seats)
                tasks = tasks[size:]
                if len(waves.waiting) >= most:
                    yield waves.finish(done)
            while waves.waiting:
                yield waves.finish(done)
