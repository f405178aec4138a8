"""Dask's SVD of each block, merged by QR. Nothing is squared, so the smallest singular values keep their digits."""

from dataclasses import dataclass

import numpy as np

from streampca.costs import Cost, Side
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import RULES, Solution
from streampca.numerics.factor import Factor
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import Moments
from streampca.numerics.workspace import Floats, Workspace
from streampca.solvers import base, sketch, wide
from streampca.solvers.base import Problem

_DASK_BYTES = 40 << 20  # what importing it takes
_SMALL = 512
"""With no more features than this, the model keeps its R factor even if it has fewer samples so far."""


def costs_of(problem: Problem, room: float) -> list[Cost]:
    def cost(side: Side, size: int) -> Cost:
        summary = sketch.factor_bytes(size, size)
        return Cost(
            side,
            lines=max(8 * size, 2**22 // size),
            seconds=8 * size * base.FLOP64 + 2e-8,
            overhead=4 * size,
            value_bytes=48,
            summary_bytes=summary,
            thread_bytes=2 * summary + 64 * size**2,
            fixed_bytes=_DASK_BYTES,
            finish_bytes=_DASK_BYTES + summary + sketch.solving_bytes(size, size, size),
            finish_seconds=30 * size**3 * base.FLOP64,
            merge_seconds=10 * size**3 * base.FLOP64 + 1e-3,
            shareable=False,
        )

    matrix = problem.matrix
    if matrix.columns <= max(matrix.rows, _SMALL) or problem.rank or not matrix.has_columns:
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
    def add(self, summary: Factor, piece: Piece, workspace: Workspace) -> None:
        rows = workspace.buffer("shifted", (len(piece.values) + 1, self.features), np.float64)
        summary.moments.absorb(piece.values, piece.weights, rows, center=self.settings.center)
        summary.add_rows(rows if self.settings.standardize else _compressed(rows), workspace)


@dataclass(frozen=True)
class _Columns:
    samples: int
    centring: wide.Centring

    def start(self) -> Factor:
        return Factor.empty(self.samples, self.samples, center=False, standardize=False)

    def add(self, summary: Factor, piece: Piece, workspace: Workspace) -> None:
        summary.add_rows(_compressed(self.centring.deviations(piece, workspace)[0].T), workspace)


def summarize(reader: Reader, problem: Problem) -> tuple[Factor | Moments, Solution | None]:
    matrix, settings = problem.matrix, problem.settings
    if reader.blocks.by_rows:
        kernel = _Rows(matrix.columns, matrix.columns, settings, problem.feature_weights)
        return reader.fold(kernel, Factor, "SVD", "svd"), None
    rows = reader.fold(_Columns(matrix.rows, wide.Centring.of(problem)), Factor, "SVD", "svd").rows
    roots, vectors = np.linalg.svd(rows, full_matrices=False)[1:]
    del rows
    spectrum = Eigen(roots**2, vectors, np.zeros_like(roots))
    if settings.n_components in RULES:
        found = base.first(
            spectrum, base.count_by_rule(settings, roots**2, max(matrix.weight, matrix.rows), matrix.columns)
        )
    else:
        found = base.leading(
            settings, len(roots), float(spectrum.values.sum()), lambda count: base.first(spectrum, count)
        )
    return wide.finish(reader, problem, found)
