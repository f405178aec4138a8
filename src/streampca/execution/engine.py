"""Where and with what a job runs, and the fold itself."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.budget import Budget, loading_within, parse_threads
from streampca.execution import cluster, progress, threads
from streampca.execution.checkpoints import Journal
from streampca.execution.work import S, Work
from streampca.numerics.workspace import Workspace
from streampca.system.blas import blas_threads


@dataclass(frozen=True)
class Engine:
    budget: Budget
    threads: int
    """In one process."""
    lanes: int
    """How many tasks run at once, on all machines."""
    client: Any = None
    progress: bool = False
    journal: Journal | None = None
    afterwards: Callable[[Any, int, "Engine"], int] | None = None
    """For a job that goes on after its fit: the bytes of the rest, given the fit's `Problem` and its model's bytes."""

    def less(self, size: int) -> "Engine":
        """The same, with `size` bytes of the budget taken."""
        return replace(self, budget=self.budget.less(size))

    def using(self, count: int) -> "Engine":
        """The same, with fewer threads if it runs here."""
        return replace(self, threads=count, lanes=count) if self.client is None and count < self.threads else self

    def local(self) -> "Engine":
        return self if self.client is None else replace(self, client=None, lanes=self.threads)

    @contextlib.contextmanager
    def team(self) -> Iterator[Workspace]:
        """A worker that has all the threads."""
        with blas_threads(1):
            if self.threads == 1:
                yield Workspace()
                return
            pool = ThreadPoolExecutor(self.threads, "streampca")
            try:
                yield Workspace(pool, self.threads)
            finally:
                pool.shutdown(cancel_futures=True)

    def fold(self, work: Work[S], label: str, name: str = "", revive: Callable[[Any], S] | None = None) -> S:
        """The summary of all the blocks. Given a `name` that tells it from any other fold, it is checkpointed."""
        journal = self.journal if name and revive else None
        blocks, total, first = work.tasks[-1].stop if work.tasks else 0, None, 0
        if journal and revive and (saved := journal.recall(name)):
            total, first = revive(saved[0]), saved[1]
            del saved
        with progress.bar(work, label, first, self.progress) as done:
            steps = self._together if work.shared and self.client is None else self._apart
            with contextlib.closing(steps(work, total, first, done)) as totals:  # type: ignore[type-var]
                for total, reached in totals:
                    if journal and blocks > 1:
                        journal.offer(name, total, reached, finished=reached == blocks)
        return work.start() if total is None else total

    def gather(self, work: Work[S], label: str, take: Callable[[S], None]) -> None:
        """Hand each task's summary to `take` in this process, in order, instead of merging them."""
        with progress.bar(work, label, 0, self.progress) as done, self._parts(work, 0, done, merged=False) as parts:
            for part, _ in parts:
                take(part)

    @contextlib.contextmanager
    def _parts(
        self, work: Work[S], first: int, done: Callable[[int], None], *, merged: bool = True
    ) -> Iterator[Iterator[tuple[S, int]]]:
        tasks = [task for task in work.tasks if task.start >= first]
        if self.client is None:
            parts = threads.summaries(work, tasks, self.threads, done)
        else:
            parts = cluster.summaries(work, tasks, self.client, self.lanes, done, merged=merged)
        with blas_threads(1), contextlib.closing(parts):  # type: ignore[type-var]
            yield parts

    def _together(
        self, work: Work[S], total: S | None, first: int, done: Callable[[int], None]
    ) -> Iterator[tuple[S, int]]:
        total = work.start() if total is None else total
        with self.team() as workspace:
            for block in range(first, work.tasks[-1].stop if work.tasks else 0):
                work.add(total, block, workspace)
                done(block)
                yield total, block + 1

    def _apart(
        self, work: Work[S], total: S | None, first: int, done: Callable[[int], None]
    ) -> Iterator[tuple[S, int]]:
        with self._parts(work, first, done) as parts:
            for part, reached in parts:
                if total is None:
                    total = part
                else:
                    total.merge(part, Workspace())
                del part
                yield total, reached


@contextlib.contextmanager
def running(memory: object, thread_count: int | None, client: Any, shown: bool | None) -> Iterator[Engine]:
    """The engine for one job."""
    budget, count = Budget.of(memory), parse_threads(thread_count)
    if budget.given is None and thread_count and client is None:
        budget = replace(budget, threads=count)
    with blas_threads(count), loading_within(budget), np.errstate(all="ignore"):  # kernels check their own results
        if client is None:
            yield Engine(budget, count, count, progress=progress.wanted(shown))
            return
        with cluster.connected(client) as client:
            lanes, count, limit = cluster.describe(client)
            if budget.given is None and limit:
                budget = Budget(min(budget.total, limit // 2), budget.reserved)
            yield Engine(budget, count, lanes, client, progress.wanted(shown))
