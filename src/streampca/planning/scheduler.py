"""How a matrix is cut, staged and shared among threads: the fastest way that fits in the budget."""

import functools
import math
import shutil
from collections.abc import Iterator
from dataclasses import replace

from streampca import costs
from streampca.boxes import Shape
from streampca.costs import Cost
from streampca.execution.blocks import Schedule, Staging, block_shape, is_remote, line_axes, lines_in
from streampca.execution.engine import Engine
from streampca.execution.pool import running_threads
from streampca.execution.sweeps import SWEEP_BYTES
from streampca.matrix.matrix import Matrix
from streampca.matrix.run import Run
from streampca.matrix.tiles import reading_bytes, unit_of
from streampca.model import Features
from streampca.system.resources import memory_limit
from streampca.system.scratch import is_ram_disk, scratch_folder

_TASK = 0.25  # seconds that a task should take
_BRIEF = 2e-3  # seconds of work that are not worth a second thread
_STAGING_BYTES = 32 << 20
_MOST_PREPARING_BYTES = 80  # a value


class Scheduler:
    """Prices the schedules on which one job could read one matrix."""

    def __init__(self, matrix: Matrix, cost: Cost, engine: Engine) -> None:
        self.matrix, self.cost, self.engine = matrix, cost, engine
        runs, side = matrix.runs, cost.side
        # Runs that are stored alike cost the same to cut, so one of each kind is looked at.
        self.alike = list({(r.shape, r.header.chunks, r.header.order, r.header.read_memory): r for r in runs}.values())
        self.itemsize = max(run.header.dtype.itemsize for run in runs)
        self.values = sum(math.prod(run.shape) for run in runs)
        self.stored_bytes = self.values * self.itemsize
        self.decoding = sum(math.prod(r.shape) * r.header.dtype.itemsize * r.header.read_cost for r in runs)
        self.longest = max(lines_in(run.shape, line_axes(run, side)) for run in self.alike)
        if side == "rows":  # `across` is the values in a line, and `kept` those that masks leave
            self.across = max(math.prod(run.shape) // math.prod(run.sample_shape) for run in self.alike)
        else:
            self.across = sum(math.prod(run.sample_shape) for run in runs)
        self.kept = matrix.columns if side == "rows" else matrix.rows
        self.all_lines = max(1, self.values // self.across)
        self.are_files = any(run.header.location for run in runs)
        self.sequential = any(run.header.sequential for run in runs)
        self.read_memory = max(run.header.read_memory for run in self.alike)
        self.stages = max((len(run.steps.stages.keys() - {"anchor"}) for run in runs if run.steps), default=0)
        self.regressors = [len(r.steps.kept) * (1 + 8 * r.steps.stages.get("trend", 0)) for r in runs if r.steps]
        self.fewest = max(self._least_lines(run, (1,) * len(run.shape)) for run in self.alike)
        self.chunk_lines = max(self._least_lines(run, unit_of(run.header)) for run in self.alike)

    def _least_lines(self, run: Run, unit: Shape) -> int:
        return lines_in(block_shape(run, self.cost.side, unit, 1), line_axes(run, self.cost.side))

    def options(self) -> Iterator[Schedule]:
        """A schedule for each way of staging and of using the threads, with the largest pieces that fit."""
        engine, cost = self.engine, self.cost
        alone = is_brief(self.decoding + self.values * (cost.seconds + costs.PREPARE) * cost.passes, engine)
        apart = [(engine.threads >> step, False) for step in range(engine.threads.bit_length())]
        teams = [(1, True)]
        if engine.client is not None:
            teams = apart
        elif engine.threads > 1 and not alone:
            teams += [*apart[:-1], (engine.threads, True)]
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
        """The schedule with these choices, and its bytes and seconds."""
        schedule = Schedule(self.cost.side, lines, lines, 0, 0.0, staging, threads, shared, aligned)
        plain = self._sized(self._cut(schedule))
        ample = self._sized(self._with_slack(plain))
        return self._timed(ample if ample.bytes <= self.engine.budget.room else plain)

    def _with_slack(self, schedule: Schedule) -> Schedule:
        """`schedule` with the extra summaries or tiles that keep its threads from waiting for each other."""
        if self.engine.client is not None or schedule.threads == 1:
            return schedule
        if not schedule.shared:
            return replace(schedule, spare_summaries=2 * (schedule.threads.bit_length() - 2))
        chunks = 1 if self.sequential else max(1, schedule.tile_lines * self.across // self._chunk_values())
        if schedule.staging != "none" or not self.decoding or chunks >= schedule.threads:
            return schedule
        return replace(schedule, prefetch=1 if self.sequential else -(-schedule.threads // 2))

    def _lanes(self, schedule: Schedule) -> int:
        return 1 if schedule.shared else self.engine.using(schedule.threads).lanes

    def _cut(self, schedule: Schedule) -> Schedule:
        """`schedule` with its tiles, and the passes that their cuts make necessary."""
        line_bytes, room = self.across * self.itemsize, self.engine.budget.room
        tile_lines = max(
            schedule.lines,
            min(self.engine.tuning.tile_bytes // line_bytes, self.all_lines // (4 * self._lanes(schedule))),
        )
        if not schedule.aligned:  # the fewer tiles there are, the less often a chunk is decoded
            tile_lines = max(schedule.lines, min(self.chunk_lines, int(room / 3 / schedule.threads / line_bytes)))
        elif schedule.staging == "none" and tile_lines < self.longest:
            tile_lines = max(1, tile_lines // self.chunk_lines) * self.chunk_lines
        tile_lines = min(tile_lines, self.longest)
        lines, spills = min(schedule.lines, tile_lines), schedule.staging == "scratch"
        retiles = schedule.staging == "memory" and self.cost.passes > 3 and self._cuts_across_storage()
        staging_bytes = max(self.engine.tuning.tile_bytes, min(_STAGING_BYTES, int(room / 4 / self.engine.threads)))
        return replace(
            schedule,
            lines=lines,
            tile_lines=tile_lines,
            early_passes=self.stages if lines < self.longest and self._cuts_time() else 0,
            staging_values=(spills or retiles) * staging_bytes // self.itemsize,
            scratch_bytes=spills * self.stored_bytes,
        )

    def _sized(self, schedule: Schedule) -> Schedule:
        """`schedule` with its peak: what is held throughout, and the largest of loading, a pass and finishing."""
        cost, direct = self.cost, schedule.staging == "none"
        levels = self._level_bytes() if schedule.early_passes else 0
        held = self.stored_bytes * (schedule.staging == "memory") + levels + sum(self.regressors)
        held += self.matrix.overlay_bytes
        loading = 7 * max(self.regressors, default=0)
        if not direct or schedule.early_passes:
            copying = 2 * schedule.staging_values * self.itemsize
            loading = max(loading, reading_bytes(self.alike) + SWEEP_BYTES + 3 * levels + copying)

        buffered = schedule.staging_values or (direct and self.decoding)
        block = (1 + schedule.prefetch) * schedule.tile_lines * self.across * self.itemsize if buffered else 0
        block += schedule.lines * (self._preparing_bytes() + self.kept * cost.value_bytes + cost.line_bytes)
        block += self._laying_bytes
        summaries = 1 if schedule.shared else (1 if self.engine.client is None else 5) * schedule.threads + 2
        summaries += schedule.spare_summaries
        passing = (
            cost.fixed_bytes + summaries * cost.summary_bytes + block * (1 if schedule.shared else schedule.threads)
        )
        passing += schedule.threads * (cost.thread_bytes + (self.read_memory if direct else 1 << 20))
        if cost.side == "columns" and self.matrix.columns < self.matrix.features.size:
            passing += 8 * self.matrix.columns  # where each column goes
        return replace(schedule, held_bytes=held, bytes=int(held + max(passing, cost.finish_bytes, loading)))

    def _timed(self, schedule: Schedule) -> Schedule:
        """`schedule` with its seconds, and tasks that are long beside their merges."""
        cost, engine, matrix, lanes = self.cost, self.engine, self.matrix, self._lanes(schedule)
        tiles = max(math.ceil(self.all_lines / schedule.tile_lines), len(matrix.runs) if cost.side == "rows" else 1)
        streams = len(matrix.runs) if self.sequential else math.inf
        computing = matrix.rows * matrix.columns * cost.seconds * (1 + cost.overhead / schedule.lines)
        preparing = matrix.rows * matrix.columns * (costs.PREPARE + costs.TIME_STEP * bool(self.stages))
        if cost.side == "columns" and len(matrix.runs) > 1:  # each piece is joined from a part of every run
            parts = len(matrix.runs) * self.all_lines / schedule.lines
            preparing += self.values * costs.JOIN + parts * costs.FILE_CALL
        reading, once = self.decoding * max(1, self.chunk_lines / schedule.tile_lines), 0.0
        if schedule.staging != "none":
            copying = self.stored_bytes * (costs.SPILL if schedule.scratch_bytes else costs.COPY)
            once, reading, streams = (self.decoding + copying) / min(engine.threads, streams), 0, math.inf
        elif self.decoding:  # a tile of large chunks takes as much new memory as a staged copy does
            once = schedule.tile_lines * self.across * self.itemsize * costs.COPY * lanes / engine.lanes
        if schedule.scratch_bytes:
            cells = self.values / schedule.staging_values if self.chunk_lines > schedule.tile_lines * 8 else 2
            once += tiles * cells * costs.FILE_CALL
            reading = self.stored_bytes * costs.READ
        once += schedule.early_passes * (reading + self.values * costs.TIME_STEP) / engine.lanes

        work = reading + preparing + computing
        if schedule.shared:
            decoders = (
                1
                if streams < math.inf
                else min(schedule.threads, schedule.tile_lines * self.across / self._chunk_values())
            )
            each_pass = reading / max(1, decoders) + preparing + computing / schedule.threads ** (0.85 * cost.shareable)
        else:
            tasks = min(tiles, streams)
            each_pass = work * math.ceil(tasks / lanes) / tasks
            each_pass += (lanes + each_pass / _TASK) * min(cost.merge_seconds, _TASK / 20) + cost.merge_seconds
        once += self.values * costs.HASH / lanes
        if waiting := self._disk_seconds(schedule):  # one thread's waiting overlaps with the others' work
            each_pass = max(waiting, each_pass + waiting / lanes)
        once += self._disk_seconds(replace(schedule, staging="none")) * (schedule.staging != "none")
        tile_seconds = work / tiles + costs.FILE_CALL
        shortest = 40 * cost.merge_seconds + (0.01 if engine.client is None else 0.1)
        return replace(
            schedule,
            seconds=once
            + cost.passes * (each_pass + costs.START_THREADS * (schedule.threads > 1))
            + cost.finish_seconds,
            task_tiles=(math.ceil(max(4 * shortest, _TASK) / tile_seconds), math.ceil(shortest / tile_seconds)),
        )

    def _disk_seconds(self, schedule: Schedule) -> float:
        """What each pass waits for the disk, if the files or the scratch copy cannot stay in the page cache."""
        engine = self.engine  # the memory of a cluster's machines is not known
        cache = engine.tuning.page_cache or (memory_limit() if engine.client is None else math.inf)
        is_cached = self.stored_bytes + schedule.bytes < 0.9 * cache
        if is_cached or schedule.staging == "memory" or (schedule.staging == "none" and not self.are_files):
            return 0.0
        is_scattered = schedule.staging == "none" and self._cuts_across_storage()  # which defeats read-ahead
        return self.stored_bytes * costs.DISK * (3 if is_scattered else 1)

    def _cuts_across_storage(self) -> bool:
        """Whether each block takes a little from every stretch of the data as it is stored."""
        return any(run.header.order[0] not in line_axes(run, self.cost.side) for run in self.alike)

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
        """What each piece takes for the overlays along its lines, laid flat, and the indices of what they keep."""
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
        """What each line takes for laying it flat, the masks, the steps, the weights, and joining the runs' parts."""
        run, itemsize = self.alike[0], self.matrix.dtype.itemsize
        size = self.across * self.itemsize * (len(run.shape) > 2)
        if self.stages or run.averages:
            size += (self.kept if run.axes.time_is_alone and not run.averages else 2 * self.across) * 18
        masks = any(r.kept_samples is not None or r.kept_features is not None for r in self.matrix.runs)
        masks |= self.matrix.columns < self.matrix.features.size
        copies = 2 * masks + (run.feature_weights is not None) + 2 * (self.cost.side == "columns")
        return size + copies * self.kept * itemsize + 24


def schedule_for(matrix: Matrix, cost: Cost, engine: Engine) -> Schedule:
    """The schedule on which a job of this cost reads `matrix`. The caller refuses one that is beyond the budget."""
    return (engine.tuning.scheduler or fastest)(matrix, cost, engine)


def is_brief(seconds: float, engine: Engine) -> bool:
    """Whether so little work is best done on one thread, here."""
    return seconds < _BRIEF and engine.client is None and not engine.tuning.as_if_large


def fastest(matrix: Matrix, cost: Cost, engine: Engine) -> Schedule:
    """The fastest schedule within the budget, or else the leanest."""
    if schedule := _in_one_piece(matrix, cost, engine):
        return schedule
    if engine.client is None and not engine.tuning.as_if_large:  # threads that cannot run would only shrink the pieces
        engine = engine.using(running_threads(engine.threads, remote=is_remote(matrix)))
    options = list(Scheduler(matrix, cost, engine).options())
    fitting = sorted((option for option in options if option.bytes <= engine.budget.room), key=lambda o: o.seconds)
    # Scratch only saves time while the page cache holds it, so it is otherwise a last resort.
    sensible = (option for option in fitting if not option.scratch_bytes or _is_worth_spilling(option.scratch_bytes))
    return next(sensible, None) or next(iter(fitting), None) or min(options, key=lambda option: option.bytes)


def _in_one_piece(matrix: Matrix, cost: Cost, engine: Engine) -> Schedule | None:
    """The schedule for a small array in memory, where pricing would take longer than the work."""
    run = matrix.runs[0]
    values, lines = math.prod(run.shape), lines_in(run.shape, line_axes(run, cost.side))
    seconds = cost.passes * values * (cost.seconds + costs.PREPARE)
    if len(matrix.runs) > 1 or run.header.read_cost or not is_brief(seconds, engine) or lines > 2 * cost.lines:
        return None
    passing = cost.fixed_bytes + cost.summary_bytes + cost.thread_bytes + lines * cost.line_bytes
    size = max(cost.finish_bytes, passing + values * (cost.value_bytes + _MOST_PREPARING_BYTES))
    size += matrix.overlay_bytes
    if size > engine.budget.room:
        return None
    return Schedule(cost.side, lines, lines, size, seconds + cost.finish_seconds)


def _is_worth_spilling(size: int) -> bool:
    return size < memory_limit() / 4 and 2 * size < shutil.disk_usage(scratch_folder(size)).free


def transform_cost(matrix: Matrix, count: int, model_bytes: int, tail: Features | None, stages: int) -> Cost:
    """The cost of applying `count` components. A row of the result is the features `tail`, or else scores."""
    width, kept = (tail.size, tail.count) if tail else (count, count)
    components = count * (tail.count if tail else matrix.columns)
    longest = max(width, matrix.features.size)
    return Cost(
        "rows",
        lines=max(1, min(128, 2**28 // longest), 2**20 // max(width, matrix.columns)),
        seconds=(3 * components * costs.FLOP32 * stages + costs.STORE_RESULT * width) / matrix.columns,
        overhead=16,
        line_bytes=8 * count + 32 * kept + 16 * (width - kept),
        thread_bytes=8 << 20,
        fixed_bytes=model_bytes + stages * 8 * components,
    )


def transform_bytes(matrix: Matrix, count: int, model_bytes: int, engine: Engine, *, back: bool = False) -> int:
    """The peak of streaming the scores of `matrix` to a file, or with `back` its reconstruction."""
    cost = transform_cost(matrix, count, model_bytes, matrix.features if back else None, 1 + back)
    return schedule_for(matrix, cost, engine).bytes
