"""How the passes over a matrix are cut, staged and shared among threads."""

import math
from dataclasses import dataclass
from typing import Literal

from streampca.boxes import Shape, grow
from streampca.costs import Side
from streampca.matrix.run import Run

Staging = Literal["none", "memory", "scratch"]


@dataclass(frozen=True)
class Schedule:
    side: Side
    lines: int
    """In a piece."""
    tile_lines: int
    bytes: int
    seconds: float
    staging: Staging = "none"
    threads: int = 1
    shared: bool = True
    """Whether the threads work on one block together, rather than each on its own."""
    aligned: bool = True
    """Whether tiles are whole chunks. If not, some chunks are decoded more than once."""
    task_tiles: tuple[int, int] = (1, 1)
    """The most and the fewest in a task."""
    early_passes: int = 0
    """For the sums of the series."""
    staging_values: int = 0
    """In a tile that is copied to scratch."""
    held_bytes: int = 0
    scratch_bytes: int = 0


def line_axes(run: Run, side: Side) -> Shape:
    """The axes that blocks are cut along, as they are stored."""
    return run.sample_order if side == "rows" else tuple(axis for axis in run.header.order if axis in run.axes.features)


def block_shape(run: Run, side: Side, unit: Shape, lines: int) -> Shape:
    """A multiple of `unit` along the line axes that has about `lines` lines, and the whole of the other axes."""
    axes, shape = line_axes(run, side), run.shape
    cut = [axis for axis in axes if not (axis == run.axes.time and run.averages)]
    least = [unit[axis] if axis in cut else size for axis, size in enumerate(shape)]
    return grow(least, shape, cut, lines * (math.prod(shape) // lines_in(shape, axes)))


def lines_in(shape: Shape, axes: Shape) -> int:
    return math.prod(shape[axis] for axis in axes)
