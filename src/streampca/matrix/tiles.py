"""Tiles: the boxes in which runs are read, cut where their chunks are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, UnevenGrid, grow, locate, shape_of, whole, within
from streampca.formats import Header, allocate
from streampca.matrix.selection import read_into
from streampca.numerics.workspace import Workspace

if TYPE_CHECKING:  # a run's own overlays are read in tiles
    from streampca.matrix.run import Run

_STRETCH_BYTES = 32 << 10  # shorter reads cost more in calls than in bytes
TILE_BYTES = 2 << 20


def unit_of(header: Header) -> Shape:
    """The smallest box that can be read at full speed."""
    if header.sequential:
        return tuple(1 if axis == header.order[0] else size for axis, size in enumerate(header.shape))
    if header.read_cost and math.prod(header.chunks) == 1:
        return grow(header.chunks, header.shape, header.order, _STRETCH_BYTES // header.dtype.itemsize)
    return header.chunks


def phase_of(run: Run, tile: Shape) -> Shape:
    """Return how far to shift tiles along each axis to meet the file's chunks, if a selection starts inside one."""
    if run.staged:
        return (0,) * len(tile)
    return tuple(phase * (step < size) for phase, step, size in zip(run.view.phase, tile, run.shape, strict=True))


def grid_of(run: Run, tile: Shape, box: Box | None = None) -> Grid:
    """Cut `box`, or the whole run, into tiles of the shape `tile` that line up with the file's chunks."""
    if run.header.edges and not run.staged:
        return UnevenGrid(box or whole(run.shape), tile, (), run.header.order, run.header.edges)
    return Grid(box or whole(run.shape), tile, phase_of(run, tile), run.header.order)


def read(run: Run, box: Box, workspace: Workspace, buffer: NDArray[np.uint8] | None = None) -> NDArray[Any]:
    """Read `box` on all of the workspace's threads. The result is valid until the workspace's next read."""
    header, shape = run.array.header, shape_of(box)
    if buffer is None:
        buffer = workspace.bytes("tile", math.prod(shape) * header.dtype.itemsize)
    out = allocate(header, shape, buffer)
    if workspace.threads == 1 or header.sequential or not header.read_cost:
        out = run.array.read(box, out)
    else:
        share = grow(unit_of(header), header.shape, header.order, -(-out.size // workspace.threads))
        workspace.each(lambda part: read_into(run.array, part, out[within(part, box)]), list(grid_of(run, share, box)))
    if run.staged is None:
        run.view.verify_after(box)
    return out


@dataclass(frozen=True, eq=False)
class Tiles:
    """The tiles of several runs, in one numbering. Indexing gives a tile's run number and its box."""

    runs: Sequence[Run]
    grids: Sequence[Grid]

    @cached_property
    def starts(self) -> list[int]:
        return list(itertools.accumulate(map(len, self.grids), initial=0))

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, number: int) -> tuple[int, Box]:
        run, position = locate(self.starts, number)
        return run, self.grids[run][position]

    def bytes_in(self, number: int) -> int:
        run, box = self[number]
        return math.prod(shape_of(box)) * self.runs[run].header.dtype.itemsize

    def tasks(self, most: int, fewest: int, lanes: int) -> list[range]:
        """Group the tiles into tasks as `taper` does; or into one task a run, if any can only be read in order."""
        if any(run.array.header.sequential for run in self.runs):
            return [range(*ends) for ends in itertools.pairwise(self.starts) if ends[0] < ends[1]]
        return taper(len(self), most, fewest, lanes)


def taper(count: int, most: int, fewest: int, lanes: int) -> list[range]:
    """Tasks of `most` blocks, shrinking to `fewest` towards the end so that the lanes finish together."""
    tasks, start = [], 0
    fewest = min(fewest, math.ceil(count / lanes))
    while start < count:
        length = max(fewest, min(most, (count - start) // (2 * lanes)))
        tasks.append(range(start, min(count, start + length)))
        start += length
    return tasks


def natural_tile(header: Header, size: int = TILE_BYTES) -> Shape:
    """A tile of whole chunks and about `size` bytes, in the order in which the array is stored."""
    return grow(unit_of(header), header.shape, header.order, size // header.dtype.itemsize)


def tile_bytes(header: Header) -> int:
    """The memory that reading one natural tile takes."""
    return math.prod(natural_tile(header)) * header.dtype.itemsize + header.read_memory


def reading_bytes(runs: Sequence[Run]) -> int:
    """What one thread needs to read the runs' natural tiles."""
    return max(tile_bytes(run.array.header) for run in runs)
