"""One pass over blocks of columns into an n × n matrix, and one for the components."""

import contextlib
from dataclasses import dataclass, replace

from streampca.model import Settings, Solution
from streampca.numerics.eigen import Symmetric
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import Moments
from streampca.numerics.products import Precision, Products
from streampca.numerics.worker import Worker
from streampca.solvers import base, wide
from streampca.solvers.base import Problem
from streampca.solvers.covariance import product_demand
from streampca.source.arrangement import Demand
from streampca.source.pieces import Piece
from streampca.source.reader import Reader


def demands(problem: Problem, room: float) -> list[Demand]:
    demand = product_demand(problem, "columns", problem.matrix.rows, room)
    return [wide.with_components(replace(demand, passes=2, seconds=demand.seconds / 2), problem)]


@dataclass(frozen=True)
class _Kernel:
    samples: int
    settings: Settings
    late: bool
    precision: Precision

    def start(self) -> Products:
        return Products.empty(self.samples)

    def add(self, summary: Products, piece: Piece, worker: Worker) -> None:
        summary.add(wide.lines_of(piece, self.settings, self.late, worker), self.precision, worker)


def _eigen(reader: Reader, problem: Problem, precision: Precision) -> Eigen:
    matrix, late = problem.matrix, wide.is_centred_late(problem)
    products = reader.fold(_Kernel(matrix.rows, problem.settings, late, precision), Products, "Gram matrix", precision)
    gram = products.symmetric()
    diagonal = gram.diagonal().copy()
    if late:
        means = gram.mean(axis=0)
        gram -= means
        gram -= (means - means.mean())[:, None]
    check = reader.engine.budget.less(gram.nbytes).checker("solving")
    shape = (max(matrix.weight, matrix.rows), matrix.columns)
    found = base.dense_leading(Symmetric(gram), problem.settings, shape, float(gram.trace()), check)
    found = replace(found, errors=found.errors + products.errors(found.values, found.vectors, diagonal))
    if products.rounded:
        base.check_rounding(found.values, found.errors)
    return found


def summarize(reader: Reader, problem: Problem) -> tuple[Moments, Solution]:
    found = None
    with contextlib.suppress(base.RoundingError):
        found = _eigen(reader, problem, base.choose_precision(reader, problem, problem.matrix.rows))
    return wide.finish(reader, problem, found or _eigen(reader, problem, "exact"))
