"""A fitted model: its state, its solution and its record."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from streampca.budget import Budget
from streampca.model.features import Features
from streampca.model.inputs import InputRecord, ReadOptions
from streampca.model.settings import Settings
from streampca.model.sharing import distinct_bytes
from streampca.numerics.arrays import Arrays, Floats
from streampca.numerics.moments import Moments
from streampca.numerics.workspace import Workspace


def kept_weights(features: Features) -> Floats | None:
    """The feature weights as one row of the matrix."""
    return None if features.weights is None else features.kept(features.weights)


@dataclass(frozen=True, eq=False)
class Solution:
    """The leading eigenpairs of the scatter matrix."""

    components: Floats
    """(k, kept features)"""
    values: Floats
    """The eigenvalues as sums of squares: the squares of the singular values."""
    errors: Floats
    """How far each of the `values` may be off."""
    scale: Floats | None
    """What each feature was multiplied by, with `standardize`."""
    cut_from: "Solution | None" = None
    """The longer solution that this is the start of, so that k can be raised again. Never saved."""

    @property
    def longest(self) -> "Solution":
        return self.cut_from or self

    def first(self, count: int) -> "Solution":
        """Return the first `count` components, which remember the solution that they were cut from."""
        if count == len(self.values):
            return self
        components = self.components[:count].copy()
        return Solution(components, self.values[:count], self.errors[:count], self.scale, self.longest)


class State(ABC):
    """What a model keeps of its data. The kinds are in `solvers.states`."""

    kind: ClassVar[str]
    """Its name in a stored model."""
    is_sufficient: ClassVar[bool] = True
    """Whether it can be solved, and take in more data, without the old data."""
    merging_copies: ClassVar[int] = 3
    """How many times its size a merge and the solve after it take."""
    moments: Moments

    @abstractmethod
    def merge(self, other: Self, workspace: Workspace) -> None:
        """Add the state of other rows to this one, in place."""

    @abstractmethod
    def solve(self, settings: Settings, weights: Floats | None, budget: Budget, *, checked: bool = True) -> Solution:
        """Find the components, given the features' `weights` and the budget that the state has left.

        Raises `NeedsDataError` if the state cannot give them to the promised accuracy. With `checked=False`, the
        accuracy is not checked, and only a state that cannot be solved at all raises.
        """

    @abstractmethod
    def forget_samples(self, workspace: Workspace) -> None:
        """Rewrite the state so that no row of the data can be read from it, since models are shared.

        The results stay the same. It is called at the end of each fit, update and merge.
        """

    @abstractmethod
    def to_arrays(self) -> Arrays:
        """What a model or a checkpoint stores. These keys are a part of the format."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays) -> Self: ...

    @property
    def matrix(self) -> Floats:
        """Its one large array, beside which the moments are small."""
        return np.empty((0, 0))

    @property
    def nbytes(self) -> int:
        return self.matrix.nbytes

    @property
    def is_rounded(self) -> bool:
        """Whether it holds inexact products, so that a later solve may need the data again."""
        return False

    def rank_for(self, settings: Settings) -> int | None:
        """The rank at which new data is to be summed, if the state has a rank."""
        return None

    @classmethod
    def largest_rank(cls, outline: Arrays, settings: Settings) -> int | None:
        """An upper bound on `rank_for`, from the shapes of a stored state's arrays."""
        return None

    def copy_for(self, settings: Settings) -> Self:
        """A copy that others can be merged into under these settings."""
        return copy.deepcopy(self)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """All that a model knows. It is never changed: each step makes a new one."""

    settings: Settings
    reading: ReadOptions
    """The options of its first input, by which later inputs are read."""
    features: Features
    solver: str
    """The solver that ran, where `settings.solver` is the one that was asked for."""
    state: State | None
    """None while the batches in `held` await their first solve."""
    solution: Solution | None = None
    """None until it is solved."""
    inputs: tuple[InputRecord, ...] = ()
    """The record: an entry for each part of an array that the model has taken in."""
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
        return self.state.moments

    @property
    def files(self) -> list[str]:
        return [file for each in self.inputs for file in each.reading.files(each.location, each.frames)]

    @property
    def held_bytes(self) -> int:
        return sum(rows.nbytes for rows, _ in self.held)

    @property
    def has_sufficient_state(self) -> bool:
        """Whether the model can be solved and updated without its old data."""
        return self.state is not None and self.state.is_sufficient

    @property
    def nbytes(self) -> int:
        state = self.state.nbytes if self.state else 0
        components = self.solution.longest.components.nbytes if self.solution else 0
        return state + components + self.held_bytes + 48 * self.features.count

    def overlay_bytes(self, besides: Sequence[NDArray[Any] | None] = ()) -> int:
        """The size of its masks, weights and confounds, less what they share with the arrays `besides`."""
        readings = {self.reading, *(each.reading for each in self.inputs), *(own for _, own in self.patterns)}
        arrays = [*self.features.overlays, *(values for reading in readings for values in reading.overlays)]
        return distinct_bytes([*arrays, *besides]) - distinct_bytes(besides)

    @property
    def results(self) -> Solution:
        """The `solution`, of a model that is known to be solved."""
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
        """Return a copy with these fields replaced."""
        return replace(self, **changes)

    def summed_into(self, state: State) -> "FittedModel":
        """Return the model with a `state` that covers all its data, and so without held rows or a solution."""
        return self.having(state=state, solution=None, held=(), unrecorded=self.unrecorded or bool(self.held))

    def without_borrowed(self) -> "FittedModel":
        """The model without its references to the caller's arrays and URLs."""
        return self.having(
            inputs=tuple(replace(each, borrowed=None) if each.borrowed else each for each in self.inputs)
        )
