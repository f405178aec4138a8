"""What a solver is, and the problem that it is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from streampca.budget import Budget
from streampca.costs import Cost
from streampca.execution.engine import UNTUNED, Tuning
from streampca.execution.reader import Reader
from streampca.matrix.matrix import Matrix
from streampca.model import FittedModel, Settings, Solution, State, counted_samples, kept_weights
from streampca.numerics.arrays import Floats
from streampca.numerics.rank import NULL
from streampca.solvers.spectrum import planned_count

WORTH_ROUNDING = 2e9  # multiplications; fewer take less time than finding out whether float32 would do
_NARROWEST = 48  # below this size, measuring the error costs what float32 saves


@dataclass(frozen=True, eq=False)
class Problem:
    """A matrix to decompose, and all that bears on how."""

    matrix: Matrix
    settings: Settings
    rounding: bool = True
    """Whether inexact products are allowed: only if the data can be read again when they turn out too coarse."""
    solver: str | None = None
    """The solver that must run, whatever the settings say."""
    is_all: bool = True
    """Whether this is all of the model's data. If not, its state is left unsolved, for other data to join."""
    needs_state: bool = False
    """Whether the result must be a state that merges with others."""
    rank: int | None = None
    """The rank of the factor that this data will be merged into."""
    scores: Literal["memory", "file"] | None = None
    """Where the scores go, if the job computes them after the fit. The plan's memory then covers them too."""
    patience: float = math.inf
    """How many passes of an iterative solver the next best solver would cost. At 0, `auto` picks a direct one."""
    crowded_width: int = 0
    """The widest block of vectors that has proved too narrow for a variance that is repeated."""
    room: float = math.inf
    """The bytes that the plan was made for. The planner sets this and the rest."""
    width: int = 0
    """That of the `Cost` that was chosen."""
    tuning: Tuning = UNTUNED

    @property
    def most(self) -> int:
        """The number of components that the data has."""
        return min(counted_samples(self.matrix.rows, self.matrix.weight), self.matrix.columns)

    @property
    def count(self) -> int:
        """k, as far as it is known before solving."""
        return planned_count(self.settings, self.most)

    @property
    def is_centred_late(self) -> bool:
        """Whether columns are only shifted near their means, which is cheaper, and centred on the samples' side."""
        return self.settings.center and not self.settings.standardize and not self.matrix.weighted

    @property
    def feature_weights(self) -> Floats | None:
        """The weights of the kept features if they are standardised, since that would otherwise cancel them."""
        return kept_weights(self.matrix.features) if self.settings.standardize else None

    def may_round(self, size: int) -> bool:
        """Whether float32 is worth trying, for `size` multiplications a value."""
        is_large = self.tuning.as_if_large or self.matrix.rows * self.matrix.columns * (size + 32) > WORTH_ROUNDING
        partial = isinstance(self.settings.n_components, int | float) and self.count < self.most
        return self.rounding and self.settings.precision == "auto" and partial and size >= _NARROWEST and is_large


@dataclass(frozen=True)
class Solver:
    """One way to decompose a matrix. All that the rest of streampca needs to know about a solver is here."""

    costs: Callable[[Problem], list[Cost]]
    """What each way in which it can run would cost. The planner picks one, and the reader follows it."""
    summarize: Callable[[Reader, Problem], tuple[State, Solution | None]]
    """Makes the passes. Returns the state, and the solution too if the state alone cannot give it."""
    is_automatic: bool = False
    """Whether `auto` may pick it."""
    is_exact: bool = True
    is_iterative: bool = False
    """Whether its number of passes depends on the spectrum."""
    finds_whole_spectrum: bool = True
    """Whether it can serve the rules that choose k."""
    sums_batches: Literal["always", "if narrow", "never"] = "never"
    """Whether batches go into its state. Those that do not are kept as they are."""
    resolution: float = NULL
    """Variances below this share of the largest are rounding noise."""
    convert: Callable[[FittedModel, Settings, Budget], State] | None = None
    """Makes its state from the model of any other solver, without the data."""
