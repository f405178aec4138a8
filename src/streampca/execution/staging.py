"""Decoding the inputs once, into memory or a scratch file, where blocks would cut across their chunks."""

import bisect
import contextlib
import functools
import itertools
import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, grow, overlap, shape_of, whole, within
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


class _ScratchCopy(Array):
    """A run's values in a scratch file, stored as contiguous cells.

    A cell is the intersection of a box that is written with a box that will be read, so that both writing and reading
    move long stretches of bytes.
    """

    def __init__(self, run: Run, written: Grid, wanted: Grid, folder: str, descriptor: int, offset: int) -> None:
        self._folder, self._descriptor, self._offset = folder, descriptor, offset
        self._cuts = [
            sorted({0, size, *written.cuts(axis)[1:], *wanted.cuts(axis)[1:]}) for axis, size in enumerate(run.shape)
        ]
        chunks = tuple(map(min, written.tile, wanted.tile))
        self.header = replace(run.header, chunks=chunks, read_cost=0.2e-9, read_memory=1 << 20, sequential=False)

    def _cells(self, box: Box) -> Iterator[tuple[Box, int]]:
        """The cells that `box` touches, each with its place in the file."""
        header = self.header
        ends = [
            cuts[bisect.bisect_right(cuts, part.start) - 1 : bisect.bisect_left(cuts, part.stop) + 1]
            for cuts, part in zip(self._cuts, box, strict=True)
        ]
        for cell in itertools.product(*([slice(*pair) for pair in itertools.pairwise(cuts)] for cuts in ends)):
            before, slab = 0, math.prod(header.shape)
            for axis in header.order:
                slab //= header.shape[axis]
                before += cell[axis].start * slab
                slab *= cell[axis].stop - cell[axis].start
            yield cell, self._offset + before * header.dtype.itemsize

    def fill(self, run: Run, box: Box, workspace: Workspace) -> None:
        values = read(run, box, workspace)
        with _scratch_errors(self._folder):
            for cell, offset in self._cells(box):
                stored = values[within(cell, box)].transpose(self.header.order)
                box_io.write_box(self._descriptor, offset, stored.shape, whole(stored.shape), stored)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        order = self.header.order
        for cell, offset in self._cells(box):
            part = overlap(cell, box)
            assert part
            stored, inner = (tuple(each[axis] for axis in order) for each in (cell, within(part, cell)))
            target = out[within(part, box)].transpose(order)
            box_io.read_box(self._descriptor, offset, shape_of(stored), self.header.dtype, inner, target)
        return out


def _copy_tile(
    tiles: Tiles, copies: Sequence[_MemoryCopy | _ScratchCopy], summary: Collected, block: int, workspace: Workspace
) -> None:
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


def _scratch_copies(
    runs: Sequence[Run], schedule: Schedule, folder: str, descriptor: int
) -> tuple[list[Grid], list[_ScratchCopy]]:
    """Lay the runs out one after another in the open scratch file. Return the grids to fill them by, and the copies."""
    grids, copies, offset = [], [], 0
    for run in runs:
        lines = line_axes(run, schedule.side)
        order = (*lines, *(axis for axis in run.header.order if axis not in lines))
        written = grid_of(run, grow(unit_of(run.header), run.shape, order, schedule.staging_values))
        wanted = Grid(whole(run.shape), block_shape(run, schedule.side, (1,) * len(order), schedule.tile_lines))
        grids.append(written)
        copies.append(_ScratchCopy(run, written, wanted, folder, descriptor, offset))
        offset += math.prod(run.shape) * run.header.dtype.itemsize
    return grids, copies


@contextlib.contextmanager
def staged(runs: Sequence[Run], schedule: Schedule, engine: Engine) -> Iterator[Sequence[Run]]:
    """Yield the runs, set to read from a decoded copy if the schedule has one. It lasts until the `with` ends."""
    if schedule.staging == "none":
        yield runs
        return
    copies: Sequence[_MemoryCopy | _ScratchCopy]
    with contextlib.ExitStack() as stack:
        if schedule.staging == "memory":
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
