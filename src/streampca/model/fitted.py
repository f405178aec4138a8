"""A fitted model: its state, its solution and its record."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.model.features import Features
from streampca.model.input_record import InputRecord
from streampca.model.read_options import ReadOptions
from streampca.model.settings import Settings
from streampca.numerics.factor import Factor
from streampca.numerics.moments import Moments
from streampca.numerics.scatter import Scatter
from streampca.numerics.workspace import Floats


def kept_weights(features: Features) -> Floats | None:
    """The feature weights as one row of the matrix."""
    return None if features.weights is None else features.kept(features.weights)


@dataclass(frozen=True, eq=False)
class Solution:
    components: Floats
    """(k, kept features)"""
    values: Floats
    """The eigenvalues as sums of squares: the squares of the singular values."""
    errors: Floats
    scale: Floats | None
    """What each feature was multiplied by, with `standardize`."""
    cut_from: "Solution | None" = None
    """Kept so that k can be raised again. Never saved."""

    @property
    def longest(self) -> "Solution":
        return self.cut_from or self

    def first(self, count: int) -> "Solution":
        if count == len(self.values):
            return self
        components = self.components[:count].copy()
        return Solution(components, self.values[:count], self.errors[:count], self.scale, self.longest)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """All that a model knows."""

    settings: Settings
    reading: ReadOptions
    features: Features
    solver: str
    state: Scatter | Factor | Moments | None
    """Moments alone where no small state is exact; None while the batches in `held` await their first solve."""
    solution: Solution | None = None
    inputs: tuple[InputRecord, ...] = ()
    patterns: tuple[tuple[tuple[str, ...], ReadOptions], ...] = ()
    """The paths and globs that were given together, and how they were read."""
    copies: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """What was found to be a copy: its stamp at the time, and where its original is."""
    held: tuple[tuple[NDArray[Any], Floats | None], ...] = ()
    """Rows and their weights that came in batches, kept because there is no state to fold them into."""
    unrecorded: bool = False
    """Whether the state has rows that are neither among `inputs` nor `held`."""
    marks: tuple[str, ...] = ()
    """Hashes of the first batches of this model and of each that was merged into it."""
    passes: int = 0
    notes: tuple[str, ...] = ()

    @property
    def moments(self) -> Moments:
        assert self.state is not None
        return self.state if isinstance(self.state, Moments) else self.state.moments

    @property
    def files(self) -> list[str]:
        return [file for each in self.inputs for file in each.reading.files(each.location, each.frames)]

    @property
    def held_bytes(self) -> int:
        return sum(rows.nbytes for rows, _ in self.held)

    @property
    def state_matrix(self) -> Floats | None:
        state = self.state
        return (
            state.products.matrix if isinstance(state, Scatter) else state.rows if isinstance(state, Factor) else None
        )

    @property
    def nbytes(self) -> int:
        parts = (self.state_matrix, self.solution.longest.components if self.solution else None)
        return sum(part.nbytes for part in parts if part is not None) + self.held_bytes + 48 * self.features.count

    @property
    def results(self) -> Solution:
        assert self.solution is not None
        return self.solution

    @property
    def variances(self) -> Floats:
        return self.results.values / self.settings.divisor(self.moments.weight)

    @property
    def variance_errors(self) -> Floats:
        return self.results.errors / self.settings.divisor(self.moments.weight)

    @property
    def scale(self) -> Floats | None:
        """What each feature is multiplied by, with `standardize`."""
        return self.solution.scale if self.solution else self.settings.scale(self.moments, kept_weights(self.features))

    @property
    def total(self) -> float:
        """The sum of all the eigenvalues, as sums of squares."""
        return self.settings.total(self.moments, self.scale)

    @property
    def ratios(self) -> Floats:
        # Rounding must not take the sum above 1.
        return self.results.values / (max(self.total, self.results.values.sum()) or 1)

    @property
    def deviations(self) -> Floats | None:
        """What each feature is divided by; 1 for one that is constant or has the weight 0."""
        scale = self.scale
        return None if scale is None else np.divide(1, scale, out=np.ones_like(scale), where=scale > 0)

    @property
    def sample_count(self) -> int | float:
        weight = self.moments.weight
        return int(weight) if weight.is_integer() else weight

    def having(self, **changes: Any) -> "FittedModel":
        return replace(self, **changes)

    def summed_into(self, state: Scatter | Factor) -> "FittedModel":
        """With a state that has all its data, so that the held rows can go."""
        return self.having(state=state, solution=None, held=(), unrecorded=self.unrecorded or bool(self.held))

    def without_borrowed(self) -> "FittedModel":
        return self.having(
            inputs=tuple(replace(each, borrowed=None) if each.borrowed else each for each in self.inputs)
        )
