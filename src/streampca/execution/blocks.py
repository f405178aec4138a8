"""A matrix as numbered blocks of rows or of columns, cut as a schedule says.

A block is read as one tile of whole chunks, and computed on in pieces that fit in the cache.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, shape_of, whole, within
from streampca.costs import Side
from streampca.formats.urls import is_url
from streampca.matrix.matrix import Matrix
from streampca.matrix.pieces import Piece, UndividedSeries, final_box, make_piece
from streampca.matrix.run import Run
from streampca.matrix.tiles import Tiles, grid_of, phase_of, read, unit_of
from streampca.numerics.arrays import order_of
from streampca.numerics.workspace import Workspace

Staging = Literal["none", "memory", "scratch"]


@dataclass(frozen=True)
class Schedule:
    """How a job's passes are cut, staged and shared among threads. A line is a row or a column, as `side` says."""

    side: Side
    lines: int
    """How many lines are in a piece."""
    tile_lines: int
    """How many lines are in a tile."""
    bytes: int
    """The job's peak memory."""
    seconds: float
    """The job's estimated running time."""
    staging: Staging = "none"
    """Where the data is decoded to before the passes, if anywhere."""
    threads: int = 1
    shared: bool = True
    """Whether the threads work on one block together, rather than each on its own."""
    aligned: bool = True
    """Whether tiles are whole chunks. If not, some chunks are decoded more than once."""
    task_tiles: tuple[int, int] = (1, 1)
    """The most and the fewest tiles in a task."""
    early_passes: int = 0
    """The passes that the steps along time need first, for the sums of the series."""
    staging_values: int = 0
    """How many values are staged at a time, if the copy is laid out anew."""
    held_bytes: int = 0
    """What stays in memory throughout: staged data, overlays and the sums of the series."""
    scratch_bytes: int = 0
    spare_summaries: int = 0
    """How many summaries beyond `threads + 2` may wait for a slow task, so that the other threads need not."""
    prefetch: int = 0
    """How many tiles are read ahead, each into memory of its own, while the threads share a block."""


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


def is_remote(matrix: Matrix) -> bool:
    """Whether reading the matrix waits for a network."""
    return any(is_url(run.array.header.location or "") for run in matrix.runs)


Witness = Callable[[int, Box, NDArray[Any], Workspace], None]
"""A callback that gets each tile before masks and steps, for the checksums: its run's number, its box and values."""

_KEPT_SHARE = 0.01  # of a job's memory, for the layouts of its blocks; the budget's slack covers it
_BOX_BYTES = 1024


class _Cut(NamedTuple):
    """Where a piece lies."""

    box: Box
    parts: list[tuple[int, Box, Box]]
    """The number of each run that it covers, its box in that run, and its box in that run's tile."""
    columns: NDArray[np.intp] | None
    """As in `Piece`."""


class _Layout(NamedTuple):
    """Where a block lies."""

    boxes: list[tuple[int, Box]]
    """The number of each run that it covers, and its box there."""
    sizes: list[int]
    """The bytes of each of those boxes, rounded up so that the next is aligned."""
    pieces: Iterable[_Cut]


@dataclass(frozen=True, eq=False)
class Blocks:
    """The blocks of one matrix under one schedule."""

    matrix: Matrix
    schedule: Schedule
    ahead: dict[int, list[NDArray[Any]]] = field(default_factory=dict)
    """By block, tiles that `Reader.first_piece` or a `Prefetcher` has read early."""
    _layouts: dict[int, _Layout] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_layouts": {}}

    @cached_property
    def by_rows(self) -> bool:
        return self.schedule.side == "rows"

    @cached_property
    def tiles(self) -> Tiles:
        """The tiles, one for each block. For blocks of columns, those of one run stand for all the runs."""
        runs, schedule = self.matrix.runs, self.schedule
        if not self.by_rows:  # the run whose smallest tile has the most features
            runs = (max(runs, key=lambda run: math.prod(self._tile(run, 1)) // math.prod(run.sample_shape)),)
        return Tiles(runs, [grid_of(run, self._tile(run, schedule.tile_lines)) for run in runs])

    def _tile(self, run: Run, lines: int) -> Shape:
        schedule = self.schedule
        unit = unit_of(run.header) if schedule.aligned and schedule.staging == "none" else (1,) * len(run.shape)
        return block_shape(run, schedule.side, unit, lines)

    def piece_shape(self, run: Run, tile: Shape) -> Shape:
        """Equal pieces of a tile, none with more lines than were planned for."""
        most = block_shape(run, self.schedule.side, (1,) * len(tile), self.schedule.lines)
        return tuple(math.ceil(size / math.ceil(size / limit)) for size, limit in zip(tile, most, strict=True))

    def cuts_series(self, number: int) -> bool:
        """Whether a piece of this run may hold only a part of a series."""
        position = number if self.by_rows else 0
        run, tile = self.tiles.runs[position], self.tiles.grids[position].tile
        time = run.axes.time
        return time is not None and (
            self.piece_shape(run, tile)[time] < run.shape[time] or bool(phase_of(run, tile)[time])
        )

    def bytes_in(self, block: int) -> int:
        size = self.tiles.bytes_in(block)
        return size if self.by_rows else size * self.matrix.rows // max(1, self.tiles.runs[0].rows)

    def pieces(self, block: int, workspace: Workspace, witness: Witness | None = None) -> Iterator[Piece]:
        """Read a block, and yield its pieces with their masks and steps applied."""
        layout, runs = self._layout(block), self.matrix.runs
        stored = self.ahead.pop(block, None) or self._read(layout, workspace)
        if witness:
            for (own, box), values in zip(layout.boxes, stored, strict=True):
                witness(own, box, values, workspace)
        for box, inners, columns in layout.pieces:
            parts = (
                make_piece(runs[own], own, inner, values[index], workspace)
                for (own, inner, index), values in zip(inners, stored, strict=True)
            )
            yield next(parts) if columns is None else self._join(parts, box, columns, workspace)

    def _layout(self, block: int) -> _Layout:
        """Work out where a block and its pieces lie. Later passes find that ready, if there is memory to keep it."""
        if layout := self._layouts.get(block):
            return layout
        number, tile = self.tiles[block]
        boxes, lead, runs = self._boxes(number, tile), self.tiles.runs[number], self.matrix.runs
        sizes = [-(-math.prod(shape_of(box)) * runs[own].header.dtype.itemsize // 64) * 64 for own, box in boxes]

        def cut(part: Box) -> _Cut:
            inners = zip(boxes, self._boxes(number, part), strict=True)
            final, features = final_box(lead, part), self.matrix.features
            columns = None if self.by_rows else features.columns_in(tuple(final[axis] for axis in lead.axes.features))
            return _Cut(part, [(own, inner, within(inner, box)) for (own, box), (_, inner) in inners], columns)

        shape = shape_of(tile)
        if lines_in(shape, line_axes(lead, self.schedule.side)) <= self.schedule.lines:
            parts: Sequence[Box] = [tile]
        else:
            parts = Grid(tile, self.piece_shape(lead, shape), tuple(-side.start for side in tile), lead.header.order)
        all_bytes = _BOX_BYTES * len(parts) * len(boxes) * len(self.tiles) + 8 * self.matrix.columns * (
            not self.by_rows
        )
        if all_bytes > _KEPT_SHARE * self.schedule.bytes:
            return _Layout(boxes, sizes, map(cut, parts))
        return self._layouts.setdefault(block, _Layout(boxes, sizes, [cut(part) for part in parts]))

    def _boxes(self, number: int, box: Box) -> list[tuple[int, Box]]:
        """Return each run's number and box for a box of `tiles`: one run for rows, and every run for columns."""
        if self.by_rows or len(self.matrix.runs) == 1:
            return [(number, box)]
        features = [box[axis] for axis in self.tiles.runs[0].axes.features]

        def of(run: Run) -> Box:
            parts = dict(zip(run.axes.features, features, strict=True))
            return tuple(parts.get(axis, part) for axis, part in enumerate(whole(run.shape)))

        return [(own, of(run)) for own, run in enumerate(self.matrix.runs)]

    def read(self, block: int, workspace: Workspace) -> list[NDArray[Any]]:
        """Read a block's tile from each run that it covers, into parts of one buffer."""
        return self._read(self._layout(block), workspace)

    def _read(self, layout: _Layout, workspace: Workspace) -> list[NDArray[Any]]:
        buffer, stored = workspace.bytes("tile", sum(layout.sizes)), []
        for (own, box), size in zip(layout.boxes, layout.sizes, strict=True):
            stored.append(read(self.matrix.runs[own], box, workspace, buffer[:size]))
            buffer = buffer[size:]
        return stored

    def _join(self, parts: Iterator[Piece], box: Box, columns: NDArray[np.intp], workspace: Workspace) -> Piece:
        """Stack the pieces that hold the same columns of each run into one piece with all the rows."""
        if len(self.matrix.runs) == 1:
            only = next(parts)
            return Piece(only.values, only.weights, 0, only.box, only.kept, columns, only.undivided)
        joined, start, undivided, weights = np.empty(0), 0, UndividedSeries(), []
        for part in parts:
            if not part.run:
                shape = (self.matrix.rows, len(columns))
                joined = workspace.buffer("joined", shape, self.matrix.dtype, order_of(part.values))
            joined[start : start + len(part.values)] = part.values
            start, undivided = start + len(part.values), undivided + part.undivided
            if self.matrix.weighted:
                weights.append(np.ones(len(part.values)) if part.weights is None else part.weights)
        return Piece(joined, np.concatenate(weights) if weights else None, 0, box, None, columns, undivided)


class Prefetcher:
    """Keeps `Schedule.prefetch` tiles under way during one pass, each on one thread and in a buffer of its own."""

    def __init__(self, blocks: Blocks) -> None:
        is_stream = any(run.array.header.sequential for run in blocks.matrix.runs)  # which must be read in order
        self._blocks, self._depth = blocks, 1 if is_stream else blocks.schedule.prefetch
        self._buffers = [Workspace() for _ in range(self._depth + 1)]
        self._reads: dict[int, Future[list[NDArray[Any]]]] = {}

    def prepare(self, block: int, team: Workspace) -> None:
        """Put the block's tile where `Blocks.pieces` finds it. The block before it must be finished with."""
        ahead, last = self._blocks.ahead, min(block + self._depth, len(self._blocks.tiles) - 1)
        for later in range(block, min(block + self._depth, last + 1)):
            self._start(later, team)
        if block not in ahead:
            ahead[block] = self._reads.pop(block).result()
        self._start(last, team)

    def _start(self, block: int, team: Workspace) -> None:
        if block not in self._reads and block not in self._blocks.ahead:
            buffer = self._buffers[block % len(self._buffers)]
            self._reads[block] = team.submit(functools.partial(self._blocks.read, block, buffer))
