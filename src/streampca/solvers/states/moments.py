"""The state of a model whose data is too wide for any small state to be exact."""

from dataclasses import dataclass
from typing import Self

from streampca.budget import Budget
from streampca.model import Settings, Solution, State
from streampca.numerics.arrays import Arrays, Floats
from streampca.numerics.moments import Moments
from streampca.numerics.workspace import Workspace
from streampca.solvers.spectrum import NeedsDataError


@dataclass
class MomentsState(State):
    """Each feature's mean and variance, and no more. Any other solution than the one in hand needs the data again."""

    kind = "moments"
    is_sufficient = False
    moments: Moments

    def merge(self, other: Self, workspace: Workspace) -> None:
        self.moments.merge(other.moments)

    def solve(self, settings: Settings, weights: Floats | None, budget: Budget, *, checked: bool = True) -> Solution:
        raise NeedsDataError(
            "more would need its data again: lower k, or read the data with partial_fit, update or fit"
        )

    def forget_samples(self, workspace: Workspace) -> None:
        self.moments.forget_samples()

    def to_arrays(self) -> Arrays:
        return self.moments.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(Moments.from_arrays(arrays))
