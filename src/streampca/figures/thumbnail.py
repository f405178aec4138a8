"""A field of any size, reduced in one pass to what a picture can show."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.figures.field import Dimension, Field
from streampca.numerics.workspace import Floats

TRACE_POINTS = 2000
IMAGE_SIDE = 512
MOST_TILES = 16


@dataclass(frozen=True, eq=False)
class Cells:
    """How one dimension is reduced: each cell stands for the `width` indices from its start."""

    dimension: Dimension
    starts: NDArray[np.intp]
    width: int = 1


@dataclass(frozen=True, eq=False)
class Trace:
    """A field along one dimension. The arrays are (cells, layers)."""

    field: Field
    along: Cells
    mean: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Planes:
    """A field as images, one for each combination of the `tiled` cells."""

    field: Field
    tiled: tuple[Cells, ...]
    rows: Cells
    columns: Cells
    mean: Floats
    """(tiles, rows, columns, layers)"""

    @property
    def is_spatial(self) -> bool:
        return all(_is_space(cells.dimension) for cells in (self.rows, self.columns))


def thumbnail(field: Field) -> Trace | Planes:
    shown = _shown_axes(field.dimensions)
    tiled = [axis for axis in range(len(field.shape)) if axis not in shown]
    cells = _slices(field, tiled)
    tiles = math.prod(len(each.starts) for each in cells.values())
    limit = TRACE_POINTS if len(shown) == 1 else IMAGE_SIDE // math.ceil(math.sqrt(tiles))
    for axis in shown:
        width = math.ceil(field.shape[axis] / limit)
        cells[axis] = Cells(field.dimensions[axis], np.arange(0, field.shape[axis], width), width)
    in_order = [cells[axis] for axis in range(len(cells))]

    mean, *extremes = (
        values.transpose(*tiled, *shown, -1).reshape(tiles, *(len(cells[axis].starts) for axis in shown), -1)
        for values in _reduce(field, in_order, extremes=len(shown) == 1)
    )
    if len(shown) == 1:
        return Trace(field, cells[shown[0]], mean[0], extremes[0][0], extremes[1][0])
    return Planes(field, tuple(cells[axis] for axis in tiled), cells[shown[0]], cells[shown[1]], mean)


def _is_space(dimension: Dimension) -> bool:
    return not dimension.is_time and dimension.labels is None and dimension.name not in ("input", "grayordinate")


def _shown_axes(dimensions: tuple[Dimension, ...]) -> list[int]:
    """The axis of a trace, or the vertical and the horizontal axis of images."""
    long = {each.name: axis for axis, each in enumerate(dimensions) if each.size > 1}
    if len(long) < 2:
        return list(long.values()) or [0]
    if "y" in long and "x" in long:
        return [long["y"], long["x"]]
    best = sorted(long.values(), key=lambda axis: (_is_space(dimensions[axis]), dimensions[axis].size))[-2:]
    return sorted(best, key=lambda axis: (dimensions[axis].is_time, axis))


def _slices(field: Field, axes: list[int]) -> dict[int, Cells]:
    """Evenly spaced indices along each of `axes`, with at most MOST_TILES combinations."""
    cells, room = {}, MOST_TILES
    for done, axis in enumerate(sorted(axes, key=lambda axis: field.shape[axis])):
        size = field.shape[axis]
        count = min(size, int(room ** (1 / (len(axes) - done)) + 1e-9))
        cells[axis] = Cells(field.dimensions[axis], (2 * np.arange(count) + 1) * size // (2 * count))
        room //= count
    return cells


def _reduce(field: Field, cells: list[Cells], *, extremes: bool) -> list[Floats]:
    """The mean in each cell, then the least and the greatest value if asked. NaN where a cell holds none."""
    shape = tuple(len(each.starts) for each in cells)
    total, count = np.zeros((*shape, field.layers)), np.zeros((*shape, 1))
    bounds = {how: np.full(total.shape, np.nan) for how in (np.fmin, np.fmax) if extremes}
    for box, values in field.blocks():
        target = _cells_in(box, cells)
        if any(part.start == part.stop for part in target):
            continue
        for how, bound in bounds.items():
            bound[target] = how(bound[target], _pool(how, values, box, target, cells))
        missing = np.isnan(values[..., :1])  # a point is masked in every layer or in none
        total[target] += _pool(np.add, np.where(missing, 0, values), box, target, cells)
        count[target] += _pool(np.add, 1.0 - missing, box, target, cells)
    count[count == 0] = np.nan
    total /= count
    return [total, *bounds.values()]


def _cells_in(box: Box, cells: list[Cells]) -> Box:
    return tuple(
        slice(*np.searchsorted(each.starts, [part.start - each.width + 1, part.stop]))
        for part, each in zip(box, cells, strict=True)
    )


def _pool(how: Any, values: Floats, box: Box, target: Box, cells: list[Cells]) -> Floats:
    """`values`, which lie in `box`, combined within each of the cells `target`."""
    for axis, each in enumerate(cells):
        starts = np.maximum(each.starts[target[axis]] - box[axis].start, 0)
        values = values.take(starts, axis) if each.width == 1 else how.reduceat(values, starts, axis)
    return values
