"""A pass's tasks on this machine's threads, with their summaries merged in a fixed tree.

Tasks go in waves of a power of two. Within a wave, neighbours are merged in the pool as soon as both are there, so the
order of the sums does not depend on timing, and tasks that end behind a slow one give up their memory to new ones.
"""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Generic

import numpy as np

from streampca.execution.passes import Pass, S, run_task
from streampca.numerics.workspace import Buffers, Workspace
from streampca.system.blas import inherited_limit
from streampca.system.resources import available_cores

_Node = tuple[int, int]
"""A stretch of tasks: the position of the first, and a power of two that is their count unless the tasks end sooner."""


def running_threads(threads: int, *, remote: bool = False) -> int:
    """Return how many of `threads` to start. More than there are cores only help while they wait for a network."""
    return threads if remote else min(threads, available_cores())


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Return a pool whose threads keep the caller's limit on BLAS."""
    return ThreadPoolExecutor(threads, "streampca", inherited_limit())


def on_threads(
    work: Pass[S],
    tasks: Sequence[range],
    threads: int,
    done: Callable[[int], None],
    *,
    merged: bool = True,
    buffers: Sequence[Buffers] = (),
) -> Iterator[tuple[S, int]]:
    """Yield each wave's summary, or without `merged` each task's, in order, with the number of the block after it.

    At most `threads + 1 + work.spare_summaries` exist at once, including the one that was yielded last. The
    threads use the `buffers` of an earlier pass, if there are any.
    """
    if threads == 1 or len(tasks) == 1:
        workspace = Workspace(buffers=next(iter(buffers), None))
        for task in tasks:
            yield run_task(work, task, workspace, done), task.stop
        return
    tree = _Tree(work, tasks, threads, 1 << (threads - 1).bit_length() if merged else 1, done, buffers)
    try:
        for start in range(0, len(tasks), tree.wave):
            yield tree.wave_at(start), tasks[min(start + tree.wave, len(tasks)) - 1].stop
    finally:
        tree.close()


class _Tree(Generic[S]):
    """Hands tasks and merges to a pool. Only the thread that asks for the waves keeps its books."""

    def __init__(
        self,
        work: Pass[S],
        tasks: Sequence[range],
        threads: int,
        wave: int,
        done: Callable[[int], None],
        buffers: Sequence[Buffers],
    ) -> None:
        self.wave, self._work, self._tasks, self._done = wave, work, tasks, done
        self._threads = running_threads(threads, remote=work.remote)
        self._most_summaries = threads + 1 + work.spare_summaries
        self._pool, self._own, self._is_stopping = thread_pool(self._threads), threading.local(), False
        self._spare_buffers, self._started, self._summaries = iter(buffers), 0, 0
        self._running: dict[Future[S], _Node] = {}
        self._ended: queue.SimpleQueue[Future[S]] = queue.SimpleQueue()
        self._waiting: dict[_Node, S] = {}
        self._failures: dict[int, BaseException] = {}

    def wave_at(self, start: int) -> S:
        """Return the summary of the wave that begins with this task. The caller has let go of the one before."""
        self._summaries -= start > 0
        while True:
            self._start_tasks()
            if (start, self.wave) in self._waiting:
                return self._waiting.pop((start, self.wave))
            # The error is that of the earliest task, whichever thread fails first.
            if self._failures and all(first > min(self._failures) for first, _ in self._running.values()):
                raise self._failures[min(self._failures)]
            self._take(self._ended.get())

    def close(self) -> None:
        self._is_stopping = True
        self._pool.shutdown(cancel_futures=True)
        self._waiting.clear()  # a traceback can keep this object alive
        self._running.clear()

    def _start_tasks(self) -> None:
        room = min(self._threads - len(self._running), self._most_summaries - self._summaries)
        for task in () if self._failures else self._tasks[self._started : self._started + max(0, room)]:
            self._watch(self._pool.submit(self._run, task), (self._started, 1))
            self._started, self._summaries = self._started + 1, self._summaries + 1

    def _watch(self, future: Future[S], node: _Node) -> None:
        self._running[future] = node
        future.add_done_callback(self._ended.put)

    def _take(self, future: Future[S]) -> None:
        """Merge a summary that is ready with its neighbour, or keep it until that one is."""
        first, count = self._running.pop(future)
        if error := future.exception():
            self._failures[first] = error
            return
        self._summaries -= count > 1
        while count < self.wave and first ^ count >= len(self._tasks):  # the last wave lacks some neighbours
            count *= 2
        self._waiting[first, count] = future.result()
        if count < self.wave and (first ^ count, count) in self._waiting:
            first &= ~count
            pair = [self._waiting.pop((first, count)), self._waiting.pop((first + count, count))]
            self._watch(self._pool.submit(_merge, pair), (first, 2 * count))

    def _run(self, task: range) -> S:
        if not hasattr(self._own, "workspace"):
            self._own.workspace = Workspace(buffers=next(self._spare_buffers, None))
        return run_task(self._work, task, self._own.workspace, self._after_block)

    def _after_block(self, block: int) -> None:
        if self._is_stopping:
            raise CancelledError
        self._done(block)


def _merge(pair: list[S]) -> S:
    """Merge the second summary into the first. The list is emptied, so that the pool keeps neither alive."""
    with np.errstate(all="ignore"):  # kernels check their own results
        pair[0].merge(pair.pop(), Workspace())
    return pair.pop()
