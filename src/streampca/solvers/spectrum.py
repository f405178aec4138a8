"""From a way to find eigenpairs to a solution: how many to keep, and how far each may be off."""

from collections.abc import Callable

import numpy as np

from streampca import costs
from streampca.errors import AccuracyError, UsageError
from streampca.model import RULES, Settings, Solution
from streampca.numerics import rank
from streampca.numerics.arrays import Floats
from streampca.numerics.basis import fix_signs
from streampca.numerics.eigen import Symmetric, eigen_cost, largest, spectrum_bytes
from streampca.numerics.lanczos import Eigen
from streampca.numerics.rounding import variance_tolerance
from streampca.system.blas import threads_for

_FIRST_GUESS = 32  # components that are tried first for a fraction of the variance


class NeedsDataError(AccuracyError):
    """A state cannot give the solution that is wanted, but the data could."""


class RoundingError(NeedsDataError):
    """The products were rounded to float32, and cannot bear this many components."""


def planned_count(settings: Settings, most: int) -> int:
    """k before the spectrum is known, for data that has `most` components: a guess, for a fraction or a rule."""
    wanted = settings.n_components
    return most if wanted is None else min(most, wanted if isinstance(wanted, int) else _FIRST_GUESS)


def refuse_rules(settings: Settings, solver: str) -> None:
    if settings.n_components in RULES:
        raise UsageError(
            f"k = {settings.n_components!r} needs the whole spectrum, and {solver} finds only its top: "
            "give a count or a fraction, or use the covariance or the gram solver"
        )


def count_by_rule(settings: Settings, spectrum: Floats, samples: float, features: int) -> int:
    """The k that `mle` or `gavish-donoho` picks from the whole, falling `spectrum`."""
    spectrum = spectrum[: int(min(samples, features))]
    if settings.n_components != "mle":
        return rank.gavish_donoho(spectrum, samples, features)
    check_mle(samples, features)
    return rank.minka(spectrum, samples)


def check_mle(samples: float, features: int) -> None:
    if samples < features:
        raise UsageError(
            f"k = 'mle' needs at least as many samples as features, and there are {samples:,g} and {features:,}: "
            "use 'gavish-donoho'"
        )


def leading(settings: Settings, most: int, total: float, top: Callable[[int], Eigen]) -> Eigen:
    """The pairs that a count, a fraction or None asks for, given a way to find any number of the top ones."""
    wanted, count = settings.n_components, planned_count(settings, most)
    while True:
        found = top(count)
        if not isinstance(wanted, float):
            return found
        if (enough := rank.for_fraction(found.values, total, wanted)) or count == most:
            return first(found, enough or most)
        # No later value is larger than the last one, so at least this many more are needed.
        lacking = (wanted * total - found.values.sum()) / max(found.values[-1], rank.NULL * total)
        count = int(min(most, max(2 * count, count + 1.25 * lacking)))


def first(found: Eigen, count: int) -> Eigen:
    """The first `count` pairs."""
    if count >= len(found.values):
        return found
    return Eigen(found.values[:count], found.vectors[:count].copy(), found.errors[:count], float(found.values[count]))


def dense_cost(settings: Settings, size: int, count: int, room: float) -> tuple[float, int]:
    """The seconds that `dense_leading` takes, and its bytes besides the matrix."""
    seconds, memory = eigen_cost(size, min(count, size), room)
    if settings.n_components in RULES:
        return seconds + costs.EIGENVALUES * size**3, max(memory, spectrum_bytes(size))
    return seconds, memory


def dense_leading(
    symmetric: Symmetric, settings: Settings, shape: tuple[float, int], total: float, check: Callable[[float], float]
) -> Eigen:
    """The wanted pairs of a matrix in memory, for data of `shape`. `check` refuses bytes, or returns the room."""
    size = len(symmetric.matrix)
    most = min(size, int(min(shape)))

    def top(count: int) -> Eigen:
        return largest(symmetric, count, check(eigen_cost(size, count, 0)[1]))

    with threads_for(size**3):
        if settings.n_components in RULES:
            check(spectrum_bytes(size))
            return top(min(most, count_by_rule(settings, symmetric.spectrum(), *shape)))
        return leading(settings, most, total, top)


def check_rounding(values: Floats, errors: Floats, residuals: Floats) -> None:
    """Raise `RoundingError` if float32 has moved any eigenpair beyond the promise."""
    if (failing := np.maximum(errors, residuals / 10) > variance_tolerance(values)).any():
        most = int(failing.argmax())
        raise RoundingError(
            f"this model's sums were multiplied in float32 and hold k = {most} at most, not {len(values)}: lower k, "
            "update it where its inputs can be read again, or fit it again with precision='float64'"
        )


def float64_errors(values: Floats) -> Floats:
    """What float64 may lose in the eigensolver, and in long sums of equal terms, which all round one way."""
    errors: Floats = 2e-14 * values[0] + 1e-11 * values
    return errors


def finished(components: Floats, values: Floats, errors: Floats, scale: Floats | None) -> Solution:
    """The solution, with its signs fixed and float64's own rounding added to its errors."""
    return Solution(fix_signs(components), values, errors + float64_errors(values), scale)


def padded(found: Eigen, count: int) -> Eigen:
    """`found`, with zero pairs up to `count`, for a caller that makes the vectors orthonormal afterwards."""
    if (extra := count - len(found.values)) <= 0:
        return found
    values, errors = (np.pad(each, (0, extra)) for each in (found.values, found.errors))
    return Eigen(values, np.pad(found.vectors, ((0, extra), (0, 0))), errors)
