"""Dask's SVD of each block, merged by QR. Nothing is squared, so the smallest singular values keep their digits."""

from dataclasses import dataclass

import numpy as np

from streampca import costs
from streampca.costs import Cost, Side
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import RULES, Solution
from streampca.numerics.arrays import Floats
from streampca.numerics.lanczos import Eigen
from streampca.numerics.rank import NULL
from streampca.numerics.workspace import Workspace
from streampca.solvers import sketch, spectrum, wide
from streampca.solvers.base import Problem, Solver
from streampca.solvers.states import FactorState, MomentsState
from streampca.solvers.states.factor import factor_bytes, solving_bytes

_DASK_BYTES = 40 << 20  # what importing it takes
_SMALL = 512
"""With no more features than this, the model keeps its R factor even if it has fewer samples so far."""


def _costs(problem: Problem) -> list[Cost]:
    def cost(side: Side, size: int) -> Cost:
        summary = factor_bytes(size, size)
        return Cost(
            side,
            lines=max(8 * size, 2**22 // size),
            seconds=8 * size * costs.FLOP64 + 10 * costs.CENTRE_EXACTLY,
            overhead=4 * size,
            value_bytes=48,
            summary_bytes=summary,
            thread_bytes=2 * summary + 64 * size**2,
            fixed_bytes=_DASK_BYTES,
            finish_bytes=_DASK_BYTES + summary + solving_bytes(size, size, size),
            finish_seconds=30 * size**3 * costs.FLOP64,
            merge_seconds=10 * size**3 * costs.FLOP64 + 10 * costs.START_MERGE,
            shareable=False,
            keeps_state=side == "rows",
        )

    matrix = problem.matrix
    if matrix.columns <= max(matrix.rows, _SMALL) or problem.needs_state or not matrix.has_columns:
        return [cost("rows", matrix.columns)]
    return [wide.with_components(cost("columns", matrix.rows), problem)]


def _compressed(lines: Floats) -> Floats:
    """ΣVᵀ of a tall block: as few rows as columns, with the same singular values and right vectors."""
    import dask.array
    import dask.base

    count, size = lines.shape
    if count <= 2 * size:
        return lines
    block = dask.array.from_array(lines, chunks=(max(4 * size, 2**19 // size), size), name=False)
    _, roots, vectors = dask.array.linalg.svd(block, coerce_signs=False)
    roots, vectors = dask.base.compute(roots, vectors, scheduler="synchronous")  # the fold has the threads
    compressed: Floats = roots[:, None] * vectors
    return compressed


@dataclass(frozen=True)
class _Rows(sketch.FactorKernel):
    def add(self, summary: FactorState, piece: Piece, workspace: Workspace) -> None:
        rows = workspace.buffer("shifted", (len(piece.values) + 1, self.features), np.float64)
        summary.moments.absorb(piece.values, piece.weights, rows, center=self.settings.center)
        summary.add_rows(rows if self.settings.standardize else _compressed(rows), workspace)


@dataclass(frozen=True)
class _Columns:
    samples: int
    centring: wide.Centring

    def start(self) -> FactorState:
        return FactorState.empty(self.samples, self.samples, center=False, standardize=False)

    def add(self, summary: FactorState, piece: Piece, workspace: Workspace) -> None:
        summary.add_rows(_compressed(self.centring.deviations(piece, workspace)[0].T), workspace)


def _summarize(reader: Reader, problem: Problem) -> tuple[FactorState | MomentsState, Solution | None]:
    matrix, settings = problem.matrix, problem.settings
    if reader.blocks.by_rows:
        kernel = _Rows(matrix.columns, matrix.columns, settings, problem.feature_weights)
        return reader.fold(kernel, FactorState, "SVD", "svd"), None
    rows = reader.fold(_Columns(matrix.rows, wide.Centring.of(problem)), FactorState, "SVD", "svd").rows
    roots, vectors = np.linalg.svd(rows, full_matrices=False)[1:]
    del rows
    whole = Eigen(roots**2, vectors, np.zeros_like(roots))
    if settings.n_components in RULES:
        found = spectrum.first(
            whole, spectrum.count_by_rule(settings, roots**2, max(matrix.weight, matrix.rows), matrix.columns)
        )
    else:
        found = spectrum.leading(
            settings, len(roots), float(whole.values.sum()), lambda count: spectrum.first(whole, count)
        )
    return wide.finish(reader, problem, found)


# An SVD resolves deviations as finely as the other solvers do variances.
SOLVER = Solver(_costs, _summarize, sums_batches="if narrow", resolution=NULL**2)
