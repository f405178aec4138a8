"""One pass into a low-rank factor, with a true bound on what it discards."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streampca import costs
from streampca.budget import Budget
from streampca.costs import Cost
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import FittedModel, Settings, kept_weights, most_components
from streampca.numerics.arrays import Floats
from streampca.numerics.workspace import Workspace
from streampca.solvers import spectrum
from streampca.solvers.base import Problem, Solver
from streampca.solvers.states import FactorState
from streampca.solvers.states.factor import USUAL_RANK, capacity, factor_bytes, solving_bytes, usual_rank


def _rank(settings: Settings, most: int, features: int, room: float, least: int = USUAL_RANK) -> int:
    """The usual rank, or what the budget has room for, down to a little more than k."""
    wanted = settings.n_components
    count = wanted if isinstance(wanted, int) else spectrum.planned_count(settings, most)
    affordable = int(0.85 * room / (8 * FactorState.merging_copies * features)) - count // 2 - 6
    return min(features, max(count + 10, min(affordable, usual_rank(settings, most, least))))


def _rank_of(problem: Problem) -> int:
    least = problem.tuning.sketch_rank or USUAL_RANK
    return problem.rank or _rank(problem.settings, problem.most, problem.matrix.columns, problem.room, least)


def _costs(problem: Problem) -> list[Cost]:
    features, rank = problem.matrix.columns, _rank_of(problem)
    summary, rows = factor_bytes(rank, features), capacity(rank, features)
    seconds = 8 * rank * costs.FLOP32 + costs.CENTRE_EXACTLY
    return [
        Cost(
            "rows",
            lines=max(64, 2**18 // features),
            seconds=seconds,
            value_bytes=0,
            summary_bytes=summary,
            thread_bytes=solving_bytes(rank, features, 0) - 32 * features,
            finish_bytes=3 * summary // 2 + solving_bytes(rank, features, problem.count),
            merge_seconds=seconds * rows * features,
            keeps_state=True,
        )
    ]


@dataclass(frozen=True)
class FactorKernel:
    """Adds rows to a factor of this rank."""

    features: int
    rank: int
    settings: Settings
    feature_weights: Floats | None

    def start(self) -> FactorState:
        center, standardize = self.settings.center, self.settings.standardize
        return FactorState.empty(
            self.features, self.rank, center=center, standardize=standardize, weights=self.feature_weights
        )

    def add(self, summary: FactorState, piece: Piece, workspace: Workspace) -> None:
        summary.add(piece.values, piece.weights, workspace)


def _summarize(reader: Reader, problem: Problem) -> tuple[FactorState, None]:
    features, rank = problem.matrix.columns, _rank_of(problem)
    kernel = FactorKernel(features, rank, problem.settings, problem.feature_weights)
    return reader.fold(kernel, FactorState, "sketch", f"sketch {rank}"), None


def _convert(fitted: FittedModel, settings: Settings, budget: Budget) -> FactorState:
    """A sketch that holds what a model of any other solver knows, with a bound on the rest."""
    moments, weights, state = fitted.moments, kept_weights(fitted.features), fitted.state
    rank = _rank(settings, most_components(moments), fitted.features.count, budget.room)
    if state and state.is_sufficient:
        solution = state.solve(replace(settings, n_components=rank), weights, budget.less(state.nbytes), checked=False)
    else:
        solution = fitted.results.longest
    values, scale = solution.values[:rank], solution.scale
    rows = solution.components[:rank] * np.sqrt(values)[:, None]
    if scale is not None:
        rows = np.divide(rows, scale, out=np.zeros_like(rows), where=scale > 0)
    errors = solution.errors[:rank]
    rest = min(
        float(values[-1] + errors[-1]),
        max(0.0, settings.total(moments, scale) - float(values.sum())) + float(errors.sum()),
    )
    if len(values) >= most_components(moments):
        rest = 0.0
    # Components that are not exact eigenvectors leave a remainder of the size of their residuals.
    inexact = errors > 2 * spectrum.float64_errors(values)
    residuals = np.where(inexact, np.minimum(np.sqrt(errors * values) + errors, 1e-5 * values), 0)
    lost = rest + 2 * math.sqrt(float(np.square(residuals / (values[0] or 1)).sum())) * float(values[0])
    return FactorState(moments.copy(), rows, rank, settings.center, settings.standardize, weights, lost, scale)


SOLVER = Solver(_costs, _summarize, is_exact=False, finds_whole_spectrum=False, sums_batches="always", convert=_convert)
