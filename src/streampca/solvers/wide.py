"""What the solvers that work on the samples' side share: blocks of columns, and the pass that makes components."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.costs import Cost
from streampca.execution.reader import Reader
from streampca.matrix.pieces import Piece
from streampca.model import Settings, Solution
from streampca.numerics.arrays import Floats, even_spans, order_of
from streampca.numerics.basis import orthonormalize
from streampca.numerics.lanczos import Eigen
from streampca.numerics.moments import Moments, check_finite, exceeds_float64
from streampca.numerics.products import Shifted
from streampca.numerics.workspace import Workspace
from streampca.solvers import spectrum
from streampca.solvers.base import Problem
from streampca.solvers.states import MomentsState

_CACHED_VALUES = 1 << 19
_Projected = tuple[NDArray[np.intp], Floats, Moments]
"""The numbers of some columns, their products with the eigenvectors, and their moments."""


@dataclass(frozen=True, eq=False)
class Centring:
    """How a piece of whole columns is made ready for the decomposition."""

    settings: Settings
    feature_weights: Floats | None
    late: bool
    shifts: dict[int, Floats] = field(default_factory=dict)
    """Those of the pieces that earlier passes have seen, by their first column."""

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(problem.settings, problem.feature_weights, problem.is_centred_late)

    def deviations(self, piece: Piece, workspace: Workspace, part: slice = slice(None)) -> tuple[Floats, Moments]:
        """A `part` of the piece's columns, centred and scaled in float64, and their moments."""
        assert piece.columns is not None
        values, weights = piece.values[:, part], piece.weights
        out = workspace.buffer("deviations", values.shape, np.float64, order_of(values))
        moments = Moments.centre(values, weights, out)
        if not self.settings.center:
            out += moments.mean if weights is None else np.outer(np.sqrt(weights), moments.mean)
        feature_weights = None if self.feature_weights is None else self.feature_weights[piece.columns[part]]
        if (scale := self.settings.scale(moments, feature_weights)) is not None:
            out *= scale
        return out, moments

    def lines(self, piece: Piece, workspace: Workspace) -> Shifted:
        """The piece's columns as rows, for a kernel that sums over rows."""
        if self.late and not exceeds_float64(piece.values):
            assert piece.columns is not None
            if (first := int(piece.columns[0])) not in self.shifts:
                self.shifts[first] = Shifted.roughly(piece.values.T, axis=1).shift
            return Shifted(piece.values.T, self.shifts[first])
        exact = self.deviations(piece, workspace)[0]
        return Shifted(exact.T, np.zeros((exact.shape[1], 1)))


def with_components(cost: Cost, problem: Problem) -> Cost:
    """`cost`, with the last pass added, which makes the components."""
    matrix, count = problem.matrix, problem.count
    components = 8 * (count + 5) * matrix.columns
    return replace(
        cost,
        value_bytes=cost.value_bytes + 8 * (not problem.is_centred_late),
        # The summary is gone by the last pass, and the components take its place.
        fixed_bytes=cost.fixed_bytes + max(0, components + 16 * (count + 1) * matrix.rows - cost.summary_bytes),
        finish_bytes=max(cost.finish_bytes, components + 32 * count**2 + 8 * count * (matrix.rows + 8192)),
        seconds=cost.seconds + (2 * count * costs.FLOP64 + costs.CENTRE_EXACTLY) / cost.passes,
    )


@dataclass(frozen=True)
class _Projection:
    """Multiplies each piece by the eigenvectors in float64, and takes its columns' moments."""

    vectors: Floats
    """With a last row of ones, which gives the columns' sums."""
    totals: Floats
    """The sum of each of the eigenvectors."""
    centring: Centring

    def __call__(self, piece: Piece, workspace: Workspace) -> list[_Projected]:
        assert piece.columns is not None
        (samples, count), columns = piece.values.shape, piece.columns
        # BLAS copies the vectors for each part, so a part is not much narrower than they are many.
        width = max(64, _CACHED_VALUES // samples, min(3 * len(self.vectors), 4 * _CACHED_VALUES // samples))
        parts = even_spans(count, width)

        def project(share: slice) -> list[_Projected]:
            own = workspace if workspace.threads == 1 else Workspace()
            return [(columns[part], *self._project(piece, part, own)) for part in parts[share]]

        shares = workspace.each(project, workspace.shares(len(parts), len(parts) or 1))
        return [result for share in shares for result in share]

    def _project(self, piece: Piece, part: slice, workspace: Workspace) -> tuple[Floats, Moments]:
        if not self.centring.late or exceeds_float64(piece.values):
            exact, moments = self.centring.deviations(piece, workspace, part)
            return self.vectors[:-1] @ exact, moments
        shifted = Shifted(piece.values[:, part], self.centring.lines(piece, workspace).shift[part, 0])
        values = shifted.compute(np.float64, workspace)
        product, squares = self.vectors @ values, np.einsum("ij,ij->j", values, values)
        check_finite(squares)
        # What the shift missed of each mean comes off the product.
        return product[:-1] - np.outer(self.totals, product[-1] / len(values)), shifted.moments(product[-1], squares)


def project(reader: Reader, problem: Problem, vectors: Floats) -> tuple[Floats, Moments]:
    """`vectors` times the matrix, in float64, and the moments of its columns."""
    matrix = problem.matrix
    reader.engine.budget.check(f"holding {len(vectors):,} components", 8 * (len(vectors) + 4) * matrix.columns)
    rows, moments = np.empty((len(vectors), matrix.columns)), Moments.empty(matrix.columns)
    moments.weight, moments.rows = matrix.weight, matrix.rows

    def take(results: list[_Projected]) -> None:
        for columns, part, own in results:
            is_stretch = columns[-1] - columns[0] + 1 == len(columns)  # they rise, and a slice copies much faster
            at = slice(columns[0], columns[-1] + 1) if is_stretch else columns
            rows[:, at] = part
            moments.anchor[at], moments.offset[at], moments.squares[at] = own.anchor, own.offset, own.squares

    with_ones = np.vstack([vectors, np.ones(matrix.rows)])
    reader.map(_Projection(with_ones, vectors.sum(axis=1), Centring.of(problem)), take, "components")
    return rows, moments


def finish(reader: Reader, problem: Problem, found: Eigen) -> tuple[MomentsState, Solution]:
    """The model, from the eigenvectors on the samples' side, by one more pass.

    Dividing their projections by σ would fail for tiny variances, so those are orthonormalised instead.
    """
    if not isinstance(problem.settings.n_components, float | str):
        found = spectrum.padded(found, problem.count)
    rows, moments = project(reader, problem, found.vectors)
    # This pass was in float64, and a Rayleigh quotient is off only by the square of its vector's error.
    values = np.sort(np.where(found.errors > 0, np.einsum("kj,kj->k", rows, rows), found.values))[::-1]
    scale = problem.settings.scale(moments, problem.feature_weights)
    return MomentsState(moments), spectrum.finished(orthonormalize(rows), values, found.errors, scale)
