"""The largest eigenpairs of a positive semidefinite operator: block Lanczos with thick restarts.

A narrow block takes far fewer products in all than one that is wider than k, but more steps. It also finds no more
copies of one eigenvalue than it is wide, so it gives up when it sees that many crowd together.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streampca import costs
from streampca.numerics.arrays import Floats
from streampca.numerics.basis import complete, mix_in_place, orthonormalize, remove
from streampca.numerics.rank import NULL
from streampca.numerics.rounding import ROUNDOFF

Operator = Callable[[Floats], tuple[Floats, float]]
"""Rows Q to the rows of Q·A, and the relative rounding error of those (0 in float64)."""

_CROWD = 2e-4  # of their size: eigenvalues further apart leave residuals that show each one of them


@dataclass(frozen=True)
class Eigen:
    """The leading eigenpairs of a symmetric matrix."""

    values: Floats
    """Falling."""
    vectors: Floats
    """One a row."""
    errors: Floats
    following: float = math.inf
    """The next value after these, or more."""


class TooSlowError(ArithmeticError):
    """The spectrum is so flat that a direct method will be faster."""


class CrowdedError(ArithmeticError):
    """A narrow block has found so many equal eigenvalues that there may be more."""


def wide_width(count: int) -> int:
    """A block wider than k, which misses no copy of any eigenvalue; one short of a width that suits BLAS."""
    return (count + max(10, count // 4) + 8) // 8 * 8 - 1


def narrow_width(count: int) -> int:
    """The block that is fastest on data in memory, where a step's fixed price is that of about eight more rows."""
    return max(1, round(1.6 * math.sqrt(count) / 8)) * 8 - 1


def usual_steps(count: int, width: int, rows: int) -> int:
    """How many steps the spectra of real recordings take to a residual of 1e-5, with a basis of `rows` rows."""
    judged = wide_width(count)
    steps = 2.4 * count / width + 8.2 * math.sqrt(min(1, judged / width))
    in_noise = min(2.2, 1 + (count / 400) ** 2)  # few recordings have more than some hundred components above it
    between_restarts = max(1, (rows - max(width, judged)) / width - 1)
    return math.ceil(steps * in_noise * (1 + between_restarts**-2) - 0.5)


def basis_rows(count: int, width: int) -> tuple[int, int]:
    """The fewest rows of basis that `lanczos` can work with, and as many as are any use."""
    judged = max(width, wide_width(count))
    return judged + (2 if width == judged else 4) * width, max(12 * width, 3 * count + 9 * width)


def lanczos(
    apply: Operator,
    start: Floats,
    count: int,
    *,
    rows: int,
    steps: int,
    step_seconds: float,
    worth: float = math.inf,
    tolerance: float = 8e-6,
) -> Eigen | None:
    """Iterate from the block `start`, with a basis of at most `rows` rows, until `count` pairs meet the promise.

    It returns None when `steps` run out or the operator's rounding is in the way. `start` must be random: it finds only
    what that leans towards. `step_seconds` is the planned price of a step. `worth` is how many steps another method
    would cost: it raises `TooSlowError` once it expects to need more.
    """
    basis = _Basis(start, min(rows, start.shape[1]))
    del start
    width, judged = basis.width, max(basis.width, wide_width(count))
    looked, least_left = 0, math.inf
    for step in range(1, steps + 1):
        basis.extend(apply)
        # A look at the Ritz pairs has a price too, and so does each step after they have converged.
        is_due = (step - looked) ** 2 * step_seconds >= step * costs.EIGENVECTORS * basis.used**3
        if basis.used >= judged and (is_due or basis.is_full or step >= steps):
            ritz, looked = _Ritz(basis, count, judged), step
            errors, met = ritz.judge(tolerance)
            if width < judged and ritz.is_crowded(width):
                raise CrowdedError
            if met.all():
                return ritz.pairs(errors)
            if ritz.is_hopeless(met, tolerance):
                break
            if left := ritz.steps_left(tolerance) if step > 1 else 0:
                least_left = min(least_left, left)
            # The estimate falls where there are gaps. Where it rises, the spectrum is flat, and it is too low.
            if step > 2 * worth or left * (1.4 if left > 1.2 * least_left else 1) > worth:
                raise TooSlowError
            if basis.is_full:
                basis.restart(ritz.mixing[: max(judged, (len(basis.rows) - 2 * width) * 2 // 3)], ritz.unit)
            del ritz
        basis.advance()
    return None


class _Basis:
    """Orthonormal rows, and the operator projected on them."""

    def __init__(self, start: Floats, rows: int) -> None:
        self.width, size = start.shape
        self.rows, self.projected = np.empty((rows, size)), np.zeros((rows, rows))
        self.rows[: self.width] = start
        orthonormalize(self.rows[: self.width])
        self.used = self.width
        """How many rows have been multiplied, once `extend` has run. The next block follows them."""
        self.blurs = np.zeros(rows)
        """How far rounding has moved each row's image."""

    @property
    def newest(self) -> slice:
        return slice(self.used - self.width, self.used)

    @property
    def following(self) -> slice:
        return slice(self.used, self.used + self.width)

    @property
    def is_full(self) -> bool:
        return bool(self.used + 2 * self.width > len(self.rows))

    def extend(self, apply: Operator) -> None:
        """Multiply the newest block, and make the next one of what is new in its image."""
        newest, known, following = self.newest, self.rows[: self.used], self.rows[self.following]
        image, rounding = apply(self.rows[newest])
        self.projected[newest, : self.used] = remove(image, known)
        following[...] = image
        complete(following, known, removed=True)
        self.projected[newest, self.following] = image @ following.T
        if rounding:
            unit = float(np.abs(self.projected[newest]).max()) or 1.0  # keeps the squares in range
            self.blurs[newest] = rounding * unit * np.linalg.norm(self.projected[newest] / unit, axis=1)

    def advance(self) -> None:
        self.used += self.width

    def restart(self, mixing: Floats, unit: float) -> None:
        """Keep only these combinations of the rows, and the block that follows."""
        used, keep, width = self.used, len(mixing), self.width
        square = mixing @ self.projected[:used, :used] @ mixing.T
        coupling = mixing[:, self.newest] @ self.projected[self.newest, self.following]
        mix_in_place(mixing, self.rows[:used])
        self.rows[keep : keep + width] = self.rows[self.following]
        self.blurs[:keep] = unit * np.sqrt(mixing**2 @ np.square(self.blurs[:used] / unit))
        self.projected[...] = 0
        self.projected[:keep, :keep], self.projected[:keep, keep : keep + width] = square, coupling
        self.used = keep


class _Ritz:
    """The best pairs within a basis. Sizes are in units of the largest value, which keeps their squares in range."""

    def __init__(self, basis: _Basis, count: int, judged: int) -> None:
        self.basis, self.count, self.judged = basis, count, judged
        used, newest = basis.used, basis.newest
        square = basis.projected[:used, :used]
        values, mixing = np.linalg.eigh((square + square.T) / 2)
        self.unit = unit = max(float(values[-1]), 0) or 1.0
        self.values, self.mixing = np.maximum(values[::-1] / unit, 0), np.ascontiguousarray(mixing.T[::-1])
        self.top, kept = self.values[:count], self.mixing[:count]
        coupling = basis.projected[newest, basis.following] / unit
        self.residuals = np.linalg.norm(self.mixing[:, newest] @ coupling, axis=1)
        self.blur = self.drift = np.zeros(count)
        if basis.blurs.any():
            # The recurrence cannot see the operator's own error: add its size, and the asymmetry that it leaves.
            self.blur = 3 * np.sqrt(kept**2 @ np.square(basis.blurs[:used] / unit))
            skew = kept @ ((square - square.T) / unit) @ self.mixing[:judged].T
            self.drift = 5 * ROUNDOFF * self.top + 3 * np.sqrt(np.square(skew).mean(axis=1))

    def judge(self, tolerance: float) -> tuple[Floats, Floats]:
        """Each wanted value's error, and whether its pair is good enough."""
        values, residuals = self.top, self.residuals[: self.count] + self.blur
        # The last value that is judged has not converged: it may rise by its residual, and close what seems a gap.
        gaps = values - (self.values[self.judged - 1] + self.residuals[self.judged - 1])
        # A small residual alone says little inside a tight cluster: the error is r²/gap only where there is a gap.
        errors = np.minimum(residuals, np.divide(residuals**2, gaps, out=residuals.copy(), where=gaps > 0))
        tiny = residuals <= min(1e-8, tolerance) * values + 5e-14
        apart = (residuals <= tolerance * values) & (residuals**2 <= 1e-7 * values * gaps)
        return errors + self.drift, (tiny | apart) & (self.drift <= 8e-7 * values)

    def is_crowded(self, width: int) -> bool:
        """Whether more than half a block of values, of which one is wanted, have converged to nearly one value."""
        crowd = width // 2
        first, last = self.values[:-crowd][: self.count], self.values[crowd:][: self.count]
        near = _CROWD * first + NULL
        return bool(((first - last <= near) & (first > NULL) & (self.residuals[: len(first)] <= near)).any())

    def is_hopeless(self, met: Floats, tolerance: float) -> bool:
        """Whether the operator's rounding keeps a pair from the tolerance, however long this goes on."""
        residuals = self.residuals[: self.count]
        too_blurred = self.blur > 5 * tolerance * (self.top + residuals)
        return bool(too_blurred.any() or (met | (residuals < 0.1 * self.blur)).all())

    def steps_left(self, tolerance: float) -> float:
        """By Chebyshev's rate for the gap below the last wanted value; 0 if it is too early to say."""
        count, width = self.count, self.basis.width
        if len(self.values) < 2 * count + width or self.top[-1] <= NULL:
            return 0
        below = self.values[max(count + width, self.judged) - 1]
        gap = (self.top[-1] - below) / max(below - self.values[-1], 0.1 * below, NULL)
        digits = np.log(max(1.0, float((self.residuals[:count] / self.top).max()) / tolerance))
        return float(digits / np.arccosh(1 + 2 * max(1e-12, gap)))

    def pairs(self, errors: Floats) -> Eigen:
        count, unit = self.count, self.unit
        following = unit * float(self.values[count] + self.residuals[count])
        return Eigen(
            self.top * unit, self.mixing[:count] @ self.basis.rows[: self.basis.used], errors * unit, following
        )
