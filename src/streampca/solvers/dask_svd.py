"""Dask's SVD of the matrix, a share of it at a time, with the shares merged by QR.

Nothing is squared, so the smallest singular values keep their digits. A line is a row of a tall matrix, or a column
of a wide one, whose transpose is decomposed.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from streampca import costs
from streampca.costs import Cost, Side
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import RULES, Solution
from streampca.numerics.arrays import Floats
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import check_finite
from streampca.numerics.rank import NULL
from streampca.numerics.workspace import Workspace
from streampca.solvers import sketch, spectrum, wide
from streampca.solvers.base import Problem, Solver
from streampca.solvers.states import FactorState, MomentsState
from streampca.solvers.states.factor import factor_bytes, solving_bytes

if TYPE_CHECKING:  # a plan and a small batch do without Dask, which is slow to import
    from dask.array import Array

_FEW_VALUES = 1 << 16  # their QR takes less time than making a graph does
_DASK_BYTES = 90 << 20  # what importing it takes, with the optional packages that it loads if they are installed
_SMALL = 512
"""With no more features than this, the model keeps its R factor even if it has fewer samples so far."""


def _costs(problem: Problem) -> list[Cost]:
    def cost(side: Side, size: int) -> Cost:
        summary = factor_bytes(size, size)
        return Cost(
            side,
            lines=max(8 * size, 2**21 // size),
            seconds=8 * size * costs.FLOP64 + 10 * costs.CENTRE_EXACTLY,
            overhead=4 * size,
            value_bytes=64,  # 40 in NumPy's QR, and 8 for each of three more chunks that may wait for theirs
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


def _scaled_vectors(roots: Floats, vectors: Floats) -> Floats:
    """ΣVᵀ. Of fewer lines than columns, Dask returns more vectors than singular values."""
    scaled: Floats = roots[:, None] * vectors[: len(roots)]
    return scaled


def _by_svd(lines: "Array") -> "Array":
    """ΣVᵀ of a tall array: as few rows as columns, with the same singular values and right vectors."""
    import dask.array

    _, roots, vectors = dask.array.linalg.svd(lines, coerce_signs=False)
    factor: Array = dask.array.blockwise(
        _scaled_vectors, "ij", roots, "i", vectors, "ij", meta=np.empty((0, 0)), token="streampca-factor"
    )
    return factor


def _by_qr(lines: "Array") -> "Array":
    """R of the QR that Dask's SVD starts with. The rest would lose small features that are yet to be scaled up."""
    import dask.array

    factor: Array = dask.array.linalg.tsqr(lines)[1]
    return factor


def _new_lines(summary: FactorState, count: int, workspace: Workspace) -> Floats:
    """Lengthen a chunk by `count` lines, and return those, to be filled.

    A chunk is usually one piece. Where the file can only be read in larger parts, earlier pieces are reduced first.
    """
    summary.reduce(workspace)
    held = summary.rows
    summary.rows = np.empty((len(held) + count, held.shape[1]), order="F")  # as LAPACK takes it
    summary.rows[: len(held)] = held
    return summary.rows[len(held) :]


@dataclass(frozen=True)
class _RowKernel(sketch.FactorKernel):
    """Makes a chunk of rows, centred on their own mean. Merging the moments adds the scatter between the means."""

    def add(self, summary: FactorState, piece: Piece, workspace: Workspace) -> None:
        rows = _new_lines(summary, len(piece.values) + 1, workspace)
        summary.moments.absorb(piece.values, piece.weights, rows, center=self.settings.center)
        check_finite(np.square(rows[-1]))  # which is the mean if that stays in. LAPACK must meet no infinity.


@dataclass(frozen=True)
class _ColumnKernel:
    """Makes a chunk of the transposed matrix, centred and scaled."""

    samples: int
    centring: wide.Centring

    def start(self) -> FactorState:
        return FactorState.empty(self.samples, self.samples, center=False, standardize=False)

    def add(self, summary: FactorState, piece: Piece, workspace: Workspace) -> None:
        lines = _new_lines(summary, piece.values.shape[1], workspace)
        lines[...] = self.centring.deviations(piece, workspace)[0].T
        check_finite(np.square(lines[:, 0]))


def _factor(reader: Reader, kernel: _RowKernel | _ColumnKernel, size: int, *, is_scaled_later: bool) -> FactorState:
    """One pass, into a factor of `size` columns."""
    matrix = reader.blocks.matrix
    if len(reader.blocks.tiles) == 1 and matrix.rows * matrix.columns <= max(_FEW_VALUES, 2 * size**2):
        return reader.fold(kernel, FactorState, "SVD", "svd")
    from streampca.execution.dask_graphs import RowReduction

    height = max(reader.blocks.schedule.lines, size) + size + 1  # Dask's QR is a tree only from twice `size` on
    reduction = RowReduction(_by_qr if is_scaled_later else _by_svd, height, size)
    return reader.fold(kernel, FactorState, "SVD", "svd", reduction)


def _summarize(reader: Reader, problem: Problem) -> tuple[FactorState | MomentsState, Solution | None]:
    matrix, settings = problem.matrix, problem.settings
    if reader.blocks.by_rows:
        kernel = _RowKernel(matrix.columns, matrix.columns, settings, problem.feature_weights)
        return _factor(reader, kernel, matrix.columns, is_scaled_later=settings.standardize), None
    rows = _factor(
        reader, _ColumnKernel(matrix.rows, wide.Centring.of(problem)), matrix.rows, is_scaled_later=False
    ).rows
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
