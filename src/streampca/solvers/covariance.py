"""One pass over blocks of rows, into a d × d scatter matrix."""

from dataclasses import dataclass, replace

import numpy as np

from streampca import costs
from streampca.costs import Cost, Side
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.numerics.products import TILE, Precision
from streampca.numerics.workspace import Workspace
from streampca.solvers import spectrum
from streampca.solvers.base import Problem, Solver
from streampca.solvers.precision import choose_precision
from streampca.solvers.states import CovarianceState


def product_cost(problem: Problem, side: Side, size: int) -> Cost:
    """The cost of summing products of `size` × `size`, and of solving them."""
    matrix = 8 * size**2
    seconds, solving = spectrum.dense_cost(problem.settings, size, problem.count, problem.room - matrix)
    single = problem.may_round(size) or problem.matrix.dtype.itemsize <= 2
    return Cost(
        side,
        lines=max(4096, 2**21 // size),
        seconds=size * (costs.FLOP32 if single else costs.FLOP64),
        overhead=128,
        value_bytes=9 + 4 * (single and not np.can_cast(problem.matrix.dtype, np.float32)),  # shifted before rounding
        summary_bytes=matrix + 1600 * size,
        thread_bytes=16 * min(size, TILE) ** 2 + (5 << 20),
        finish_bytes=matrix + solving,
        finish_seconds=seconds,
        merge_seconds=costs.MERGE * size**2 + costs.START_MERGE,
    )


def _costs(problem: Problem) -> list[Cost]:
    return [replace(product_cost(problem, "rows", problem.matrix.columns), keeps_state=True)]


@dataclass(frozen=True)
class _ScatterKernel:
    features: int
    precision: Precision

    def start(self) -> CovarianceState:
        return CovarianceState.empty(self.features)

    def add(self, summary: CovarianceState, piece: Piece, workspace: Workspace) -> None:
        summary.add(piece.values, piece.weights, self.precision, workspace)


def _summarize(reader: Reader, problem: Problem) -> tuple[CovarianceState, None]:
    features = problem.matrix.columns
    kernel = _ScatterKernel(features, choose_precision(reader, problem, features))
    state = reader.fold(kernel, CovarianceState, "covariance", kernel.precision.name)
    state.settle(Workspace())
    return state, None


SOLVER = Solver(_costs, _summarize, is_automatic=True, sums_batches="always")
