"""How a matrix is cut, staged and shared among threads: the fastest way that fits in the budget."""

import functools
import math
import shutil
from collections.abc import Iterator
from dataclasses import replace

from streampca.boxes import Shape
from streampca.costs import Cost
from streampca.execution.engine import Engine
from streampca.execution.schedule import Schedule, Staging, block_shape, line_axes, lines_in
from streampca.execution.sweeps import SWEEP_BYTES
from streampca.matrix.matrix import Matrix
from streampca.matrix.run import Run
from streampca.matrix.tiles import TILE_BYTES, reading_bytes, unit_of
from streampca.system.scratch import is_ram_disk, scratch_folder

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


@functools.cache
def _machine_bytes() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


class _Pricer:
    def __init__(self, matrix: Matrix, cost: Cost, engine: Engine) -> None:
        self.matrix, self.cost, self.engine = matrix, cost, engine
        runs, side = matrix.runs, cost.side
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
        return lines_in(block_shape(run, self.cost.side, unit, 1), line_axes(run, self.cost.side))

    def options(self) -> Iterator[Schedule]:
        engine, cost = self.engine, self.cost
        alone = self.decoding + self.values * (cost.seconds + _PREPARE) * cost.passes < _ALONE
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
            ways += [("memory", True)]
            # A file on a RAM disk would take as much memory as staging in memory does, and outside the budget.
            if not is_ram_disk(scratch_folder(self.stored_bytes)):
                ways += [("scratch", True)]
        for staging, aligned in ways:
            for threads, shared in teams:
                enough = max(cost.lines // 8, self.all_lines // (8 * threads))  # for the threads to end together
                lines = max(self.fewest, min(cost.lines, self.longest, self.longest if shared else enough))
                option = self.price(staging, aligned, threads, shared, lines)
                while option.bytes > engine.budget.room and lines > max(self.fewest, cost.lines // 64):
                    lines = max(self.fewest, lines // 2)
                    option = self.price(staging, aligned, threads, shared, lines)
                yield option
                if option.early_passes and self.longest <= 16 * cost.lines:  # whole series need no sums first
                    yield self.price(staging, aligned, threads, shared, self.longest)

    def price(self, staging: Staging, aligned: bool, threads: int, shared: bool, lines: int) -> Schedule:
        way = Schedule(self.cost.side, lines, lines, 0, 0.0, staging, threads, shared, aligned)
        return self._timed(self._sized(self._cut(way)))

    def _lanes(self, way: Schedule) -> int:
        return 1 if way.shared else way.threads if self.engine.client is None else self.engine.lanes

    def _cut(self, way: Schedule) -> Schedule:
        """With its tiles, and the passes that their cuts make necessary."""
        line_bytes, room = self.across * self.itemsize, self.engine.budget.room
        tile_lines = max(way.lines, min(TILE_BYTES // line_bytes, self.all_lines // (4 * self._lanes(way))))
        if not way.aligned:  # the fewer tiles there are, the less often a chunk is decoded
            tile_lines = max(way.lines, min(self.chunk_lines, int(room / 3 / way.threads / line_bytes)))
        elif way.staging == "none" and tile_lines < self.longest:
            tile_lines = max(1, tile_lines // self.chunk_lines) * self.chunk_lines
        tile_lines = min(tile_lines, self.longest)
        lines, spills = min(way.lines, tile_lines), way.staging == "scratch"
        staging_bytes = max(TILE_BYTES, min(_STAGING_BYTES, int(room / 4 / self.engine.threads)))
        return replace(
            way,
            lines=lines,
            tile_lines=tile_lines,
            early_passes=self.stages if lines < self.longest and self._cuts_time() else 0,
            staging_values=spills * staging_bytes // self.itemsize,
            scratch_bytes=spills * self.stored_bytes,
        )

    def _sized(self, way: Schedule) -> Schedule:
        """With its peak: what is held throughout, and the largest of loading, a pass and finishing."""
        cost, direct = self.cost, way.staging == "none"
        levels = self._level_bytes() if way.early_passes else 0
        held = self.stored_bytes * (way.staging == "memory") + levels + sum(self.regressors)
        held += self.matrix.overlay_bytes
        loading = 7 * max(self.regressors, default=0)
        if not direct or way.early_passes:
            copying = 2 * way.staging_values * self.itemsize
            loading = max(loading, reading_bytes(self.alike) + SWEEP_BYTES + 3 * levels + copying)

        buffered = way.staging == "scratch" or (direct and self.decoding)
        block = way.tile_lines * self.across * self.itemsize if buffered else 0
        block += way.lines * (self._preparing_bytes() + self.kept * cost.value_bytes + cost.line_bytes)
        block += self._laying_bytes
        summaries = 1 if way.shared else (1 if self.engine.client is None else 5) * way.threads + 2
        passing = cost.fixed_bytes + summaries * cost.summary_bytes + block * (1 if way.shared else way.threads)
        passing += way.threads * (cost.thread_bytes + (self.read_memory if direct else 1 << 20))
        if cost.side == "columns" and self.matrix.columns < self.matrix.features.size:
            passing += 8 * self.matrix.columns  # where each column goes
        return replace(way, held_bytes=held, bytes=int(held + max(passing, cost.finish_bytes, loading)))

    def _timed(self, way: Schedule) -> Schedule:
        """With its seconds, and tasks that are long beside their merges."""
        cost, engine, matrix, lanes = self.cost, self.engine, self.matrix, self._lanes(way)
        tiles = max(math.ceil(self.all_lines / way.tile_lines), len(matrix.runs) if cost.side == "rows" else 1)
        streams = len(matrix.runs) if self.sequential else math.inf
        computing = matrix.rows * matrix.columns * cost.seconds * (1 + cost.overhead / way.lines)
        preparing = matrix.rows * matrix.columns * (_PREPARE + _STEP * bool(self.stages))
        reading, once = self.decoding * max(1, self.chunk_lines / way.tile_lines), 0.0
        if way.staging != "none":
            copying = self.stored_bytes * (_SPILL if way.scratch_bytes else _COPY)
            once, reading, streams = (self.decoding + copying) / min(engine.threads, streams), 0, math.inf
        if way.scratch_bytes:
            cells = self.values / way.staging_values if self.chunk_lines > way.tile_lines * 8 else 2
            reading = self.stored_bytes * _COPY + tiles * cells * _CALL
        once += way.early_passes * (reading + self.values * _STEP) / engine.lanes

        work = reading + preparing + computing
        if way.shared:
            decoders = (
                1 if streams < math.inf else min(way.threads, way.tile_lines * self.across / self._chunk_values())
            )
            each_pass = reading / max(1, decoders) + preparing + computing / way.threads ** (0.85 * cost.shareable)
        else:
            tasks = min(tiles, streams)
            each_pass = work * math.ceil(tasks / lanes) / tasks
            each_pass += (lanes + each_pass / _TASK) * min(cost.merge_seconds, _TASK / 20) + cost.merge_seconds
        tile_seconds = work / tiles + _CALL
        shortest = 40 * cost.merge_seconds + (0.01 if engine.client is None else 0.1)
        return replace(
            way,
            seconds=once + cost.passes * (each_pass + _THREADS * (way.threads > 1)) + cost.finish_seconds,
            task_tiles=(math.ceil(max(4 * shortest, _TASK) / tile_seconds), math.ceil(shortest / tile_seconds)),
        )

    def _cuts_time(self) -> bool:
        return any(run.steps and run.axes.time in line_axes(run, self.cost.side) for run in self.alike)

    def _level_bytes(self) -> int:
        return sum(
            8 * sum(run.steps.stages.values()) * math.prod(run.shape) // len(run.steps.kept)
            for run in self.matrix.runs
            if run.steps
        )

    def _chunk_values(self) -> int:
        return max(math.prod(unit_of(run.header)) for run in self.alike)

    @functools.cached_property
    def _laying_bytes(self) -> int:
        """For each piece: the overlays along its lines, laid flat, and the indices of what they keep."""
        runs, by_rows = self.matrix.runs, self.cost.side == "rows"
        size = 0
        for run in runs:
            mask, weights = (run.kept_features, run.feature_weights) if by_rows else (run.kept_samples, None)
            for overlay in (mask, weights):
                if overlay is not None:
                    is_flat = overlay.flags.c_contiguous and overlay.size == self.across
                    size = max(size, 16 * self.kept + self.across * (overlay.itemsize + 1) * (not is_flat))
        return size

    def _preparing_bytes(self) -> int:
        """For each line: laying it flat, the masks, the steps, the weights, and joining the runs' parts."""
        run, itemsize = self.alike[0], self.matrix.dtype.itemsize
        size = self.across * self.itemsize * (len(run.shape) > 2)
        if self.stages or run.averages:
            size += (self.kept if run.axes.time_is_alone and not run.averages else 2 * self.across) * 18
        masks = any(r.kept_samples is not None or r.kept_features is not None for r in self.matrix.runs)
        masks |= self.matrix.columns < self.matrix.features.size
        copies = 2 * masks + (run.feature_weights is not None) + 2 * (self.cost.side == "columns")
        return size + copies * self.kept * itemsize + 24


def arrange(matrix: Matrix, cost: Cost, engine: Engine) -> Schedule:
    """The fastest arrangement within the budget, or else the leanest."""
    if way := _in_one_piece(matrix, cost, engine):
        return way
    options = list(_Pricer(matrix, cost, engine).options())
    fitting = sorted((option for option in options if option.bytes <= engine.budget.room), key=lambda o: o.seconds)
    # Scratch only saves time while the page cache holds it, so it is otherwise a last resort.
    sensible = (option for option in fitting if not option.scratch_bytes or _is_worth_spilling(option.scratch_bytes))
    return next(sensible, None) or next(iter(fitting), None) or min(options, key=lambda option: option.bytes)


def _in_one_piece(matrix: Matrix, cost: Cost, engine: Engine) -> Schedule | None:
    """For a small array in memory, where pricing would take longer than the work."""
    run = matrix.runs[0]
    values, lines = math.prod(run.shape), lines_in(run.shape, line_axes(run, cost.side))
    seconds = cost.passes * values * (cost.seconds + _PREPARE)
    if len(matrix.runs) > 1 or run.header.read_cost or seconds > _ALONE or lines > 2 * cost.lines:
        return None
    passing = cost.fixed_bytes + cost.summary_bytes + cost.thread_bytes + lines * cost.line_bytes
    size = max(cost.finish_bytes, passing + values * (cost.value_bytes + _MOST_PREPARING_BYTES))
    size += matrix.overlay_bytes
    if size > engine.budget.room or engine.client is not None:
        return None
    return Schedule(cost.side, lines, lines, size, seconds + cost.finish_seconds)


def _is_worth_spilling(size: int) -> bool:
    return size < _machine_bytes() / 4 and 2 * size < shutil.disk_usage(scratch_folder(size)).free
