"""The state of the covariance solver."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca.budget import Budget
from streampca.model import Settings, Solution, State, most_components
from streampca.numerics.arrays import Arrays, Floats, named, order_of, under
from streampca.numerics.eigen import Symmetric
from streampca.numerics.moments import Moments, exceeds_float64
from streampca.numerics.products import Precision, Products, Shifted
from streampca.numerics.workspace import Workspace
from streampca.solvers import spectrum

_MOST_CORRECTIONS = 64


@dataclass
class CovarianceState(State):
    """The count, the mean and the scatter matrix: the sum of the centred rows' outer products."""

    kind = "scatter"
    moments: Moments
    """Its `squares` are up to date only after `settle`."""
    products: Products
    """The scatter matrix, but for the `corrections`."""
    corrections: Floats
    """Rows whose outer products are yet to be applied. They wait, since each alone would touch the whole matrix."""
    signs: Floats
    """For each correction, 1 to add it or -1 to subtract it."""

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(Moments.empty(features), Products.empty(features), np.empty((0, features)), np.empty(0))

    def add(self, values: NDArray[Any], weights: Floats | None, precision: Precision, workspace: Workspace) -> None:
        """Take in some rows."""
        count, features = values.shape
        is_small = count <= 64 or (count <= 512 and values.size <= 1 << 17)  # wider, float32 pays on short runs too
        if weights is not None or is_small or exceeds_float64(values):
            rows = workspace.buffer("shifted", (count + 1, features), np.float64, order_of(values))
            self.moments.absorb(values, weights, rows)
            self.products.add_rows(rows, workspace)
            return
        # Shifting near the mean is cheaper than centring. Two corrections make up for it: one adds the scatter between
        # the old mean and these rows' mean, and one subtracts that between their mean and the shift.
        shifted = Shifted.roughly(values, axis=0)
        sums = self.products.add(shifted, precision, workspace)
        between = self.moments.merge(shifted.moments(sums, np.zeros(features)))
        self._correct(np.stack([between, sums / count**0.5]), np.array([1.0, -1.0]), workspace)

    def merge(self, other: Self, workspace: Workspace) -> None:
        self.products.merge(other.products, workspace)
        between = self.moments.merge(other.moments)
        self._correct(np.vstack([other.corrections, between]), np.append(other.signs, 1.0), workspace)

    def _correct(self, rows: Floats, signs: Floats, workspace: Workspace) -> None:
        self.corrections, self.signs = np.vstack([self.corrections, rows]), np.append(self.signs, signs)
        if len(self.signs) >= _MOST_CORRECTIONS:
            self.settle(workspace)

    def settle(self, workspace: Workspace) -> None:
        """Apply the corrections that are waiting."""
        if len(self.signs):
            self.products.add_rows(self.corrections, workspace, self.signs)
            self.corrections, self.signs = self.corrections[:0].copy(), self.signs[:0]
        self.moments.squares = np.maximum(self.products.matrix.diagonal(), 0)

    def forget_samples(self, workspace: Workspace) -> None:
        self.settle(workspace)
        self.moments.forget_samples()
        if rounding := self.products.rounding:
            self.products.rounding = replace(rounding, seen=None, count=0)

    def solve(self, settings: Settings, weights: Floats | None, budget: Budget, *, checked: bool = True) -> Solution:
        moments, products = self.moments, self.products
        scale, mean_row = settings.scale(moments, weights), moments.mean * math.sqrt(moments.weight)
        symmetric = Symmetric(products.symmetric(), scale, None if settings.center else mean_row)
        shape = (max(moments.weight, most_components(moments)), len(mean_row))
        total = settings.total(moments, scale)
        found = spectrum.dense_leading(symmetric, settings, shape, total, budget.checker("solving"))
        errors = found.errors
        if products.rounding:
            errors = errors + products.rounding.errors(found.values, found.vectors, products.matrix.diagonal(), scale)
            if checked:
                spectrum.check_rounding(found.values, errors, errors)
        return spectrum.finished(found.vectors, found.values, errors, scale)

    def to_arrays(self) -> Arrays:
        waiting = {"corrections": self.corrections, "signs": self.signs} if len(self.signs) else {}
        return {**named(self.moments.to_arrays(), "moments."), **self.products.to_arrays(), **waiting}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        moments = Moments.from_arrays(under("moments.", arrays))
        corrections = arrays.get("corrections", np.empty((0, len(moments.anchor))))
        return cls(moments, Products.from_arrays(arrays), corrections, arrays.get("signs", np.empty(0)))

    @property
    def matrix(self) -> Floats:
        return self.products.matrix

    @property
    def is_rounded(self) -> bool:
        return self.products.rounding is not None
