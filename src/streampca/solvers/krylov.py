"""Block Lanczos, one pass a step, over blocks of rows or of columns: whichever the data is stored in."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from streampca import costs
from streampca.costs import Cost, Side
from streampca.errors import AccuracyError
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import Solution
from streampca.numerics.arrays import Floats, spans
from streampca.numerics.block_product import SPREAD_VALUES, BlockProduct, Probe
from streampca.numerics.eigen import Symmetric, largest
from streampca.numerics.lanczos import Eigen, basis_rows, lanczos, narrow_width, usual_steps, wide_width
from streampca.numerics.moments import Moments, check_finite
from streampca.numerics.products import Shifted
from streampca.numerics.rank import NULL
from streampca.numerics.rounding import PROBES, directions, variance_tolerance
from streampca.numerics.workspace import Workspace
from streampca.solvers import spectrum, wide
from streampca.solvers.base import Problem, Solver
from streampca.solvers.states import MomentsState
from streampca.system.blas import threads_for

_SMALL_BLOCKS = 6  # an operator smaller than so many wide blocks is formed whole, in one pass
_WORKING_BLOCKS = 3  # besides the basis and the summaries: the probe, scaled and in both precisions
_CACHE_BYTES = 8 << 20
_SUMMARIES = 4  # of a pass on two threads
_READING_BYTES = 70 << 20

Apply = Callable[[Floats, bool], Floats]
"""Rows Q to the rows of Q·A, in float32 if told so."""


def _widths(problem: Problem, size: int) -> list[int]:
    """The widths of block that are worth pricing: narrow ones for cheap passes, and very wide ones for dear passes."""
    narrow, wide = narrow_width(problem.count) + 1, wide_width(problem.count) + 1
    widths = [
        width
        for width in (narrow, 2 * narrow, 4 * narrow)
        if 3 * width <= 2 * wide and width > problem.crowded_width + 1
    ]
    widths += [width for width in (wide, 2 * wide, 4 * wide) if _SMALL_BLOCKS * width <= size]
    return [width - 1 for width in widths]  # the last row measures the rounding


def _basis_rows(count: int, width: int, size: int, room: float) -> int:
    """Half the room, which leaves some for staging. Where passes are dear and the block is wide, all that is left."""
    fewest, useful = basis_rows(count, width)
    half = 0.5 * room // (8 * size) - _WORKING_BLOCKS * (width + 1)
    left = (0.9 * room - _READING_BYTES) // (8 * size) - (_WORKING_BLOCKS + _SUMMARIES) * (width + 1)
    return min(size, int(np.clip(max(half, left) if width >= wide_width(count) else half, fewest, useful)))


def _is_small(count: int, size: int) -> bool:
    return size < _SMALL_BLOCKS * (wide_width(count) + 1)


def _may_round(problem: Problem) -> bool:
    return problem.may_round(40 * wide_width(problem.count))


def _value_seconds(problem: Problem, width: int) -> float:
    """What multiplying one value by a block costs."""
    return 3.6 * (width + 1) * (costs.FLOP32 if _may_round(problem) else costs.FLOP64)


def _costs(problem: Problem) -> list[Cost]:
    count = problem.count

    def cost(side: Side, size: int, width: int) -> Cost:
        is_whole = width == size
        rows = size if is_whole else _basis_rows(count, width, size, problem.room)
        steps = 1 if is_whole else usual_steps(count, width, rows)
        block = 8 * (width + 1) * size
        result = max(0, count - 2 * width)  # beyond the summaries, whose place it takes
        fixed = 8 * (rows + PROBES + result) * size + _WORKING_BLOCKS * block + 56 * rows**2
        orthogonalizing = 4 * rows * size * (costs.PREPARE + width * costs.FLOP64)
        return Cost(
            side,
            lines=max(min(256, max(64, 4 * (width + 1))), 2**21 // size),
            seconds=_value_seconds(problem, width) + costs.MISS_CACHE * min(1, block / _CACHE_BYTES),
            overhead=14,
            passes=steps + 1,
            value_bytes=8 if side == "columns" or np.can_cast(problem.matrix.dtype, np.float32) else 12,
            line_bytes=16 * (width + 1),
            summary_bytes=block + 40 * size,
            thread_bytes=8 * max(512 * width, min(SPREAD_VALUES, (width + 1) * size)) + (4 << 20),
            fixed_bytes=fixed,
            finish_bytes=fixed + 2 * block,
            finish_seconds=steps * (orthogonalizing + 2 * costs.START_KRYLOV_STEP),
            merge_seconds=costs.MERGE * width * size + 2 * costs.COPY * block + costs.START_MERGE,
            width=width,
        )

    def ways(side: Side, size: int) -> list[Cost]:
        return [cost(side, size, width) for width in ([size] if _is_small(count, size) else _widths(problem, size))]

    over_columns = [wide.with_components(each, problem) for each in ways("columns", problem.matrix.rows)]
    return ways("rows", problem.matrix.columns) + over_columns


@dataclass(frozen=True)
class _Start:
    """The moments, and random combinations of all the rows: these lean towards every direction that the data has."""

    width: int
    features: int
    rounded: bool

    def start(self) -> BlockProduct:
        return BlockProduct(np.zeros((self.width, self.features)), Moments.empty(self.features))

    def add(self, summary: BlockProduct, piece: Piece, workspace: Workspace) -> None:
        seed = [piece.run, *(part.start for part in piece.box)]
        summary.add_at_random(piece.values, piece.weights, seed, workspace, rounded=self.rounded)


@dataclass(frozen=True)
class _RowStep:
    probe: Probe
    shift: Floats

    def start(self) -> BlockProduct:
        return BlockProduct.empty(self.probe)

    def add(self, summary: BlockProduct, piece: Piece, workspace: Workspace) -> None:
        summary.add(Shifted(piece.values, self.shift), piece.weights, self.probe, workspace)


@dataclass(frozen=True)
class _ColumnStep:
    probe: Probe
    centring: wide.Centring

    def start(self) -> BlockProduct:
        return BlockProduct.empty(self.probe)

    def add(self, summary: BlockProduct, piece: Piece, workspace: Workspace) -> None:
        summary.add(self.centring.lines(piece, workspace), None, self.probe, workspace)


def _step(reader: Reader, kernel: _RowStep | _ColumnStep) -> Floats:
    """One pass. A checkpoint knows it by its probe."""
    rows = kernel.probe.double
    digest = hashlib.blake2b(np.ascontiguousarray(rows[:, :: max(1, rows.shape[1] // 512)]).data).hexdigest()
    image = reader.fold(
        kernel, BlockProduct, f"pass {reader.passes + 1}", f"{digest} {kernel.probe.single is None}"
    ).rows
    check_finite(image[0])
    return image


def _over_rows(reader: Reader, problem: Problem) -> tuple[MomentsState, Solution]:
    settings, matrix = problem.settings, problem.matrix
    width = 1 if _is_small(problem.count, matrix.columns) else problem.width  # a small operator needs no start
    # Rounding in the mean enters a plain covariance only as its square, but any other operator directly.
    plain = settings.center and not settings.standardize
    kernel = _Start(width, matrix.columns, plain and _may_round(problem))
    opening = reader.fold(kernel, BlockProduct, "means", repr(kernel))
    moments, start = opening.moments, [opening.rows]
    del opening
    scale, root = settings.scale(moments, problem.feature_weights), math.sqrt(moments.weight)
    shift = moments.mean.astype(np.float32) if np.can_cast(matrix.dtype, np.float32) else moments.mean
    missed = ((moments.anchor - shift) + moments.offset) * root
    if not settings.center:
        start[0] += np.outer(np.random.default_rng(0).standard_normal(width), moments.mean * root)
    if scale is not None:
        start[0] *= scale

    def apply(rows: Floats, rounded: bool) -> Floats:
        rows = rows if scale is None else rows * scale
        image = _step(reader, _RowStep(Probe.of(rows, rounded=rounded), shift))
        for row, sign in [(missed, -1.0)] + [(moments.mean * root, 1.0)] * (not settings.center):
            for line, along in zip(image, sign * (rows @ row), strict=True):
                line += along * row
        return image if scale is None else np.multiply(image, scale, out=image)

    found = _leading(reader, problem, apply, matrix.columns, settings.total(moments, scale), start)
    return MomentsState(moments), spectrum.finished(found.vectors, found.values, found.errors, scale)


def _over_columns(reader: Reader, problem: Problem) -> tuple[MomentsState, Solution]:
    settings, samples, late = problem.settings, problem.matrix.rows, problem.is_centred_late
    total, centring = 0.0, wide.Centring.of(problem)
    if isinstance(settings.n_components, float):
        moments = wide.project(reader, problem, np.empty((0, samples)))[1]
        total = settings.total(moments, settings.scale(moments, problem.feature_weights))

    def apply(rows: Floats, rounded: bool) -> Floats:
        rows = rows - rows.mean(axis=1, keepdims=True) if late else rows
        image = _step(reader, _ColumnStep(Probe.of(rows, rounded=rounded), centring))
        return np.subtract(image, image.mean(axis=1, keepdims=True), out=image) if late else image

    return wide.finish(reader, problem, _leading(reader, problem, apply, samples, total, []))


def _leading(reader: Reader, problem: Problem, apply: Apply, size: int, total: float, starts: list[Floats]) -> Eigen:
    """The wanted pairs. `starts` may hold a first block, and is emptied so that its memory can be used again.

    No search starts from an earlier one's vectors: those converge at once, before a direction that they lack shows.
    """
    matrix = problem.matrix

    def top(count: int) -> Eigen:
        width = _width_for(count, problem, size)
        rows = _basis_rows(count, width, size, problem.room)
        if count > problem.count:
            schedule = reader.blocks.schedule
            blocks = (_WORKING_BLOCKS + schedule.threads + 2 + schedule.spare_summaries) * (width + 1)
            needed = 8 * size * (rows + count + blocks + 2 * schedule.threads * schedule.lines)
            reader.engine.budget.check(f"finding {count:,} components", needed, ", or a smaller fraction")
        if _is_small(count, size):
            return largest(Symmetric(apply(np.eye(size), False)), count, reader.engine.budget.room)
        seconds = costs.PREPARE + _value_seconds(problem, width)
        for rounded in (True, False) if _may_round(problem) else (False,):
            measured = _Measured(apply, usual_steps(count, width, rows))
            with threads_for(rows * width * size), reader.keeping_buffers():
                found = lanczos(
                    measured if rounded else lambda block: (apply(block, False), 0.0),
                    starts.pop() if starts else np.random.default_rng(width).standard_normal((width, size)),
                    count,
                    rows=rows,
                    steps=problem.tuning.most_passes,
                    step_seconds=matrix.rows * matrix.columns * seconds + costs.START_KRYLOV_STEP,
                    worth=problem.patience * problem.width / width / (1 if rounded == _may_round(problem) else 2),
                )
            if found:  # over columns, the last pass gives the variances in float64
                return measured.checked(found, width) if rounded and reader.blocks.by_rows else found
        raise AccuracyError(
            f"krylov did not converge in {problem.tuning.most_passes} passes: k = {count} reaches into variances that "
            "are nearly equal. Lower k, or give more --memory"
        )

    return spectrum.leading(problem.settings, min(problem.most, size), total, top)


def _width_for(count: int, problem: Problem, size: int) -> int:
    """The planned width, grown if a fraction of the variance needs more components than were planned for."""
    is_narrow = problem.width < wide_width(problem.count)
    return min(max(problem.width, (narrow_width if is_narrow else wide_width)(count)), size)


@dataclass
class _Measured:
    """The operator in float32, with one more row that mixes the others: its image should be the mix of theirs."""

    apply: Apply
    usual_steps: int
    steps: int = 0
    gaps: list[Floats] = field(default_factory=list)
    """How far it was from that, summed over each of a few stretches of steps."""

    def __call__(self, rows: Floats) -> tuple[Floats, float]:
        mix = directions(len(rows))[:, self.steps % PROBES]
        image = self.apply(np.vstack([rows, mix @ rows]), True)
        gap, unit = image[-1] - mix @ image[:-1], float(np.abs(image[-1]).max()) or 1.0
        if len(self.gaps) <= min(PROBES - 1, self.steps * PROBES // self.usual_steps):
            self.gaps.append(gap)
        else:
            self.gaps[-1] += gap
        self.steps += 1
        error, size = (float(np.linalg.norm(row / unit)) for row in (gap, image[-1]))
        return image[:-1], max(error / (size or 1.0), 1e-8)

    def checked(self, found: Eigen, width: int) -> Eigen:
        """Allowing for errors along the vectors themselves, as copied or two-valued columns leave.

        Those move a value without any asymmetry for Lanczos to see. The values where they may matter are taken
        again in float64, `width` at a time.
        """
        unit = float(found.values[0]) or 1.0
        gaps = np.array(self.gaps) / unit
        along = np.abs(gaps @ found.vectors.T)
        # Four deviations of what an error in no particular direction has along any vector.
        by_chance = 4 * np.linalg.norm(gaps, axis=1, keepdims=True) / math.sqrt(gaps.shape[1])
        if len(found.values) >= PROBES:
            # Rounded scores leave a little along every vector, in proportion to its deviation. Many show how much.
            roots = np.sqrt(np.maximum(found.values / unit, NULL))
            usual = 6 * np.median(along / roots, axis=1, keepdims=True) * roots
            by_chance = np.maximum(by_chance, np.minimum(usual, 1e-7 * roots**2))
        # Each stretch gives one sample of them, which is a thirtieth of their size once in forty times.
        errors = found.errors + 30 * unit * np.linalg.norm(along * (along > by_chance), axis=0)
        values, doubtful = found.values.copy(), np.flatnonzero(errors > variance_tolerance(found.values))
        for part in spans(len(doubtful), width + 1):
            vectors = found.vectors[doubtful[part]]
            values[doubtful[part]] = np.maximum(np.einsum("kj,kj->k", vectors, self.apply(vectors, False)), 0)
        errors[doubtful] = found.errors[doubtful]
        return replace(found, values=np.sort(values)[::-1], errors=errors)


def _summarize(reader: Reader, problem: Problem) -> tuple[MomentsState, Solution]:
    return (_over_rows if reader.blocks.by_rows else _over_columns)(reader, problem)


SOLVER = Solver(_costs, _summarize, is_automatic=True, is_iterative=True, finds_whole_spectrum=False)
