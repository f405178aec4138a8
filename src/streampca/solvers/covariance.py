"""One pass over blocks of rows, into a d × d scatter matrix."""

import math
from dataclasses import dataclass

import numpy as np

from streampca.budget import Budget
from streampca.costs import Cost, Side
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import Settings, Solution, most_components
from streampca.numerics.eigen import Symmetric
from streampca.numerics.products import TILE, Precision
from streampca.numerics.scatter import Scatter
from streampca.numerics.workspace import Floats, Workspace
from streampca.solvers import base
from streampca.solvers.base import Problem


def product_demand(problem: Problem, side: Side, size: int, room: float) -> Cost:
    """For summing products of `size` × `size`, and solving them."""
    matrix = 8 * size**2
    seconds, solving = base.dense_cost(problem.settings, size, problem.count, room - matrix)
    single = problem.may_round(size) or problem.matrix.dtype.itemsize <= 2
    return Cost(
        side,
        lines=max(4096, 2**21 // size),
        seconds=size * (base.FLOP32 if single else base.FLOP64),
        overhead=128,
        value_bytes=9 + 4 * (single and not np.can_cast(problem.matrix.dtype, np.float32)),  # shifted before rounding
        summary_bytes=matrix + 1600 * size,
        thread_bytes=16 * min(size, TILE) ** 2 + (5 << 20),
        finish_bytes=matrix + solving,
        finish_seconds=seconds,
        merge_seconds=3e-9 * size**2 + 1e-4,
    )


def costs_of(problem: Problem, room: float) -> list[Cost]:
    return [product_demand(problem, "rows", problem.matrix.columns, room)]


@dataclass(frozen=True)
class _Kernel:
    features: int
    precision: Precision

    def start(self) -> Scatter:
        return Scatter.empty(self.features)

    def add(self, summary: Scatter, piece: Piece, workspace: Workspace) -> None:
        summary.add(piece.values, piece.weights, self.precision, workspace)


def summarize(reader: Reader, problem: Problem) -> tuple[Scatter, None]:
    features = problem.matrix.columns
    kernel = _Kernel(features, base.choose_precision(reader, problem, features))
    scatter = reader.fold(kernel, Scatter, "covariance", kernel.precision.name)
    scatter.settle(Workspace())
    return scatter, None


def solve(
    scatter: Scatter, settings: Settings, weights: Floats | None, budget: Budget, *, checked: bool = True
) -> Solution:
    """`weights` are those of the features. Unless `checked`, the errors may be beyond the promise."""
    moments, products = scatter.moments, scatter.products
    scale, features = settings.scale(moments, weights), len(moments.anchor)
    symmetric = Symmetric(
        products.symmetric(), scale, None if settings.center else moments.mean * math.sqrt(moments.weight)
    )
    shape = (max(moments.weight, most_components(moments)), features)
    found = base.dense_leading(symmetric, settings, shape, settings.total(moments, scale), budget.checker("solving"))
    errors = found.errors
    if products.rounding:
        errors = errors + products.rounding.errors(found.values, found.vectors, products.matrix.diagonal(), scale)
        if checked:
            base.check_rounding(found.values, errors, errors)
    return base.finished(found.vectors, found.values, errors, scale)
