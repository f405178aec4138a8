"""Passes over runs as they are stored, before any mask or step, and the sums that the steps along time need first."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, grow, whole, within
from streampca.execution.engine import Engine
from streampca.execution.passes import Checkpoint, Pass, S, Sums
from streampca.matrix.pieces import known_sums
from streampca.matrix.run import Run
from streampca.matrix.tiles import Tiles, grid_of, natural_tile, read, reading_bytes
from streampca.numerics.workspace import Workspace

_PART_VALUES = 1 << 17
SWEEP_BYTES = 32 * _PART_VALUES
"""The most that a visit's temporaries take."""

Visit = Callable[[S, int, Run, Box, NDArray[Any], Workspace], None]
"""Adds some values to a summary. It is given the summary, the run's number, the run, a box and the values there."""


def sweep(
    runs: Sequence[Run],
    start: Callable[[], S],
    visit: Visit[S],
    engine: Engine,
    label: str,
    *,
    summary_bytes: int = 0,
    boxes: Sequence[Box] | None = None,
    checkpoint: Checkpoint[S] | None = None,
) -> S:
    """Show `visit` the runs' values, or those in `boxes`, in small parts, on as many threads as fit in the budget."""
    thread_bytes = reading_bytes(runs) + SWEEP_BYTES + summary_bytes
    engine.budget.check(f"reading {runs[0].header.name}", thread_bytes + 2 * summary_bytes)
    engine = engine.using(max(1, int((engine.budget.room - 2 * summary_bytes) // thread_bytes)))
    size = engine.tuning.tile_bytes
    boxes = boxes or [whole(run.shape) for run in runs]
    grids = [grid_of(run, natural_tile(run.array.header, size), box) for run, box in zip(runs, boxes, strict=True)]
    tiles = Tiles(runs, grids)
    add = functools.partial(_visit_tile, tiles, visit, min(_PART_VALUES, size // 16))
    return engine.fold(Pass(label, start, add, tiles.bytes_in, tiles.tasks(64, 4, engine.lanes)), checkpoint)


def _visit_tile(tiles: Tiles, visit: Visit[S], part_values: int, summary: S, block: int, workspace: Workspace) -> None:
    number, box = tiles[block]
    run = tiles.runs[number]
    values = read(run, box, workspace)
    for part in Grid(box, grow((1,) * len(box), run.shape, run.header.order, part_values)):
        visit(summary, number, run, part, values[within(part, box)], workspace)


_STAGES = ("anchor", "mean", "trend", "spread")


def _sums_shape(run: Run, stage: str) -> list[int]:
    assert run.steps
    return [run.steps.stages[stage] if axis == run.axes.time else size for axis, size in enumerate(run.shape)]


def _add_to_sums(
    stage: str, total: Sums, number: int, run: Run, box: Box, values: NDArray[Any], workspace: Workspace
) -> None:
    time = run.axes.time
    assert run.steps and time is not None
    known = {name: np.moveaxis(sums, time, 0) for name, sums in known_sums(run, box).items()}
    share = run.steps.apply(np.moveaxis(values, time, 0), box[time], known, workspace, until=stage)
    if number not in total.arrays:
        total.arrays[number] = np.zeros(_sums_shape(run, stage))
    total.arrays[number][(*box[:time], slice(None), *box[time + 1 :])] += np.moveaxis(share, 0, time)


def _first_time_point(run: Run) -> Box:
    assert run.steps
    first = int(run.steps.kept.argmax())
    return tuple(
        slice(first, first + 1) if axis == run.axes.time else part for axis, part in enumerate(whole(run.shape))
    )


def with_series_sums(runs: Sequence[Run], needy: Sequence[int], engine: Engine, name: str) -> tuple[list[Run], int]:
    """Take the sums over each series that the steps need, for the runs whose numbers are in `needy`.

    Where blocks do not hold whole series, a step such as dff cannot be applied to a block without those sums. Returns
    all the runs, with `sums` set in those, and the number of passes that this took.
    """
    runs, passes = list(runs), 0
    for stage in _STAGES:
        numbers = [number for number in needy if (steps := runs[number].steps) and stage in steps.stages]
        if not numbers:
            continue
        chosen = [runs[number] for number in numbers]
        total = sweep(
            chosen,
            Sums,
            functools.partial(_add_to_sums, stage),
            engine,
            f"each series' {stage}",
            summary_bytes=8 * max(math.prod(_sums_shape(run, stage)) for run in chosen),
            boxes=[_first_time_point(run) for run in chosen] if stage == "anchor" else None,
            checkpoint=Checkpoint(f"{name} {stage}", Sums.from_arrays),
        )
        for position, number in enumerate(numbers):
            runs[number] = replace(runs[number], sums={**runs[number].sums, stage: total.arrays[position]})
        passes += stage != "anchor"  # which reads only one time point
    return runs, passes
