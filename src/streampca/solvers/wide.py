"""What the solvers that work on the samples' side share: blocks of columns, and the pass that makes components."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streampca.model import Settings, Solution
from streampca.numerics.basis import orthonormalize
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import Moments, exceeds_float64
from streampca.numerics.products import Shifted
from streampca.numerics.worker import Floats, Worker, order_of, spans
from streampca.solvers import base
from streampca.solvers.base import Problem
from streampca.source.arrangement import Demand
from streampca.source.pieces import Piece
from streampca.source.reader import Reader

_CACHED_VALUES = 1 << 19


def deviations(
    values: NDArray[np.generic], weights: Floats | None, settings: Settings, worker: Worker
) -> tuple[Floats, Moments]:
    """Whole columns as they enter the decomposition, in float64, and their moments."""
    out = worker.buffer("deviations", values.shape, np.float64, order_of(values))
    moments = Moments.centre(values, weights, out)
    if not settings.center:
        out += moments.mean if weights is None else np.outer(np.sqrt(weights), moments.mean)
    if (scale := settings.scale(moments)) is not None:
        out *= scale
    return out, moments


def is_centred_late(problem: Problem) -> bool:
    """Whether columns are only shifted near their means, which is cheaper, and centred on the samples' side after."""
    settings = problem.settings
    return settings.center and not settings.standardize and not problem.matrix.weighted


def lines_of(piece: Piece, settings: Settings, late: bool, worker: Worker) -> Shifted:
    """A piece's columns as rows, for a kernel that sums over rows."""
    if late and not exceeds_float64(piece.values):
        return Shifted.roughly(piece.values.T, axis=1)
    exact = deviations(piece.values, piece.weights, settings, worker)[0]
    return Shifted(exact.T, np.zeros((exact.shape[1], 1)))


def with_components(demand: Demand, problem: Problem) -> Demand:
    """`demand`, with the last pass added."""
    matrix, count = problem.matrix, problem.count
    components = 8 * (count + 5) * matrix.columns
    return replace(
        demand,
        value_bytes=demand.value_bytes + 8 * (not is_centred_late(problem)),
        # The summary is gone by the last pass, and the components take its place.
        fixed_bytes=demand.fixed_bytes + max(0, components + 8 * count * matrix.rows - demand.summary_bytes),
        finish_bytes=max(demand.finish_bytes, components + 32 * count**2 + 8 * count * (matrix.rows + 8192)),
        seconds=demand.seconds + (2 * count * base.FLOP64 + 2e-9) / demand.passes,
    )


@dataclass(frozen=True)
class _Projection:
    vectors: Floats
    settings: Settings

    def __call__(self, piece: Piece, worker: Worker) -> list[tuple[NDArray[np.intp], Floats, Moments]]:
        assert piece.columns is not None
        columns, parts = piece.columns, spans(piece.values.shape[1], max(64, _CACHED_VALUES // len(piece.values)))

        def project(share: slice) -> list[tuple[NDArray[np.intp], Floats, Moments]]:
            own, results = worker if worker.threads == 1 else Worker(), []
            for part in parts[share]:
                exact, moments = deviations(piece.values[:, part], piece.weights, self.settings, own)
                results.append((columns[part], self.vectors @ exact, moments))
            return results

        return [
            result for share in worker.each(project, worker.shares(len(parts), len(parts) or 1)) for result in share
        ]


def project(reader: Reader, problem: Problem, vectors: Floats) -> tuple[Floats, Moments]:
    """`vectors` times the matrix, in float64, and the moments of its columns."""
    matrix = problem.matrix
    reader.engine.budget.check(f"holding {len(vectors):,} components", 8 * (len(vectors) + 4) * matrix.columns)
    rows, moments = np.empty((len(vectors), matrix.columns)), Moments.empty(matrix.columns)
    moments.weight, moments.rows = matrix.weight, matrix.rows

    def take(results: list[tuple[NDArray[np.intp], Floats, Moments]]) -> None:
        for columns, part, own in results:
            rows[:, columns] = part
            moments.anchor[columns], moments.offset[columns], moments.squares[columns] = (
                own.anchor,
                own.offset,
                own.squares,
            )

    reader.map(_Projection(vectors, problem.settings), take, "components")
    return rows, moments


def finish(reader: Reader, problem: Problem, found: Eigen) -> tuple[Moments, Solution]:
    """From the eigenvectors on the samples' side. Dividing by σ would fail for tiny ones, so orthonormalise instead."""
    if not isinstance(problem.settings.n_components, float | str):
        found = base.padded(found, problem.count)
    rows, moments = project(reader, problem, found.vectors)
    return moments, base.finished(orthonormalize(rows), found.values, found.errors)
