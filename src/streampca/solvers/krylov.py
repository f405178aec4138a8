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
from streampca.numerics.arrays import Floats
from streampca.numerics.block_product import BlockProduct, Probe
from streampca.numerics.eigen import Symmetric, largest
from streampca.numerics.lanczos import Eigen, block_width, lanczos
from streampca.numerics.moments import Moments, check_finite
from streampca.numerics.products import Shifted
from streampca.numerics.rank import NULL
from streampca.numerics.rounding import PROBES, directions, variance_tolerance
from streampca.numerics.workspace import Workspace
from streampca.solvers import spectrum, wide
from streampca.solvers.base import Problem, Solver
from streampca.solvers.states import MomentsState
from streampca.system.blas import threads_for

_USUAL_PASSES = 10
_FEWEST_BLOCKS, _MOST_BLOCKS = 3, 12
_SMALL_BLOCKS = 6  # an operator smaller than this is formed whole, in one pass
_WORKING_BLOCKS = 4  # besides the basis and the summaries: the probe in both precisions, the start, the result

Apply = Callable[[Floats, bool], Floats]
"""Rows Q to the rows of Q·A, in float32 if told so."""


def _basis_blocks(block_bytes: int, room: float) -> int:
    return int(np.clip(0.5 * room // block_bytes - _WORKING_BLOCKS, _FEWEST_BLOCKS, _MOST_BLOCKS))


def _costs(problem: Problem) -> list[Cost]:
    def cost(side: Side, size: int) -> Cost:
        width = block_width(problem.count) + 1
        width = size if (small := size < _SMALL_BLOCKS * width) else width
        block = 8 * width * size
        blocks = 1 if small else _basis_blocks(block, problem.room)
        passes = 2 if small else _USUAL_PASSES + 12 // (blocks - 2) - 1
        fixed = (blocks + _WORKING_BLOCKS) * block + 56 * min(size, blocks * width) ** 2
        return Cost(
            side,
            lines=max(256, 2**22 // size),
            seconds=4 * width * (costs.FLOP32 if problem.may_round(40 * width) else costs.FLOP64) * 1.2,
            overhead=24,
            passes=passes,
            value_bytes=8 if side == "columns" or np.can_cast(problem.matrix.dtype, np.float32) else 12,
            line_bytes=16 * width,
            summary_bytes=block + 40 * size,
            thread_bytes=8 * width * 4096 + (4 << 20),
            fixed_bytes=fixed,
            finish_bytes=fixed + block,
            finish_seconds=passes * (8 * blocks * width**2 * size * costs.FLOP64 + 2 * costs.START_KRYLOV_STEP),
            merge_seconds=costs.MERGE * width * size + costs.START_MERGE,
        )

    matrix = problem.matrix
    return [cost("rows", matrix.columns), wide.with_components(cost("columns", matrix.rows), problem)]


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
    width = min(block_width(problem.count), matrix.columns)
    # Rounding in the mean enters a plain covariance only as its square, but any other operator directly.
    plain = settings.center and not settings.standardize
    kernel = _Start(width, matrix.columns, plain and problem.may_round(40 * width))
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
    if problem.start:
        _warm(start[0], problem.start.components[: problem.count])

    def apply(rows: Floats, rounded: bool) -> Floats:
        rows = rows if scale is None else rows * scale
        image = _step(reader, _RowStep(Probe.of(rows, rounded=rounded), shift))
        for row, sign in [(missed, -1.0)] + [(moments.mean * root, 1.0)] * (not settings.center):
            for line, along in zip(image, sign * (rows @ row), strict=True):
                line += along * row
        return image if scale is None else np.multiply(image, scale, out=image)

    found = _leading(reader, problem, apply, matrix.columns, settings.total(moments, scale), start)
    return MomentsState(moments), spectrum.finished(found.vectors, found.values, found.errors, scale)


def _warm(start: Floats, known: Floats) -> None:
    """Lean on known components, keeping a little of the random start for directions that only new data has."""
    for row, component in zip(start, known, strict=False):
        row *= 0.01 / (np.linalg.norm(row) or 1)
        row += component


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
    """`starts` holds rows to start from, if there are any. It is emptied, so that their memory can be used again."""
    budget, growing = reader.engine.budget, isinstance(problem.settings.n_components, float)

    def top(count: int) -> Eigen:
        width = block_width(count)
        block = 8 * (width + 1) * size
        blocks = _basis_blocks(block, problem.room)
        if count > problem.count:
            way = reader.blocks.schedule
            needed = (blocks + _WORKING_BLOCKS + way.threads + 2) * block + way.threads * way.lines * size * 16
            budget.check(f"finding {count:,} components", needed, ", or a smaller fraction")
        if size < _SMALL_BLOCKS * (width + 1):
            return largest(Symmetric(apply(np.eye(size), False)), count, budget.room)
        for rounded in (True, False) if problem.may_round(40 * width) else (False,):
            measured = _Measured(apply)
            operator = measured if rounded else lambda rows: (apply(rows, False), 0.0)
            worth = problem.patience * block_width(problem.count) / width
            found = lanczos(
                operator,
                _start(starts, width, size),
                count,
                blocks=blocks,
                steps=problem.tuning.most_passes,
                worth=worth,
            )
            if found.converged:
                if rounded and reader.blocks.by_rows:  # over columns, the last pass gives the variances in float64
                    found = measured.checked(found)
                if growing:
                    starts.append(found.vectors)
                return found
            starts.append(found.vectors)
            del found
        raise AccuracyError(
            f"krylov did not converge in {problem.tuning.most_passes} passes: k = {count} reaches into variances that "
            "are nearly equal. Lower k, or give more --memory"
        )

    with threads_for(_MOST_BLOCKS * block_width(problem.count) ** 2 * size):
        return spectrum.leading(problem.settings, min(problem.most, size), total, top)


def _start(starts: list[Floats], width: int, size: int) -> Floats:
    given = starts.pop() if starts else np.empty((0, size))
    if len(given) >= width:
        return given[:width]
    return np.vstack([given, np.random.default_rng(width).standard_normal((width - len(given), size))])


@dataclass
class _Measured:
    """The operator in float32, with one more row that mixes the others: its image should be the mix of theirs."""

    apply: Apply
    gaps: list[Floats] = field(default_factory=list)
    """How far it was from that in the first steps, which have the most weight in the result."""

    def __call__(self, rows: Floats) -> tuple[Floats, float]:
        mix = directions(len(rows))[:, len(self.gaps) % PROBES]
        image = self.apply(np.vstack([rows, mix @ rows]), True)
        gap, unit = image[-1] - mix @ image[:-1], float(np.abs(image[-1]).max()) or 1.0
        self.gaps += [gap] * (len(self.gaps) < PROBES)
        error, size = (float(np.linalg.norm(row / unit)) for row in (gap, image[-1]))
        return image[:-1], max(error / (size or 1.0), 1e-8)

    def checked(self, found: Eigen) -> Eigen:
        """Allowing for errors along the vectors themselves, as copied or two-valued columns leave.

        Those move a value without any asymmetry for Lanczos to see. If they may matter, one more pass is in float64.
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
        # Each step gives one sample of them, which is a thirtieth of their size once in forty times.
        errors = found.errors + 30 * unit * np.linalg.norm(along * (along > by_chance), axis=0)
        if (errors <= variance_tolerance(found.values)).all():
            return replace(found, errors=errors)
        values = np.einsum("kj,kj->k", found.vectors, self.apply(found.vectors, False))
        return replace(found, values=np.sort(np.maximum(values, 0))[::-1])


def _summarize(reader: Reader, problem: Problem) -> tuple[MomentsState, Solution]:
    return (_over_rows if reader.blocks.by_rows else _over_columns)(reader, problem)


SOLVER = Solver(_costs, _summarize, is_automatic=True, is_iterative=True, finds_whole_spectrum=False)
