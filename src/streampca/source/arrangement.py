"""How a matrix is cut, staged and shared among threads: the fastest way that fits in the budget."""

import functools
import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from streampca.boxes import Shape, grow
from streampca.engine.fold import Engine
from streampca.source.matrix import Matrix
from streampca.source.run import Run
from streampca.source.tiles import SWEEP_BYTES, TILE_BYTES, reading_bytes, unit_of

Side = Literal["rows", "columns"]
Staging = Literal["none", "memory", "scratch"]

# Seconds on one core.
_COPY = 0.25e-9  # a byte
_SPILL = 0.7e-9  # a byte
_CALL = 2e-5
_PREPARE = 0.8e-9  # a value, which threads that share a block cannot share
_STEP = 2e-9  # a value
_THREADS = 1e-3
_TASK = 0.25
_STAGING_BYTES = 32 << 20
_ALONE = 2e-3
_MOST_PREPARING_BYTES = 80  # a value


@dataclass(frozen=True)
class Demand:
    """What a job asks of its passes. A line is a row or a column, whichever the blocks are made of."""

    side: Side
    lines: int
    """In one piece, ideally."""
    seconds: float
    """Of one core, for each value in each pass."""
    overhead: float = 0
    """What each piece costs besides, in lines."""
    passes: int = 1
    value_bytes: int = 8
    """What the kernel needs for each value of a piece."""
    line_bytes: int = 0
    summary_bytes: int = 0
    thread_bytes: int = 0
    fixed_bytes: int = 0
    """Held throughout the passes."""
    finish_bytes: int = 0
    """Needed between or after the passes, when no block is held."""
    finish_seconds: float = 0
    merge_seconds: float = 0
    shareable: bool = True
    """Whether the kernel can use several threads on one piece."""


@dataclass(frozen=True)
class Arrangement:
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


@functools.cache
def _machine_bytes() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


class _Pricer:
    def __init__(self, matrix: Matrix, demand: Demand, engine: Engine) -> None:
        self.matrix, self.demand, self.engine = matrix, demand, engine
        runs, side = matrix.runs, demand.side
        self.alike = list({(r.shape, r.header.chunks, r.header.order, r.header.read_memory): r for r in runs}.values())
        self.itemsize = max(run.header.dtype.itemsize for run in runs)
        self.values = sum(math.prod(run.shape) for run in runs)
        self.stored_bytes = self.values * self.itemsize
        self.decoding = sum(math.prod(r.shape) * r.header.dtype.itemsize * r.header.read_cost for r in runs)
        self.longest = max(lines_in(run.shape, line_axes(run, side)) for run in self.alike)
        if side == "rows":
            self.across = max(math.prod(run.shape) // math.prod(run.sample_shape) for run in self.alike)
        else:
            self.across = sum(math.prod(run.sample_shape) for run in runs)
        self.kept = matrix.columns if side == "rows" else matrix.rows
        self.all_lines = max(1, self.values // self.across)
        self.sequential = any(run.header.sequential for run in runs)
        self.read_memory = max(run.header.read_memory for run in self.alike)
        self.stages = max((len(run.steps.stages.keys() - {"anchor"}) for run in runs if run.steps), default=0)
        self.regressors = [len(r.steps.kept) * (1 + 8 * r.steps.stages.get("trend", 0)) for r in runs if r.steps]
        self.fewest = max(self._least_lines(run, (1,) * len(run.shape)) for run in self.alike)
        self.chunk_lines = max(self._least_lines(run, unit_of(run.header)) for run in self.alike)

    def _least_lines(self, run: Run, unit: Shape) -> int:
        return lines_in(block_shape(run, self.demand.side, unit, 1), line_axes(run, self.demand.side))

    def options(self) -> Iterator[Arrangement]:
        engine, demand = self.engine, self.demand
        alone = self.decoding + self.values * (demand.seconds + _PREPARE) * demand.passes < _ALONE
        teams = [(1, True)]
        if engine.client is not None:
            teams = [(engine.threads, False)]
        elif engine.threads > 1 and not alone:
            teams += [(engine.threads >> step, False) for step in range(engine.threads.bit_length() - 1)]
            teams += [(engine.threads, True)]
        ways: list[tuple[Staging, bool]] = [("none", True)]
        if engine.client is not None:
            ways += [("none", False)]
        elif self.decoding:
            ways += [("memory", True), ("scratch", True)]
        for staging, aligned in ways:
            for threads, shared in teams:
                enough = max(demand.lines // 8, self.all_lines // (8 * threads))  # for the threads to end together
                lines = max(self.fewest, min(demand.lines, self.longest, self.longest if shared else enough))
                option = self.price(staging, aligned, threads, shared, lines)
                while option.bytes > engine.budget.room and lines > max(self.fewest, demand.lines // 64):
                    lines = max(self.fewest, lines // 2)
                    option = self.price(staging, aligned, threads, shared, lines)
                yield option
                if option.early_passes and self.longest <= 16 * demand.lines:  # whole series need no sums first
                    yield self.price(staging, aligned, threads, shared, self.longest)

    def price(self, staging: Staging, aligned: bool, threads: int, shared: bool, lines: int) -> Arrangement:
        demand, engine, matrix = self.demand, self.engine, self.matrix
        lanes = 1 if shared else engine.lanes if engine.client is not None else threads
        direct, line_bytes = staging == "none", self.across * self.itemsize
        tile_lines = max(lines, min(TILE_BYTES // line_bytes, self.all_lines // (4 * lanes)))
        if direct and aligned and tile_lines < self.longest:
            tile_lines = max(1, tile_lines // self.chunk_lines) * self.chunk_lines
        elif not aligned:  # the fewer tiles there are, the less often a chunk is decoded
            tile_lines = max(lines, min(self.chunk_lines, int(engine.budget.room / 3 / threads / line_bytes)))
        tile_lines = min(tile_lines, self.longest)
        lines = min(lines, tile_lines)
        tiles = max(math.ceil(self.all_lines / tile_lines), len(matrix.runs) if demand.side == "rows" else 1)
        apart = self.stages and lines < self.longest and self._cuts_time()

        held = self.stored_bytes if staging == "memory" else 0
        levels = self._level_bytes() if apart else 0
        buffered = staging == "scratch" or (direct and self.decoding)
        tile = tile_lines * line_bytes if buffered else 0
        piece = lines * (self._preparing_bytes() + self.kept * demand.value_bytes + demand.line_bytes)
        each = demand.thread_bytes + (self.read_memory if direct else 1 << 20)
        if shared:
            passing = demand.summary_bytes + tile + piece + threads * each
        else:
            summaries = threads + 2 if engine.client is None else 5 * threads + 2
            passing = summaries * demand.summary_bytes + threads * (tile + piece + each)
        loading = staging_values = 0
        if not direct or apart:
            loading = reading_bytes(self.alike) + SWEEP_BYTES + 3 * levels
        if staging == "scratch":
            staging_bytes = min(_STAGING_BYTES, int(engine.budget.room / 4 / engine.threads))
            staging_values = max(TILE_BYTES, staging_bytes) // self.itemsize
            loading += 2 * staging_values * self.itemsize
        if demand.side == "columns":
            passing += 24 * matrix.features.size  # where each column goes
        levels, loading = levels + sum(self.regressors), max(loading, 7 * max(self.regressors, default=0))
        total = held + levels + max(passing + demand.fixed_bytes, demand.finish_bytes, loading)

        streams = len(matrix.runs) if self.sequential else math.inf
        computing = matrix.rows * matrix.columns * demand.seconds * (1 + demand.overhead / lines)
        preparing = matrix.rows * matrix.columns * (_PREPARE + _STEP * bool(self.stages))
        reading, once = self.decoding * max(1, self.chunk_lines / tile_lines), 0.0
        if not direct:
            once = (self.decoding + self.stored_bytes * (_COPY if held else _SPILL)) / min(engine.threads, streams)
            cells = self.values / staging_values if staging_values and self.chunk_lines > tile_lines * 8 else 2
            reading, streams = 0 if held else self.stored_bytes * _COPY + tiles * cells * _CALL, math.inf
        if shared:
            decoders = 1 if streams < math.inf else min(threads, tile_lines * self.across / self._chunk_values())
            each_pass = reading / max(1, decoders) + preparing + computing / (threads**0.85 if demand.shareable else 1)
        else:
            tasks = min(tiles, streams)
            each_pass = (reading + preparing + computing) * math.ceil(tasks / lanes) / tasks
            each_pass += (lanes + each_pass / _TASK) * min(demand.merge_seconds, _TASK / 20) + demand.merge_seconds
        if apart:
            once += self.stages * (reading + self.values * _STEP) / engine.lanes
        tile_seconds = (reading + preparing + computing) / tiles + _CALL
        least = 40 * demand.merge_seconds + (0.1 if engine.client is not None else 0.01)
        task_tiles = (math.ceil(max(4 * least, _TASK) / tile_seconds), math.ceil(least / tile_seconds))
        seconds = once + demand.passes * (each_pass + _THREADS * (threads > 1)) + demand.finish_seconds
        scratch = self.stored_bytes if staging == "scratch" else 0
        return Arrangement(
            demand.side, lines, tile_lines, int(total), seconds, staging, threads, shared, aligned, task_tiles,
            self.stages * bool(apart), staging_values, held + levels, scratch,
        )  # fmt: skip

    def _cuts_time(self) -> bool:
        return any(run.steps and run.axes.time in line_axes(run, self.demand.side) for run in self.alike)

    def _level_bytes(self) -> int:
        return sum(
            8 * sum(run.steps.stages.values()) * math.prod(run.shape) // len(run.steps.kept)
            for run in self.matrix.runs
            if run.steps
        )

    def _chunk_values(self) -> int:
        return max(math.prod(unit_of(run.header)) for run in self.alike)

    def _preparing_bytes(self) -> int:
        """For each line: laying it flat, the masks, the steps, the weights, and joining the runs' parts."""
        run, itemsize = self.alike[0], self.matrix.dtype.itemsize
        size = self.across * self.itemsize * (len(run.shape) > 2)
        if self.stages or run.averages:
            size += (self.kept if run.axes.time_is_alone and not run.averages else 2 * self.across) * 18
        masks = any(r.kept_samples is not None or r.kept_features is not None for r in self.matrix.runs)
        copies = 2 * masks + (run.feature_weights is not None) + 2 * (self.demand.side == "columns")
        return size + copies * self.kept * itemsize + 24


def arrange(matrix: Matrix, demand: Demand, engine: Engine) -> Arrangement:
    """The fastest arrangement within the budget, or else the leanest."""
    if way := _in_one_piece(matrix, demand, engine):
        return way
    options = list(_Pricer(matrix, demand, engine).options())
    fitting = sorted((option for option in options if option.bytes <= engine.budget.room), key=lambda o: o.seconds)
    # Scratch only saves time while the page cache holds it, so it is otherwise a last resort.
    sensible = (option for option in fitting if not option.scratch_bytes or _is_worth_spilling(option.scratch_bytes))
    return next(sensible, None) or next(iter(fitting), None) or min(options, key=lambda option: option.bytes)


def _in_one_piece(matrix: Matrix, demand: Demand, engine: Engine) -> Arrangement | None:
    """For a small array in memory, where pricing would take longer than the work."""
    run = matrix.runs[0]
    values, lines = math.prod(run.shape), lines_in(run.shape, line_axes(run, demand.side))
    seconds = demand.passes * values * (demand.seconds + _PREPARE)
    if len(matrix.runs) > 1 or run.header.read_cost or seconds > _ALONE or lines > 2 * demand.lines:
        return None
    passing = demand.fixed_bytes + demand.summary_bytes + demand.thread_bytes + lines * demand.line_bytes
    size = max(demand.finish_bytes, passing + values * (demand.value_bytes + _MOST_PREPARING_BYTES))
    if size > engine.budget.room or engine.client is not None:
        return None
    return Arrangement(demand.side, lines, lines, size, seconds + demand.finish_seconds)


def _is_worth_spilling(size: int) -> bool:
    return size < _machine_bytes() / 4 and 2 * size < shutil.disk_usage(tempfile.gettempdir()).free
