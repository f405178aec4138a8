"""Reading the next blocks while threads that share a block compute on it."""

import functools
from concurrent.futures import Future
from typing import Any

from numpy.typing import NDArray

from streampca.execution.blocks import Blocks
from streampca.numerics.workspace import Workspace


class Prefetcher:
    """Keeps `Schedule.prefetch` tiles under way during one pass, each on one thread and in a buffer of its own."""

    def __init__(self, blocks: Blocks) -> None:
        is_stream = any(run.array.header.sequential for run in blocks.matrix.runs)  # which must be read in order
        self._blocks, self._depth = blocks, 1 if is_stream else blocks.schedule.prefetch
        self._buffers = [Workspace() for _ in range(self._depth + 1)]
        self._reads: dict[int, Future[list[NDArray[Any]]]] = {}

    def prepare(self, block: int, team: Workspace) -> None:
        """Put the block's tile where `Blocks.pieces` finds it. The block before it must be finished with."""
        ahead, last = self._blocks.ahead, min(block + self._depth, len(self._blocks.tiles) - 1)
        for later in range(block, min(block + self._depth, last + 1)):
            self._start(later, team)
        if block not in ahead:
            ahead[block] = self._reads.pop(block).result()
        self._start(last, team)

    def _start(self, block: int, team: Workspace) -> None:
        if block not in self._reads and block not in self._blocks.ahead:
            buffer = self._buffers[block % len(self._buffers)]
            self._reads[block] = team.submit(functools.partial(self._blocks.read, block, buffer))
