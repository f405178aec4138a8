"""The passes that the steps along time need first, where blocks do not hold whole series."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, whole
from streampca.execution.engine import Engine
from streampca.execution.sweeps import sweep
from streampca.execution.work import Sums, unflatten
from streampca.matrix.pieces import known_sums
from streampca.matrix.run import Run
from streampca.numerics.workspace import Workspace

_STAGES = ("anchor", "mean", "trend", "spread")


def _shape(run: Run, stage: str) -> list[int]:
    assert run.steps
    return [run.steps.stages[stage] if axis == run.axes.time else size for axis, size in enumerate(run.shape)]


def _visit(
    stage: str, total: Sums, number: int, run: Run, box: Box, values: NDArray[Any], workspace: Workspace
) -> None:
    time = run.axes.time
    assert run.steps and time is not None
    known = {name: np.moveaxis(sums, time, 0) for name, sums in known_sums(run, box).items()}
    share = run.steps.apply(np.moveaxis(values, time, 0), box[time], known, workspace, until=stage)
    if number not in total.arrays:
        total.arrays[number] = np.zeros(_shape(run, stage))
    total.arrays[number][(*box[:time], slice(None), *box[time + 1 :])] += np.moveaxis(share, 0, time)


def _first_time_point(run: Run) -> Box:
    assert run.steps
    first = int(run.steps.kept.argmax())
    return tuple(
        slice(first, first + 1) if axis == run.axes.time else part for axis, part in enumerate(whole(run.shape))
    )


def with_sums(runs: Sequence[Run], needy: Sequence[int], engine: Engine, name: str) -> tuple[list[Run], int]:
    """The runs, of which the `needy` now know the sums of their series; and the passes that this took."""
    runs, passes = list(runs), 0
    for stage in _STAGES:
        numbers = [number for number in needy if (steps := runs[number].steps) and stage in steps.stages]
        if not numbers:
            continue
        chosen = [runs[number] for number in numbers]
        work, allowed = sweep(
            chosen,
            Sums,
            functools.partial(_visit, stage),
            engine,
            summary_bytes=8 * max(math.prod(_shape(run, stage)) for run in chosen),
            boxes=[_first_time_point(run) for run in chosen] if stage == "anchor" else None,
        )
        total = allowed.fold(work, f"each series' {stage}", f"{name} {stage}", functools.partial(unflatten, Sums))
        for position, number in enumerate(numbers):
            runs[number] = replace(runs[number], sums={**runs[number].sums, stage: total.arrays[position]})
        passes += stage != "anchor"
    return runs, passes
