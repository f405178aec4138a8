"""The fold on a dask.distributed cluster, as a tree reduction."""

import collections
import contextlib
import copy
import functools
import logging
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

import dask.base
import numpy as np

from streampca.errors import DataError, StreamPCAError, UsageError, require
from streampca.execution.passes import Pass, run_task
from streampca.execution.serialization import Failure, PackedPass, PassInputs, SharedPass
from streampca.formats.urls import public
from streampca.numerics.arrays import spans
from streampca.numerics.moments import NotFiniteError
from streampca.numerics.workspace import Workspace
from streampca.system.memory import reusing_freed_memory

if TYPE_CHECKING:
    from streampca.execution.dask_graphs import RowReduction
    from streampca.execution.engine import Engine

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


def describe(client: Any) -> tuple[tuple[int, ...], int | None]:
    """How many threads each worker has, and the smallest memory limit of a worker."""
    with _explained():
        if not client.nthreads():
            _log.warning("the scheduler has no worker yet: waiting for one")
            client.wait_for_workers(1)
        workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"].values()
    counts = tuple(worker["nthreads"] for worker in workers) or (1,)
    limits = [worker["memory_limit"] for worker in workers if worker.get("memory_limit")]
    return counts, min(limits, default=None)


def _deliver(packed: PackedPass) -> PackedPass:
    return packed


def run_blocks(blocks: range, shared: SharedPass) -> Any:
    """The task that reads: the summary of these blocks, or a `Failure` of theirs or of earlier ones."""
    if earlier := [failure for failure in shared.failures if failure.block < blocks.start]:
        return earlier[0]
    try:
        with reusing_freed_memory():
            return run_task(shared.unpack(), blocks, shared.workspaces[threading.get_ident()], shared.done)
    except _EXPECTED as error:
        shared.failures.append(failure := Failure(type(error), str(error), blocks.start))
        return failure


def merge_parts(*parts: Any) -> Any:
    """The task that merges: the summary of some summaries, or the first `Failure` among them."""
    if failures := [part for part in parts if isinstance(part, Failure)]:
        return failures[0]
    # Dask may run a task again after a worker dies, so its inputs must stay as they are.
    total = copy.deepcopy(parts[0])
    try:
        with np.errstate(all="ignore"):  # kernels check their own results
            for other in parts[1:]:
                total.merge(other, Workspace())
    except _EXPECTED as error:
        return Failure(type(error), str(error))
    return total


class _Waves:
    """Stretches of one pass's tasks that are under way, each ending in one summary."""

    def __init__(self, client: Any, packed: PackedPass, threads: int, reduction: "RowReduction | None") -> None:
        from streampca.execution.worker_threads import WorkerThreads

        self._client, self._threads, self._reduction = client, threads, reduction
        self._token, self._submitted, self._pool = uuid.uuid4().hex, 0, WorkerThreads(threads)
        self.waiting: collections.deque[tuple[Any, range]] = collections.deque()
        client.register_plugin(self._pool)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task, unlike scattered data, is made again when the worker that held it dies.
            self._packed = client.submit(_deliver, packed, key=(f"streampca-work-{self._token}", 0))

    def seats(self) -> list[str]:
        """A worker's address for each thread that the pass may use, the workers taking turns."""
        counts = self._client.nthreads()
        return [address for turn in range(self._threads) for address in counts if turn < counts[address]]

    def submit(self, tasks: Sequence[range], seats: Sequence[str]) -> None:
        """Start a wave: these tasks, and those that reduce their results to one summary."""
        client = self._client
        with dask.base.annotate(executor=self._pool.name):
            level = self._submit_reads(tasks, seats)
            if self._reduction:
                with dask.base.annotate(priority=1):  # a worker reduces what it has read before it reads more
                    level = [client.get(*self._reduction.graph({read.key: read for read in level}), sync=False)]
            while len(level) > 1:
                groups = [level[part] for part in spans(len(level), _FAN_IN)]
                level = [client.submit(merge_parts, *group, pure=False, priority=1) for group in groups]
        self.waiting.append((level.pop(), range(tasks[0].start, tasks[-1].stop)))

    def _submit_reads(self, tasks: Sequence[range], seats: Sequence[str]) -> list[Any]:
        client, first = self._client, self._submitted
        self._submitted += len(tasks)
        keys = [(f"streampca-blocks-{self._token}", task.start) for task in tasks]
        run = self._reduction.run if self._reduction else run_blocks
        # Dask spreads tasks well only if they are many, their results are small and they may use all the threads.
        # Otherwise it would pile them up on one worker.
        is_spread = self._submitted > 2 * len(seats) and not self._reduction
        if not seats or (is_spread and len(seats) == sum(client.nthreads().values())):
            return list(client.map(run, tasks, [self._packed] * len(tasks), key=keys, priority=-first))
        submit = functools.partial(client.submit, run, allow_other_workers=True, priority=-first)
        return [
            submit(task, self._packed, key=key, workers=[seats[number % len(seats)]])
            for number, (task, key) in enumerate(zip(tasks, keys, strict=True), first)
        ]

    def finish(self, done: Callable[[int], None]) -> tuple[Any, int]:
        """The first wave's summary, and the number of the block after it."""
        summary = self.waiting[0][0].result()
        blocks = self.waiting.popleft()[1]
        if isinstance(summary, Failure):
            for future, _ in self.waiting:  # no task may go on writing once the caller clears up or tries again
                future.exception()
            raise summary.error()
        for block in blocks:
            done(block)
        return summary, blocks.stop

    def close(self) -> None:
        """Dask drops what nobody wants, but a traceback can keep these futures alive."""
        for future in (self._packed, *(future for future, _ in self.waiting)):
            future.release()


def packed_for_workers(work: Pass[Any]) -> PackedPass | None:
    """The pass as workers get it, or None if its data is in this process, where the pass then runs."""
    inputs = PassInputs(work, require("distributed", "cluster").Future)
    if inputs.is_here:
        _log.info("the data is in this process, so this pass runs here")
        return None
    with _explained():
        for future in inputs.futures:  # tasks that waited for these could take every thread that might make them
            future.exception()
    return PackedPass.of(work, inputs)


def summaries(
    packed: PackedPass,
    tasks: Sequence[range],
    engine: "Engine",
    done: Callable[[int], None],
    *,
    merged: bool = True,
    reduction: "RowReduction | None" = None,
) -> Iterator[tuple[Any, int]]:
    """The summary of each wave of tasks, in order, with the number of the block after it.

    Two waves are under way at most, however many blocks there are. A wave is merged in a tree, or by a `reduction`.
    Results that `merged` would only pile up come back one task at a time without it.
    """
    lanes = engine.lanes
    with _explained(), contextlib.closing(_Waves(engine.client, packed, engine.threads, reduction)) as waves:
        while tasks:
            seats = waves.seats()
            lanes = max(lanes, len(seats))  # workers that join are used, and one that dies changes no sum's order
            size, most = (_FAN_IN * lanes, 2) if merged else (1, 2 * lanes)
            size = reduction.share(tasks, lanes) if reduction else size
            waves.submit(tasks[:size], seats)
            tasks = tasks[size:]
            if len(waves.waiting) >= most:
                yield waves.finish(done)
        while waves.waiting:
            yield waves.finish(done)
