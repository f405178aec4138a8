"""Decoding the inputs once, into memory or a scratch file, where blocks would cut across their chunks."""

import bisect
import contextlib
import functools
import itertools
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Grid, Shape, grow, overlap, shape_of, whole, within
from streampca.budget import format_size
from streampca.errors import StoreError
from streampca.execution.blocks import Schedule, block_shape, line_axes
from streampca.execution.engine import Engine
from streampca.execution.passes import Collected, Pass
from streampca.formats import Array, allocate
from streampca.formats.binary import box_io
from streampca.formats.objects.numpy_array import NumpyArray
from streampca.matrix.run import Run
from streampca.matrix.selection import read_into
from streampca.matrix.tiles import Tiles, grid_of, natural_tile, read, reading_bytes, unit_of
from streampca.numerics.workspace import Workspace
from streampca.system.scratch import scratch_folder


class _MemoryCopy(NumpyArray):
    """A run's values in memory, in their stored type and order."""

    def __init__(self, run: Run) -> None:
        super().__init__(allocate(run.header, run.shape))
        self.header = replace(self.header, order=run.header.order)

    def fill(self, run: Run, box: Box, workspace: Workspace) -> None:
        read_into(run.view, box, self.values[box])
        run.view.verify_after(box)


class _TiledMemoryCopy(Array):
    """A run's values in memory, with each tile that will be read in one stretch, which makes a pass a fifth faster."""

    def __init__(self, run: Run, wanted: Grid) -> None:
        self._tile = wanted.tile
        self._tiles: dict[Shape, tuple[Box, NDArray[Any]]] = {}
        memory = np.empty(math.prod(run.shape) * run.header.dtype.itemsize, np.uint8)
        for box in wanted:
            self._tiles[self._key(box)] = box, (values := allocate(run.header, shape_of(box), memory))
            memory = memory[values.nbytes :]
        self.header = replace(run.header, chunks=wanted.tile, read_cost=0.0, read_memory=0, sequential=False)

    def _key(self, box: Box) -> Shape:
        return tuple(part.start // size for part, size in zip(box, self._tile, strict=True))

    def _parts(self, box: Box) -> Iterator[tuple[Box, NDArray[Any]]]:
        """Each part of `box` that lies in one tile, and the view of it there."""
        for part in Grid(box, self._tile):
            tile, values = self._tiles[self._key(part)]
            yield within(part, box), values[within(part, tile)]

    def fill(self, run: Run, box: Box, workspace: Workspace) -> None:
        values = read(run, box, workspace)
        for part, target in self._parts(box):
            target[...] = values[part]

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        for part, values in self._parts(box):
            if values.shape == out.shape:
                return values
            out[part] = values
        return out


class _ScratchCopy(Array):
    """A run's values in a scratch file, stored as contiguous cells.

    A cell is the intersection of a box that is written with a box that will be read, so that both writing and reading
    move long stretches of bytes.
    """

    def __init__(self, run: Run, written: Grid, wanted: Grid, folder: str, descriptor: int, offset: int) -> None:
        # The cells of a tile that will be read lie together, since it is read more often than it is written.
        self._nesting = sorted(run.header.order, key=lambda axis: wanted.tile[axis] == run.shape[axis])
        self._folder, self._descriptor, self._offset = folder, descriptor, offset
        self._cuts = [
            sorted({0, size, *written.cuts(axis)[1:], *wanted.cuts(axis)[1:]}) for axis, size in enumerate(run.shape)
        ]
        chunks = tuple(map(min, written.tile, wanted.tile))
        self.header = replace(run.header, chunks=chunks, read_cost=costs.READ, read_memory=1 << 20, sequential=False)

    def _cells(self, box: Box) -> Iterator[tuple[Box, int]]:
        """The cells that `box` touches, each with its place in the file."""
        header = self.header
        ends = [
            cuts[bisect.bisect_right(cuts, part.start) - 1 : bisect.bisect_left(cuts, part.stop) + 1]
            for cuts, part in zip(self._cuts, box, strict=True)
        ]
        for cell in itertools.product(*([slice(*pair) for pair in itertools.pairwise(cuts)] for cuts in ends)):
            before, slab = 0, math.prod(header.shape)
            for axis in self._nesting:
                slab //= header.shape[axis]
                before += cell[axis].start * slab
                slab *= cell[axis].stop - cell[axis].start
            yield cell, self._offset + before * header.dtype.itemsize

    def _joined_cells(self, box: Box) -> Iterable[tuple[Box, int]]:
        """`_cells`; or all of them as one, where they differ only along the slowest axis and lie end to end."""
        slowest = self.header.order[0]
        first, offset = next(self._cells(box))
        whole_length = (*first[:slowest], slice(0, self.header.shape[slowest]), *first[slowest + 1 :])
        later = self._nesting[self._nesting.index(slowest) + 1 :]
        is_one = whole_length == box and all(len(self._cuts[axis]) == 2 for axis in later)
        return [(box, offset)] if is_one else self._cells(box)

    def fill(self, run: Run, box: Box, workspace: Workspace) -> None:
        values = read(run, box, workspace)
        with _scratch_errors(self._folder):
            for cell, offset in self._cells(box):
                stored = values[within(cell, box)].transpose(self.header.order)
                box_io.write_box(self._descriptor, offset, stored.shape, whole(stored.shape), stored)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        order = self.header.order
        for cell, offset in self._joined_cells(box):
            part = overlap(cell, box)
            assert part
            stored, inner = (tuple(each[axis] for axis in order) for each in (cell, within(part, cell)))
            target = out[within(part, box)].transpose(order)
            box_io.read_box(self._descriptor, offset, shape_of(stored), self.header.dtype, inner, target)
        return out


_Copy = _MemoryCopy | _TiledMemoryCopy | _ScratchCopy


def _copy_tile(tiles: Tiles, copies: Sequence[_Copy], summary: Collected, block: int, workspace: Workspace) -> None:
    number, box = tiles[block]
    copies[number].fill(tiles.runs[number], box, workspace)


@contextlib.contextmanager
def _scratch_errors(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"cannot write a scratch file in {folder}: {error.strerror}. Point TMPDIR at another disk"
        ) from None


def checked_scratch(size: int) -> str:
    """The folder for a scratch file of `size` bytes, if it has room for one."""
    folder = scratch_folder(size)
    if (free := shutil.disk_usage(folder).free) < size:
        raise StoreError(
            f"this job needs {format_size(size)} of scratch disk, and {folder} has {format_size(free)} free: "
            "point TMPDIR at a larger disk, or give more --memory"
        )
    return folder


def _written_grid(run: Run, schedule: Schedule) -> Grid:
    """The boxes in which a run is copied: whole chunks, and as long across the lines as they can be."""
    lines = line_axes(run, schedule.side)
    order = (*lines, *(axis for axis in run.header.order if axis not in lines))
    return grid_of(run, grow(unit_of(run.header), run.shape, order, schedule.staging_values))


def _wanted_grid(run: Run, schedule: Schedule) -> Grid:
    """The boxes in which the passes will read the copy."""
    return Grid(whole(run.shape), block_shape(run, schedule.side, (1,) * len(run.shape), schedule.tile_lines))


def _scratch_copies(
    runs: Sequence[Run], schedule: Schedule, folder: str, descriptor: int
) -> tuple[list[Grid], list[_ScratchCopy]]:
    """Lay the runs out one after another in the open scratch file. Return the grids to fill them by, and the copies."""
    grids, copies, offset = [], [], 0
    for run in runs:
        grids.append(_written_grid(run, schedule))
        copies.append(_ScratchCopy(run, grids[-1], _wanted_grid(run, schedule), folder, descriptor, offset))
        offset += math.prod(run.shape) * run.header.dtype.itemsize
    return grids, copies


@contextlib.contextmanager
def staged(runs: Sequence[Run], schedule: Schedule, engine: Engine) -> Iterator[Sequence[Run]]:
    """Yield the runs, set to read from a decoded copy if the schedule has one. It lasts until the `with` ends."""
    if schedule.staging == "none":
        yield runs
        return
    copies: Sequence[_Copy]
    with contextlib.ExitStack() as stack:
        if schedule.staging == "memory" and schedule.staging_values:
            grids = [_written_grid(run, schedule) for run in runs]
            copies = [_TiledMemoryCopy(run, _wanted_grid(run, schedule)) for run in runs]
        elif schedule.staging == "memory":
            grids = [grid_of(run, natural_tile(run.header, engine.tuning.tile_bytes)) for run in runs]
            copies = [_MemoryCopy(run) for run in runs]
        else:
            folder = checked_scratch(schedule.scratch_bytes)
            with _scratch_errors(folder):  # the file has no name to leave behind
                descriptor = stack.enter_context(tempfile.TemporaryFile(dir=folder)).fileno()
            grids, copies = _scratch_copies(runs, schedule, folder, descriptor)
        itemsize = np.result_type(*{run.header.dtype for run in runs}).itemsize
        thread_bytes = reading_bytes(runs) + 2 * schedule.staging_values * itemsize
        engine = engine.using(max(1, int((engine.budget.room - schedule.held_bytes) // thread_bytes)))
        tiles = Tiles(runs, grids)
        add = functools.partial(_copy_tile, tiles, copies)
        engine.fold(Pass("decoding", Collected, add, tiles.bytes_in, tiles.tasks(16, 1, engine.lanes)))
        yield [replace(run, staged=copy) for run, copy in zip(runs, copies, strict=True)]
