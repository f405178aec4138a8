"""One pass over blocks of columns into an n × n matrix, and one for the components."""

import contextlib
from dataclasses import dataclass, replace

from streampca.costs import Cost
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import Solution
from streampca.numerics.eigen import Symmetric, quotient_errors
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import Moments
from streampca.numerics.products import Precision, Products
from streampca.numerics.workspace import Workspace
from streampca.solvers import base, wide
from streampca.solvers.base import Problem
from streampca.solvers.covariance import product_demand


def costs_of(problem: Problem, room: float) -> list[Cost]:
    cost = product_demand(problem, "columns", problem.matrix.rows, room)
    return [wide.with_components(replace(cost, passes=2, seconds=cost.seconds / 2), problem)]


@dataclass(frozen=True)
class _Kernel:
    samples: int
    centring: wide.Centring
    precision: Precision

    def start(self) -> Products:
        return Products.empty(self.samples)

    def add(self, summary: Products, piece: Piece, workspace: Workspace) -> None:
        summary.add(self.centring.lines(piece, workspace), self.precision, workspace)


def _eigen(reader: Reader, problem: Problem, precision: Precision) -> Eigen:
    matrix = problem.matrix
    products = reader.fold(
        _Kernel(matrix.rows, wide.Centring.of(problem), precision), Products, "Gram matrix", precision.name
    )
    gram = products.symmetric()
    diagonal = gram.diagonal().copy()
    if problem.is_centred_late:
        means = gram.mean(axis=0)
        gram -= means
        gram -= (means - means.mean())[:, None]
    check = reader.engine.budget.less(gram.nbytes).checker("solving")
    shape = (max(matrix.weight, matrix.rows), matrix.columns)
    found = base.dense_leading(Symmetric(gram), problem.settings, shape, float(gram.trace()), check)
    if products.rounding:
        residuals = found.errors + products.rounding.errors(found.values, found.vectors, diagonal)
        found = replace(found, errors=quotient_errors(found, residuals))
        base.check_rounding(found.values, found.errors, residuals)
    return found


def summarize(reader: Reader, problem: Problem) -> tuple[Moments, Solution]:
    found = None
    with contextlib.suppress(base.RoundingError):
        found = _eigen(reader, problem, base.choose_precision(reader, problem, problem.matrix.rows))
    return wide.finish(reader, problem, found or _eigen(reader, problem, Precision("exact")))
