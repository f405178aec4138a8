"""The parameters that decide a model's results."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.errors import UsageError
from streampca.numerics.arrays import Floats
from streampca.numerics.moments import Moments, inverse_deviations

RULES = ("mle", "gavish-donoho")
Count = int | float | str | None
"""A value of `n_components`: a count, a fraction of the variance, one of the `RULES`, or None for all."""


def is_whole(value: object, least: int) -> bool:
    """Whether `value` is an integer, and not a bool, of at least `least`."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    """The parameters of `PCA` that a model stores. The solver's name is checked where the solvers are known."""

    n_components: Count = None
    center: bool = True
    standardize: bool = False
    whiten: bool = False
    ddof: int = 1
    solver: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        count: Any = self.n_components
        if is_whole(count, 1):
            object.__setattr__(self, "n_components", int(count))
        elif isinstance(count, float | np.floating) and 0 < count < 1:
            object.__setattr__(self, "n_components", float(count))
        elif count is not None and not (isinstance(count, str) and count in RULES):
            raise UsageError(
                "n_components (-k) must be a count of 1 or more, a fraction between 0 and 1, 'mle', 'gavish-donoho', "
                f"or None (all), not {count!r}"
            )
        for name in ("center", "standardize", "whiten"):
            check_choice(name, getattr(self, name), (True, False))
            object.__setattr__(self, name, bool(getattr(self, name)))
        if not is_whole(self.ddof, 0):
            raise UsageError(f"ddof must be a whole number, 0 or more, not {self.ddof!r}")
        object.__setattr__(self, "ddof", int(self.ddof))
        check_choice("precision", self.precision, ("auto", "float64"))

    def allows(self, solver: str) -> bool:
        """Whether a model of this solver can go on under these settings."""
        return self.solver in ("auto", solver)

    def divisor(self, weight: float) -> float:
        """What turns sums of squares into variances: n - ddof, or n while that is not positive."""
        return weight - self.ddof if weight > self.ddof else weight

    def scale(self, moments: Moments, weights: Floats | None) -> Floats | None:
        """What standardising multiplies each feature by.

        The features have their `weights` in them already, and dividing by their deviations would cancel those.
        """
        if not self.standardize:
            return None
        return inverse_deviations(moments.squares, weights) * math.sqrt(self.divisor(moments.weight))

    def total(self, moments: Moments, scale: Floats | None) -> float:
        """The sum of all the eigenvalues, as sums of squares."""
        squares = moments.squares if self.center else moments.squares + moments.weight * moments.mean**2
        return float((squares if scale is None else squares * scale * scale).sum())


def counted_samples(rows: int, weight: float) -> int:
    """The n that limits k, in which a row of weight 2 counts twice."""
    return max(rows, int(min(weight, 1e15)))


def most_components(moments: Moments) -> int:
    return min(counted_samples(moments.rows, moments.weight), len(moments.anchor))
