"""One pass into a low-rank factor, with a true bound on what it discards."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streampca.budget import Budget
from streampca.costs import Cost
from streampca.errors import AccuracyError
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import RULES, Settings, Solution, most_components
from streampca.numerics.basis import orthonormalize
from streampca.numerics.factor import Factor, capacity
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import Moments
from streampca.numerics.rank import NULL, for_fraction
from streampca.numerics.workspace import Floats, Workspace
from streampca.solvers import base
from streampca.solvers.base import Problem
from streampca.system.blas import threads_for

_USUAL_RANK = 256
MERGING_FACTORS = 5
"""How many compact factors a merge holds. The rank leaves room for that, so one budget serves a model's whole life."""


def rank_for(settings: Settings, most: int, features: int, room: float) -> int:
    """Four times k and at least 256, or what the budget has room for, down to a little more than k."""
    wanted = settings.n_components
    count = wanted if isinstance(wanted, int) else base.planned_count(settings, most)
    affordable = int(0.85 * room / (8 * MERGING_FACTORS * features)) - count // 2 - 6
    return min(features, max(count + 10, min(affordable, max(_USUAL_RANK, count * (1 if wanted is None else 4)))))


def factor_bytes(rank: int, features: int) -> int:
    return 8 * (capacity(rank, features) + 8) * features


def solving_bytes(rank: int, features: int, count: int) -> int:
    rows = capacity(rank, features)
    return (
        8 * (count + 4) * features
        + (40 * rows * rank if rank == features else 48 * rows**2)
        + 8 * rows * min(features, 4096)
    )


def costs_of(problem: Problem, room: float) -> list[Cost]:
    base.refuse_rules(problem.settings, "sketch")
    features = problem.matrix.columns
    rank = problem.rank or rank_for(problem.settings, problem.most, features, room)
    summary, rows = factor_bytes(rank, features), capacity(rank, features)
    seconds = 8 * rank * base.FLOP32 + 2e-9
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
        )
    ]


@dataclass(frozen=True)
class FactorKernel:
    features: int
    rank: int
    settings: Settings
    feature_weights: Floats | None

    def start(self) -> Factor:
        center, standardize = self.settings.center, self.settings.standardize
        return Factor.empty(
            self.features, self.rank, center=center, standardize=standardize, weights=self.feature_weights
        )

    def add(self, summary: Factor, piece: Piece, workspace: Workspace) -> None:
        summary.add(piece.values, piece.weights, workspace)


def summarize(reader: Reader, problem: Problem) -> tuple[Factor, None]:
    features = problem.matrix.columns
    rank = problem.rank or rank_for(problem.settings, problem.most, features, reader.planned_room)
    kernel = FactorKernel(features, rank, problem.settings, problem.feature_weights)
    return reader.fold(kernel, Factor, "sketch", f"sketch {rank}"), None


def with_room_for(factor: Factor, settings: Settings) -> Factor:
    """With a higher rank if k has grown beyond it. What was discarded stays in the bound."""
    wanted, features = settings.n_components, factor.rows.shape[1]
    if not isinstance(wanted, int) or wanted <= factor.rank or factor.rank == features:
        return factor
    return replace(factor, rank=min(features, 2 * wanted))


def _units(settings: Settings, moments: Moments) -> float:
    """From a factor's own scale, which gives a standardised feature unit squares, to a solution's."""
    return settings.divisor(moments.weight) if settings.standardize else 1.0


def solve(factor: Factor, settings: Settings, budget: Budget) -> Solution:
    with threads_for(factor.rows.size * min(factor.rows.shape)):
        return _solve(factor, settings, budget)


def _solve(factor: Factor, settings: Settings, budget: Budget) -> Solution:
    moments, rows = factor.moments, factor.rows
    features, most = rows.shape[1], most_components(moments)
    units, scale = _units(settings, moments), factor.scale()
    if factor.rank == features:  # an SVD keeps the digits that squaring would lose
        budget.check("solving", solving_bytes(features, features, 0))
        _, roots, vectors = np.linalg.svd(rows if scale is None else rows * scale, full_matrices=False)
        values = roots**2
    else:
        values, mixing = np.linalg.eigh(factor.gram(np.float64, Workspace()))
        values, vectors = np.maximum(values[::-1], 0), mixing.T[::-1]
    is_whole = factor.bound(scale) <= NULL * values[0]
    final_scale = settings.scale(moments, factor.weights)
    total = settings.total(moments, final_scale)
    count = _count(factor, settings, values * units, total, most, most if is_whole else min(most, factor.rank))
    budget.check(f"holding {count:,} components", 8 * (count + 4) * features)
    found = base.padded(Eigen(values[:count] * units, vectors[:count].copy(), np.zeros(min(count, len(values)))), count)
    components = found.vectors
    if factor.rank < features:
        components = found.vectors @ rows
        if scale is not None:
            components *= scale
    # All that was discarded together is the total less what is left, which sometimes is the tighter bound.
    discarded = max(0.0, total - float(values.sum()) * units) + 1e-5 * total * (not is_whole)
    lost = min(factor.bound(scale) * units, discarded + 1e-14 * total)
    return base.finished(orthonormalize(components), found.values, np.full(count, lost), final_scale)


def _count(factor: Factor, settings: Settings, values: Floats, total: float, most: int, held: int) -> int:
    """k, of the `most` components that the data has and the `held` that the factor knows."""
    wanted, moments = settings.n_components, factor.moments
    if wanted in RULES:
        if held < most:
            base.refuse_rules(settings, "a sketch")
        spectrum = np.pad(values, (0, max(0, most - len(values))))
        return base.count_by_rule(settings, spectrum, max(moments.weight, most), factor.rows.shape[1])
    if wanted is None:
        return held
    count = (for_fraction(values[:held], total, wanted) or most) if isinstance(wanted, float) else wanted
    assert isinstance(count, int)
    if min(count, most) > held:
        raise AccuracyError(f"this sketch holds k = {held} at most, which is short of {wanted}: lower k, or fit again")
    return min(count, most)


def from_solution(
    moments: Moments, solution: Solution, settings: Settings, weights: Floats | None, rank: int
) -> Factor:
    """A sketch that holds what a solved model of any other kind knows. `weights` are those of the features."""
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
    inexact = errors > 2 * base.float64_errors(values)
    residuals = np.where(inexact, np.minimum(np.sqrt(errors * values) + errors, 1e-5 * values), 0)
    lost = rest + 2 * math.sqrt(float(np.square(residuals / (values[0] or 1)).sum())) * float(values[0])
    return Factor(moments.copy(), rows, rank, settings.center, settings.standardize, weights, lost, scale)
