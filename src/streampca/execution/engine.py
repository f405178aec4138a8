"""Where and with what a job runs, and the fold that turns a pass into one summary."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from streampca.budget import Budget, loading_within, parse_threads
from streampca.costs import Cost
from streampca.execution.blocks import Schedule
from streampca.execution.passes import Checkpoint, Journal, Pass, S, Storable, progress_bar
from streampca.execution.pool import on_threads, running_threads, thread_pool
from streampca.matrix.matrix import Matrix
from streampca.matrix.tiles import TILE_BYTES
from streampca.model import check_choice
from streampca.numerics.workspace import Buffers, Workspace
from streampca.system.blas import blas_threads

if TYPE_CHECKING:  # importing it loads Dask
    from streampca.execution.dask_graphs import RowReduction


@dataclass(frozen=True)
class Tuning:
    """Choices that streampca otherwise makes itself. Tests and experiments pass one to `tuned`."""

    scheduler: Callable[[Matrix, Cost, "Engine"], Schedule] | None = None
    """Picks each schedule, in place of `planning.scheduler.fastest`."""
    tile_bytes: int = TILE_BYTES
    as_if_large: bool = False
    """Whether small data gets the threads and the float32 products that only pay on large data."""
    float32_margin: float | None = None
    """In place of the estimate from a sample: at 1 or more, float32 is tried."""
    page_cache: float | None = None
    """In place of the memory that a job and the cache of its files share."""
    sketch_rank: int | None = None
    """In place of the usual rank of a sketch."""
    most_passes: int = 500
    """After these, an iterative solver gives up."""


UNTUNED = Tuning()
_tuning = ContextVar("tuning", default=UNTUNED)


@contextlib.contextmanager
def tuned(**choices: Any) -> Iterator[None]:
    """Give these fields of `Tuning` to each job that starts inside the block."""
    token = _tuning.set(replace(_tuning.get(), **choices))
    try:
        yield
    finally:
        _tuning.reset(token)


@dataclass(frozen=True)
class Resources:
    """What a user lets a job use, as `PCA` takes it. No model stores these."""

    memory: int | str | Budget | None = None
    threads: int | None = None
    client: Any = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        Budget.of(self.memory)
        if self.threads is not None:
            parse_threads(self.threads)
        if self.progress is not None:
            check_choice("progress", self.progress, (True, False))

    def take_from(self, keywords: Mapping[str, Any]) -> tuple["Resources", dict[str, Any]]:
        """These resources, overridden by the `keywords` that name one and are not None; and the other keywords."""
        given = {name: keywords[name] for name in vars(self) if keywords.get(name) is not None}
        return replace(self, **given), {name: value for name, value in keywords.items() if name not in vars(self)}

    def local(self) -> "Resources":
        """For work that is too small to send to a cluster or to show a bar for."""
        return Resources(self.memory, self.threads, None, False)

    @contextlib.contextmanager
    def engine(self) -> Iterator["Engine"]:
        """The engine for one job."""
        budget, threads = Budget.of(self.memory), parse_threads(self.threads)
        if budget.given is None and self.threads and self.client is None:
            budget = replace(budget, threads=threads)
        engine = Engine(budget, threads, threads, progress=self._shows_progress(), tuning=_tuning.get())
        with blas_threads(threads), loading_within(budget), np.errstate(all="ignore"):  # kernels check their results
            if self.client is None:
                yield engine
                return
            from streampca.execution import cluster

            with cluster.connected(self.client) as client:
                counts, limit = cluster.describe(client)
                if budget.given is None and limit:
                    budget = Budget(min(budget.total, limit // 2), budget.reserved)
                yield replace(
                    engine, budget=budget, threads=max(counts), lanes=sum(counts), client=client, workers=counts
                )

    def _shows_progress(self) -> bool:
        """By default, only on a terminal or in a notebook."""
        if self.progress is not None:
            return bool(self.progress)
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@dataclass(frozen=True)
class Engine:
    """Runs passes, on this machine's threads or on a Dask cluster."""

    budget: Budget
    threads: int
    """How many threads there are in one process."""
    lanes: int
    """How many tasks run at once, on all machines."""
    client: Any = None
    progress: bool = False
    journal: Journal | None = None
    tuning: Tuning = UNTUNED
    workers: tuple[int, ...] = ()
    """How many threads each of the cluster's workers has."""
    buffers: Sequence[Buffers] = ()
    """Each thread's, if they are kept from one pass to the next."""

    def less(self, size: int) -> "Engine":
        """The same engine, with `size` bytes of the budget taken."""
        return replace(self, budget=self.budget.less(size))

    def using(self, count: int) -> "Engine":
        """The same engine, with at most `count` threads in each process."""
        if count >= self.threads:
            return self
        return replace(self, threads=count, lanes=sum(min(count, own) for own in self.workers or (count,)))

    def local(self) -> "Engine":
        """The same engine, running in this process."""
        return self if self.client is None else replace(self, client=None, lanes=self.threads, workers=())

    @contextlib.contextmanager
    def team(self, *, remote: bool = False) -> Iterator[Workspace]:
        """A workspace that has all the threads. They start only if it uses them."""
        buffers = next(iter(self.buffers), None)
        with blas_threads(1):
            if self.threads == 1:
                yield Workspace(buffers=buffers)
                return
            pool = thread_pool(running_threads(self.threads, remote=remote))
            try:
                yield Workspace(pool, self.threads, buffers)
            finally:
                pool.shutdown(cancel_futures=True)

    def fold(
        self, work: Pass[S], checkpoint: Checkpoint[S] | None = None, reduction: "RowReduction | None" = None
    ) -> S:
        """The summary of all the blocks. With a `checkpoint` and a journal, it is saved on the way and resumed.

        With a `reduction`, Dask's scheduler runs the tasks, also on one machine.
        """
        total, first = None, 0
        if self.journal and checkpoint and (saved := self.journal.recall(checkpoint.name)):
            total, first = checkpoint.restore(saved[0]), saved[1]
            del saved
        with progress_bar(work, first, self.progress) as done:
            is_together = work.shared and self.client is None and not reduction
            steps = self._together if is_together else functools.partial(self._apart, reduction=reduction)
            with contextlib.closing(steps(work, total, first, done)) as totals:  # type: ignore[type-var]
                for total, reached in totals:
                    if self.journal and checkpoint and work.blocks > 1:
                        finished = reached == work.blocks
                        self.journal.offer(checkpoint.name, cast(Storable, total), reached, finished=finished)
        return work.start() if total is None else total

    def gather(self, work: Pass[S], take: Callable[[S], None]) -> None:
        """Hand each task's summary to `take` in this process, in order, instead of merging them."""
        with progress_bar(work, 0, self.progress) as done, self._summaries(work, 0, done, merged=False) as parts:
            for part, _ in parts:
                take(part)

    @contextlib.contextmanager
    def _summaries(
        self,
        work: Pass[S],
        first: int,
        done: Callable[[int], None],
        *,
        merged: bool = True,
        reduction: "RowReduction | None" = None,
    ) -> Iterator[Iterator[tuple[S, int]]]:
        """The summaries of the tasks from the block `first` on, each with the number of the block after it."""
        tasks = [task for task in work.tasks if task.start >= first]
        packed = None
        if self.client is not None:
            from streampca.execution import cluster

            packed = cluster.packed_for_workers(work)
        with self.team() as team:
            if packed:
                parts = cluster.summaries(packed, tasks, self, done, merged=merged, reduction=reduction)
            elif reduction:
                parts = reduction.on_threads(work, tasks, team, done)
            else:
                parts = on_threads(work, tasks, self.threads, done, merged=merged, buffers=self.buffers)
            with contextlib.closing(parts):  # type: ignore[type-var]
                yield parts

    def _together(
        self, work: Pass[S], total: S | None, first: int, done: Callable[[int], None]
    ) -> Iterator[tuple[S, int]]:
        """The running total after each block, with all the threads working on that block."""
        total = work.start() if total is None else total
        with self.team(remote=work.remote) as workspace:
            for block in range(first, work.blocks):
                work.add(total, block, workspace)
                done(block)
                yield total, block + 1

    def _apart(
        self, work: Pass[S], total: S | None, first: int, done: Callable[[int], None], reduction: "RowReduction | None"
    ) -> Iterator[tuple[S, int]]:
        """The running total after each wave of tasks, with each thread working on a task of its own."""
        with self._summaries(work, first, done, reduction=reduction) as parts:
            for part, reached in parts:
                if total is None:
                    total = part
                else:
                    total.merge(part, Workspace())
                del part
                yield total, reached
