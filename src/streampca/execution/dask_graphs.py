"""Blocks as a Dask array, and the fold in which Dask's own linear algebra reduces that array."""

import collections
import contextlib
import functools
import itertools
import operator
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import dask.array
import dask.threaded
import numpy as np
from numpy.typing import DTypeLike

from streampca.execution.cluster import merge_parts, run_blocks
from streampca.execution.passes import Pass
from streampca.execution.pool import running_threads, thread_pool
from streampca.execution.serialization import Failure, SharedPass
from streampca.numerics.arrays import Floats
from streampca.numerics.workspace import Workspace

ON_WORKERS = 2
"""How many chunks a share has for each thread of a cluster. A worker may read them all before it reduces any."""
_MOST_HERE = 16
_LONGEST_TASK = 64  # blocks


def unique_name(label: str) -> str:
    """A name for some tasks that no others have. Dask's dashboard shows it as `streampca-LABEL`."""
    return f"streampca-{label}-0{uuid.uuid4().hex}"  # a token of letters alone would be shown as a word


def array_of(
    label: str, tasks: Sequence[Any], chunks: Sequence[Sequence[int]], dtype: DTypeLike, inputs: Mapping[Any, Any]
) -> dask.array.Array:
    """A matrix with these `chunks`, which `tasks` compute, in C order. They may use the keys of `inputs`."""
    name = unique_name(label)
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    graph = {**inputs, **dict(zip(keys, tasks, strict=True))}
    return dask.array.Array(graph, name, tuple(map(tuple, chunks)), meta=np.empty((0, 0), dtype))


@dataclass(frozen=True)
class RowReduction:
    """Folds a pass whose kernel leaves rows in a factor, by one Dask graph for each share of its blocks.

    Each block is a chunk of a Dask array, which `compress` turns into a few rows with the same scatter. The moments
    and the tally go round that array, so that a block is read once. A checkpoint can follow each share.
    """

    compress: Callable[[dask.array.Array], dask.array.Array]
    height: int
    """No chunk has more rows."""
    width: int

    def share(self, tasks: Sequence[range], lanes: int, chunks_each: int = ON_WORKERS) -> int:
        """How many of the first `tasks` make the next share: at least one for each lane."""
        ends = range(lanes, min(len(tasks), lanes * chunks_each))
        is_enough = (end for end in ends if tasks[end].start - tasks[0].start >= lanes * chunks_each)
        return next(is_enough, lanes * chunks_each)

    def run(self, blocks: range, shared: SharedPass) -> tuple[Floats, Any]:
        """The task that reads: the rows of these blocks, and the rest of their summary."""
        part, nothing = run_blocks(blocks, shared), np.empty((0, self.width))
        if isinstance(part, Failure):
            return nothing, part
        rows, part.summary.rows = part.summary.rows, nothing
        return rows, part

    def graph(self, reads: Mapping[Any, Any]) -> tuple[dict[Any, Any], str]:
        """The graph of a share and the key of its summary. `reads` has a task or a future of `run` for each chunk."""
        # With a chunk of zeros, the array has a row even if all are masked, and is never one chunk, of which Dask's
        # SVD would read the block again in a graph of its own.
        tasks = [*((operator.getitem, key, 0) for key in reads), (functools.partial(np.zeros, (1, self.width)),)]
        # Masks make chunks shorter than this. Only the left singular vectors, which are never computed, would mind.
        heights = [self.height] * len(tasks)
        factor = self.compress(array_of("rows", tasks, (heights, [self.width]), np.float64, reads))
        moments, summary = unique_name("moments"), unique_name("merge")
        rests: dict[Any, Any] = {(moments, number): (operator.getitem, key, 1) for number, key in enumerate(reads)}
        return {**factor.dask, **rests, summary: (_summary_of, (factor.name, 0, 0), *rests)}, summary

    def on_threads(
        self, work: Pass[Any], tasks: Sequence[range], team: Workspace, done: Callable[[int], None]
    ) -> Iterator[tuple[Any, int]]:
        """Each share's summary, in order, with the number of the block after it, by Dask's threaded scheduler."""
        lanes, stopping = 1 if work.shared else team.threads, threading.Event()
        if work.shared:  # one share runs at a time, so a stream can be cut for checkpoints and still be read in order
            tasks = [task[start:][:_LONGEST_TASK] for task in tasks for start in range(0, len(task), _LONGEST_TASK)]
        # This scheduler reduces a chunk before it reads another. What piles up is the factors, to one chunk's size.
        chunks_each = max(ON_WORKERS, min(_MOST_HERE, self.height // self.width))

        def after_block(block: int) -> None:
            if stopping.is_set():
                raise CancelledError
            done(block)

        shared = SharedPass(work, after_block, (lambda: team) if work.shared else Workspace)
        waiting: collections.deque[tuple[Future[Any], int]] = collections.deque()
        # Two shares are under way, so that the threads have work while the last steps of one run on a single thread.
        most = min(2, lanes)
        with ThreadPoolExecutor(most, "streampca") as schedulers, contextlib.ExitStack() as stack:
            pool = thread_pool(running_threads(lanes, remote=work.remote))
            stack.callback(pool.shutdown, cancel_futures=True)
            stack.callback(stopping.set)
            while tasks or waiting:
                if tasks and len(waiting) < most:
                    count, name = self.share(tasks, lanes, chunks_each), unique_name("blocks")
                    share, tasks = tasks[:count], tasks[count:]
                    reads = {(name, task.start): (functools.partial(self.run, task, shared),) for task in share}
                    # Dask's global callbacks are left out, since two schedulers at once would lose them.
                    future = schedulers.submit(dask.threaded.get, *self.graph(reads), pool=pool, callbacks=())
                    waiting.append((future, share[-1].stop))
                    continue
                future, reached = waiting.popleft()
                if isinstance(future.result(), Failure):
                    raise future.result().error()
                yield future.result(), reached


def _summary_of(rows: Floats, *rests: Any) -> Any:
    """The summary of a share, from its compressed rows and the rest of each chunk's summary."""
    total = merge_parts(*rests)
    if not isinstance(total, Failure):
        total.summary.add_rows(rows, Workspace())
    return total
