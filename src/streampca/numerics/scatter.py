"""The covariance summary: count, mean and centred cross-products."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.moments import Moments, exceeds_float64
from streampca.numerics.products import Precision, Products, Shifted
from streampca.numerics.workspace import Floats, Workspace, order_of

_MOST_CORRECTIONS = 64


@dataclass
class Scatter:
    moments: Moments
    """Its squares hold only after `settle`."""
    products: Products
    corrections: Floats
    signs: Floats
    """Rows whose outer products are still to be added or taken away: one at a time, each would cost a whole sweep."""

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(Moments.empty(features), Products.empty(features), np.empty((0, features)), np.empty(0))

    def add(self, values: NDArray[Any], weights: Floats | None, precision: Precision, workspace: Workspace) -> None:
        count, features = values.shape
        if weights is not None or count <= 512 or exceeds_float64(values):
            rows = workspace.buffer("shifted", (count + 1, features), np.float64, order_of(values))
            self.moments.absorb(values, weights, rows)
            self.products.add_rows(rows, workspace)
            return
        shifted = Shifted.roughly(values, axis=0)
        sums = self.products.add(shifted, precision, workspace)
        between = self.moments.merge(shifted.moments(sums, np.zeros(features)))
        self._correct(np.stack([between, sums / count**0.5]), np.array([1.0, -1.0]), workspace)

    def merge(self, other: "Scatter", workspace: Workspace) -> None:
        self.products.merge(other.products, workspace)
        between = self.moments.merge(other.moments)
        self._correct(np.vstack([other.corrections, between]), np.append(other.signs, 1.0), workspace)

    def _correct(self, rows: Floats, signs: Floats, workspace: Workspace) -> None:
        self.corrections, self.signs = np.vstack([self.corrections, rows]), np.append(self.signs, signs)
        if len(self.signs) >= _MOST_CORRECTIONS:
            self.settle(workspace)

    def settle(self, workspace: Workspace) -> None:
        if len(self.signs):
            self.products.add_rows(self.corrections, workspace, self.signs)
            self.corrections, self.signs = self.corrections[:0].copy(), self.signs[:0]
        self.moments.squares = np.maximum(self.products.matrix.diagonal(), 0)

    def forget_samples(self, workspace: Workspace) -> None:
        """Leave nothing that a row of the data could be read from."""
        self.settle(workspace)
        self.moments.forget_samples(workspace)
