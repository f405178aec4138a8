"""The Krylov summary: Q·YᵀY for a block of rows Q, without forming YᵀY."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.arrays import Arrays, Floats, even_spans, named, order_of, under
from streampca.numerics.moments import Moments, check_finite, exceeds_float64
from streampca.numerics.products import Shifted, column_squares
from streampca.numerics.rounding import loud_and_faint
from streampca.numerics.workspace import Workspace

SPREAD_VALUES = 1 << 19
"""How many entries of the product a thread makes at a time."""
_FEWEST_COLUMNS = 512
_FLOAT32_RANGE = (1e-12, 1e15)


@dataclass(frozen=True)
class Probe:
    """The block Q, also in float32 if that may be used."""

    double: Floats
    single: Floats | None

    @classmethod
    def of(cls, rows: Floats, *, rounded: bool) -> Self:
        return cls(rows, rows.astype(np.float32) if rounded else None)


@dataclass
class BlockProduct:
    """A block of vectors times the scatter matrix, summed over pieces of the data."""

    rows: Floats
    moments: Moments
    """Gathered in the first pass over rows, when the mean is not known yet."""

    @classmethod
    def empty(cls, probe: Probe) -> Self:
        return cls(np.zeros(probe.double.shape), Moments.empty(0))

    def add_at_random(
        self, values: NDArray[Any], weights: Floats | None, seed: Sequence[int], workspace: Workspace, *, rounded: bool
    ) -> None:
        """Add the moments, and random combinations of the centred rows instead of the image of a block."""
        random, (count, features) = np.random.default_rng(seed), values.shape
        if rounded and weights is None and not exceeds_float64(values):
            shifted = Shifted.roughly(values, axis=0)
            rows, sums = shifted.rounded(workspace)
            if shifted.suits_float32(squares := column_squares(rows), squares.max()):
                self._spread(random.standard_normal((count, len(self.rows)), np.float32), rows, workspace)
                self._join(shifted.moments(sums, squares), workspace)
                return
        rows = workspace.buffer("shifted", (count + 1, features), np.float64, order_of(values))
        self.moments.absorb(values, weights, rows)
        self._spread(random.standard_normal((count + 1, len(self.rows))), rows, workspace)

    def add(self, shifted: Shifted, weights: Floats | None, probe: Probe, workspace: Workspace) -> None:
        if probe.single is not None:
            values = shifted.compute(np.float32, workspace)
            along = self._project(values, probe.single, weights, workspace)
            if _FLOAT32_RANGE[0] < np.abs(along).max() < _FLOAT32_RANGE[1]:
                return self._spread(along, values, workspace)
        values = shifted.compute(np.float64, workspace)
        along = self._project(values, probe.double, weights, workspace)
        check_finite(along)
        return self._spread(along, values, workspace)

    @staticmethod
    def _project(values: Floats, block: Floats, weights: Floats | None, workspace: Workspace) -> Floats:
        along = workspace.matmul(values, block.T, np.empty((len(values), len(block)), values.dtype))
        if weights is not None:
            along *= weights[:, None]
        return along

    def _spread(self, along: Floats, values: Floats, workspace: Workspace) -> None:
        """Add `along.T @ values`."""
        parts, (width, size) = loud_and_faint(along), self.rows.shape
        dtype, step = np.result_type(along, values), max(_FEWEST_COLUMNS, SPREAD_VALUES // width)
        shares = workspace.shares(size, size)
        # New arrays would cost as much in page faults as the products do.
        products = workspace.buffer("spread", (len(shares), width * min(step, size)), dtype)

        def add_share(number: int) -> None:
            rows, own = self.rows[:, shares[number]], values[:, shares[number]]
            for columns, part in itertools.product(even_spans(own.shape[1], step), parts):
                target = rows[:, columns]
                target += np.matmul(part.T, own[:, columns], out=products[number, : target.size].reshape(target.shape))

        workspace.each(add_share, range(len(shares)))

    def merge(self, other: "BlockProduct", workspace: Workspace) -> None:
        self.rows += other.rows
        self._join(other.moments, workspace)

    def to_arrays(self) -> Arrays:
        return {"rows": self.rows, **named(self.moments.to_arrays(), "moments.")}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["rows"], Moments.from_arrays(under("moments.", arrays)))

    def _join(self, moments: Moments, workspace: Workspace) -> None:
        between = self.moments.merge(moments)
        if between.any():
            # The first pass only makes a start, which must lean towards every direction that the data has.
            push = np.random.default_rng(self.moments.rows).standard_normal((1, len(self.rows)))
            self._spread(push, between[None], workspace)
