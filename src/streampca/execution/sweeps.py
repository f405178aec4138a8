"""Passes over runs as they are stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

from numpy.typing import NDArray

from streampca.boxes import Box, Grid, grow, within
from streampca.execution.engine import Engine
from streampca.execution.work import S
from streampca.matrix.run import Run
from streampca.matrix.tiles import Tiles, grid_of, natural_tile, read, reading_bytes
from streampca.numerics.workspace import Workspace

_PART_VALUES = 1 << 17
SWEEP_BYTES = 32 * _PART_VALUES


@dataclass(frozen=True, eq=False)
class Sweep(Generic[S]):
    """A pass over runs as they are stored, which shows `visit` their values in small parts."""

    tiles: Tiles
    start: Callable[[], S]
    visit: Callable[[S, int, Run, Box, NDArray[Any], Workspace], None]
    lanes: int
    shared = False

    @cached_property
    def tasks(self) -> list[range]:
        return self.tiles.tasks(64, 4, self.lanes)

    def bytes_in(self, block: int) -> int:
        return self.tiles.bytes_in(block)

    def add(self, summary: S, block: int, workspace: Workspace) -> None:
        number, box = self.tiles[block]
        run = self.tiles.runs[number]
        values = read(run, box, workspace)
        for part in Grid(box, grow((1,) * len(box), run.shape, run.header.order, _PART_VALUES)):
            self.visit(summary, number, run, part, values[within(part, box)], workspace)


def sweep(
    runs: Sequence[Run],
    start: Callable[[], S],
    visit: Callable[[S, int, Run, Box, NDArray[Any], Workspace], None],
    engine: Engine,
    *,
    summary_bytes: int = 0,
    boxes: Sequence[Box] | None = None,
) -> tuple[Sweep[S], Engine]:
    """The pass, and the engine with as many threads as the budget has room for."""
    each = reading_bytes(runs) + SWEEP_BYTES + summary_bytes
    engine.budget.check(f"reading {runs[0].header.name}", each + 2 * summary_bytes)
    engine = engine.using(max(1, int((engine.budget.room - 2 * summary_bytes) // each)))
    grids = [grid_of(run, natural_tile(run.array.header), boxes and boxes[n]) for n, run in enumerate(runs)]  # type: ignore[arg-type]
    return Sweep(Tiles(runs, grids), start, visit, engine.lanes), engine
