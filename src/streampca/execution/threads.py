"""The fold on this machine's threads."""

import collections
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from streampca.execution.work import S, Work, run_task
from streampca.numerics.workspace import Workspace


def summaries(
    work: Work[S], tasks: Sequence[range], threads: int, done: Callable[[int], None]
) -> Iterator[tuple[S, int]]:
    """Each task's summary, in order, with the number of the block after it. At most `threads + 1` exist at once."""
    if threads == 1 or len(tasks) == 1:
        workspace = Workspace()
        for task in tasks:
            yield run_task(work, task, workspace, done), task.stop
        return
    stopping, own = threading.Event(), threading.local()

    def after_block(block: int) -> None:
        if stopping.is_set():
            raise CancelledError
        done(block)

    def run(task: range) -> tuple[S, int]:
        return run_task(work, task, vars(own).setdefault("worker", Workspace()), after_block), task.stop

    pool = ThreadPoolExecutor(threads, "streampca")
    waiting: collections.deque[Future[tuple[S, int]]] = collections.deque()
    try:
        for task in tasks:
            waiting.append(pool.submit(run, task))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
