"""One pass over blocks of columns into an n × n matrix, and one for the components."""

from dataclasses import dataclass, replace

from streampca.costs import Cost
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import Solution
from streampca.numerics.eigen import Symmetric, quotient_errors
from streampca.numerics.lanczos import Eigen
from streampca.numerics.products import Precision, Products
from streampca.numerics.workspace import Workspace
from streampca.solvers import spectrum, wide
from streampca.solvers.base import Problem, Solver
from streampca.solvers.covariance import product_cost
from streampca.solvers.precision import choose_precision
from streampca.solvers.states import MomentsState


def _costs(problem: Problem) -> list[Cost]:
    cost = product_cost(problem, "columns", problem.matrix.rows)
    return [wide.with_components(replace(cost, passes=2, seconds=cost.seconds / 2), problem)]


@dataclass(frozen=True)
class _GramKernel:
    samples: int
    centring: wide.Centring
    precision: Precision

    def start(self) -> Products:
        return Products.empty(self.samples)

    def add(self, summary: Products, piece: Piece, workspace: Workspace) -> None:
        summary.add(self.centring.lines(piece, workspace), self.precision, workspace)


def _eigenvectors(reader: Reader, problem: Problem) -> Eigen:
    """The leading eigenpairs of the Gram matrix, which is freed before the components are made."""
    matrix = problem.matrix
    precision = choose_precision(reader, problem, matrix.rows)
    products = reader.fold(
        _GramKernel(matrix.rows, wide.Centring.of(problem), precision), Products, "Gram matrix", precision.name
    )
    gram = products.symmetric()
    diagonal = gram.diagonal().copy()
    if problem.is_centred_late:
        means = gram.mean(axis=0)
        gram -= means
        gram -= (means - means.mean())[:, None]
    check = reader.engine.budget.less(gram.nbytes).checker("solving")
    shape = (max(matrix.weight, matrix.rows), matrix.columns)
    found = spectrum.dense_leading(Symmetric(gram), problem.settings, shape, float(gram.trace()), check)
    if products.rounding:
        residuals = found.errors + products.rounding.errors(found.values, found.vectors, diagonal)
        found = replace(found, errors=quotient_errors(found, residuals))
        spectrum.check_rounding(found.values, found.errors, residuals)
    return found


def _summarize(reader: Reader, problem: Problem) -> tuple[MomentsState, Solution]:
    return wide.finish(reader, problem, _eigenvectors(reader, problem))


SOLVER = Solver(_costs, _summarize, is_automatic=True)
