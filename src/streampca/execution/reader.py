"""Passes over a matrix, which give each of its pieces to a solver's kernel."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from streampca.execution.blocks import Blocks, Prefetcher, Schedule, is_remote
from streampca.execution.engine import Engine
from streampca.execution.passes import Checkpoint, Collected, Pass, S, Storable
from streampca.execution.staging import staged
from streampca.execution.sweeps import with_series_sums
from streampca.execution.tally import Tally
from streampca.matrix.matrix import Matrix
from streampca.matrix.pieces import Piece
from streampca.numerics.arrays import Arrays, named, under
from streampca.numerics.workspace import Workspace

if TYPE_CHECKING:  # importing it loads Dask
    from streampca.execution.dask_graphs import RowReduction

T = TypeVar("T")
Stored = TypeVar("Stored", bound=Storable)


class Kernel(Protocol[S]):
    """What a pass computes. Picklable, so that a cluster can run it."""

    def start(self) -> S:
        """An empty summary."""

    def add(self, summary: S, piece: Piece, workspace: Workspace) -> None:
        """Add one piece to `summary`."""


@dataclass(frozen=True)
class _MapKernel(Generic[T]):
    """Computes a result for each piece, and hands it to `take`, or else collects it."""

    compute: Callable[[Piece, Workspace], T]
    take: Callable[[T], None] | None

    def start(self) -> Collected:
        return Collected()

    def add(self, summary: Collected, piece: Piece, workspace: Workspace) -> None:
        (self.take or summary.items.append)(self.compute(piece, workspace))


@dataclass
class _Tallied(Generic[S]):
    """A kernel's summary, and the tally of the same blocks."""

    summary: S
    tally: Tally = field(default_factory=Tally)

    def merge(self, other: Self, workspace: Workspace) -> None:
        self.summary.merge(other.summary, workspace)
        self.tally.merge(other.tally, workspace)

    def to_arrays(self: "_Tallied[Stored]") -> Arrays:
        return named(self.summary.to_arrays(), "summary.") | named(self.tally.to_arrays(), "tally.")


def _start(kernel: Kernel[S]) -> _Tallied[S]:
    return _Tallied(kernel.start())


def _add_block(
    blocks: Blocks,
    kernel: Kernel[S],
    tallying: bool,
    prefetcher: Prefetcher | None,
    total: _Tallied[S],
    block: int,
    workspace: Workspace,
) -> None:
    if prefetcher and workspace.threads > 1:
        prefetcher.prepare(block, workspace)
    witness = functools.partial(total.tally.see_tile, blocks.matrix) if tallying else None
    for piece in blocks.pieces(block, workspace, witness):
        if piece.values.size or isinstance(kernel, _MapKernel):  # a result has a place for what is masked
            kernel.add(total.summary, piece, workspace)
            if tallying:
                total.tally.see_piece(blocks.matrix, piece)


@dataclass
class Reader:
    """Makes any number of passes over one matrix, on one schedule."""

    blocks: Blocks
    engine: Engine
    """Its budget is what staging has left."""
    name: str
    """Tells this matrix and schedule from any other in a checkpoint."""
    passes: int
    """How many it has made."""
    tally: Tally | None = None
    """What the first fold noted on its way."""

    @contextlib.contextmanager
    def keeping_buffers(self) -> Iterator[None]:
        """Let the passes inside the block share their buffers, since touching new memory can cost as much as a pass."""
        engine = self.engine
        self.engine = replace(engine, buffers=[{} for _ in range(engine.threads)])
        try:
            yield
        finally:
            self.engine = engine

    def first_piece(self) -> Piece:
        """A look at the data that costs no second read of it."""
        for block in range(len(self.blocks.tiles)):
            stored = self.blocks.ahead[block] = self.blocks.read(block, Workspace())
            for piece in self.blocks.pieces(block, Workspace()):
                if piece.values.size:
                    if self.engine.client is None:
                        self.blocks.ahead[block] = stored
                    return piece
        raise AssertionError("a matrix has values")

    def fold(
        self, kernel: Kernel[Stored], kind: type[Stored], label: str, name: str, reduction: "RowReduction | None" = None
    ) -> Stored:
        """The kernel's summary, a `kind`, of all the pieces. `name` tells this pass from any other in a checkpoint.

        With a `reduction`, each block is a task, and a chunk of the Dask array that it reduces.
        """

        def restore(arrays: Arrays) -> _Tallied[Stored]:
            return _Tallied(kind.from_arrays(under("summary.", arrays)), Tally.from_arrays(under("tally.", arrays)))

        task_tiles = (1, 1) if reduction else self.blocks.schedule.task_tiles
        work = self._pass(kernel, label, task_tiles, tallying=self.tally is None, in_order=not reduction)
        total = self._scheduled.fold(work, Checkpoint(f"{self.name} {name}", restore), reduction)
        self.blocks.ahead.clear()
        self.passes, self.tally = self.passes + 1, self.tally or total.tally
        return total.summary

    def map(
        self, compute: Callable[[Piece, Workspace], T], take: Callable[[T], None], label: str, *, anywhere: bool = False
    ) -> None:
        """One pass that hands `take` the result for each piece, masked or not, from any thread and in any order.

        On a cluster the results travel to this process, unless `take` works `anywhere`.
        """

        def take_all(part: _Tallied[Collected]) -> None:
            for item in part.summary.items:
                take(item)

        sizes = self.blocks.schedule.task_tiles
        if anywhere or self.engine.client is None:
            self._scheduled.fold(self._pass(_MapKernel(compute, take), label, sizes))
        else:  # results that travel are held until their task ends, so those tasks are short
            short = [min(size, 4) for size in sizes]
            self._scheduled.gather(self._pass(_MapKernel(compute, None), label, short), take_all)
        self.passes += 1

    @property
    def _scheduled(self) -> Engine:
        """The engine, with as many threads as the schedule has."""
        return self.engine.using(self.blocks.schedule.threads)

    def _pass(
        self,
        kernel: Kernel[Any],
        label: str,
        task_tiles: Sequence[int],
        *,
        tallying: bool = False,
        in_order: bool = True,
    ) -> Pass[Any]:
        blocks, (most, fewest) = self.blocks, task_tiles
        prefetcher = (
            Prefetcher(blocks) if blocks.schedule.prefetch and in_order and self.engine.client is None else None
        )
        start, add = (
            functools.partial(_start, kernel),
            functools.partial(_add_block, blocks, kernel, tallying, prefetcher),
        )
        tasks = blocks.tiles.tasks(most, fewest, self._scheduled.lanes)
        shared, spare = blocks.schedule.shared, blocks.schedule.spare_summaries
        return Pass(label, start, add, blocks.bytes_in, tasks, shared, is_remote(blocks.matrix), spare)


@contextlib.contextmanager
def open_reader(matrix: Matrix, schedule: Schedule, engine: Engine) -> Iterator[Reader]:
    """A reader, once the data is staged and the steps along time have the sums that they need."""
    name = f"{matrix.rows} x {matrix.columns} {schedule} {engine.lanes}" if engine.journal else ""
    with staged(matrix.runs, schedule, engine) as runs:
        engine = engine.less(schedule.held_bytes)
        runs = [run.with_regressors() for run in runs]
        blocks, passes = Blocks(matrix if tuple(runs) == matrix.runs else matrix.having(runs), schedule), 0
        if needy := [number for number, run in enumerate(runs) if run.steps and blocks.cuts_series(number)]:
            summed, passes = with_series_sums(runs, needy, engine, name)
            blocks = Blocks(matrix.having(summed), schedule)
        yield Reader(blocks, engine, name, passes)
