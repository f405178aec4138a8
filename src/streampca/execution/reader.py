"""Passes over a matrix: a kernel's summary of all its pieces."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol

from numpy.typing import NDArray

from streampca.execution.blocks import Blocks
from streampca.execution.engine import Engine
from streampca.execution.schedule import Schedule
from streampca.execution.series_sums import with_sums
from streampca.execution.staging import staged
from streampca.execution.tally import Tally
from streampca.execution.work import Collected, S, T, unflatten
from streampca.matrix.matrix import Matrix
from streampca.matrix.pieces import Piece
from streampca.numerics.workspace import Workspace

Compute = Callable[[Piece, Workspace], T]


class Kernel(Protocol[S]):
    def start(self) -> S: ...

    def add(self, summary: S, piece: Piece, workspace: Workspace) -> None: ...


@dataclass(frozen=True)
class _Mapping(Generic[T]):
    compute: Compute[T]
    take: Callable[[T], None] | None

    def start(self) -> Collected:
        return Collected()

    def add(self, summary: Collected, piece: Piece, workspace: Workspace) -> None:
        (self.take or summary.items.append)(self.compute(piece, workspace))


@dataclass
class _Tallied(Generic[S]):
    summary: S
    tally: Tally = field(default_factory=Tally)

    def merge(self, other: "_Tallied[S]", workspace: Workspace) -> None:
        self.summary.merge(other.summary, workspace)
        self.tally.merge(other.tally, workspace)


@dataclass(frozen=True, eq=False)
class _Pass(Generic[S]):
    blocks: Blocks
    kernel: Kernel[S]
    tasks: list[range]
    shared: bool
    tallying: bool = False
    every_piece: bool = False
    """Even those that are masked entirely."""

    def bytes_in(self, block: int) -> int:
        return self.blocks.bytes_in(block)

    def start(self) -> _Tallied[S]:
        return _Tallied(self.kernel.start())

    def add(self, total: _Tallied[S], block: int, workspace: Workspace) -> None:
        matrix = self.blocks.matrix
        witness = functools.partial(total.tally.see_tile, matrix) if self.tallying else None
        for piece in self.blocks.pieces(block, workspace, witness):
            if piece.values.size or self.every_piece:
                self.kernel.add(total.summary, piece, workspace)
                if self.tallying:
                    total.tally.see_piece(matrix, piece)


@dataclass
class Reader:
    blocks: Blocks
    engine: Engine
    """Its budget is what staging has left."""
    planned_room: float
    """The room that the plan was made for."""
    name: str
    passes: int
    tally: Tally | None

    @property
    def matrix(self) -> Matrix:
        return self.blocks.matrix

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

    def fold(self, kernel: Kernel[S], kind: type[S], label: str, name: str) -> S:
        """One pass. `name` tells it from any other that a checkpoint could hold."""

        def revive(arrays: Mapping[str, NDArray[Any]]) -> _Tallied[S]:
            return _Tallied(unflatten(kind, arrays, "summary."), unflatten(Tally, arrays, "tally."))

        way = self.blocks.schedule
        work = _Pass(self.blocks, kernel, self._tasks(*way.task_tiles), way.shared, tallying=self.tally is None)
        total = self.engine.using(way.threads).fold(work, label, f"{self.name} {name}", revive)
        self.blocks.ahead.clear()
        self.passes, self.tally = self.passes + 1, self.tally or total.tally
        return total.summary

    def map(self, compute: Compute[T], take: Callable[[T], None], label: str, *, anywhere: bool = False) -> None:
        """One pass that hands `take` the result for each piece, masked or not, from any thread and in any order.

        On a cluster the results travel to this process, unless `take` works `anywhere`.
        """

        def take_all(part: _Tallied[Collected]) -> None:
            for item in part.summary.items:
                take(item)

        way, on_the_spot = self.blocks.schedule, anywhere or self.engine.client is None
        kernel = _Mapping(compute, take if on_the_spot else None)
        # Results that travel are held until their task ends, so those tasks are short.
        sizes = way.task_tiles if on_the_spot else tuple(min(size, 4) for size in way.task_tiles)
        work = _Pass(self.blocks, kernel, self._tasks(*sizes), way.shared, every_piece=True)
        if on_the_spot:
            self.engine.using(way.threads).fold(work, label)
        else:
            self.engine.gather(work, label, take_all)
        self.passes += 1

    def _tasks(self, most: int, fewest: int) -> list[range]:
        return self.blocks.tiles.tasks(most, fewest, self.engine.using(self.blocks.schedule.threads).lanes)


@contextlib.contextmanager
def reading(matrix: Matrix, schedule: Schedule, engine: Engine, *, tallying: bool = True) -> Iterator[Reader]:
    name = f"{matrix.rows} x {matrix.columns} {schedule} {engine.lanes}" if engine.journal else ""
    with staged(matrix.runs, schedule, engine) as runs:
        room, engine = engine.budget.room, engine.less(schedule.held_bytes)
        runs = [run.with_regressors() for run in runs]
        blocks, passes = Blocks(matrix if tuple(runs) == matrix.runs else matrix.having(runs), schedule), 0
        if needy := [number for number, run in enumerate(runs) if run.steps and blocks.cuts_series(number)]:
            summed, passes = with_sums(runs, needy, engine, name)
            blocks = Blocks(matrix.having(summed), schedule)
        yield Reader(blocks, engine, room, name, passes, None if tallying else Tally())
